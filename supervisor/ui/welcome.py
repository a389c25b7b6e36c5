"""Draws the `new` tab."""

from textual.strip import Strip

from sup.protocol.lifecycle import Reason
from sup.protocol.task import task_number
from sup.supervisor.client.agents import PresetStatus
from sup.supervisor.ui.document import Block
from sup.supervisor.ui.state import WindowState
from sup.supervisor.ui.theme import BAD, BLANK, BOLD, BUSY, DIM, PLAIN, clickable, line, wrapped

_COMMANDS = (
    ("/agent NAME", "start an agent, with options"),
    ("/worktree NAME", "start one on a branch of its own"),
    ("/run CMD", "run a command"),
    ("/tasks", "see the whole table"),
    ("?", "all keys and commands"),
)


def standing_of_preset(preset: PresetStatus) -> str:
    if not preset["installed"]:
        return "not installed" + (f": {preset['install']}" if preset["install"] else "")
    return "ready, and the default" if preset["default"] else "ready"


class NewTabPage(Block):
    """Offers the installed agents, and says why the chosen one cannot start, if that is known."""

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._state = state

    def next_agent(self) -> str | None:
        chosen, offered = self._chosen(), self._offered()
        place = offered.index(chosen) + 1 if chosen and chosen in offered else 0
        return offered[place % len(offered)]["name"] if offered else self._state.picked_agent

    def _offered(self) -> list[PresetStatus]:
        return [preset for preset in self._state.presets if preset["installed"]]

    def _chosen(self) -> PresetStatus | None:
        picked, presets = self._state.picked_agent, self._state.presets
        return next(
            (each for each in presets if (each["name"] == picked if picked else each["default"])), None
        )

    def _obstacle(self, preset: PresetStatus) -> str | None:
        """Says why an agent cannot start. Only an attempt can show that it lacks a login or an endpoint."""
        if not preset["installed"]:
            return f"{preset['name']} is {standing_of_preset(preset)}"
        own = (task for task in self._state.tasks.values() if task.agent == preset["name"])
        latest = max(own, key=lambda task: task_number(task.id) or 0, default=None)
        if latest and latest.reason == Reason.START_FAILED:
            return f"{preset['name']} did not start last time: {latest.detail}"
        return None

    def draw(self, width: int) -> list[Strip]:
        chosen, offered = self._chosen(), self._offered()
        obstacle = self._obstacle(chosen) if chosen else None
        has_others = any(preset is not chosen for preset in offered)
        lines = [*wrapped(obstacle, BAD, width, ("✗ ", BAD)), BLANK] if obstacle else []
        if obstacle and has_others:
            lines += wrapped("Choose another with a click or shift+tab:", PLAIN, width)
        elif obstacle:
            lines += wrapped("No other agent is installed. /agent says how to get one.", PLAIN, width)
        else:
            how = " A click or shift+tab chooses which:" if has_others else ""
            lines += wrapped(f"Type a prompt to start an agent here.{how}", PLAIN, width)
        for preset in offered if has_others else []:
            mark, style = ("●", BUSY + BOLD) if preset is chosen else ("○", PLAIN)
            entry = line((f"  {mark} {preset['name']}", style), (" default" * preset["default"], DIM))
            lines.append(entry.apply_style(clickable("pick agent", preset["name"])))
        lines.append(BLANK)
        for command, meaning in _COMMANDS:
            lines += wrapped(meaning, DIM, width, (f"  {command:<16}", BUSY))
        return [*lines, BLANK, *wrapped("Tasks run on when you hide a tab or quit.", DIM, width)]
