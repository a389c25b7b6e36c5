"""Merges random histories and worktree states, and kills each merge at a random step.

SUP_TEST_MERGES says how many seeds to try.
"""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from harness import DEADLINE, SUPPORT
from repositories import commit, follow_advice, hook, new_worktree, shell
from scripted_merge import merge

from sup.protocol.errors import SupError
from sup.supervisor.git.diff import diff_of
from sup.supervisor.git.generated import Source, Watch
from sup.supervisor.git.git import Git
from sup.supervisor.git.removal import remove_merged

# The merge runs this before each git command that writes, and git runs it as a hook and as a filter.
TRAP = 'left=$(cat {counter}); echo $((left - 1)) > {counter}; test "$left" != 0 || kill -9 0'
PROGRAM = """
import subprocess, sys
sys.path.insert(0, {support!r})
from scripted_merge import merge
from sup.supervisor.git.git import Git
attempt = Git.attempt
def trapped(git, command, *arguments, **options):
    if command in ("commit", "reset", "merge", "update-ref", "symbolic-ref") and "--quiet" not in arguments[:1]:
        subprocess.run({trap!r}, shell=True)
    return attempt(git, command, *arguments, **options)
Git.attempt = trapped
merge({tree!r}, {squash}, check={check!r})
"""
HOOKS = ("pre-commit", "post-commit", "pre-merge-commit", "post-merge", "reference-transaction")


def files_of(revision):
    names = shell(f"git ls-tree -r --name-only {revision}").split()
    return {name: shell(f"git show {revision}:{name}") for name in names}


class Author:
    """Changes files of its own, and its own line of a shared file, so that nobody conflicts."""

    def __init__(self, rng, name, place, line):
        self.rng, self.name, self.place, self.line = rng, name, Path(place), line
        self.files = {f"{name}-{number}": "first" for number in range(3)}
        self.shared, self.count = "first", 0

    def change(self):
        self.count += 1
        text, old = f"{self.name} {self.count}", self.rng.choice(sorted(self.files))
        kind = self.rng.choice(["edit", "add", "share", *["delete", "move"] * (len(self.files) > 1)])
        if kind == "share":
            lines = (self.place / "shared").read_text().split("\n")
            lines[self.line] = self.shared = text
            (self.place / "shared").write_text("\n".join(lines))
            return
        if kind in ("delete", "move"):
            (self.place / old).unlink()
            text = self.files.pop(old) + f" {text}"
        if kind != "delete":
            name = old if kind == "edit" else f"{self.name}-in-{self.count}/file"
            (self.place / name).parent.mkdir(exist_ok=True)
            (self.place / name).write_text(f"{text}\n")
            self.files[name] = text

    def commit(self):
        self.change()
        commit(":", self.place, self.name)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("SUP_TEST_MERGES", "10"))))
def test_exactly_the_tasks_work_lands_and_nothing_of_the_users_is_lost(repository, seed):
    rng, counter = random.Random(seed), repository.parent / "counter"

    def maybe(chance=0.4):
        return rng.random() < chance

    user = Author(rng, "user", ".", 0)
    commit("for name in user-0 user-1 user-2 task-0 task-1 task-2; do echo first > $name; done")
    commit("{ echo first; seq 8; echo first; } > shared")
    untouched = {name: text for name, text in files_of("main").items() if name[:4] not in ("user", "task")}
    if is_dropped := maybe(0.3):
        commit("echo secret > mistake", message="mistake")
    task = Author(rng, "task", tree := new_worktree("work"), 9)
    watch = Watch(Git(str(tree)), Source.SETUP)
    shell("echo 1 > prepared; mkdir __pycache__; echo 1 > __pycache__/code.pyc", tree)
    watch.note_new_files()
    shell("printf 'prepared\n__pycache__\n' > .git/info/exclude")  # The task's own commits leave these out.
    if is_dropped:
        shell("git reset -q --hard HEAD~")
    for _ in range(rng.randrange(5)):
        rng.choice([user, task]).commit()
        if not is_dropped and maybe(0.2):
            shell("git merge -q --no-edit main", tree)
        elif not is_dropped and maybe(0.2):
            merge(tree, squash=maybe())
    shell("echo .sup > .git/info/exclude")
    user.commit()
    for _ in range(rng.randrange(1, 4)):
        task.change()
        if maybe():
            shell("git add -u", tree)
    shell("echo edit > file; echo staged > src/code; git add src/code; echo 1 | tee notes .env")
    users_commits, status = shell("git rev-list main").split(), shell("git status --porcelain -unormal")
    if is_dropped:
        assert "mistake" not in {file["path"] for file in diff_of(str(tree), ".")["files"]}
        with pytest.raises(SupError, match="dropped") as refused:
            merge(tree)
        follow_advice(refused.value.message)

    squash, trap = maybe(), TRAP.format(counter=counter)
    check = f"{trap}; echo 1 > report" if maybe() else None
    for name in HOOKS:
        hook(name, trap)
    shell(f"git config filter.trap.smudge {hook('filter', f'{trap}; cat')}")
    shell("echo '* filter=trap' > .git/info/attributes")
    counter.write_text(str(rng.randrange(20)))
    program = PROGRAM.format(support=str(SUPPORT), tree=str(tree), trap=trap, squash=squash, check=check)
    done = subprocess.run([sys.executable, "-c", program], start_new_session=True, timeout=DEADLINE)
    assert done.returncode in (0, -9)
    shell("rm .git/hooks/* .git/info/attributes; git config --unset filter.trap.smudge")

    (tree / "later").write_text("by hand\n")
    for _ in range(4):
        try:
            merge(tree, squash, check="echo 1 > report" if check else None)
            break
        except SupError as error:
            follow_advice(error.message)
    shared = "\n".join([user.shared, *map(str, range(1, 9)), task.shared])
    assert files_of("main") == untouched | user.files | task.files | {"shared": shared, "later": "by hand"}
    assert shell("git status --porcelain -unormal") == status
    assert shell("cat file src/code notes .env; git show :src/code") == "edit\nstaged\n1\n1\nstaged"
    assert set(users_commits) <= set(shell("git rev-list main").split())
    assert "mistake" not in shell("git log --format=%s main")
    assert (remove_merged(str(tree), discard=False) is None) == (not check)
