"""From a new process to a session in the right mode. Yields requests, and is sent their results."""

from collections.abc import Generator
from typing import NamedTuple

from sup.protocol import VERSION
from sup.protocol.jsonrpc import RpcError
from sup.protocol.jsonvalues import Json, as_object, as_objects, as_text, at_path
from sup.protocol.spec import AgentSpec
from sup.worker.agent.peer import explain, needs_login

# Offered a later one, some agents take it.
PROTOCOL_VERSION = 1

Steps = Generator[tuple[str, Json], Json, "Session"]


class HandshakeError(Exception):
    pass


class Session(NamedTuple):
    id: str
    mode: str | None
    can_resume: bool
    takes_images: bool
    takes_files: bool


def handshake(spec: AgentSpec, cwd: str, servers: list[Json], session_id: str | None) -> Steps:
    greeting = yield (
        "initialize",
        {
            "protocolVersion": PROTOCOL_VERSION,
            "clientCapabilities": {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False},
            "clientInfo": {"name": "sup", "version": VERSION},
        },
    )
    if greeting.get("protocolVersion") != PROTOCOL_VERSION:
        raise HandshakeError(
            f"it speaks version {greeting.get('protocolVersion')} of the Agent Client Protocol, "
            f"and sup speaks {PROTOCOL_VERSION}"
        )
    can = as_object(greeting.get("agentCapabilities"))
    resumes = at_path(can, "sessionCapabilities.resume") is not None
    reopen = "session/resume" if resumes else "session/load" if can.get("loadSession") else None
    place = {"cwd": cwd, "mcpServers": servers}
    if session_id is None:
        offer = yield "session/new", place
        if not (session_id := as_text(offer.get("sessionId"))):
            raise HandshakeError("it gave its session no id")
    elif reopen is None:
        raise HandshakeError("it cannot take up an earlier conversation; start a new one with `sup run`")
    else:
        try:
            offer = yield reopen, place | {"sessionId": session_id}
        except RpcError as error:
            if needs_login(error):
                raise
            raise HandshakeError(
                f"it cannot take up the conversation {session_id}: {explain(error)}"
            ) from error
    # After every load too: some agents forget the mode.
    mode = spec["mode"] or spec["definition"].get("mode")
    model = None if "model_variable" in spec["definition"] else spec["model"]
    for category, wanted in (("model", model), ("mode", mode)):
        if wanted:
            method, params = _choose(offer, category, wanted)
            yield method, params | {"sessionId": session_id}
    return Session(
        session_id,
        mode or as_text(at_path(offer, "modes.currentModeId")) or None,
        can_resume=reopen is not None,
        takes_images=bool(at_path(can, "promptCapabilities.image")),
        takes_files=bool(at_path(can, "promptCapabilities.embeddedContext")),
    )


def _choose(offer: Json, category: str, wanted: str) -> tuple[str, Json]:
    """The request that selects a mode or a model, by its id or its name."""
    ways: list[tuple[str, str, str, Json]] = []  # id, name, method, params
    for choice in as_objects(at_path(offer, f"{category}s.available{category.title()}s")):
        value = as_text(choice.get("id") or choice.get(f"{category}Id"))
        ways.append((value, as_text(choice.get("name")), f"session/set_{category}", {f"{category}Id": value}))
    for option in as_objects(offer.get("configOptions")):
        if category in (option.get("category"), option.get("id")):
            for group in as_objects(option.get("options")):
                for choice in as_objects(group.get("options")) or [group]:
                    params = {"configId": option.get("id"), "value": choice.get("value")}
                    ways.append(
                        (
                            as_text(params["value"]),
                            as_text(choice.get("name")),
                            "session/set_config_option",
                            params,
                        )
                    )
    exact = [way for way in ways if way[0] == wanted]
    for _, _, method, params in exact or [
        way for way in ways if wanted.lower() in (way[0].lower(), way[1].lower())
    ]:
        return method, params
    offered = ", ".join(dict.fromkeys(way[0] for way in ways))
    raise HandshakeError(f"it has no {category} {wanted!r}; it offers {offered or 'no choice'}")
