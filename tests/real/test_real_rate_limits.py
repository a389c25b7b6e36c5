"""Real agents meet a provider's limit, wait, and go on in their conversation."""

import time

from cued_model import Limit
from driving import START, only
from harness import until


def limit_for(name, reset):
    """Gives the provider's answer, and the variables without which the agent would retry by itself for minutes."""
    if name == "claude":
        headers = {"status": "rejected", "reset": str(reset), "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{key}": value for key, value in headers.items()}
        login = {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": "dummy", "CLAUDE_CODE_MAX_RETRIES": "0"}
        return Limit({"type": "rate_limit_error", "message": "Limited"}, headers), login
    if name == "codex":
        return Limit({"type": "usage_limit_reached", "plan_type": "plus", "resets_at": reset}, {}), {}
    return Limit({"message": "Rate limit reached for m. Please try again in 2h."}, {"retry-after": "1"}), {}


@only("claude", "codex", "opencode")
def test_it_waits_until_the_reset_and_goes_on_where_it_stopped(sup, agent, model):
    limit, variables = limit_for(agent.name, int(time.time()) + 7200)
    prompt = model.cue(agent.recipe.shell("echo once >> steps"), limit, "All done.")
    variables = agent.variables() | variables | {"TZ": "Asia/Tokyo"}
    task = sup.client.run(prompt, agent=agent.name, env=variables, permissions="allow")
    detail = until(lambda: "waiting until" in (said := sup.client.get(task).detail or "") and said, 2 * START)
    hour, minute = map(int, detail.split()[2].split(":"))
    assert abs((hour * 60 + minute - time.time() / 60 - 9 * 60) % 1440 - 120) < 4, detail
    model.lift_limits()
    sup.client.resume(task)
    assert sup.client.wait(task, START).status == "completed"
    assert sup.client.result(task).strip() == "All done." and (sup.work / "steps").read_text() == "once\n"
