"""Makes the pages that list agents, rules and settings."""

from collections.abc import Iterable

from sup.protocol.agent.state import State
from sup.protocol.agent.summary import Setting
from sup.protocol.task import Task
from sup.protocol.text import one_line
from sup.supervisor.client.agents import PresetStatus
from sup.supervisor.display.consent import consent_words
from sup.supervisor.display.wording import standing_of, title_of
from sup.supervisor.ui.agent_line import RunParser
from sup.supervisor.ui.dialogs import Page
from sup.supervisor.ui.theme import clipped
from sup.supervisor.ui.welcome import standing_of_preset


def agents_page(presets: list[PresetStatus], tasks: Iterable[Task], parser: RunParser) -> Page:
    live = [task for task in tasks if task.agent and task.live]
    running = [(task.id, f"{task.agent} · {standing_of(task)} · {title_of(task)}") for task in live]
    known = [(one_line(preset["name"]), standing_of_preset(preset)) for preset in presets]
    sections = [
        ("Agents: /agent NAME [PATH] [OPTIONS [PROMPT]] starts one", known),
        ("Live: /open ID", running),
        ("Options, as for sup run", [(f"{flag} {value}", meaning) for flag, value, meaning in parser.flags]),
    ]
    return Page([section for section in sections if section[1]])


def rules_page(task: Task, state: State) -> Page:
    policy = [(task.permissions or "", consent_words(task.permissions, state))]
    rules = [(f"{number}.", f"allow {rule.scope}") for number, rule in enumerate(state.rules, 1)]
    title = "Rules: /rules revoke ends them all" if rules else "Rules: none. /allow always makes one"
    return Page([("Permissions: /set permissions=HOW changes them", policy), (title, rules)])


def settings_page(settings: list[Setting]) -> Page:
    entries = []
    for setting in settings:
        value = setting["value"] or "(none)"
        others = ", ".join(choice["value"] for choice in setting["choices"] if choice["value"] != value)
        entries.append((clipped(setting["key"], 30), f"{value}  (or {others})" if others else value))
    return Page([("Settings: /set KEY=VALUE changes one", entries)])
