"""`sup daemon stop --kill` succeeds only if it leaves no task behind."""

import pytest

from sup.supervisor.cli.commands import daemon


@pytest.mark.slow
@pytest.mark.parametrize("step", ["_kill_every_task", "_tell_of_far_tasks"])
def test_a_task_that_is_submitted_meanwhile_is_killed_too(sup, monkeypatch, step):
    original, late = getattr(daemon, step), []

    def then_submit(connection):
        result = original(connection)
        if not late:
            late.append(sup.client.run(["sleep", "900"]))
        return result

    monkeypatch.setattr(daemon, step, then_submit)
    assert daemon._kill_and_stop(sup.connection) == []
    assert sup.client.get(late[0]).status == "killed"
