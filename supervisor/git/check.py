"""Is the program of a check task, which runs a shell line with `pipefail`, on the worktree's own code.

It takes the file for the reason why the line cannot be run, the worktree's path or an empty word, and the line.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from typing import NoReturn

from sup.protocol.errors import SupError
from sup.protocol.git import git_environment
from sup.protocol.job_checks import check_check_line, invalid
from sup.protocol.launching import become
from sup.supervisor.git.check_line import note_of_check
from sup.supervisor.git.editable import check_tests_worktree, environment_in
from sup.supervisor.git.generated import Source, Watch
from sup.supervisor.git.git import Git
from sup.supervisor.git.running import exit_as, run_to_its_end, sandbox_for
from sup.supervisor.git.stray_imports import StrayImports

_PIPEFAIL = ["-o", "pipefail", "-c"]


def shell_command(line: str) -> list[str]:
    """Finds a shell with `pipefail`. A line that has no pipe needs none."""
    folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    if bash := shutil.which("bash", path=os.pathsep.join([*folders, "/bin"])):
        return [bash, *_PIPEFAIL, line]
    if subprocess.run(["/bin/sh", *_PIPEFAIL, ":"], capture_output=True).returncode == 0:
        return ["/bin/sh", *_PIPEFAIL, line]
    if "|" in line.replace("||", ""):
        raise invalid("a pipe needs `pipefail`, which /bin/sh lacks; install bash, or leave the pipe out")
    return ["/bin/sh", "-c", line]


def _run_watched(command: list[str], worktree: str, environment: dict[str, str]) -> int:
    watch = None
    # A Slurm node may lack git. What the check writes then counts as work, which loses nothing.
    with contextlib.suppress(SupError):
        watch = Watch(Git(worktree), Source.CHECK)
    imports = StrayImports(worktree, environment)
    end = run_to_its_end(command, None, imports.environment)
    if watch and not end.was_stopped:
        try:
            watch.note_new_files(is_failed_check=end.code != 0)
        except (SupError, OSError) as error:
            print(f"sup: cannot note the check's new files: {error}", file=sys.stderr)
    if not end.was_stopped:
        imports.check()
    return end.code


def _enter_directory(worktree: str, line: str) -> None:
    """Goes to where the worktree's check was given. A default runs at the top, where its task starts."""
    check = None
    with contextlib.suppress(SupError):
        check = note_of_check(worktree).read()
    if check and check.line == line:
        if not os.path.isdir(directory := os.path.normpath(os.path.join(worktree, check.directory))):
            raise invalid(
                f"its directory {directory} is gone; `sup set ID check=LINE` gives one that runs at the top"
            )
        os.chdir(directory)
        os.environ["PWD"] = directory


def main(not_run_file: str, worktree: str, line: str) -> NoReturn:
    Git.is_part_of_task = True
    try:
        command = shell_command(check_check_line(line))
        if not worktree:
            become(command[0], command, os.environ)
        _enter_directory(worktree, line)
        sandbox = sandbox_for(worktree, [*command, *line.split()])
        environment = environment_in(worktree, git_environment(os.environ))
        check_tests_worktree(worktree, environment, line, sandbox)
        exit_as(_run_watched([*sandbox, *command], worktree, environment))
    except (SupError, OSError) as error:
        with contextlib.suppress(OSError), open(not_run_file, "wb") as file:
            file.write(str(error).encode(errors="replace"))
        sys.exit(f"sup: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
