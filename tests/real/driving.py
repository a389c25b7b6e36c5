"""Steps that the tests of real agents share."""

import pinned
import pytest
from harness import DEADLINE

# Some agents take a quarter of a minute to start on a busy machine.
START = 1.5 * DEADLINE
STOP_AT_DENIAL = ("codex", "opencode", "qwen")


def asks(sup, task):
    """The pending request, as `sup show` has it."""
    assert sup.client.wait_idle(task, START).activity == "needs_input"
    (request,) = sup.json("show", task.id)["conversation"]["requests"]
    return request


def finishes_turn(sup, task):
    record = sup.client.wait_idle(task, START)
    assert (record.status, record.activity, record.detail) == ("running", "idle", None)


def finishes_denied_turn(sup, task):
    """Some agents stop at a denial, and the others answer."""
    record = sup.client.wait_idle(task, START)
    assert (record.status, record.activity) == ("running", "idle")
    if record.agent in STOP_AT_DENIAL:
        assert record.detail.startswith("stopped when it was denied: ")
    else:
        assert record.detail is None


def only(*names):
    """Runs a test for these agents alone."""
    return pytest.mark.parametrize(
        "agent", [name for name in names if name in pinned.chosen()], indirect=True
    )
