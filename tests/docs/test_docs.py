"""The docs' examples run, and their lists match the code."""

import os
import re
import sys
import tomllib
from typing import get_args

import typer.main
from examples import PAGES, ROOT, blocks, examples, languages, page, run_example, section
from harness import TESTS

import sup.supervisor as api
from sup.protocol.errors import Code
from sup.supervisor.cli.app import build_app
from sup.supervisor.cli.names import ALIASES, COMMANDS
from sup.supervisor.daemon.model.state import Phase
from sup.supervisor.daemon.settings import Settings, load_settings

RUN = ("sh", "python")


def rows(text):
    lines = [line for line in text.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def first_column(text):
    return {name for row in rows(text) for name in re.findall(r"`(\w+)", row[0])}


def files_below(root):
    found = (path for folder in ("protocol", "worker", "supervisor") for path in (root / folder).rglob("*"))
    return {path.relative_to(root) for path in found if path.is_file() and "__pycache__" not in path.parts}


def test_the_readme_installs_a_whole_wheel_that_runs_outside_the_checkout(sup, tmp_path):
    install, test = examples("README.md", "sup").splitlines()
    assert os.access(ROOT / test, os.X_OK)
    example, prefix = install.replace("~/.local", '"$PREFIX"'), tmp_path / "a prefix"
    env = {"PREFIX": str(prefix), "PYTHON": sys.executable, "PIP_COMPILE": "0"}
    assert run_example(sup, "sh", "-c", example, cwd=ROOT, env=env, timeout=300) == "hello\n"
    (installed,) = prefix.glob("lib/sup-venv/lib/*/site-packages/sup")
    assert files_below(installed) == files_below(ROOT)
    assert " -m sup daemon start" in run_example(
        sup, prefix / "lib/sup-venv/bin/python", "-m", "sup", "daemon", "unit"
    )
    where = [
        prefix / "lib/sup-venv/bin/python",
        "-c",
        "import sup.supervisor; print(sup.supervisor.__file__)",
    ]
    assert (
        run_example(sup, prefix / "bin/sup", "run", "-f", *where) == f"{installed}/supervisor/__init__.py\n"
    )


def test_the_python_examples_print_what_their_comments_say(sup):
    program = examples("docs/api.md", language="python")
    promised = re.findall(r"print\(.*  # (.*)", program)
    assert promised and run_example(sup, sys.executable, "-c", program).strip().splitlines() == promised


def test_every_example_is_run_by_some_test():
    run = set()
    for path in TESTS.rglob("test_*.py"):
        for call in re.findall(r'\bexamples\((\s*"[^()]*)\)', path.read_text()):
            name, *headings = re.findall(r'(?<!=)"([^",][^"]*)"', call)
            run |= {(name, code) for language in RUN for code in blocks(name, language, *headings)}
    for name in PAGES:
        assert languages(name) <= {*RUN, "toml", "json", "text"}, name
        assert not {(name, code) for language in RUN for code in blocks(name, language)} - run


def test_every_link_leads_to_a_page_and_a_heading():
    for name in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page(name)):
            path = ((ROOT / name).parent / target).resolve() if target else ROOT / name
            assert path.exists(), f"{name} links to {target}"
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            anchors = {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
            assert not anchor or anchor in anchors, f"{name} links to {target}#{anchor}"
    assert {name for name in PAGES[1:] if f"]({name})" not in page("README.md")} == set()


def commands_below(command, words):
    yield words, command
    for name, child in getattr(command, "commands", {}).items():
        yield from commands_below(child, f"{words} {name}")


def test_every_command_and_option_is_documented_in_its_section():
    for words, command in commands_below(typer.main.get_command(build_app(COMMANDS, ())), "sup"):
        text = section("docs/commands.md", "Commands" if words == "sup" else f"`{words}`")
        options = {name for item in command.params for name in item.opts + item.secondary_opts}
        missing = {name for name in options if name.startswith("-")} - set(re.findall(r"-[\w-]+", text))
        assert not missing, words
    for alias, name in ALIASES.items():
        assert f"`sup {alias}`" in section("docs/commands.md", f"`sup {name}`")


def test_the_manual_names_only_commands_and_options_that_exist():
    known = dict(commands_below(typer.main.get_command(build_app(COMMANDS, ())), "sup"))
    known |= {f"sup {alias}": known[f"sup {name}"] for alias, name in ALIASES.items()}
    for name in PAGES:
        for words, rest in re.findall(r"`(sup (?:daemon |host )?[a-z]+)([^`']*)", page(name)):
            assert words in known, f"{name} names {words}"
            options = {each for item in known[words].params for each in item.opts + item.secondary_opts}
            assert set(re.findall(r" (--?[a-z][a-z-]*)", rest)) <= options | {"--help"}, (
                f"{name}: {words}{rest}"
            )


def test_every_field_of_the_record_is_documented():
    assert first_column(section("docs/commands.md", "The task record")) == set(api.Task().to_dict())


def test_the_documented_settings_are_the_defaults(tmp_path):
    example = blocks("docs/commands.md", "toml")[0]
    (tmp_path / "config.toml").write_text(example)
    assert load_settings(str(tmp_path / "config.toml")) == Settings()
    unset = {key for key, value in Settings()._asdict().items() if not value}
    assert tomllib.loads(example).keys() == Settings()._asdict().keys() - unset
    assert unset <= first_column(section("docs/commands.md", "Settings"))


def test_the_api_page_lists_the_public_surface():
    assert set(re.findall(r"^## `(\w+)`", page("docs/api.md"), re.M)) == set(api.__all__)
    members = " ".join(row[0] for row in rows(section("docs/api.md", "`Client`")))
    assert set(re.findall(r"`(\w+)[(`]", members)) == {name for name in dir(api.Client) if name[0] != "_"}
    assert first_column(section("docs/api.md", "`Output`")) == set(api.Output.__annotations__)
    assert first_column(section("docs/api.md", "`Chunk`")) == set(api.Chunk._fields)
    assert first_column(section("docs/api.md", "`SupError`")) == set(Code)


def test_the_map_of_the_code_names_every_folder_and_only_what_exists():
    folders = {f"{path.parent}/" for path in files_below(ROOT) if path.name == "__init__.py"} - {
        "supervisor/"
    }
    assert {row[0].strip("`") for row in rows(section("docs/architecture.md", "Folders"))[1:]} == folders
    for name, file, _ in rows(section("docs/architecture.md", "Main types"))[1:]:
        assert re.search(rf"^(class )?{name.strip('`')}\b", page(file.strip("`")), re.M), name
    for document in (ROOT / "docs").rglob("*.md"):
        for path in re.findall(
            r"`((?:protocol|worker|supervisor|tests|scripts)/[a-z_./]*)`", document.read_text()
        ):
            assert (ROOT / path).exists(), f"{document.name} names {path}"


def test_the_lifecycle_table_has_the_phases_of_the_code():
    assert first_column(section("docs/architecture.md", "Lifecycle")) == {
        kind.__name__ for kind in get_args(Phase)
    }
