"""Notifications, as events and through the `notify` command."""

import json

from harness import until
from probes import refusal


def test_each_notification_is_an_event_and_reaches_the_command_once(sup, agents):
    (sup.work / "told").mkdir()
    agents.configure(notify="cat > draft.$$ && mv draft.$$ told/")
    task = agents.start()
    agents.tell(task, "tool read a", "tool read b", "ask deploy")
    sup.client.approve(task)
    refusal(agents.ask, task, "stop refusal")
    refusal(agents.ask, task, "error -32603 overloaded")
    sup.client.send(task, "hang")
    sup.client.interrupt(task)
    sup.client.kill(task)
    one_shot = agents.finish("diff a b c")
    good, bad = (sup.client.wait(sup.client.run(line), 40) for line in ("true", "exit 3"))

    events = [event for event in sup.client.events(0, follow=False) if "notification" in event]
    assert [(event["id"], event["notification"], event["summary"]) for event in events] == [
        (task.id, "needs_input", "asks: Run: deploy"),
        (task.id, "done", "done; used read ×2, execute"),
        (task.id, "refused", "the agent refused"),
        (task.id, "failed", "overloaded"),
        (one_shot.id, "done", "done; used edit"),
        (good.id, "done", "done"),
        (bad.id, "failed", bad.detail),
    ]
    until(lambda: len(list((sup.work / "told").iterdir())) >= len(events))
    told = [json.loads(path.read_text()) for path in (sup.work / "told").iterdir()]
    assert sorted(told, key=lambda event: event["seq"]) == events


def test_a_hanging_or_missing_command_delays_nothing(sup, agents):
    agents.configure(notify="echo >> begun; while [ ! -e go ]; do sleep 0.1; done")
    begun = sup.work / "begun"
    try:
        for _ in range(3):
            assert sup.client.wait(sup.client.run("true"), 20).status == "completed"
        until(lambda: begun.exists() and begun.read_text() == "\n" * 3, 20)
    finally:
        (sup.work / "go").touch()
    agents.configure(notify=["no-such-notifier"])
    assert sup.client.wait(sup.client.run("true"), 20).status == "completed"
