"""A `notify` command that does not work is reported where the user looks."""

import json

import pytest
from harness import finished, until
from patched import patch_supervisor

from sup.supervisor.client.daemon import daemon_status


def warnings(sup):
    return daemon_status(sup.connection)["warnings"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such-notifier", "-x"], "`no-such-notifier -x` for task_1 was not found"),
        ("./plain", "`./plain` for task_1 is not executable"),
        ("exit 3", "`exit 3` for task_1 exited with 3"),
        ("kill -TERM $$", "for task_1 was ended by SIGTERM"),
        (["a\0b"], "for task_1 could not be started"),
    ],
)
def test_a_failure_names_the_command_the_task_and_the_cause(sup, command, cause):
    (sup.work / "plain").touch()
    sup.config.write_text(f"notify = {json.dumps(command)}")
    finished(sup, "true")
    (warning,) = until(lambda: warnings(sup))
    assert cause in warning and str(sup.config) in warning


def test_it_is_shown_by_tasks_run_and_status_until_the_command_works_or_is_changed(sup):
    sup.config.write_text('notify = "test -e mended"')
    finished(sup, "true")
    (warning,) = until(lambda: warnings(sup))
    assert sup.cli("tasks").stderr == f"sup: {warning}\n"
    assert warning in sup.cli("daemon", "status").stdout
    started = sup.cli("run", "sleep", "900")
    assert (started.stdout, started.stderr) == ("task_2\n", f"sup: {warning}\n")

    (sup.work / "mended").touch()
    finished(sup, "true")
    until(lambda: not warnings(sup))

    (sup.work / "mended").unlink()
    finished(sup, "true")
    until(lambda: warnings(sup))
    sup.config.write_text("")
    assert sup.cli("tasks").stderr == ""


def test_one_that_hangs_is_killed_and_reported(sup, monkeypatch):
    patch_supervisor(
        sup, monkeypatch, "from sup.supervisor.daemon import notifier; notifier._TIME_LIMIT = 0.2"
    )
    sup.config.write_text('notify = "sleep 900; true"')
    finished(sup, "true")
    assert "was killed because it took over 0.2 seconds" in until(lambda: warnings(sup))[0]


def test_a_shell_line_is_told_which_task_it_is_about(sup):
    sup.config.write_text("""notify = 'echo "$1/$2/$SUP_LABEL/$SUP_SUMMARY" > draft; mv draft told'""")
    finished(sup, "true", name="build")
    until((sup.work / "told").exists)
    assert (sup.work / "told").read_text() == "build/done/build/done\n"


@pytest.mark.slow
def test_notifications_that_wait_for_their_turn_outlast_the_supervisor(sup, monkeypatch):
    patch_supervisor(
        sup, monkeypatch, "from sup.supervisor.daemon import notifier; notifier._MOST_AT_ONCE = 1"
    )
    sup.config.write_text('notify = "echo $SUP_LABEL >>told; until test -e go; do sleep 0.01; done"')
    ids = [finished(sup, "true") for _ in range(3)]
    sup.cli("daemon", "stop")
    (sup.work / "go").touch()
    sup.cli("daemon", "start")
    until(lambda: (told := sup.work / "told").exists() and told.read_text().split() == ids)
