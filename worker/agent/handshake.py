"""Takes a new agent process to a session with the right model and mode. It does no I/O."""

from collections.abc import Generator, Iterator
from typing import NamedTuple

from sup.protocol import VERSION
from sup.protocol.jobspec import AgentSpec
from sup.protocol.jsonrpc import RpcError
from sup.protocol.jsonvalues import Json, as_object, as_objects, as_text, at_path
from sup.worker.agent.peer import explain, needs_login

# Some agents would take up a later version if it were offered, and sup speaks only this one.
PROTOCOL_VERSION = 1

# A handshake yields the method and parameters of each call, and is sent its result or thrown its error.
Steps = Generator[tuple[str, Json], Json, "Session"]


class HandshakeError(Exception):
    """Says why an agent that answers cannot be used."""


class Session(NamedTuple):
    """Describes an open conversation, and what the agent can do in it."""

    id: str
    mode: str | None
    can_resume: bool
    takes_images: bool
    takes_files: bool


class _Choice(NamedTuple):
    """Describes a mode or a model on offer, and the call that selects it."""

    id: str
    name: str
    method: str
    params: Json


def handshake(spec: AgentSpec, cwd: str, servers: list[Json], session_id: str | None) -> Steps:
    """Greets the agent, and opens a new session or the one with this id."""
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
    # These are chosen after every load too, because some agents forget the mode.
    mode = spec.mode or spec.definition.mode
    model = spec.model if spec.definition.model_variable is None else None
    for category, wanted in (("model", model), ("mode", mode)):
        if wanted:
            choice = _choose(offer, category, wanted)
            yield choice.method, choice.params | {"sessionId": session_id}
    return Session(
        session_id,
        mode or as_text(at_path(offer, "modes.currentModeId")) or None,
        can_resume=reopen is not None,
        takes_images=bool(at_path(can, "promptCapabilities.image")),
        takes_files=bool(at_path(can, "promptCapabilities.embeddedContext")),
    )


def _choose(offer: Json, category: str, wanted: str) -> _Choice:
    """Finds a mode or a model by its exact id, or else by its id or name in any case."""
    choices = list(_choices(offer, category))
    exact = [choice for choice in choices if choice.id == wanted]
    loose = [choice for choice in choices if wanted.lower() in (choice.id.lower(), choice.name.lower())]
    if matches := exact or loose:
        return matches[0]
    offered = ", ".join(dict.fromkeys(choice.id for choice in choices))
    raise HandshakeError(f"it has no {category} {wanted!r}; it offers {offered or 'no choice'}")


def _choices(offer: Json, category: str) -> Iterator[_Choice]:
    """Lists what is on offer in either of the protocol's two forms: a list of its own, or a config option."""
    for entry in as_objects(at_path(offer, f"{category}s.available{category.title()}s")):
        value = as_text(entry.get("id") or entry.get(f"{category}Id"))
        yield _Choice(value, as_text(entry.get("name")), f"session/set_{category}", {f"{category}Id": value})
    for option in as_objects(offer.get("configOptions")):
        if category in (option.get("category"), option.get("id")):
            for section in as_objects(option.get("options")):
                for entry in as_objects(section.get("options")) or [section]:
                    params = {"configId": option.get("id"), "value": entry.get("value")}
                    name = as_text(entry.get("name"))
                    yield _Choice(as_text(params["value"]), name, "session/set_config_option", params)
