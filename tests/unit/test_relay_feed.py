"""In which order the relay sends a task's records."""

from types import SimpleNamespace

import pytest

from sup.protocol.messages import far
from sup.protocol.messages.far import DescribeHome, NewsBatch, TaskNews
from sup.protocol.messages.groups import ListGroups
from sup.supervisor.relay import feed


class FarSide:
    """Is the link, and a supervisor that has just crashed. Its task ends once `reads_left` reads have seen it run."""

    def __init__(self, reads_left):
        self.reads_left, self.sent = reads_left, []
        self.send = self.sent.append

    def call(self, request):
        if isinstance(request, ListGroups):
            return []
        if isinstance(request, DescribeHome):
            return SimpleNamespace(numbers=[1])
        status = "running" if self.reads_left > 0 else "killed"
        self.reads_left -= 1
        events = [{"seq": 1, "id": None, "type": "gap"}, {"seq": 2, "id": "task_1", "type": "stopping"}]
        if status == "killed":
            events.append({"seq": 3, "id": "task_1", "type": "ended"})
        task = SimpleNamespace(id="task_1", status=status, attempt=1, leftovers=0)
        found = [] if request.since is None else events[request.since :]
        return NewsBatch(found, len(events), False, [TaskNews(task, None, "token", None)])

    def start(self, *thread):
        pass


@pytest.mark.parametrize("reads_left", range(4))
def test_a_gap_in_the_events_never_takes_an_end_back(monkeypatch, reads_left):
    monkeypatch.setattr(feed, "LogSender", lambda *_: SimpleNamespace(send_if_little=lambda attempt: True))
    side = FarSide(reads_left)
    follower = feed.Feed(side, SimpleNamespace(task_directory=str), side)
    for _ in range(3):
        follower.catch_up()
    updates = [message for message in side.sent if isinstance(message, far.TaskUpdate)]
    statuses = [update.news.task.status for update in updates]
    assert statuses == sorted(statuses, key=["running", "killed"].index) and statuses[-1] == "killed"
    assert [event["type"] for update in updates for event in update.events] == ["stopping", "ended"]
