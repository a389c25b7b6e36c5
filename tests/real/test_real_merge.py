"""The recipe from a prompt to merged work, with each real agent."""

import subprocess

from driving import START
from repositories import shell


def test_a_prompt_becomes_merged_work_once_its_check_passes(sup, agent, model):
    worktree = sup.work / ".sup" / "worktrees" / "login"
    prompt = model.cue("It should pass already.")
    # Only the failing test's output has the cue for the edit, so that must have reached the model.
    cue = model.cue(agent.recipe.write(str(worktree / "login.py"), "is_open = True\n"), "Done.")
    (sup.work / "test_login.py").write_text(f"def test_login():\n    from login import is_open  # {cue}\n")
    shell("git init -qb main; git config user.name t; git config user.email t@localhost")
    shell("git add .; git commit -qm first")
    options = ["--name", "login", "--worktree", "login", "--permissions", "edits", "--check", "pytest -x"]
    # Bytecode that git does not ignore would be merged, and ignored bytecode would keep the worktree.
    variables = agent.variables() | {"PYTHONDONTWRITEBYTECODE": "1", "PYTEST_ADDOPTS": "-p no:cacheprovider"}
    sup.cli("run", "--agent", agent.name, *options, prompt, env=variables, timeout=START)
    sup.cli("wait", "login", timeout=2 * START)
    assert "No module named 'login'" in model.last_request

    patch = sup.cli("diff", "login").stdout
    assert patch.endswith("+++ b/login.py\n@@ -0,0 +1 @@\n+is_open = True\n")
    subprocess.run(["git", "apply", "--check"], input=patch.encode(), check=True)

    assert "1 passed" in sup.cli("merge", "login").stdout
    assert shell("git show main:login.py; git branch; git status --short") == "is_open = True\n* main"
    assert not worktree.exists()
