"""Which errors are rate limits, when they end, and how long an agent waits. The errors are real agents'."""

from datetime import datetime

import pytest

from sup.supervisor.daemon.presets import PRESETS
from sup.worker.agent.rate_limits import is_rate_limit, next_wait
from sup.worker.agent.reset_times import clock_words, reset_time


def at(text):
    return datetime.fromisoformat(text).timestamp()


NOW = at("2027-01-01T23:30:20+01:00")


@pytest.mark.parametrize(
    ("agent", "error", "is_limit"),
    [
        ("claude", '-32603 {"errorKind": "rate_limit"} API Error: Request rejected (429)', True),
        ("claude", "-32603 null You've hit your weekly limit · resets Jan 4, 11:41pm (Europe/Berlin)", True),
        ("claude", '-32603 {"errorKind": "server_error"} API Error: 529 Overloaded.', True),
        ("claude", '-32603 {"errorKind": "billing_error"} Credit balance is too low', False),
        ("claude", "-32603 null API Error: 402 Payment required", False),
        ("claude", "-32603 null Reached maximum budget ($0.429)", False),
        ("claude", '-32603 {"rateLimit": {"status": "allowed"}} Prompt is too long: 429 tokens over', False),
        ("claude", "-32000 null Authentication required", False),
        ("codex", " exceeded retry limit, last status: 429 Too Many Requests", True),
        (
            "codex",
            "-32003 null You\u2019ve hit your usage limit. Upgrade to Pro, or purchase more credits",
            True,
        ),
        ("codex", "-32003 null Quota exceeded. Check your plan and billing details.", False),
        ("codex", " unexpected status 402 Payment Required: Payment required", False),
        ("opencode", "-32603 {} Rate limit reached for m. Please try again in 2s.", True),
        ("opencode", "-32603 {} You exceeded your current quota, please check your plan and billing", False),
        ("opencode", "-32603 {} Request too large for m on tokens per min; see /rate-limits", False),
        ("gemini", "429 null You exceeded your current quota. Please retry in 3600s.", True),
        ("opencode", "-32603 {} Internal error: ENOENT: no such file src/rate_limit.py", False),
        ("opencode", '-32603 {"path": "/w/usage_limit"} Cannot read rate-limit.test.ts.', False),
        ("opencode", "-32603 {} Rate limit/quota exceeded while reading src/authentication.py", True),
        ("opencode", '-32603 {"code": "error.rate_limit"} Cannot write rate_limit.py', True),
        ("qwen", "429 null Rate limit exceeded. Try again later.", True),
        ("vibe", '-31001 {"reason": "usage_limit"} Payment required', False),
        ("builtin", '-32603 {"code": "insufficient_quota"} http://m/v1 answered 429: no money', False),
        ("builtin", "-32603 null http://m/v1 answered 500: no such model", False),
    ],
)
def test_a_limit_is_told_from_an_error_that_lasts(agent, error, is_limit):
    assert is_rate_limit(PRESETS[agent], error) == is_limit


@pytest.mark.parametrize(
    ("error", "reset"),
    [
        ('{"resetsAt": "2027-01-02T00:44:16.000Z"} resets 1:44am', "2027-01-02T00:44:16+00:00"),
        ('{"resets_at": 1798850656}', "2027-01-02T00:44:16+00:00"),
        ("usage limit reached|1798850656", "2027-01-02T00:44:16+00:00"),
        ('{"retry_after": "90"}', "2027-01-01T23:31:50+01:00"),
        ("Please try again in 1m30s.", "2027-01-01T23:31:50+01:00"),
        ("try again in 500ms", "2027-01-01T23:30:20.5+01:00"),
        ("Try again in 2 days 3 hours and 1 minute.", "2027-01-04T02:31:20+01:00"),
        ("resets 1:41am (Europe/Berlin)", "2027-01-02T01:41:59+01:00"),
        ("Your limit will reset at 12am (America/New_York).", "2027-01-02T00:00:59-05:00"),
        ("resets 11:25pm (Europe/Berlin)", "2027-01-01T23:25:59+01:00"),
        ("resets Jan 4, 11:41pm (Europe/Berlin)", "2027-01-04T23:41:59+01:00"),
        ("or try again at 11:51 PM.", "2027-01-02T23:51:59+09:00"),
        ("or try again at Jan 4th, 2027 12:05 PM.", "2027-01-04T12:05:59+09:00"),
        ("resets 3am (Moon/Base)", None),
        ("resets 25:70", None),
        ("try again later, or resets 3 times", None),
    ],
)
def test_the_reset_is_read_in_the_zone_that_it_names_or_else_the_agents(error, reset):
    assert reset_time(error, NOW, "Asia/Tokyo") == (reset and at(reset))


def test_the_delay_grows_unless_a_reset_is_named_that_is_still_to_come():
    waits, last = [], None
    for reset in (NOW + 2, NOW + 2, None, NOW - 9, NOW + 3600, *[None] * 4):
        waits.append((last := next_wait(last, reset, NOW)).until - NOW)
    assert waits == [3, 10, 20, 40, 3601, 160, 320, 600, 600]
    words = [clock_words(NOW + away, NOW, "Europe/Berlin") for away in (5, 3600, 200_000)]
    assert words == ["23:30:25 CET", "00:30 CET", "2027-01-04 07:03 CET"]
