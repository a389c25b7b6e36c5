"""A client that is broken, of another version or asleep harms nobody."""

import json

import pytest
import zmq
from harness import DEADLINE, until
from hypothesis import example, given
from hypothesis import strategies as st

from sup.protocol import wire
from sup.protocol.home import Home
from sup.supervisor import SupError


class Peer:
    """A bare socket to this test's supervisor, beside a task that must not notice it."""

    def __init__(self, sup):
        self.sup = sup
        self.bystander = sup.client.run(["cat"], stdin=True)
        self.supervisor = sup.supervisor_pid()
        self.socket = wire.dealer()
        self.socket.rcvtimeo = self.socket.sndtimeo = 15_000
        self.socket.rcvhwm = 1
        self.socket.connect(wire.endpoint(Home(sup.home).socket))

    def ask(self, *frames):
        self.socket.send_multipart(frames)
        return json.loads(self.socket.recv())

    def error(self, *frames):
        return self.ask(*frames).get("error", {}).get("code")

    def harmed_nobody(self):
        self.sup.client.send(self.bystander, "still here")
        self.sup.printed(self.bystander, "still here")
        return self.sup.supervisor_pid() == self.supervisor


@pytest.fixture
def peer(sup):
    peer = Peer(sup)
    yield peer
    peer.socket.close()


def request(op, envelope=None, **arguments):
    return wire.encode({"op": op, "id": wire.new_id(), "args": arguments} | (envelope or {}))


def test_a_malformed_message_gets_an_error_reply(peer):
    for data in (b"", b"\xff\xfe\0", b"{", b"[]", b"null", b"[" * 100_000, b"9" * 5000, wire.encode({})):
        assert peer.error(data) == "bad_message", data[:20]
    assert peer.error(request("get", id="1"), b"second frame") == "bad_message"
    for envelope in ({"op": []}, {"op": "nope"}, {"id": 7}, {"id": "x" * 99}, {"args": []}, {"timeout": "1"}):
        assert peer.error(request("get", envelope, id="1")) == "bad_message", envelope
    assert peer.error(request("get", id="1", extra=1)) == "bad_message"
    assert peer.ask(request("get", id="1"))["result"]["status"] == "running"
    assert peer.harmed_nobody()


@pytest.mark.parametrize(
    "messages",
    [
        pytest.param(
            [
                request("get", id=1),
                request("kill", ids="1"),
                request("kill", ids=["1"], grace=-1),
                request("kill", ids=["1"], grace=float("nan")),
                request("signal", id="1", signal=0),
                request("signal", id="1", signal=True),
                request("events", since=2**70, wait=False),
                request("run", command=[], cwd="/", environment={}, umask=0, limits={}),
            ],
            id="types and ranges",
        ),
        pytest.param(
            [request("tasks", ended_limit=[1]), request("tasks", ended_limit=["\udcff", 1])], id="limit"
        ),
        pytest.param([request("input", id="1", data=data, eof=False) for data in "aé"], id="not base64"),
    ],
)
def test_wrong_arguments_are_refused_as_such(peer, messages):
    for message in messages:
        assert peer.error(message) in ("invalid", "bad_message"), message
    assert peer.harmed_nobody()


def test_another_version_is_refused_by_name_but_can_see_the_supervisor(peer):
    error = peer.ask(request("kill", {"v": "99.0"}, ids=["1"]))["error"]
    assert error["code"] == "version" and "99" in error["message"] and "sup daemon stop" in error["message"]
    assert peer.error(request("get", {"v": None}, id="1")) == "version"
    assert peer.ask(request("daemon.status", {"v": "99.0"}))["result"]["pid"] == peer.supervisor
    assert peer.harmed_nobody()


def test_a_request_over_16_mib_and_a_frame_over_64_mib_are_refused(sup, peer):
    with pytest.raises(SupError, match="16 MiB") as refusal:
        sup.client.run(["true"], env={"BIG": "x" * 2**24})
    assert refusal.value.code == "too_large"
    assert "result" in peer.ask(request("get", id="1").ljust(2**26))
    with peer.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        peer.socket.send(request("kill", ids=["1"]).ljust(2**26 + 1))
        assert monitor.poll(DEADLINE * 1000)
        peer.socket.disable_monitor()
    assert peer.harmed_nobody()


def test_a_client_that_stops_reading_holds_nobody_up(sup, peer):
    large = sup.client.wait(sup.client.run(["true", "x" * 50_000]), 30)
    for _ in range(500):
        peer.socket.send(request("get", id=large.id))
    peer.socket.send(request("seen", ids=[large.id]))
    until(lambda: sup.client.get(large).seen)
    assert peer.harmed_nobody()


TEXT = st.text('a"\\\0\né😀\udc80\udcff', max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES)
def test_a_message_survives_the_wire_even_with_bytes_that_are_not_text(value):
    assert wire.decode(wire.encode({"args": value})) == {"v": wire.WIRE_VERSION, "args": value}


@given(VALUES, st.integers(0, 40), st.integers(0, 5), st.binary(max_size=5))
@example(None, 0, 0, b"\xff\xfe")
def test_the_decoder_gives_an_object_or_an_error_for_any_damage(value, start, length, noise):
    data = wire.encode({"args": value})
    try:
        assert isinstance(wire.decode(data[:start] + noise + data[start + length :]), dict)
    except SupError as error:
        assert error.code == "bad_message"
