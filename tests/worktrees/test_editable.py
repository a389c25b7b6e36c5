"""A check, and an agent, import the worktree's code where Python has an editable install of the main checkout."""

import json
import os
import subprocess
import sys
import venv

import pytest
from harness import DEADLINE
from probes import refusal
from repositories import shell

from sup.protocol.errors import SupError
from sup.supervisor.git.editable import check_tests_worktree, environment_in

WHERE = "python -c 'import pkg; print(pkg.__file__)'"
# Setuptools adds such a finder at the end, and other tools put theirs first.
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {file!r}) if name == "pkg" else None
sys.meta_path.insert({place}, Finder)
"""


def install(main, folder, place=None):
    """Commits the package in this folder, and gives the environment of a venv that has it installed."""
    (file := main / folder / "__init__.py").parent.mkdir(parents=True)
    file.touch()
    shell("git add . && git commit -qm package")
    venv.create(main / ".venv", symlinks=True)
    (site,) = main.glob(".venv/lib/*/site-packages")
    (site / "pkg-1.dist-info").mkdir()
    origin = {"url": main.as_uri(), "dir_info": {"editable": True}}
    (site / "pkg-1.dist-info/direct_url.json").write_text(json.dumps(origin))
    (site / "pkg.pth").write_text(str(file.parent.parent) if place is None else "import finder")
    (site / "finder.py").write_text(FINDER.format(file=str(file), place=place))
    return {"PATH": f"{main}/.venv/bin:{os.environ['PATH']}"}


@pytest.mark.parametrize(("folder", "place"), [("src/pkg", None), ("lib", 99), ("pkg", 0)])
def test_any_python_imports_the_worktrees_code_or_none(repository, folder, place):
    install(repository, folder, place)
    shell(f"git worktree add -q {(path := repository / '.sup/worktrees/w')}")
    shell(
        "mkdir tools; echo 'print(1)' > tools/sitecustomize.py; touch helper.py; echo 'import helper' > tool.py"
    )
    environment = environment_in(str(path), {"PYTHONPATH": f"{repository}/tools"})

    def run(*words, cwd="/"):
        command = [f"{repository}/.venv/bin/python", "-B", *words]
        return subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)

    found = run("-c", "import pkg; print(pkg.__file__)")
    assert (found.stdout, found.stderr) == (f"1\n{path}/{folder}/__init__.py\n", "")
    assert run(f"{repository}/tool.py").returncode == 0
    in_main = run("-c", "import pkg; print(pkg.__file__)", cwd=repository / "tools")
    assert in_main.stdout == f"1\n{repository}/{folder}/__init__.py\n"
    shell(f"rm -r {folder.partition('/')[0]}", path)
    assert "ModuleNotFoundError" in run("-c", "import pkg").stderr


def test_a_line_that_does_away_with_the_path_is_refused(repository):
    active, path = install(repository, "src/pkg"), f"{repository}/.sup/worktrees/w"
    shell(f"git worktree add -q {path}")
    active = environment_in(path, active)
    for line in ("PYTHONPATH=. python t.py", "python -u -I t.py", "unset PYTHONPATH; make"):
        assert "would test the main checkout" in refusal(check_tests_worktree, path, active, line).message
    for line in ("PYTHONPATH=$PYTHONPATH:. python t.py -I", f"PYTHONPATH={path}/src python t.py"):
        check_tests_worktree(path, active, line)
    venv.create(f"{path}/.venv", symlinks=True)
    check_tests_worktree(path, active, f". {path}/.venv/bin/activate && python -I t.py")


@pytest.mark.slow
def test_a_script_that_replaces_the_path_fails_the_check(repository):
    active, path = install(repository, "src/pkg"), repository / ".sup/worktrees/w"
    shell(f"git worktree add -q {path}")

    def check(value, then=""):
        (path / "test.sh").write_text(f"PYTHONPATH={value} {WHERE}; {then}")
        command = [sys.executable, "-m", "sup.supervisor.git.check", "../why", path, "sh test.sh"]
        environment = os.environ | active | {"PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.run(command, cwd=path, env=environment, capture_output=True, text=True)

    stray = check(".")
    assert stray.returncode == 1 and f"it tested {repository}/src/pkg/__init__.py" in stray.stderr
    assert "since test.sh replaces PYTHONPATH" in check(". PYTHONDONTWRITEBYTECODE=1").stderr
    tidy = "find . -name '*.pyc' -delete; find . -name __pycache__ -prune -exec rm -r {} +"
    assert f"it tested {repository}/src/pkg in place" in check(".", tidy).stderr
    for value in ("src", "$PYTHONPATH:."):
        done = check(value)
        assert (done.returncode, done.stdout) == (0, f"{path}/src/pkg/__init__.py\n")
    assert shell("git status --porcelain -uall", path) == "?? test.sh"


@pytest.mark.slow
def test_only_the_rules_that_a_check_makes_count(repository, monkeypatch):
    active, path = install(repository, "src/pkg"), repository / ".sup/worktrees/w"
    shell(f"git worktree add -q {path}")
    monkeypatch.chdir(path)
    rules = ".PHONY: test wheel\nall: test wheel\ntest:\n\tpytest\nwheel:\n\ttrue\n\n\tpython -I -m build\n"
    (path / "Makefile").write_text(rules)
    check_tests_worktree(str(path), os.environ | active, "make test")
    for line in ("make", "make -s all", "make test wheel"):
        with pytest.raises(SupError, match="Makefile has Python ignore"):
            check_tests_worktree(str(path), os.environ | active, line)


@pytest.mark.slow
def test_sups_search_for_scripts_does_not_read_left_out_files(repository):
    shell(f"git worktree add -q {(path := repository / '.sup/worktrees/w')}")
    command = [sys.executable, "-m", "sup.supervisor.git.check", "../why", path]
    subprocess.run([*command, "echo why > failure.txt; false"], cwd=path)
    os.utime(path / "failure.txt", (1, 5))
    subprocess.run([*command, "true"], cwd=path, check=True)
    assert (path / "failure.txt").stat().st_atime == 1


def test_the_agent_and_its_check_import_the_worktrees_code(sup, agents, repository):
    active = install(repository, "src/pkg")
    task = agents.start(f'run "{WHERE}"', worktree="w", check=WHERE, env=active)
    assert sup.client.wait(task, DEADLINE).status == "completed"
    (check,) = (each for each in sup.client.tasks() if each.role == "check")
    for said in (sup.client.result(task), sup.client.output(check).stdout):
        assert f"{task.worktree_path}/src/pkg/__init__.py" in said
