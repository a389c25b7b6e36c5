"""What a rule covers, and how a request is worded. The calls have the shapes that real agents send."""

import json

import pytest

from sup.protocol.agent import events
from sup.protocol.agent.log import decode_event, encode_event
from sup.protocol.agent.permission import PermissionOption, PermissionRequest, Rule, broad_rule, exact_rule
from sup.protocol.agent.state import ConversationState
from sup.protocol.agent.toolcall import asked_beyond_title, output_of, paths_of, title_of, what_is_asked
from sup.protocol.agent.transcript import Transcript
from sup.supervisor.display.conversation import consent_words, offers


def call(*updates, request=None):
    transcript = Transcript()
    for update in updates:
        transcript.apply(
            events.AgentUpdate(update={"sessionUpdate": "tool_call_update", "toolCallId": "a"} | update)
        )
    transcript.apply(
        events.Permission(permission_id="r1", tool_call={"toolCallId": "a"} | (request or {}), options=[])
    )
    return transcript.state.calls["a"]


def command(line, **more):
    return call({"kind": "execute", "title": "Run", "rawInput": {"command": line} | more})


def titled(line, text):
    content = [{"type": "content", "content": {"type": "text", "text": text}}]
    return call({"kind": "execute", "title": line, "content": content})


@pytest.mark.parametrize(
    ("updates", "scope"),
    [
        ([{"kind": "execute", "title": "ls"}], "every command"),
        ([{"kind": "edit", "name": "Write"}], "every edit outside agents' settings"),
        ([{"kind": "other", "name": "mcp__sup__Task", "title": "Anything"}], "every call of mcp__sup__Task"),
        ([{"kind": "other", "title": "sup_Bash"}, {"title": "todowrite"}], "every call of sup_Bash"),
        ([{"kind": "novel", "title": "A"}, {"_meta": {"toolName": "b"}}, {"title": "C"}], "every call of b"),
        (
            [{"title": "ls"}, {"_meta": {"x": {"mcp": {"server_name": "s", "tool_name": "t"}}}}],
            "every call of s.t",
        ),
        (
            [{"kind": "execute", "title": "sup: Task", "rawInput": {"tool": "Task"}}],
            "every call of sup: Task",
        ),
        ([{"kind": "think", "name": "TodoWrite"}], "every call of TodoWrite"),
        ([{"title": "real", "_tool": "forged"}], "every call of real"),
    ],
)
def test_a_rule_covers_a_named_kind_or_else_one_tool(updates, scope):
    assert broad_rule(call(*updates)).scope == scope


def test_a_call_that_says_nothing_has_no_rule():
    assert broad_rule(call()) is broad_rule(call({"kind": "other"})) is None
    assert broad_rule(call(request={"kind": "execute"})) is None
    assert exact_rule(call({"kind": "edit", "title": "Edit"})) is None


def test_an_exact_rule_covers_one_command_however_it_is_described():
    assert exact_rule(command("make", description="A")) == exact_rule(
        command("make", description="B", timeout=1)
    )
    different = [
        command("make"),
        command("make; rm -r ."),
        command("make", cwd="/elsewhere"),
        command(["rm", "a b"]),
        command(["rm", "a", "b"]),
        command("x" * 300 + "a"),
        command("x" * 300 + "b"),
        call({"kind": "other", "title": "remote", "rawInput": {"command": "make"}}),
        call({"kind": "execute", "title": "make"}),
        titled("make", "[in a (1)] (Build)"),
        titled("make", "[in a (2)] (Build)"),
    ]
    assert exact_rule(titled("make", "[in a] (Build)")) == exact_rule(
        titled("make", "[in a] (Again (twice))")
    )
    assert len(set(map(exact_rule, different)) - {None}) == len(different)


def test_a_rule_of_the_first_release_for_the_kind_other_is_dropped():
    checkpoint = json.loads(encode_event(events.Checkpoint(state=ConversationState())))
    checkpoint["state"]["always"] = ["other", "edit"]
    transcript = Transcript()
    transcript.apply(decode_event(checkpoint))
    for kind in ("other", "execute"):
        answer = {"outcome": "allowed", "title": "", "option": None, "by": "the user", "always": kind}
        transcript.apply(events.RequestAnswered(permission_id="r1", **answer))
    assert transcript.state.rules == [Rule("edit"), Rule("execute")]


def test_a_request_shows_the_subject_that_earlier_updates_gave():
    earlier = {"kind": "read", "title": "read", "locations": [{"path": "/w/a.py"}], "rawInput": {"file": "a"}}
    merged = call(earlier, {"locations": [{"path": "/w/b.py"}]}, request={"locations": [], "rawInput": {}})
    assert paths_of(merged) == what_is_asked(merged)[-2:] == ["/w/a.py", "/w/b.py"]
    assert title_of(merged) == "read: /w/a.py, /w/b.py"
    plan = call({"kind": "switch_mode", "rawInput": {"plan": "# Plan\n- one"}})
    assert what_is_asked(plan) == ["# Plan", "- one"]


def test_a_request_hides_neither_a_commands_directory_nor_a_file_whose_name_is_in_a_word():
    asked = command("rm -r *", workdir="/etc", unsandboxed=True, description="Tidy", background=False)
    assert what_is_asked(asked) == ["rm -r *", "(workdir: /etc)", "(unsandboxed: true)"]
    moved = call(
        {"kind": "edit", "title": "Edit 'b.py' files", "locations": [{"path": "/w/f"}, {"path": "/w/b.py"}]}
    )
    assert title_of(moved) == "Edit 'b.py' files: /w/f"


def test_a_request_from_between_turns_keeps_its_subject_when_a_turn_begins():
    transcript = Transcript()
    asked = {"toolCallId": "a", "rawInput": {"command": "make"}}
    transcript.apply(events.Permission(permission_id="r1", tool_call=asked, options=[]))
    transcript.apply(events.Prompted(id="p", text="Go on.", files=[], by=None))
    assert what_is_asked(transcript.call_of(*transcript.state.permission_requests)) == ["make"]


@pytest.mark.parametrize(
    ("kind", "words"), [("execute", "asks, except by its own rules"), ("switch_mode", "asks first")]
)
def test_the_words_for_consent_count_an_always_that_the_agent_keeps(kind, words):
    transcript, options = Transcript(), [PermissionOption("a", "Always", "allow_always")]
    transcript.apply(events.Permission(permission_id="r1", tool_call={"kind": kind}, options=options))
    answer = {"outcome": "allowed", "title": "ls", "option": "Always", "by": "the user", "always": None}
    transcript.apply(events.RequestAnswered(permission_id="r1", **answer))
    transcript.apply(events.Revoked(by="the user"))
    assert consent_words("ask", transcript.state) == words


def labels(asked_about, *options):
    offered = [PermissionOption(str(number), *option) for number, option in enumerate(options)]
    return [offer.label for offer in offers(PermissionRequest("r1", "a", offered), asked_about)]


def test_each_way_to_answer_is_offered_once_with_its_scope():
    always = ("Always", "allow_always")
    assert labels(command("ls"), always, always, ("Yes", "allow_once"), ("No", "reject_once")) == [
        "Allow once",
        "Deny",
        "Always allow this exact command",
        "Allow every command",
        "Always (the agent's own rule)",
    ]
    plan = [("Yes, and approve each edit", "allow_once"), ("No, keep planning", "reject_once"), always]
    assert labels(call({"kind": "switch_mode"}), *plan) == [name for name, _ in plan]


@pytest.mark.parametrize(
    ("permissions", "rules", "mode", "words"),
    [
        ("ask", 0, "careful", "asks first"),
        ("ask", 2, "careful", "asks, except by 2 rules"),
        ("ask", 0, "auto", "the agent decides what to ask"),
        ("edits", 1, "auto", "the agent decides what to ask, edits its own files unasked, 1 rule"),
        ("deny", 1, "careful", "refuses every request"),
        ("allow", 1, "auto", "allows everything"),
    ],
)
def test_the_words_for_consent_are_true(permissions, rules, mode, words):
    state = ConversationState()
    state.rules, state.mode, state.asking_mode = [Rule("edit")] * rules, mode, "careful"
    assert consent_words(permissions, state) == words


def test_a_command_stands_once_and_output_loses_only_a_fence_around_all_of_it():
    assert asked_beyond_title(command("make\nls", cwd="/w")) == ["(cwd: /w)"]
    assert output_of(titled("ls", "````console\na\n```\n````")) == "a\n```"
    assert output_of(titled("ls", two := "```\na\n```\nand\n```\nb\n```")) == two
