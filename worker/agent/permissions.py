"""Holds each of an agent's permission requests until a rule or a person answers it."""

import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from sup.protocol.agent import events
from sup.protocol.agent.permission import (
    BY_ALLOW,
    BY_EDITS,
    BY_RULE,
    WRITING_KINDS,
    PermissionOption,
    PermissionRequest,
    Rule,
    broad_rule,
    exact_rule,
    read_options,
    rule_for_files,
)
from sup.protocol.agent.toolcall import (
    MOST_PATHS,
    command_of,
    is_described,
    kind_of,
    paths_in_arguments,
    paths_of,
    title_of,
)
from sup.protocol.codec import Json, as_object
from sup.protocol.errors import Code, SupError
from sup.protocol.git import git_environment
from sup.protocol.messages.reports import PermissionAnswer
from sup.protocol.sandbox import path_outside
from sup.protocol.text import shortened
from sup.worker.agent.config_files import ConfigFiles
from sup.worker.agent.event_log import EventLog
from sup.worker.system.loop import Callback, Loop, Timer

_GIT_TIMEOUT = 2.0
_LINK_MODE = b"120000 "
# A reply is given the chosen option, or None if the permission request was cancelled.
Reply = Callable[[PermissionOption | None], None]
_WAIT_FOR_DETAILS = 0.5


class Workspace:
    """Stands for the task's worktree or checkout, or outside git for its directory."""

    def __init__(self, cwd: str, environment: dict[str, str], config_files: list[str]) -> None:
        self._cwd = Path(cwd)
        self._environment = git_environment(environment)
        self._config_files = ConfigFiles(config_files, environment, self._cwd)

    def covers(self, call: Json) -> bool:
        """Says whether a call is known to touch only files here. Whatever cannot be found out is asked."""
        kind, paths = kind_of(call), paths_of(call)
        if kind not in ("edit", "read") or command_of(call) or not 0 < len(paths) <= MOST_PATHS:
            return False
        # An argument cannot stand in for a location, but one that points elsewhere is a reason to ask.
        arguments = as_object(call.get("rawInput"))
        paths += [path for key, path in arguments.items() if key.lower().endswith("path") and path]
        try:
            files = [self._resolve(path) for path in [*paths, *paths_in_arguments(arguments)]]
            if not all(map(self._holds, files)):
                return False
            return not (self.may_configure_agent(call) if kind == "edit" else self._has_ignored(files))
        except (OSError, ValueError, subprocess.SubprocessError):
            return False

    def may_configure_agent(self, call: Json) -> bool:
        """Says whether a call that runs no command may write an agent's settings, as far as sup can tell."""
        kind, paths = kind_of(call), _all_paths(call)
        if kind not in (*WRITING_KINDS, "other"):
            return False
        is_write = kind in WRITING_KINDS
        if len(paths) > MOST_PATHS or (is_write and (not paths or any("://" in path for path in paths))):
            return True
        cwd, known = Path(os.path.realpath(self._cwd)), self._config_files
        checkout = _checkout_of(cwd)
        root = checkout or cwd
        try:
            links = self._tracked_links(checkout) if checkout and paths else []
            located = [known.locate(path) for path in paths]
            return known.include_any(located, root, links) or (
                is_write and any(known.lie_below(path, root) for path in located)
            )
        except (OSError, ValueError, subprocess.SubprocessError):
            return is_write

    def rule_for_files(self, call: Json) -> Rule | None:
        """Gives the rule for the very files that a call writes, or None if they are not known."""
        paths = _all_paths(call)
        if kind_of(call) not in WRITING_KINDS or not 0 < len(paths) <= MOST_PATHS:
            return None
        try:
            return rule_for_files(kind_of(call), [str(self._resolve(path)) for path in paths])
        except (OSError, ValueError):
            return None

    def _resolve(self, path: object) -> Path:
        if not isinstance(path, str) or path.startswith("~") or "://" in path:
            raise ValueError("only the agent knows which file this means")
        return Path(os.path.realpath(self._cwd / path))

    def _holds(self, file: Path) -> bool:
        cwd = Path(os.path.realpath(self._cwd))
        checkout = _checkout_of(cwd)
        root = checkout or cwd
        if not file.is_relative_to(root) or ".git" in (part.lower() for part in file.relative_to(root).parts):
            return False
        # Other tasks' worktrees lie inside the main checkout, and are no part of it.
        return checkout is None or _checkout_of(file) == checkout

    def _git(self, checkout: Path, *arguments: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """Asks git, which takes milliseconds. The worker waits, so that it cannot reap git as one of the task's."""
        return subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *arguments],
            input=given,
            cwd=checkout,
            env=self._environment | path_outside(self._environment),
            capture_output=True,
            timeout=_GIT_TIMEOUT,
        )

    def _tracked_links(self, checkout: Path) -> list[Path]:
        """Lists the links that may be settings. It reads git's index, since a walk of the folders has no bound."""
        names = self._config_files.first_names
        wanted = [f":(glob,icase)**/{name}{below}" for name in names for below in ("", "/**")]
        if not wanted:
            return []
        listed = self._git(checkout, "ls-files", "--stage", "-z", "--", *wanted)
        listed.check_returncode()
        links = (entry for entry in listed.stdout.split(b"\0") if entry.startswith(_LINK_MODE))
        return [checkout / os.fsdecode(entry.partition(b"\t")[2]) for entry in links]

    def _has_ignored(self, files: list[Path]) -> bool:
        by_checkout: dict[Path, list[bytes]] = defaultdict(list)
        for file in files:
            if checkout := _checkout_of(file):
                # The dot keeps git from reading a leading colon as the magic of a pathspec.
                by_checkout[checkout].append(b"./" + bytes(file.relative_to(checkout)))
        for checkout, names in by_checkout.items():
            if self._git(checkout, "check-ignore", "--stdin", "-z", given=b"\0".join(names)).returncode != 1:
                return True
        return False


def _all_paths(call: Json) -> list[str]:
    return list(dict.fromkeys([*paths_of(call), *paths_in_arguments(call.get("rawInput"))]))


def _checkout_of(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if os.path.lexists(folder / ".git")), None)


@dataclass
class _Held:
    """Holds what the log does not have of a permission request."""

    reply: Reply
    show_at: float
    # The rules were last applied to this call under this policy. Doing so again may run git to no purpose.
    judged: tuple[Json, str, list[Rule]] | None = None


@dataclass(frozen=True)
class Decision:
    """Holds a person's answer to a permission request, once it is known to be possible."""

    asked: PermissionRequest
    option: PermissionOption | None
    allows: bool
    rule: Rule | None = None


class Permissions:
    """Records permission requests and their answers, and applies the rules."""

    def __init__(
        self, loop: Loop, event_log: EventLog, workspace: Workspace, policy: str, changed: Callback
    ) -> None:
        self._patience = Timer(loop, changed)
        self._event_log = event_log
        self._workspace = workspace
        self.policy = policy
        self._held: dict[str, _Held] = {}

    @property
    def pending(self) -> list[PermissionRequest]:
        return list(self._event_log.state.permission_requests)

    def title(self, asked: PermissionRequest) -> str:
        return shortened(title_of(self._event_log.transcript.call_of(asked)), 300)

    def ask(self, tool_call: Json, options: object, reply: Reply) -> str:
        """Records a permission request, and returns its id. `reply` is called once it is settled."""
        permission_id = f"r{self._event_log.state.request_count + 1}"
        self._held[permission_id] = _Held(reply, time.monotonic() + _WAIT_FOR_DETAILS)
        if tool_call.get("toolCallId") in (None, ""):
            # Calls without an id would merge into one, and the answer to one would pass for the other's.
            tool_call = tool_call | {"toolCallId": f"sup-{permission_id}"}
        self._event_log.record(
            events.Permission(
                permission_id=permission_id,
                tool_call=tool_call,
                options=read_options(options),
                is_shown=False,
            )
        )
        return permission_id

    def review(self) -> None:
        """Applies the rules, and shows the rest. It runs again after each update, which may describe a call."""
        for asked in self.pending:
            call, held = self._event_log.transcript.call_of(asked), self._held[asked.id]
            # An allow-always option is never chosen, because agents write those to the user's own settings.
            once = asked.option_of_kind("allow_once")
            time_left = held.show_at - time.monotonic()
            if self.policy == "deny":
                self.settle(Decision(asked, asked.option_of_kind("reject_once"), False), "--permissions deny")
            elif time_left > 0 and self._depends_on_details(call):
                self._patience.set_within(time_left)
            elif once and (by := self._allowed_by(call, held)):
                self.settle(Decision(asked, once, True), by)
            elif asked.is_shown:
                continue
            elif is_described(call) or time_left <= 0:
                self._event_log.record(events.RequestShown(permission_id=asked.id))
            else:
                self._patience.set_within(time_left)

    def _depends_on_details(self, call: Json) -> bool:
        """Says whether an update that is still on its way could turn a rule's yes into a no.

        Agents have been seen to ask just before they name a command's directory, and to name only the old
        place of a file that they move.
        """
        rules = self._event_log.state.rules
        if self.policy == "allow":
            return False
        is_vague = not (call.get("rawInput") or call.get("content"))
        if kind_of(call) in WRITING_KINDS and any(rule.kind == kind_of(call) for rule in rules):
            return is_vague
        if broad_rule(call) in rules:
            return False
        if exact := exact_rule(call):
            return any(replace(exact, digest=rule.digest) == rule for rule in rules)
        return self.policy == "edits" and is_vague

    def _allowed_by(self, call: Json, held: _Held) -> str | None:
        rules = list(self._event_log.state.rules)
        if held.judged == (call, self.policy, rules):
            return None
        held.judged = call, self.policy, rules
        if self.policy == "allow":
            return BY_ALLOW
        if self.policy == "edits" and self._workspace.covers(call):
            return BY_EDITS
        if broad_rule(call) in rules and not self._workspace.may_configure_agent(call):
            return BY_RULE
        return BY_RULE if rules and self._exact_rule(call) in rules else None

    def _exact_rule(self, call: Json) -> Rule | None:
        return exact_rule(call) or self._workspace.rule_for_files(call)

    def decide(
        self,
        asked: PermissionRequest,
        allow: bool,
        number: int | None,
        always: bool = False,
        exact: bool = False,
    ) -> Decision:
        """Works out what a person's answer means, or raises if the request cannot be answered so."""
        options = asked.options
        if number is None:
            option = asked.option_of_kind("allow_once" if allow else "reject_once")
            if allow and not option:
                raise SupError(
                    Code.UNSUPPORTED, "it offers no way to allow this once; choose with --option N"
                )
        elif 1 <= number <= len(options):
            option = options[number - 1]
            if not allow and option.kind.startswith("allow"):
                raise SupError(Code.INVALID, f"option {number} allows it; use `sup approve` for that")
            allow = not option.kind.startswith("reject")
        else:
            raise SupError(Code.INVALID, f"there is no option {number}; it offers 1 to {len(options)}")
        return Decision(asked, option, allow, self._rule_for(asked, exact) if always and allow else None)

    def _rule_for(self, asked: PermissionRequest, exact: bool) -> Rule:
        call = self._event_log.transcript.call_of(asked)
        if rule := self._exact_rule(call) if exact else broad_rule(call):
            return rule
        if exact:
            raise SupError(
                Code.UNSUPPORTED, f"{asked.id} names no command and no file to write; leave out --exact"
            )
        raise SupError(
            Code.UNSUPPORTED, f"it has not said which tool {asked.id} is about; leave out --always"
        )

    def settle(self, decision: Decision, by: str) -> PermissionAnswer:
        return self._close(decision, "allowed" if decision.allows else "denied", by)

    def cancel(self, asked: PermissionRequest) -> None:
        self._close(Decision(asked, None, False), "cancelled", "sup")

    def close(self) -> None:
        self._patience.cancel()

    def _close(self, decision: Decision, outcome: str, by: str) -> PermissionAnswer:
        asked, rule = decision.asked, decision.rule
        answer = self._event_log.record_answer(
            events.RequestAnswered(
                permission_id=asked.id,
                outcome=outcome,
                title=self.title(asked),
                option=decision.option.name if decision.option else None,
                by=by,
                always=rule.subject if rule else None,
                rule=rule,
            )
        )
        self._held.pop(asked.id).reply(decision.option)
        return answer
