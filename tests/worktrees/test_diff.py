"""`sup diff`, and the changes that `sup show` lists."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import Terminal, finished
from repositories import shell

from sup.supervisor import SupError
from sup.supervisor.git.diff import describe_changes, diff_of
from sup.supervisor.git.git import Git
from sup.supervisor.git.history import Landing, note_landing
from sup.supervisor.git.making import open_worktree

HOSTILE_SETTINGS = """diff.noprefix=true diff.external=false diff.context=0 color.ui=always diff.renames=copies
diff.autoRefreshIndex=false diff.suppressBlankEmpty=true core.splitIndex=true diff.mnemonicPrefix=true"""


@pytest.fixture
def path(repository):
    shell("seq 50 > long; echo x | tee gone link tool same; git add .; git commit -qm more")
    with open_worktree(str(repository), "w") as worktree:
        return worktree.path


def counts(path):
    return {file["path"]: (file["added"], file["removed"]) for file in diff_of(path, ".", stat=True)["files"]}


def refusal(path, caller="."):
    with pytest.raises(SupError) as caught:
        diff_of(path, caller)
    assert caught.value.code == "worktree"
    return caught.value.message


def snapshot(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_every_kind_of_change_is_in_a_patch_that_applies_and_nothing_is_written(sup, repository, path):
    odd = ['a "b"\t\\\n\x1b', ":(top)*", "é ü", "-x"]
    task = finished(
        sup, "echo new > file; echo x > same.tmp; echo y > same; git commit -qam one", worktree="w"
    )
    shell("mv long 'src/long er'; echo 51 >> 'src/long er'; rm gone link same.tmp; ln -s file link", path)
    shell(
        "chmod +x tool; echo x > same; touch empty .env src/code; printf 'a\\0b' > image; git init -q own",
        path,
    )
    for number, name in enumerate(odd):
        Path(path, name).write_bytes(b"diff --git a/x b/x\r\n\n\xff%d" % number * (number + 1))
    shell("echo later > later; git add later; git commit -qm later")
    for setting in HOSTILE_SETTINGS.split():
        subprocess.run(["git", "config", *setting.split("=")], check=True)
    before = snapshot(repository / ".git")
    found, piped = sup.json("diff", task), sup.cli("diff", task, text=False)
    assert snapshot(repository / ".git") == before
    files = {file["path"]: file for file in found["files"]}
    assert {name: file["status"] for name, file in files.items()} == {
        **dict.fromkeys([*odd, "empty", "image"], "added"),
        **dict.fromkeys(["file", "link", "tool"], "modified"),
        "gone": "deleted",
        "src/long er": "renamed",
    }
    assert all(file["patch"].startswith("diff --git ") for file in files.values())
    assert [files["src/long er"][key] for key in ("old_path", "added", "removed")] == ["long", 1, 0]
    assert files["image"]["binary"] and (found["added"], found["removed"]) == (27, 3)
    assert found["repositories"] == ["own/"] and b"own/ is a repository" in piped.stderr
    without_patches = [file | {"patch": None} for file in found["files"]]
    assert sup.client.diff(task, stat=True) == found | {"files": without_patches}
    shell(f"git clone -q . ../copy; git -C ../copy checkout -q {found['merge_base']}")
    subprocess.run(["git", "apply", "--whitespace=nowarn"], cwd="../copy", input=piped.stdout, check=True)
    shell(f"diff -r -x .git -x .env -x own ../copy {path}; test -x ../copy/tool -a -L ../copy/link")


@pytest.mark.parametrize(
    "change",
    ["echo y >> tool", "printf y >> tool", r"printf '\0' > tool", "chmod +x tool", "mv tool z", "touch z"],
)
def test_the_last_patch_is_whole(path, change):
    shell(change, path)
    (file,) = diff_of(path, ".")["files"]
    subprocess.run(["git", "apply"], input=file["patch"].encode(), check=True)
    shell(f"diff -r -x .git -x .sup . {path}")


def test_a_terminal_gets_gits_colours_and_pager_but_no_escape_of_a_files(sup, path):
    task = finished(sup, r"printf '\033[31mred\033]0;x\007\n' > file; printf 'a\0b' > image", worktree="w")
    shell("git config color.diff.new blue; git config pager.diff 'sed s/^/paged:$LESS:/'")
    shown = Terminal(sup, "diff", task, LESS="R").finish()
    assert "paged:R:\x1b[34m+\\x1b[31mred\\x1b]0;x\\x07\x1b[m\n" in shown
    assert "paged:R:\x1b[31m-old\x1b[m\n" in shown and shown.endswith("Binary files differ\n")
    shell("git config color.ui never; git config pager.diff false")
    stat = " file  |   2 +-\n image | Bin\n 2 files changed, 1 insertion(+), 1 deletion(-)\n"
    assert Terminal(sup, "diff", task, "--stat").finish() == sup.cli("diff", task, "--stat").stdout == stat
    assert "has no worktree" in sup.cli("diff", finished(sup, "true"), code=1).stderr


def test_only_the_worktrees_own_work_shows_during_and_after_merges(path):
    shell("echo mine > file; git commit -qam mine", path)
    shell("echo theirs | tee file > gone; git commit -qam theirs")
    assert counts(path) == {"file": (1, 1)}
    shell("! git merge -q main", path)
    assert counts(path) == {"file": (4, 0)}
    shell("echo both > file; git commit -qam merged", path)
    assert counts(path) == {"file": (1, 1)} and [line[-4:] for line in describe_changes(path)] == ["mine"]
    shell("git merge -q --squash w; git commit -qm squashed")
    note_landing(Git(path), Landing(*shell("git rev-parse w main main~").split()))
    assert counts(path) == {} and describe_changes(path) == []
    shell("git sparse-checkout set --sparse-index nothing; mkdir src; echo x > src/new", path)
    assert counts(path) == {"src/new": (1, 0)}


def test_what_cannot_be_compared_is_named(sup, repository, path):
    shell("git worktree add -q -b mine ../own")
    task = finished(sup, "echo new > file", worktree="mine")
    assert "compares with your branch main" in sup.cli("diff", task).stderr
    assert "no base is recorded" in refusal(os.path.realpath("../own"), "/")
    shell("git branch -m renamed")
    assert "that branch is gone" in refusal(path, "/")
    shell("git checkout -q --orphan main; git commit -qm anew")
    assert "no commit in common" in refusal(path)
    shutil.rmtree(path)
    assert "is gone" in refusal(path) and describe_changes(path) == ["the worktree has been removed"]
