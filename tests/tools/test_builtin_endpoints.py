"""The built-in agent's turns, in this process, against the rules and the errors of real endpoints."""

import json

import pytest
from scripted_model import (
    RESET,
    ScriptedModel,
    call,
    calls,
    delta,
    error,
    has_room_for,
    refuses,
    replies,
    says,
)

from sup.protocol import VERSION
from sup.protocol.jsonrpc import RpcError
from sup.supervisor.builtin.answer import read_error
from sup.supervisor.builtin.conversation import StoredConversation, repairs_for
from sup.supervisor.builtin.model import Endpoint, retry_wait
from sup.supervisor.builtin.turn import ModelTurn, User

TODO = calls(call("TodoWrite", todos=[]))
IMAGE = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
SIGNATURE = {"google": {"thought_signature": "signed"}}


class Session:
    """Loads the conversation from its file before each turn, as `sup resume` does."""

    def __init__(self, model):
        self.model = model
        self.id = StoredConversation(None, "/", has_tools=False).id
        self.updates = []

    def holds(self, *messages):
        StoredConversation(self.id, "/", has_tools=False).replace(list(messages))

    def send(self, text, *more):
        self.updates = []
        user = User(self.id, True, lambda _, params: self.updates.append(params["update"]), None)
        endpoint = Endpoint(f"{self.model.url}/chat/completions", None, None)
        turn = ModelTurn(StoredConversation(self.id, "/", has_tools=False), user, endpoint)
        return turn.run([{"type": "text", "text": text}, *more])

    def answer(self, text, *more):
        assert self.send(text, *more)["stopReason"] == "end_turn"
        return self.text

    def failure(self, text, *more):
        with pytest.raises(RpcError) as caught:
            self.send(text, *more)
        return str(caught.value)

    def of_kind(self, kind):
        return [update for update in self.updates if update["sessionUpdate"] == kind]

    @property
    def text(self):
        return "".join(update["content"]["text"] for update in self.of_kind("agent_message_chunk"))

    @property
    def notices(self):
        return " ".join(update["title"] for update in self.of_kind("notice"))


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def session(model, tmp_path, monkeypatch):
    monkeypatch.setenv("SUP_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("SUP_TASK", "SUP_MAX_STEPS"):
        monkeypatch.delenv(name, raising=False)
    return Session(model)


def user(content):
    return {"role": "user", "content": content}


def assistant(content, *call_ids):
    function = {"name": "Bash", "arguments": "{}"}
    made = [{"id": one, "type": "function", "function": function} for one in call_ids]
    return {"role": "assistant", "content": content} | ({"tool_calls": made} if made else {})


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def calls_must(hold, complaint):
    def rule(request):
        obeys = all(hold(message) for message in request["messages"] if message.get("tool_calls"))
        return None if obeys else (400, error(complaint))

    return rule


def detail(kind, **fields):
    return {"type": f"reasoning.{kind}", "index": 0} | fields


PASS_IT_BACK = "The `reasoning_content` in the thinking mode must be passed back to the API."
REASONING = {
    "DeepSeek": (
        [delta(reasoning_content="Let "), delta(reasoning_content="me.")],
        lambda message: message.get("reasoning_content") == "Let me.",
    ),
    "Groq, which refuses any other key": (
        [delta(reasoning="Let "), delta(reasoning="me.")],
        lambda message: message.get("reasoning") == "Let me." and "reasoning_content" not in message,
    ),
    "Gemini": (
        [delta(tool_calls=[{"index": 0, "id": "call0", "extra_content": SIGNATURE}])],
        lambda message: message["tool_calls"][0].get("extra_content") == SIGNATURE,
    ),
    "OpenRouter": (
        [
            delta(reasoning_details=[piece])
            for piece in (
                detail("text", text="Let ", signature=""),
                detail("text", text="me."),
                detail("text", signature="signed"),
                detail("encrypted", data="one"),
                detail("encrypted", data="two"),
            )
        ],
        lambda message: (
            message.get("reasoning_details")
            == [
                detail("text", text="Let me.", signature="signed"),
                detail("encrypted", data="one"),
                detail("encrypted", data="two"),
            ]
        ),
    ),
}


@pytest.mark.parametrize(("thinking", "holds"), REASONING.values(), ids=REASONING)
def test_reasoning_goes_back_as_it_came(model, session, thinking, holds):
    model.rules.append(calls_must(holds, PASS_IT_BACK))
    assert session.answer(replies([*thinking, *TODO], says("done"))) == "done"
    assert session.answer("more") == "heard: more"
    assert len(model.requests) == 3


def test_reasoning_is_filled_in_or_dropped_for_an_endpoint_that_insists(model, session):
    session.holds(user("go"), assistant("", "a"), result("a", "ok"), user("hello?"))
    model.rules = [calls_must(lambda message: message.get("reasoning_content"), PASS_IT_BACK)]
    assert session.answer(replies([delta(reasoning_content="Hm."), *says("done")])) == "done"
    assert not session.notices
    forbidden = {"detail": [{"type": "extra_forbidden", "loc": ["assistant", "reasoning_content"]}]}
    model.rules = [refuses('"reasoning_content":', 422, {"object": "error", "message": forbidden})]
    assert session.answer("more") == "heard: more"
    assert "earlier reasoning" in session.notices


def test_an_answer_that_broke_off_fails_and_runs_no_call(model, session):
    for ending, words in [
        ([delta("insufficient_system_resource")], "broke off (insufficient_system_resource)"),
        ([delta("abort")], "broke off (abort)"),
        ([delta("error"), delta("stop")], "broke off (error)"),
        ([], "broke off"),
        ([RESET], "broke off"),
        (['data: {"choices": [{"del'], "no answer from"),
        ([error("overloaded", code=503), "data: [DONE]"], "overloaded"),
        ([{"choices": [error("upstream died") | {"finish_reason": "stop"}]}], "upstream died"),
        (['error: {"message": "slot lost"}', "data: [DONE]"], "slot lost"),
        (['event: error\ndata: {"message": "gone"}', "data: [DONE]"], "gone"),
        ([{"object": "error", "message": "engine dead"}, "data: [DONE]"], "engine dead"),
    ]:
        assert words in session.failure(replies([delta(content="half"), *TODO[:-1], *ending]))
        assert session.text == "half" and not session.of_kind("tool_call")
    assert "broke off (tool_calls)" in session.failure(replies(says("half", finish="tool_calls")))
    assert session.answer("more") == "heard: more"
    assert model.said_to("assistant") == ["half"] * 12


def test_each_way_to_stop_is_told_for_what_it_is(session):
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "text", "text": "so"},
    ]
    for chunks, stop_reason in [
        ([delta(refusal="so"), delta("stop")], "refusal"),
        (says("so", finish="content_filter"), "refusal"),
        (says("so", finish="model_length"), "max_tokens"),
        (says("so", finish="eos"), "end_turn"),
        (says("so", finish="STOP"), "end_turn"),
        ([delta(content="so"), "data: [DONE]"], "end_turn"),
        (says(parts), "end_turn"),
    ]:
        assert (session.send(replies(chunks))["stopReason"], session.text) == (stop_reason, "so")
    assert session.of_kind("agent_thought_chunk")[0]["content"]["text"] == "Hm."


def test_a_turn_without_an_answer_keeps_its_prompt_and_spoils_nothing(model, session):
    model.failures.append((401, None))
    assert "401" in session.failure("the job")
    session.answer(replies(TODO, says()))
    assert "overloaded" in session.failure(replies(TODO, [error("overloaded")]))
    assert session.answer("again") == "heard: again"
    assert model.said_to("user")[0] == "the job" and not session.notices


NO_VISION = [
    (400, error("Invalid content type. image_url is only supported by certain models.")),
    (404, error("No endpoints found that support image input", code=404)),
    (500, error("image input is not supported - hint: you may need to provide the mmproj", code=500)),
]


@pytest.mark.parametrize("refusal", NO_VISION, ids=["OpenAI", "OpenRouter", "llama.cpp"])
def test_a_refused_image_spoils_nothing(model, session, refusal):
    session.answer("seen by another model", IMAGE)
    model.rules.append(refuses('"image_url"', *refusal))
    assert session.answer("text") == "heard: text"
    assert "images of earlier prompts" in session.notices
    assert "image" in session.failure("look", IMAGE)
    assert "unanswered prompts" in session.notices
    assert session.answer("more") == "heard: more"
    assert model.said_to("user") == ["seen by another model\n\n[An image was dropped.]", "text", "more"]
    assert len(model.requests) == 5


def test_a_refused_prompt_or_tool_result_spoils_nothing(model, session):
    model.rules = [refuses(text, 400, error("Content Exists Risk")) for text in ("taboo", "list is updated")]
    for prompt in ("taboo", replies(TODO)):
        assert "Content Exists Risk" in session.failure(prompt)
        assert session.answer("more") == "heard: more"


def test_a_conversation_that_an_older_release_spoilt_goes_on(model, session, tmp_path):
    picture = [{"type": "text", "text": "look"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    messages = [user("one"), user("two"), assistant("", "a", "b"), result("a", "ok"), user(picture)]
    messages += [result("lost", "ok"), user("three"), assistant("", "c")]
    (path,) = tmp_path.glob("tasks/0/conversation.*")
    path.write_text("".join("\n" + json.dumps(one) for one in messages) + '\n{"role": "to')
    model.rules.append(refuses("image_url", *NO_VISION[0]))
    assert session.answer("four") == "heard: four"
    assert [text[:5].strip() for text in model.said_to("user")] == ["one", "two", "look", "three", "four"]


def test_what_may_pass_is_tried_again_until_the_answer_begins(model, session):
    opening = delta(role="assistant", content="")
    for failure in [
        RESET,
        (408, "0"),
        [opening],
        [opening, error("Rate limit exceeded", code=429)],
        [error("Slow down", code="rate_limit_exceeded")],
    ]:
        model.failures.append(failure)
        assert session.answer("hello") == "heard: hello"
    assert [request["agent"] for request in model.requests] == [f"sup/{VERSION}"] * 10


def test_a_rate_limit_is_waited_out_for_a_minute_but_an_empty_account_is_not():
    def waits(body, status):
        return [wait for tries in range(1, 20) if (wait := retry_wait(read_error("", body, status), tries))]

    assert sum(waits(error("Too many requests"), 429)) > 60
    assert waits(error("Bad gateway"), 502) == [0.5, 1, 2, 4]
    assert waits(error("You exceeded your current quota", code="insufficient_quota"), 429) == []


def test_an_error_is_given_in_the_words_of_whoever_raised_it(model, session):
    raw = json.dumps(error("the cause"))
    for status, body in [
        (400, error("Provider returned error", metadata={"raw": raw, "padding": "x" * 5000})),
        (200, error("Provider returned error", metadata={"raw": "the cause"})),
        (400, [error("the cause")]),
        (400, {"object": "error", "message": "the cause"}),
        (404, {"error": "the cause"}),
        (403, "the cause"),
    ]:
        model.rules = [refuses("hello", status, body)]
        assert session.failure("hello").endswith(": the cause")


def test_calls_without_an_index_or_an_id_stay_apart(model, session):
    def fragments(*functions, **place):
        return [delta(tool_calls=[place | {"function": function}]) for function in functions]

    whole = {"name": "TodoWrite", "arguments": '{"todos": []}'}
    split = [{"name": "TodoWrite", "arguments": ""}, {"arguments": '{"todos": '}, {"arguments": "[]}"}]
    for chunks in [
        fragments(whole, whole),
        fragments(whole, whole, index=0, id=""),
        fragments(*split, *split),
        fragments(*[{"name": "TodoWrite"} | piece for piece in split * 2]),
        fragments(whole, index=0, id="same") + fragments(whole, index=1, id="same"),
        [chunk for piece in split for name in "ab" for chunk in fragments(piece, id=name)],
    ]:
        session.answer(replies([*chunks, delta("tool_calls")], says("done")))
        assert [update["status"] for update in session.of_kind("tool_call_update")].count("completed") == 2
        assert len(session.of_kind("tool_call")) == 2


def test_a_call_that_the_endpoint_rejects_goes_back_to_the_model(model, session):
    written = json.dumps({"name": "TodoWrite", "arguments": {"items": 1}})
    rejection = error("missing properties: 'todos'", code="tool_use_failed", status_code=400)
    for chunks, name in [
        (
            [delta(reasoning="Hm."), {"error": rejection["error"] | {"failed_generation": written}}],
            "TodoWrite",
        ),
        ([{"error": rejection["error"] | {"failed_generation": "<function=Todo"}}], "unnamed"),
    ]:
        assert session.answer(replies(chunks, says("<result>"))) == "missing properties: 'todos'"
        assert model.requests[-1]["messages"][-2]["tool_calls"][0]["function"]["name"] == name
    assert session.send(replies([rejection]))["stopReason"] == "max_turn_requests"


LLAMA_FULL = "request (7000 tokens) exceeds the available context size (4096 tokens), try increasing it"
CONTEXT_FULL = {
    "OpenAI": (400, error("Input tokens exceed the configured limit.", code="context_length_exceeded")),
    "OpenAI, by the minute": (
        429,
        error("Request too large for gpt-4o on tokens per min (TPM): Limit 30000"),
    ),
    "OpenRouter": (400, error("This endpoint's maximum context length is 131072 tokens. However, you")),
    "behind OpenRouter": (
        400,
        error("Provider returned error", metadata={"raw": "prompt is too long: 213462"}),
    ),
    "DeepSeek and vLLM": (400, error("This model's maximum context length is 65536 tokens. However, you")),
    "llama.cpp": (400, error(LLAMA_FULL, type="exceed_context_size_error")),
    "LM Studio": (200, error(f"Engine protocol predict request returned 400: {LLAMA_FULL}")),
    "Mistral": (
        400,
        {"message": "Prompt contains 9 tokens, too large for model with 8 maximum context length"},
    ),
    "Groq": (400, error("Please reduce the length of the messages or completion.")),
    "Gemini": (400, [error("The input token count (1196265) exceeds the maximum number of tokens allowed")]),
    "a proxy": (413, "<html>413 Request Entity Too Large</html>"),
}


@pytest.mark.parametrize("refusal", CONTEXT_FULL.values(), ids=CONTEXT_FULL)
def test_a_full_context_costs_the_oldest_tool_results(model, session, refusal):
    steps = [message for name in "abcd" for message in (assistant("", name), result(name, name * 2000))]
    session.holds(user("the job"), *steps, assistant("so far"))
    model.rules.append(has_room_for(5000, *refusal))
    assert session.answer("go on") == "heard: go on"
    assert session.notices == "The context was full, so the oldest tool results were dropped."
    assert ["was dropped" in text for text in model.said_to("tool")] == [True, True, True, False]
    assert session.answer("more") == "heard: more" and not session.notices
    assert len(model.requests) == 4 and model.said_to("user")[0] == "the job"


def test_a_context_that_is_full_of_other_things(model, session):
    model.rules.append(has_room_for(5000, *CONTEXT_FULL["llama.cpp"]))
    session.holds(user("the job"), assistant("", "a"), result("a", "a" * 2000), assistant("done"))
    assert "context size" in session.failure("x" * 5000)
    session.answer("short")
    assert model.said_to("tool") == ["a" * 2000]  # Dropping it did not help, so it is back.

    session.holds(user("a" * 3000), assistant("b" * 2000), user("recent"), assistant("fine"))
    session.answer("go on")
    assert "oldest turns" in session.notices and model.said_to("user") == ["recent", "go on"]


def test_a_result_that_the_model_has_not_read_goes_only_if_it_outweighs_the_earlier_turns():
    earlier, present = [user("x" * 1000), assistant("fine")], [user("the job"), assistant("", "a")]
    full = read_error("", error(LLAMA_FULL), 400)
    short = [*present, result("a", "a" * 500)]
    assert next(repairs_for(full, earlier + short)).messages == short
    *kept, last = next(repairs_for(full, [*earlier, *present, result("a", "a" * 8000)])).messages
    assert kept == earlier + present and "ask for less" in last["content"]


def test_messages_have_ids_and_cached_tokens_are_counted_apart(session):
    cached = {"prompt_tokens_details": {"cached_tokens": 70, "cache_write_tokens": 20}}
    first = [delta(reasoning="Hm."), *says("a", "b")[:-1], *TODO]
    first.append({"usage": {"prompt_tokens": 100, "completion_tokens": 5} | cached})
    second = [
        *says("c"),
        {"usage": {"prompt_tokens": 110, "completion_tokens": 1, "prompt_cache_hit_tokens": 100}},
    ]
    assert session.send(replies(first, second))["usage"] == {
        "inputTokens": 20,
        "outputTokens": 6,
        "cachedReadTokens": 170,
        "cachedWriteTokens": 20,
        "totalTokens": 216,
    }
    thought, a, b, c = (update["messageId"] for update in session.updates if "messageId" in update)
    assert a == b and len({thought, a, c}) == 3
