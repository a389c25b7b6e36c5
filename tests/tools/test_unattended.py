"""A `Bash` command never waits in an editor or a pager, which nobody could reach."""

import shutil

import pytest
from tool_client import ToolClient

COMMITS = """
git init -q . && git config user.name t && git config user.email t@example.invalid
for setting in core.editor sequence.editor core.pager; do git config $setting 'sleep 900 #'; done
git commit -q --allow-empty -m first
git commit -q --allow-empty; echo empty $?
git commit -q --allow-empty --amend && git rebase -qi --root && $EDITOR file && echo text | $PAGER
git var GIT_PAGER
"""


def test_neither_the_environment_nor_gits_settings_open_one(sup, monkeypatch):
    for name in ("EDITOR", "VISUAL", "GIT_EDITOR", "PAGER"):
        monkeypatch.setenv(name, "sleep 900")
    with ToolClient.of_user(sup) as tools:
        done = tools.call("Bash", command=COMMITS)
    assert (done["status"], done["stdout"]) == ("completed", "empty 1\ntext\ncat\n")


@pytest.mark.skipif(not shutil.which("vim"), reason="needs vim")
@pytest.mark.slow
def test_vim_called_by_name_makes_scripted_edits_and_otherwise_gives_up(sup):
    with ToolClient.of_user(sup) as tools:
        command = r"printf 'ihi\033:wq\n' | vim -i NONE notes && vim -i NONE notes"
        done = tools.call("Bash", command=command)
    assert (done["exit_code"], (sup.work / "notes").read_text()) == (1, "hi\n")
