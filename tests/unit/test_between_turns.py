"""What counts as work when an agent speaks without a prompt."""

import json
from unittest.mock import Mock

import pytest

from sup.protocol.agent import events
from sup.protocol.agent.state import ConversationState
from sup.worker.agent.connection import AgentConnection, Listeners
from sup.worker.agent.handshake import OpenSession


@pytest.mark.parametrize("is_acknowledging", [False, True])
def test_a_remark_on_a_change_of_an_option_is_neither_work_nor_a_message(is_acknowledging):
    log, handshake, worked = Mock(state=ConversationState()), Mock(), Mock()
    handshake.spec.definition.fails_when = {}
    listeners = Listeners(Mock(), Mock(), worked, lambda: is_acknowledging, Mock())
    connection = AgentConnection(Mock(), log, Mock(), Mock(), handshake, listeners)
    connection.session = OpenSession("s", can_resume=True, takes_images=False, takes_files=False)
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Now in plan"}}
    message = {"jsonrpc": "2.0", "method": "session/update", "params": {"update": update}}
    connection.peer.feed(memoryview(json.dumps(message).encode() + b"\n"))
    log.record.assert_called_once_with(
        events.Note(text="Now in plan") if is_acknowledging else events.AgentUpdate(update=update)
    )
    assert worked.called != is_acknowledging
