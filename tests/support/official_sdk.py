"""Holds sup and the scripted agent to the official SDK of the Agent Client Protocol."""

import acp
from acp import schema
from acp.connection import Connection
from pydantic import TypeAdapter

RequestError = acp.RequestError
# These are the types of each method's params and of its result.
_MODELS = {
    "initialize": (schema.InitializeRequest, schema.InitializeResponse),
    "authenticate": (schema.AuthenticateRequest, schema.AuthenticateResponse),
    "session/new": (schema.NewSessionRequest, schema.NewSessionResponse),
    "session/load": (schema.LoadSessionRequest, schema.LoadSessionResponse),
    "session/resume": (schema.ResumeSessionRequest, schema.ResumeSessionResponse),
    "session/set_mode": (schema.SetSessionModeRequest, schema.SetSessionModeResponse),
    "session/set_config_option": (
        schema.SetSessionConfigOptionSelectRequest | schema.SetSessionConfigOptionBooleanRequest,
        schema.SetSessionConfigOptionResponse,
    ),
    "session/prompt": (schema.PromptRequest, schema.PromptResponse),
    "session/cancel": (schema.CancelNotification, None),
    "session/update": (schema.SessionNotification, None),
    "session/request_permission": (schema.RequestPermissionRequest, schema.RequestPermissionResponse),
    "elicitation/create": (schema.CreateElicitationRequest, schema.CreateElicitationResponse),
}
_PARAMS = {method: TypeAdapter(params) for method, (params, _) in _MODELS.items()}
_RESULTS = {method: TypeAdapter(result) for method, (_, result) in _MODELS.items()}


def check_received(message):
    """Raises if the protocol does not allow this message from a client."""
    assert message["jsonrpc"] == "2.0"
    if "method" in message:
        _PARAMS[message["method"]].validate_python(message["params"])
    elif "result" in message:
        method = "session/request_permission" if "outcome" in message["result"] else "elicitation/create"
        _RESULTS[method].validate_python(message["result"])
    else:
        schema.Error.model_validate(message["error"])


class CheckedConnection(Connection):
    """The SDK's connection, which also refuses to send what the protocol does not allow."""

    async def send_notification(self, method, params=None):
        if method in _PARAMS:
            _PARAMS[method].validate_python(params)
        await super().send_notification(method, params)

    async def send_request(self, method, params=None):
        _PARAMS[method].validate_python(params)
        return await super().send_request(method, params)


async def connect(handler, observe):
    async def checked_handler(method, params, is_notification):
        result = await handler(method, params, is_notification)
        _RESULTS[method].validate_python(result)
        return result

    def observer(event):
        if event.direction.value == "incoming":
            observe(event.message)

    reader, writer = await acp.stdio_streams()
    return CheckedConnection(checked_handler, writer, reader, observers=[observer], listening=False)
