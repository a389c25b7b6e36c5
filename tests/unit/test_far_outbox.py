"""What is sent to a host, and when."""

from unittest.mock import Mock

from sup.supervisor.daemon.model.scheduler import Scheduler
from sup.supervisor.daemon.runners.far.runner import Outbox


def killed_row(number):
    row = Mock()
    row.far.number, row.state.stop.grace = number, row.spec.grace_period
    return row


def test_a_kill_that_takes_many_turns_here_reaches_the_host_as_one_request():
    """In parts, it would let the host start the queued tasks of a later part in the slots that the first has freed."""
    rows, scheduler, host = list(map(killed_row, (1, 2, 3))), Mock(Scheduler), Mock(links_opened=0)
    outbox, set_aside = Outbox(Mock(), Mock(), scheduler, host), set(rows)
    scheduler.is_set_aside = set_aside.__contains__
    for row in rows:
        outbox.note(row)
        outbox.flush()
    assert not host.send.called

    set_aside.clear()
    outbox.flush()
    outbox.flush()
    assert [call.args[1].ids for call in host.send.call_args_list] == [["task_1", "task_2", "task_3"]]
