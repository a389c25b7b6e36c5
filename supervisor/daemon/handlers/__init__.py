"""One function an operation. A handler's annotations are the schema of its arguments."""

from collections.abc import Callable
from typing import Any

from sup.supervisor.daemon.handlers import (
    agents,
    control,
    daemon,
    newagent,
    queries,
    removal,
    start,
    stop,
    waiting,
    workers,
)

HANDLERS: dict[str, Callable[..., Any]] = {
    "run": start.run,
    "get": queries.get,
    "tasks": queries.tasks,
    "others": queries.others,
    "processes": queries.processes,
    "seen": queries.mark_seen,
    "wait": waiting.wait,
    "follow": waiting.follow,
    "events": waiting.events,
    "kill": stop.kill,
    "signal": control.send_signal,
    "interrupt": control.interrupt,
    "pause": control.pause,
    "resume": control.resume,
    "input": control.write_input,
    "prompt": agents.prompt,
    "turn": agents.wait_for_turn,
    "idle": agents.wait_until_idle,
    "answer": agents.answer,
    "permissions": agents.set_permissions,
    "asking": agents.asking,
    "presets": newagent.presets,
    "remove": removal.remove,
    "clean": removal.clean,
    "daemon.status": daemon.status,
    "daemon.stop": daemon.stop,
    "worker.spare": workers.spare,
    "worker.report": workers.report,
    "worker.answer": workers.answer,
    "worker.grew": workers.grew,
}
