"""Takes a new agent process to a session with the right options. It does no I/O."""

import contextlib
from dataclasses import dataclass, field
from typing import NamedTuple

from sup.protocol import VERSION
from sup.protocol.agent import events
from sup.protocol.agent.options import (
    Option,
    find_choice,
    listed_options,
    option_for,
    with_config,
    with_value,
)
from sup.protocol.agent.state import ConversationState
from sup.protocol.codec import Json, as_object, as_objects, as_text, at_path
from sup.protocol.definition import AgentDefinition
from sup.protocol.home import TOKEN_HOME_VARIABLE, TOKEN_VARIABLE
from sup.protocol.jobspec import AgentSpec, ToolServer
from sup.protocol.jsonrpc import RpcError
from sup.protocol.messages import orders
from sup.protocol.text import shortened
from sup.worker.agent.options import NotOffered, choose, disobedience, in_order, value_for
from sup.worker.agent.peer import Steps, explain, needs_login

# Some agents would take up a later version if it were offered, and sup speaks only this one.
PROTOCOL_VERSION = 1


class OpenSession(NamedTuple):
    """Describes an open conversation, and what the agent can do in it."""

    id: str
    can_resume: bool
    takes_images: bool
    takes_files: bool


@dataclass
class Handshake:
    """Greets the agent, and opens a new session or the one with `session_id`."""

    spec: AgentSpec
    cwd: str
    servers: list[Json]
    takes_questions: bool
    # This is the model of an agent that takes it from its environment.
    fixed_model: str | None = None
    # These three come from the conversation so far, if it goes on.
    session_id: str | None = None
    chosen: dict[str, str] = field(default_factory=dict)
    asking_mode: str | None = None
    budget: float | None = None  # The agent is to stop by itself when it has spent this.

    def __post_init__(self) -> None:
        self.is_replaying = False
        # These are for the log, once the session is open.
        self.events: list[events.AgentEvent] = []
        self._auth_methods: list[Json] = []
        self._can: Json = {}
        self._options: list[Option] = []

    def steps(self, replaced: OpenSession | None = None) -> Steps[OpenSession | str]:
        """Gives the session, or else says why the agent cannot be used. A session that is `replaced` is closed."""
        try:
            return (yield from self._reopen(replaced) if replaced else self._connect())
        except RpcError as error:
            return self.explain(error)
        except NotOffered as error:
            return str(error)

    def explain(self, error: RpcError) -> str:
        """Words an error of the agent, with the ways to log in if it wants that."""
        if not needs_login(error):
            return explain(error)
        return f"{explain(error)}; {_login_hint(self.spec.definition, self._auth_methods)}"

    def _connect(self) -> Steps[OpenSession | str]:
        greeting = yield "initialize", self._greeting()
        if (version := greeting.get("protocolVersion")) != PROTOCOL_VERSION:
            return (
                f"it speaks version {version} of the Agent Client Protocol, and sup speaks {PROTOCOL_VERSION}"
            )
        self._auth_methods = as_objects(greeting.get("authMethods"))
        if method := self.spec.definition.auth_method:
            try:
                yield "authenticate", {"methodId": method}
            except RpcError as error:
                hint = _login_hint(self.spec.definition, self._auth_methods)
                return f"it refused the auth_method {method!r}: {explain(error)}; {hint}"
        self._can = as_object(greeting.get("agentCapabilities"))
        return (yield from self._open())

    def _reopen(self, replaced: OpenSession) -> Steps[OpenSession | str]:
        self.events = []
        if at_path(self._can, "sessionCapabilities.close") is not None:
            with contextlib.suppress(RpcError):  # Opening it again may work all the same.
                yield "session/close", {"sessionId": replaced.id}
        return (yield from self._open())

    def _open(self) -> Steps[OpenSession | str]:
        can, definition = self._can, self.spec.definition
        resumes = at_path(can, "sessionCapabilities.resume") is not None
        reopen = "session/resume" if resumes else "session/load" if can.get("loadSession") else None
        place: Json
        place, session_id = {"cwd": self.cwd, "mcpServers": self.servers}, self.session_id
        meta = definition.session_meta
        if self.budget is not None and definition.budget_path:
            meta = _with_value(meta, definition.budget_path, self.budget)
        if meta:
            place["_meta"] = meta
        if session_id is None:
            offer = yield "session/new", place
            if not (session_id := as_text(offer.get("sessionId"))):
                return "it gave its session no id"
        elif reopen is None:
            return "it cannot take up an earlier conversation; start a new one with `sup run`"
        else:
            self.is_replaying = True
            try:
                offer = yield reopen, place | {"sessionId": session_id}
            except RpcError as error:
                if needs_login(error):
                    raise
                return f"it cannot take up the conversation {session_id}: {explain(error)}"
        yield from self._choose_options(session_id, offer)
        return OpenSession(
            session_id,
            can_resume=reopen is not None,
            takes_images=bool(at_path(can, "promptCapabilities.image")),
            takes_files=bool(at_path(can, "promptCapabilities.embeddedContext")),
        )

    def _greeting(self) -> Json:
        can: Json = {
            "fs": {"readTextFile": False, "writeTextFile": False},
            "terminal": False,
            "session": {"notices": {}, "configOptions": {"boolean": {}}},
        }
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "clientCapabilities": can | ({"elicitation": {"form": {}}} if self.takes_questions else {}),
            "clientInfo": {"name": "sup", "version": VERSION},
        }

    def _choose_options(self, session_id: str, offer: Json) -> Steps[None]:
        """Selects what was chosen earlier, or else what the task was given. Agents forget that at a load."""
        spec, listed = self.spec, listed_options(offer)
        self._options = with_config(listed, offer.get("configOptions"))
        first_mode = self._mode
        given = {"model": None if spec.definition.model_variable else spec.model}
        given["mode"] = spec.mode or spec.definition.mode
        kept = {}
        for key, _ in in_order(self.chosen | {key: value for key, value in given.items() if value}):
            if key in self.chosen:
                try:
                    kept[key] = yield from self._select(session_id, key, self.chosen[key], listed)
                except (NotOffered, RpcError) as error:
                    self.events.append(events.Note(text=f"{key} was not set again: {error}"))
            if key not in kept and (wanted := given.get(key)):
                yield from self._select(session_id, key, wanted, listed)
        if self.fixed_model and not option_for(self._options, "model"):
            self._options = with_value(self._options, "model", self.fixed_model)
        opened = events.SessionOpened(
            session_id=session_id,
            mode=self._mode,
            asking_mode=self._preset_mode or self.asking_mode or first_mode,
            options=self._options,
            chosen=kept,
            saves_cost=spec.definition.saves_cost_at_exit or None,
        )
        self.events.insert(0, opened)

    def _select(self, session_id: str, key: str, wanted: str, listed: list[Option]) -> Steps[str]:
        try:
            option, value = value_for(self._options, key, wanted)
        except NotOffered:
            # An agent's own list may spell its models otherwise than its config option does.
            if not ((older := option_for(listed, key)) and find_choice(older.choices, wanted)):
                raise
            option, value = value_for(listed, key, wanted)
        self._options = yield from choose(session_id, option, value, lambda: self._options)
        if complaint := disobedience(self._options, key, value):
            self.events.append(events.Note(text=complaint))
        return value

    @property
    def _mode(self) -> str | None:
        option = option_for(self._options, "mode")
        return option.value or None if option else None

    @property
    def _preset_mode(self) -> str | None:
        definition = self.spec.definition
        wanted, option = definition.asking_mode or definition.mode, option_for(self._options, "mode")
        choice = find_choice(option.choices, wanted) if option and wanted else None
        return choice.value if choice else wanted


def _with_value(table: Json, path: str, value: object) -> Json:
    key, _, rest = path.partition(".")
    return table | {key: _with_value(as_object(table.get(key)), rest, value) if rest else value}


def _login_hint(definition: AgentDefinition, methods: list[Json]) -> str:
    hint = definition.login or "log in with the agent's own command"
    listed = ", ".join(f"{as_text(each.get('id'))} ({as_text(each.get('name'))})" for each in methods)
    if not listed:
        return hint
    return f"{hint}. The setting auth_method takes one of its methods: {shortened(listed, 500)}"


def plan_handshake(
    order: orders.Start, spec: AgentSpec, state: ConversationState, policy: str, is_respawn: bool
) -> Handshake:
    """Decides how a new process of the agent is greeted, and whether it goes on with the conversation."""
    variable = spec.definition.model_variable
    handshake = Handshake(
        spec,
        order.spec.cwd,
        servers=[_mcp_entry(spec.tool_server, order.environment)] if spec.tool_server else [],
        # Nobody may be there to answer a one-shot agent, or one whose permissions need no answer.
        takes_questions=spec.keep and policy in ("ask", "edits"),
        fixed_model=order.environment.get(variable) if variable else None,
        session_id=spec.session,
    )
    if is_respawn or not order.starts_afresh:
        handshake.chosen, handshake.asking_mode = dict(state.chosen), state.asking_mode
        # Agents cannot load a session that never had a prompt, and nothing is lost with it.
        handshake.session_id = state.session_id if state.turns else spec.session
    return handshake


def _mcp_entry(server: ToolServer, environment: dict[str, str]) -> Json:
    """Describes sup's tool server as the protocol's `mcpServers` wants it."""
    # Some agents pass next to none of their own environment on to a server.
    ours = ("SUP_HOME", "SUP_TASK", TOKEN_VARIABLE, TOKEN_HOME_VARIABLE)
    variables = server.env | {name: environment[name] for name in ours}
    return {
        "name": server.name,
        "command": server.command,
        "args": server.args,
        "env": [{"name": name, "value": value} for name, value in variables.items()],
    }
