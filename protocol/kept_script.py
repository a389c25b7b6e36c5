"""Keeps a job script as it was at submission, as `sbatch` does, so that no later edit runs in its place."""

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import replace

from sup.protocol.errors import Code, SupError
from sup.protocol.files import Directory
from sup.protocol.job_script import (
    Script,
    check_waits_for_jobs,
    is_for_shell,
    runs,
    script_of,
    with_script_at,
)
from sup.protocol.jobspec import JobSpec, KeptScript

_COPY = "script"
_OWN_PLACE = re.compile(r"\$\{?0|BASH_SOURCE|BASH_ARGV0|ZSH_ARGZERO|%[xN]\}")
_NO_PLACE = re.compile(r"\b[gm]?awk\b[^'\"\n;|]*(?:'.' *)?'[^']*'|\b[Uu]sage:? +(?:sbatch +)?\$\{?0")


def _digest(script: Script) -> str:
    return hashlib.sha256(os.fsencode(script.text)).hexdigest()


def _needs_its_place(text: str) -> bool:
    """The `$0` of awk is a line of input, and that of a usage message is only shown."""
    return bool(_OWN_PLACE.search(text) and _OWN_PLACE.search(_NO_PLACE.sub("", text)))


def _on_disk(spec: JobSpec, variables: Mapping[str, str]) -> Script | None:
    return None if spec.agent else script_of(spec.command, spec.working_directory, variables.get("PATH"))


def script_to_keep(spec: JobSpec, variables: Mapping[str, str]) -> KeptScript | None:
    """Reads the job script as it is now. If its file is gone, the one that was kept before stays."""
    # A snapshot is a copy already, and a worktree that awaits its setup may not have the file yet.
    if not spec.is_for_slurm or spec.snapshot or spec.setup or spec.role:
        return None
    if not (script := _on_disk(spec, variables)):
        return spec.script
    check_waits_for_jobs(script, spec.command)
    if not (spec.script or script.has_options or script.name.endswith((".sbatch", ".slurm"))):
        return None
    # A copy would not find the files beside the original, by `dirname $0` or by Python's `import`.
    may_move = is_for_shell(script, spec.command) and script.is_whole and not _needs_its_place(script.text)
    text = sys.intern(script.text) if may_move else None  # The tasks of a batch share it.
    return KeptScript(name=script.name, digest=_digest(script), text=text)


def is_edited(spec: JobSpec, variables: Mapping[str, str]) -> bool:
    script = _on_disk(spec, variables)
    return bool(spec.script and script and _digest(script) != spec.script.digest)


def script_to_run(spec: JobSpec, variables: Mapping[str, str]) -> Script | None:
    """Raises if the file has changed, unless the copy can stand in for it."""
    kept = spec.script
    # An earlier task may have written the file anew for this one, and sup cannot tell which text is meant.
    if kept and kept.text is not None and not spec.after:
        return Script(kept.name, kept.text)
    script = _on_disk(spec, variables)
    if kept and not (script and _digest(script) == kept.digest):
        cause = f"{kept.name} has changed since the task was submitted"
        remedy = "`sup restart` runs it as it is now. Give each version a file of its own"
        raise SupError(Code.START_FAILED, f"{cause}; {remedy}")
    return script


def with_script_copied(spec: JobSpec, variables: Mapping[str, str], directory: str) -> JobSpec:
    """Has the command run a copy, even of an unchanged file, since a shell reads on in its script as it goes."""
    if not (kept := spec.script):
        return spec
    script_to_run(spec, variables)
    path = os.path.join(directory, _COPY)
    command = with_script_at(spec.command, kept.name, path)
    # A line that runs the script once more would get the file itself then.
    if kept.text is not None and command and not runs(command, Script(kept.name, kept.text)):
        Directory(directory).replace(_COPY, os.fsencode(kept.text))
        os.chmod(path, 0o700)
        if os.access(path, os.X_OK):  # The home may be on a disk that is mounted with `noexec`.
            return replace(spec, command=command)
    script_to_run(replace(spec, script=replace(kept, text=None)), variables)
    return spec
