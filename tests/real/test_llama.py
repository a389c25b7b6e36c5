"""The built-in agent against a real llama-server. The model is too small to call tools unaided."""

import http.client
import json
import socket

import pytest
from harness import DEADLINE, until
from llama import MODEL, SERVER
from probes import refusal

from sup.protocol.agent.summary import summarize
from sup.supervisor.client.log.task_log import open_log

pytestmark = pytest.mark.skipif(not MODEL.exists(), reason="needs `python tests/real/llama.py` first")


def fetch(port, path):
    """None until the server is ready."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=DEADLINE)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return json.load(response) if response.status == 200 else None
    except ConnectionRefusedError:
        return None
    finally:
        connection.close()


@pytest.fixture
def serve(only_loopback, sup):
    def serve(*options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        fixed = f"--host 127.0.0.1 --port {port} --ctx-size 4096 --parallel 1 --threads 1 --temp 0 --jinja"
        sup.client.run([SERVER, "--model", MODEL, *fixed.split(), *options])
        until(lambda: fetch(port, "/health"))
        variables = {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "no_proxy": "127.0.0.1"}
        return port, sup.client.run(agent="builtin", env=variables)

    return serve


def chunks(sup, task):
    updates = [event["update"] for event in sup.client.output(task).events if event["type"] == "update"]
    return [update for update in updates if update["sessionUpdate"] == "agent_message_chunk"]


def test_an_answer_streams_and_its_tokens_are_counted(sup, serve):
    _, task = serve()
    assert "Paris" in sup.client.ask(task, "What is the capital of France?", timeout=3 * DEADLINE)
    assert len(chunks(sup, task)) > 1
    assert summarize(open_log(sup.connection, task).transcript())["tokens"]


def test_a_cancel_in_mid_stream_stops_the_server_too(sup, serve):
    port, task = serve("--ignore-eos")  # so only the cancel can end the answer
    sup.client.send(task, "Tell a long story.")
    until(lambda: len(chunks(sup, task)) > 5, 3 * DEADLINE)
    assert fetch(port, "/slots")[0]["is_processing"]
    after = sup.client.interrupt(task)
    assert (after.activity, after.pid) == ("idle", task.pid)
    until(lambda: not fetch(port, "/slots")[0]["is_processing"], 10)
    so_far = len(chunks(sup, task))
    sup.client.send(task, "Go on.")
    until(lambda: len(chunks(sup, task)) > so_far, 3 * DEADLINE)


def test_neither_an_image_nor_a_full_context_spoils_the_conversation(sup, serve):
    _, task = serve("--ignore-eos", "--predict", "8")

    def failure(prompt, **options):
        return refusal(sup.client.ask, task, prompt, timeout=3 * DEADLINE, **options).message

    (sup.work / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    assert "image input is not supported" in failure("What is this?", files=["a.png"])
    assert "context size" in failure("one two " * 3000)
    for _ in range(2):  # Each fits alone, and is answered up to the limit of eight tokens.
        assert "token limit" in failure("one two " * 1100 + "\nTell a long story.")
    assert "the oldest turns were dropped" in sup.cli("output", task.id).stdout
