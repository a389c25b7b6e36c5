"""Draws the `new` tab, and keeps which agent a prompt there starts."""

from textual.strip import Strip

from sup.protocol.lifecycle import Reason
from sup.protocol.task import task_number
from sup.supervisor.client.agents import PresetStatus
from sup.supervisor.ui.document import Block
from sup.supervisor.ui.model import Model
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


class Welcome(Block):
    """Offers the installed agents, and says why the chosen one cannot start, if that is known."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model
        self.picked: str | None = None  # Without a pick, the supervisor chooses its default.

    def pick(self, index: int) -> None:
        if index < len(offered := self._offered()):
            self.picked = offered[index]["name"]

    def pick_next(self) -> None:
        if offered := self._offered():
            chosen = self._chosen()
            self.pick((offered.index(chosen) + 1) % len(offered) if chosen and chosen in offered else 0)

    def _offered(self) -> list[PresetStatus]:
        return [preset for preset in self._model.presets if preset["installed"]]

    def _chosen(self) -> PresetStatus | None:
        for preset in self._model.presets:
            if preset["name"] == self.picked or (preset["default"] and not self.picked):
                return preset
        return None

    def _obstacle(self, preset: PresetStatus) -> str | None:
        """Says why an agent cannot start. Only an attempt can show that it lacks a login or an endpoint."""
        if not preset["installed"]:
            return f"{preset['name']} is {standing_of_preset(preset)}"
        own = (task for task in self._model.tasks.values() if task.agent == preset["name"])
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
        for index, preset in enumerate(offered if has_others else []):
            mark, style = ("●", BUSY + BOLD) if preset is chosen else ("○", PLAIN)
            entry = line((f"  {mark} {preset['name']}", style), (" default" * preset["default"], DIM))
            lines.append(entry.apply_style(clickable(f"pick_agent({index})")))
        lines.append(BLANK)
        for command, meaning in _COMMANDS:
            lines += wrapped(meaning, DIM, width, (f"  {command:<16}", BUSY))
        return [*lines, BLANK, *wrapped("Tasks run on when you hide a tab or quit.", DIM, width)]
