"""Declares what sup must know of a kind of agent. Presets and the settings give these definitions."""

from dataclasses import dataclass, field
from typing import Literal

from sup.protocol.codec import Json

# Providers' errors reach sup much alike through any agent, so these are the defaults of every definition.
RATE_LIMIT_SIGNS = (
    r"rate[ _-]limit|usage[ _]limit|too many requests|overloaded_error|at capacity",
    r"(^|status:? |error:? |HTTP |answered |\()(429|529)\b",
)
LASTING_ERROR_SIGNS = (
    r"payment required|billing_error|credit balance|insufficient_quota|request too large",
    r"authentication|(invalid|incorrect) api[ _-]key|(^|status:? |error:? |HTTP |answered )40[12]\b",
)


@dataclass(frozen=True, kw_only=True)
class OwnRules:
    """Says how to read and to outrank the rules of an agent that has no mode in which it asks.

    Such rules map patterns to `allow`, `ask` or `deny`, or to more rules, and the last match wins.
    """

    # With these arguments in place of that word of its command, the agent prints its merged settings as JSON.
    query: list[str]
    in_place_of: str
    key: str  # The rules stand under this key, in the settings and in each profile.
    profiles: list[str]  # Each of these keys holds profiles by name, whose rules outrank the general ones.
    # The agent lays these two over its general rules and over its settings.
    variable: str
    settings_variable: str
    alias_suffix: str  # With this ending, a tool's pattern is another key for the same tools.
    last: dict[str, str] = field(default_factory=dict)  # These rules outrank all others.
    # A project's rules stand in files or folders with these names, in the agent's directory or above it.
    project_files: list[str] = field(default_factory=list)
    former_value: str | None = None  # Release 0.2 stored this in `variable`, so it is not the user's.


@dataclass(frozen=True, kw_only=True)
class BackgroundSign:
    """Says by which message an agent tells of its background commands. Paths begin with `method` or `params`."""

    # `running` lists all commands. `busy` and `idle` enclose the agent's work on a command's result.
    # `failed` and `succeeded` say how such work has ended.
    means: Literal["running", "started", "ended", "busy", "idle", "failed", "succeeded"]
    when: dict[str, str]  # The message has these values at these dotted paths.
    # This is the path of the list, of a text that begins with the id, of the id, or of the error.
    at: str = ""
    id: str = ""  # This is the id's key in each entry of the list, or a regular expression that finds it in the text.
    title: str = ""  # This is the title's key in each entry of the list.


@dataclass(frozen=True, kw_only=True)
class AgentFiles:
    """Says what an agent needs of the user's files in a sandbox. A path may have `~` and `${VARIABLE:-DEFAULT}`."""

    folders: list[str] = field(default_factory=list)  # The sandbox has its own in place of these.
    # These of the user's are there all the same, to read. The last part of a path may have `*`.
    settings: list[str] = field(default_factory=list)
    copies: list[str] = field(default_factory=list)  # The agent writes to these files, so it gets copies.
    shared: list[str] = field(default_factory=list)  # It has the user's own files, and can write in place.
    # This is the file of a login that is refreshed by a rename, and then the names of its locks.
    login: list[str] = field(default_factory=list)
    login_variable: str | None = None  # This tells the agent the folder of its login. Without it, links do.


@dataclass(frozen=True, kw_only=True)
class AgentDefinition:
    """Says how to start one kind of agent and how it behaves. It is a preset or an entry of the settings."""

    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    mode: str | None = None  # In this mode the agent asks before it edits or runs commands.
    # This is the preset's mode, where the settings have put another in its place.
    asking_mode: str | None = None
    model: str | None = None
    model_variable: str | None = None
    # The commands that sup runs for the agent go without these. This is read from the settings, and is not stored.
    secret_variables: list[str] | None = None
    install: str | None = None
    login: str | None = None
    auth_method: str | None = None
    asks_before_tools: bool = False
    has_shell: bool | None = None  # An agent of which this is not said is taken to have one.
    # These files configure the agent. For a worker, the supervisor adds those of all other definitions.
    config_files: list[str] = field(default_factory=list)
    sandbox: AgentFiles | None = None  # This is read when a sandbox is made, and is not stored.
    own_rules: OwnRules | None = None
    rewrite_rules: bool = True
    chatter: str | None = None  # A line of stderr that this expression finds says nothing about a failure.
    usage_is_total: bool = False
    fails_when: dict[str, str] = field(default_factory=dict)
    connect_timeout: float = 50.0
    session_meta: Json = field(default_factory=dict)  # This is the `_meta` with which a session is opened.
    background_signs: list[BackgroundSign] = field(default_factory=list)
    open_calls_run_on: bool = False  # A command whose call is open at the end of a turn is still running.
    background_timeout: float = 1800.0
    # These are regular expressions for a turn's error, which begins with its code and has its data as JSON.
    rate_limited_when: list[str] = field(default_factory=lambda: list(RATE_LIMIT_SIGNS))
    rate_limited_unless: list[str] = field(default_factory=lambda: list(LASTING_ERROR_SIGNS))
    reports_cost: bool = False  # It does so during a turn, and not only at the end.
    # It takes a budget in US dollars at this dotted path of a session's `_meta`, and has these words in its error.
    budget_path: str | None = None
    budget_error: str | None = None
    saves_cost_at_exit: bool = False  # After a SIGKILL, its count goes on from its last orderly exit.
