"""From a worktree to merged work, in the window."""

import os
import re
import shutil

import pytest
from agents import script
from harness import DEADLINE
from repositories import shell

from sup.supervisor.ui.view.diff import DiffPage

pytest_plugins = ["ui_driver"]
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


@pytest.fixture
def repository(sup):
    shell("git init -qb main; git config user.name test; git config user.email test@localhost")
    shell("echo old > file; echo .env > .gitignore; git add .; git commit -qm first")
    return sup.work


def test_a_patch_is_numbered_and_stays_text():
    patch = "diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -8,2 +9,2 @@ f\n same\n--- [b]old\n+\x1b[2Jnew\r\n"
    file = {"path": "x", "old_path": None, "status": "modified", "binary": False, "added": 1, "removed": 1}
    picture = file | {"path": "b\n.png", "old_path": "a.png", "status": "renamed", "binary": True}
    page = DiffPage({"files": [file | {"patch": patch}, picture], "base_recorded": True, "repositories": []})
    lines = [" ".join(strip.text.split()) for _, strip in page.document.window(60, 99)]
    renamed = "a.png → b\\n.png renamed binary"
    assert list(filter(None, lines)) == [
        *("x +1 -1", renamed),
        *("x +1 -1", "@@ -8,2 +9,2 @@ f", "9 same", "--- [b]old", "10 +\\x1b[2Jnew"),
        *(renamed, "a binary file"),
    ]


@needs_git
def test_an_agents_work_is_counted_reviewed_corrected_and_merged(sup, agents, repository, open_ui):
    work = script(("run", "seq 60 > added; echo new > file; echo key > .env"))
    agent = sup.client.run(work, agent="scripted", keep=True, worktree="login")
    sup.client.wait_idle(agent, DEADLINE)
    ui = open_ui(agent)
    ui.sees("+61 -1", "#list")
    ui.enter("/diff")
    ui.sees("2 files +61 -1", "#heading")
    assert not ui.window.sidebar.display and not ui.window.view.side.display
    ui.press("ctrl+n")
    ui.sees("added", "#heading")
    ui.press("tab", "enter")  # The mark passes over the file's title and the head of its patch.
    ui.until(lambda: ui.draft == "added:1 ")
    ui.press("ctrl+c")
    ui.press("ctrl+n")
    ui.shows_line("1 +new")
    ui.click("-old", "#main")
    ui.press("tab", *["down"] * 3, "enter")
    ui.until(lambda: re.fullmatch(r"file:1 added:\d+ ", ui.draft))
    ui.press("ctrl+c")
    ui.enter(script(("run", "echo newer > file; echo more >> file")))
    ui.shows_line("1 +newer")
    ui.press("escape")
    ui.sees("+62 -1", "#list")
    ui.enter("/merge --sqash")
    ui.sees("--squash")
    ui.press("ctrl+c")
    ui.enter("/merge --squash -m 'Fix the login'")
    ui.sees(".env", "#confirm")
    assert shell("git log -1 --format=%s; cat file") == "Fix the login\nnewer\nmore"
    assert os.path.exists(f"{agent.worktree_path}/.env")
    ui.press("y")
    ui.sees("Removed the worktree")
    assert not os.path.exists(agent.worktree_path)


@pytest.mark.slow
@needs_git
def test_a_setup_and_a_check_show_in_their_agents_tab_and_delete_names_what_it_kept(
    sup, agents, repository, open_ui
):
    os.mkfifo(gate := repository.parent / "gate")
    shell(f"git branch older; git config sup.worktreeSetup 'echo installing; cat {gate}'")
    ui = open_ui()
    check = f"echo testing; exit $(cat {gate})"
    ui.enter(f"/agent scripted --worktree w --base older --check '{check}' touch made")
    ui.sees("│ installing", "#notice")
    gate.write_text("")
    ui.sees("│ testing", "#notice")
    ui.sees("checking", "#heading")
    ui.sees("checking", "#list")
    ui.counts(1)
    gate.write_text("1")
    ui.lists("w", "Attention", "✗")
    ui.enter("touch more ; say")
    ui.sees("│ testing", "#notice")
    gate.write_text("0")
    ui.sees("2 files check passed", "#list")
    assert ui.row("w")[0] == "Review" and "check:" not in ui.text("#list")
    assert not ui.bells and not ui.lines("#notice")
    id = ui.window.state.active
    ui.enter("/delete")
    ui.sees("Kept the worktree")
    said = " ".join(ui.window.toasts.toasts[-1].text.split())
    assert re.fullmatch(rf"Kept the worktree .sup/worktrees/w: .+ `sup rm --discard {id}` .*", said)
    assert "Removed the worktree" in sup.cli("rm", "--discard", id).stdout
