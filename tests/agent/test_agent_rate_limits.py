"""An agent waits for a rate limit to end, and so do the queued agents that are like it."""

from agents import script
from harness import DEADLINE, until

IN_AN_HOUR = "Rate limit reached. Please try again in 1h."


def waiting(sup, task, words="waiting until"):
    return until(lambda: (now := sup.client.get(task)).detail and now.detail.startswith(words) and now)


def prompts(agents, task):
    return [params["prompt"][0]["text"] for params in agents.received(task, "session/prompt")]


def test_a_batch_waits_through_a_crash_and_goes_on_when_it_is_resumed(sup, agents):
    (limit := sup.work / "limit").write_text(IN_AN_HOUR)
    sup.client.group("night", parallel=3)
    first = agents.start(
        "limited limit ; say done", group="night", restart="on-failure", env={"TZ": "Asia/Tokyo"}
    )
    assert waiting(sup, first).detail.endswith("JST for a rate limit")
    alike, forced = (agents.start("say done", group="night") for _ in range(2))
    assert agents.finish("say done", agents.define("other"), group="night").status == "completed"
    sup.kill_supervisor()
    assert sup.client.wait(sup.client.resume(forced), DEADLINE).status == "completed"
    sup.client.resume(first)
    until(lambda: len(prompts(agents, first)) == 2)
    assert waiting(sup, first).activity == "busy"
    held = waiting(sup, alike, "waiting for the rate")
    assert held.status == "queued" and f"rate limit that {first.id} has met" in held.detail
    limit.unlink()
    sup.client.send(first, "say more")
    ended = sup.client.wait_all([first, alike], DEADLINE)
    assert [(task.status, task.attempt) for task in ended] == [("completed", 1)] * 2
    assert prompts(agents, first) == ["limited limit ; say done"] * 3 + ["say more"]
    told = [
        each["notification"]
        for each in sup.client.events(0, follow=False)
        if each["id"] == first.id and "summary" in each
    ]
    assert told[0] == "rate_limit" and set(told[1:]) == {"done"}


def test_a_turn_goes_on_by_itself_at_the_reset_without_doing_its_work_again(sup, agents):
    task = agents.start()
    answer = agents.ask(
        task, "tool edit login", ("error", -32603, "429 Too Many Requests, try again in 10ms")
    )
    assert "heard: A rate limit stopped you" in answer and agents.conversation(task)["turns"] == 1


def test_the_wait_ends_with_an_interrupt_a_kill_or_the_time_limit(sup, agents):
    line = script(("error", -32603, IN_AN_HOUR))
    kept, killed, timed = (
        agents.start(line, agents.define(name), **options)
        for name, options in (("a", {"keep": True}), ("b", {}), ("c", {"time_limit": 1.5}))
    )
    waiting(sup, kept), waiting(sup, killed)
    behind = agents.start("say done", "b")
    assert (sup.client.interrupt(kept).activity, agents.ask(kept, "say again")) == ("idle", "again\n")
    assert sup.client.kill(killed).status == "killed"
    assert sup.client.wait(behind, DEADLINE).status == "completed"
    assert sup.client.wait(timed, DEADLINE).reason == "time_limit"


def test_a_limit_beyond_a_day_or_a_lack_of_money_fails_at_once(sup, agents):
    late = agents.finish(script(("error", -32603, "Usage limit. Try again in 3 days.")), restart="on-failure")
    assert (late.reason, late.attempt) == ("rate_limit", 1) and "lasts until" in late.detail
    assert agents.finish(script(("error", 429, "insufficient_quota"))).reason == "agent_error"


def test_a_long_turn_is_not_done_again_after_a_limit(sup, agents):
    task = agents.start()
    agents.ask(task, *["tool read a"] * 130)
    answer = agents.ask(
        task, *["tool edit a"] * 130, ("error", -32603, "429 Too Many Requests, try again in 10ms")
    )
    assert "heard: A rate limit stopped you" in answer
