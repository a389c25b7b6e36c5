"""Reads the manual's pages, and runs their examples as a user's shell would.

tests/docs/test_docs.py finds the calls of `examples`, and fails for a shell or Python example that none of them names.
"""

import re
import shlex
import subprocess

from far_hosts import write_program
from harness import DEADLINE, SUP, TESTS

ROOT = TESTS.parent
PAGES = [
    "README.md",
    "CHANGELOG.md",
    *sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md")),
]
_FENCE = r"^```(\w*)\n(.*?)^```"


def page(name):
    return (ROOT / name).read_text()


def section(name, heading):
    """The text under a heading, up to the next."""
    found = re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", page(name), re.M | re.S)
    assert found, f"{name} has no heading {heading}"
    return found[1]


def blocks(name, language, *headings):
    """The fenced blocks of one language under these headings, or else on the whole page."""
    text = "".join(section(name, heading) for heading in headings) if headings else page(name)
    return [code for kind, code in re.findall(_FENCE, text, re.M | re.S) if kind == language]


def languages(name):
    return {kind for kind, _ in re.findall(_FENCE, page(name), re.M | re.S)}


def examples(name, *headings, language="sh"):
    """The examples under these headings, or else all of the page's, as one program."""
    found = blocks(name, language, *headings)
    assert found, f"{name} has no example under {headings}"
    return "".join(found)


def run_example(sup, *command, cwd=None, env=None, timeout=DEADLINE):
    done = subprocess.run(
        command, cwd=cwd, env=sup.environment(env), input="", capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_script(sup, script, env=None, **programs):
    """Runs shell lines until one fails. Each of `programs` is a script that stands in for the program of that name."""
    folder = sup.work.parent / "bin"
    folder.mkdir(exist_ok=True)
    for name, text in programs.items():
        write_program(folder / name, f"set -e\n{text}")
    env = {"PATH": f"{folder}:{sup.environment()['PATH']}"} | (env or {})
    command = sup.interpreters.sup_command([SUP], sup.environment(env)) if sup.interpreters else [SUP]
    prelude = f'sup() {{ {shlex.join(command)} "$@"; }}\n'
    # The deadline is that of one command, and these are dozens.
    return run_example(
        sup, "bash", "-e", "-o", "pipefail", "-c", prelude + script, env=env, timeout=4 * DEADLINE
    )
