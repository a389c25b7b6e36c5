"""Starts tasks, sends them what is typed, and stops, restarts and deletes them."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable
from functools import partial

from sup.protocol.errors import Code, SupError, raise_first
from sup.protocol.jobspec import RunOptions
from sup.protocol.task import Reason, Status, Task, task_number
from sup.protocol.text import one_line
from sup.supervisor.client import agents, control, queries, submit
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.removal import remove_many
from sup.supervisor.display.wording import (
    fitted_title,
    is_news,
    is_working,
    left_queued_words,
    purpose_of,
    standing_of,
    title_of,
)
from sup.supervisor.git.git import project_roots
from sup.supervisor.ui.actions.agents import interrupt
from sup.supervisor.ui.drawing.overlays import Page
from sup.supervisor.ui.drawing.theme import WARN
from sup.supervisor.ui.drawing.widgets import keep_running
from sup.supervisor.ui.input.words import mentioned_files, missed_mentions, read_agent_line, read_run_line
from sup.supervisor.ui.state import NEW, Work
from sup.supervisor.ui.view.panels import standing_of_preset
from sup.supervisor.ui.window import Window
from sup.supervisor.ui.workspace import short_path

_SUP = (sys.executable, "-P", "-c", "from sup.supervisor.cli.main import main; main()")


def in_new_tab(window: Window, make: Callable[[Connection], Task]) -> asyncio.Future[Task]:
    """Turns to the new tab at once, so that what is typed next cannot reach the task before it.

    The task asked for last takes that tab over, with what was typed meanwhile.
    """
    state, composer, before = window.state, window.composer, window.state.active

    async def start() -> Task:
        try:
            task = await state.call(make)
        except SupError:
            if is_awaited():
                window.open(NEW if composer.text else before)
            raise
        else:
            state.tasks.setdefault(task.id, task)
            if task.id not in state.tabs:
                state.tabs.append(task.id)
            if is_awaited():
                window.carry_draft_to(task.id)
            window.note_tabs()
            return task
        finally:
            composer.give_back(NEW, draft)

    def is_awaited() -> bool:
        """Ends the new tab's wait, if that is for this task, and says whether the tab is in view."""
        if is_latest := state.starting is starting:
            state.starting = None
        return is_latest and state.active == NEW

    starting = state.starting = asyncio.ensure_future(start())
    draft = composer.draft_of(NEW)
    window.open(NEW)
    composer.set_text("")
    return starting


def _start(window: Window, command: str | None, options: RunOptions) -> asyncio.Future[Task]:
    state, line = window.state, window.state.line
    options.setdefault("cwd", state.directory)

    def note_origin(started: asyncio.Future[Task]) -> None:
        if not (started.cancelled() or started.exception()):
            state.saved.note_origin(started.result().id, line)

    starting = in_new_tab(
        window, lambda connection: submit.start(connection, command, options, no_parent=True).task
    )
    starting.add_done_callback(note_origin)
    return starting


def run(window: Window, line: str) -> Work:
    command, place = read_run_line(line, window.state.task)
    # A terminal, for colours and progress lines; but a pager would wait there for keys that never come.
    return _start(window, command, place | {"pty": True, "env": {"PAGER": "cat", "GIT_PAGER": "cat"}})


def rerun(window: Window, task: Task) -> Work:
    return in_new_tab(window, lambda connection: submit.rerun(connection, task))


def open_task(window: Window, reference: str) -> Work:
    return in_new_tab(window, lambda connection: find_task(connection, reference))


def _project(window: Window) -> str:
    """Gives the directory for a new agent, which must not join the worktree in view unless it is told to."""
    task, directory = window.state.task, window.state.directory
    return project_roots(directory)[0] if task and task.worktree_path and not task.is_far else directory


def worktree(window: Window, name: str) -> Work:
    task = window.state.task
    preset = (task and task.agent) or window.state.picked_agent or "default"
    return _start(window, None, {"agent": preset, "keep": True, "worktree": name, "cwd": _project(window)})


def agent(window: Window, line: str) -> Work:
    if line.partition(" ")[0] in ("", "-h", "--help"):
        return _show_agents(window)
    return _start(window, *read_agent_line(line, _project(window), window.state.parser))


async def _show_agents(window: Window) -> None:
    state, presets = window.state, await window.state.call(agents.presets)
    live = [task for task in state.tasks.values() if task.agent and task.live]
    running = [(task.id, f"{task.agent} · {standing_of(task)} · {title_of(task)}") for task in live]
    known = [(one_line(preset["name"]), standing_of_preset(preset)) for preset in presets]
    options = [(f"{flag} {value}", meaning) for flag, value, meaning in state.parser.flags["/agent"]]
    sections = [
        ("Agents: /agent NAME [PATH] [OPTIONS [PROMPT]] starts one", known),
        ("Live: /open ID", running),
        ("Options, as for sup run", options),
    ]
    window.app.push_screen(Page(*(section for section in sections if section[1])))


# Sending


def say(window: Window, text: str) -> Work:
    """Sends text to the task in view. In the new tab, it is the first prompt of an agent."""
    state, task = window.state, window.viewed() if window.state.group else window.state.task
    if not text.strip() and not (task and task.live and not task.agent):
        return None
    if task and window.view.diff:  # The reader keeps their place, and may have more to say.
        window.toasts.say("Sent. esc goes back to the task, and these changes follow its work.")
    elif task:
        window.view.follow_end()
    if target := task or state.starting:
        return _send(window, target, text)
    has_files, line = (
        bool(mentioned_files(text, state.directory) or missed_mentions(text, state.directory)),
        state.line,
    )
    starting = _start(
        window, None if has_files else text, {"agent": state.picked_agent or "default", "keep": True}
    )

    async def see_through() -> None:
        started = await starting
        keep_running(window, partial(_keep_prompt, window, started.id, line))
        if has_files:
            await _send(window, started, text)

    return see_through()


async def _send(window: Window, target: Task | Awaitable[Task], text: str) -> None:
    """Sends a line to a task, once that exists."""
    state, task = window.state, target if isinstance(target, Task) else await target
    async with state.in_order[task.id]:
        files = mentioned_files(text, task.cwd) if task.agent and not task.is_far else []
        await state.call(agents.send, task, text, files=files)
    if task.agent and (missed := missed_mentions(text, None if task.is_far else task.cwd)):
        cause = f"files cannot be attached on {task.host}" if task.is_far else "there is no such file"
        window.toasts.say(f"Sent, but {', '.join(missed)} attached nothing: {cause}.", WARN)
    elif task.status == Status.QUEUED:  # There is no log yet that could show the prompt.
        window.toasts.say(f"{task.id} is queued, and gets this when it starts.")


async def _keep_prompt(window: Window, id: str, prompt: str) -> None:
    """Goes back to the new tab, with the prompt, if the agent is still in view when it fails to connect."""
    state = window.state
    await window.until(lambda: not (task := state.tasks.get(id)) or task.session_id or not task.live)
    if (task := state.task) and task.id == id and task.reason == Reason.START_FAILED:
        window.carry_draft_to(NEW)
        window.composer.put_first(NEW, prompt)
        window.hide(id)
        state.begin(state.call(queries.mark_seen, task))


async def attach(window: Window, task: Task) -> None:
    """Runs `sup attach` in the window's place. Until the user has detached, the window does nothing.

    It takes another process, because `sup attach` leaves a thread behind that reads the terminal.
    """
    if not task.live:
        raise SupError(Code.WRONG_STATE, f"{task.id} has ended; /rerun runs it again")
    if not (await window.state.call(queries.details, task)).has_terminal:
        raise SupError(Code.UNSUPPORTED, f"{task.id} has no terminal; /run and `sup run --pty` give one")
    environment = os.environ | {"SUP_HOME": window.state.connection.home.path}
    child: subprocess.Popen[bytes] | None = None
    fault: OSError | None = None

    def pass_on(number: int, _: object) -> None:
        if child:
            child.send_signal(number)

    with contextlib.ExitStack() as handlers:
        # Keys send two of these while neither program has the terminal raw. The loop hears of SIGTERM afterwards.
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
            handlers.callback(signal.signal, number, signal.signal(number, pass_on))
        with window.app.suspend():
            try:
                child = subprocess.Popen([*_SUP, "attach", task.id], env=environment)
                child.wait()
            except OSError as error:  # If it left `suspend`, that would not restore the window.
                fault = error
    if fault:
        raise SupError(Code.UNAVAILABLE, f"cannot attach to {task.id}: {fault}")


# Stopping


def stop(window: Window, task: Task) -> Work:
    if task.agent and task.activity:
        return interrupt(window, task, keeps_queue=True)
    if task.live or task.leftovers:
        return window.state.call(control.kill, task)
    window.toasts.say(f"{task.id} has ended already")
    return None


async def restart(window: Window, task: Task, option: str) -> None:
    window.view.follow_end()
    result = await window.state.call(control.restart_many, [task], bool(option))
    raise_first(result.errors)
    if result.left_alone:
        window.toasts.say(left_queued_words(task, bool(option), "/resume") + ".")


def restart_row(window: Window, task: Task) -> None:
    """Asks first where a slip of the finger would stop work, or give an agent its first prompt again."""
    act = partial(restart, window, task, "")
    if task.live or task.agent:
        cost = "It gets its first prompt again." if task.agent else "It is stopped first."
        window.confirm(f"Restart {task.id} ({fitted_title(task, 40)})?\n{cost}", "restart", act)
    else:
        window.attempt(act)


def close_agent(window: Window, name: str) -> Work:
    """Closes the agent in view, or the one that has this preset and an open tab, or else this label."""
    state = window.state

    def close_one(task: Task) -> None:
        if not task.agent:
            raise SupError(Code.INVALID, f"{task.id} is no agent; /stop ends it, and ctrl+x hides its tab")
        close(window, task)

    async def close_labelled() -> None:
        close_one(await state.call(find_task, name))

    tabs = [state.tasks[id] for id in state.tabs if id in state.tasks]
    named = [task for task in tabs if task.live and task.agent == name] if name else [window.viewed()]
    named = [task for task in named if task.id == state.active] or named
    if not named:
        return close_labelled()
    if len(named) > 1:
        raise SupError(
            Code.INVALID, f"several are {name}; name one of {', '.join(task.id for task in named)}"
        )
    close_one(named[0])
    return None


def close(window: Window, task: Task) -> None:
    def hide_and_kill() -> Work:
        window.hide(task.id)
        return window.state.call(control.kill, task)

    _ask_if_at_work(window, task, "close", hide_and_kill)


def delete(window: Window, task: Task) -> None:
    async def remove() -> None:
        removal = await window.state.call(remove_many, [task], force=True)
        for path, kept in removal.worktrees.items():
            if kept:
                remedy = f"`sup rm --discard {task.id}` deletes it with all that it holds."
                window.toasts.note(f"Kept the worktree {short_path(path)}: {kept.reason}. {remedy}")
            else:
                window.toasts.say(f"Removed the worktree {short_path(path)}.")
        raise_first(removal.errors)

    _ask_if_at_work(window, task, "delete", remove)


def _ask_if_at_work(window: Window, task: Task, verb: str, act: Callable[[], Work]) -> None:
    """Acts at once, or asks first if the task or a descendant is still at work."""
    if any(is_working(member) or member.leftovers for member in [task, *window.state.descendants(task.id)]):
        who = "is still at work" if is_working(task) else "has started work that goes on"
        window.confirm(f"{task.id} ({fitted_title(task, 40)}) {who}.\nStop and {verb} it?", verb, act)
    else:
        window.attempt(act)


def mark_all_seen(window: Window) -> Work:
    unseen = [
        task for task in window.state.tasks.values() if window.sidebar.is_listed(task) and is_news(task)
    ]
    return window.state.call(queries.mark_seen, *unseen)


def find_task(connection: Connection, reference: str) -> Task:
    """Finds a task by its id or name, or else by its label, which may be its worktree, its values or its description.

    Among several with one label, a live task goes first, then an agent, and then the latest.
    """
    try:
        return queries.get(connection, reference)
    except SupError as error:
        if error.code != Code.NOT_FOUND:
            raise
        labelled = [
            task
            for task in queries.tasks(connection, search=reference)
            if reference in (task.worktree, title_of(task), purpose_of(task) if task.values else None)
        ]
        if not labelled:
            raise
    return max(labelled, key=lambda task: (task.live, bool(task.agent), task_number(task.id) or 0))
