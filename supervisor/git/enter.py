"""Is the program through which an agent starts in a worktree, so that its Python imports the worktree's code.

It takes the worktree's path, the path of the agent's program and that program's argv, and becomes the program.
"""

import os
import sys
from typing import NoReturn

from sup.protocol.launching import become
from sup.supervisor.git.editable import environment_in


def main(worktree: str, path: str, *command: str) -> NoReturn:
    try:
        become(path, list(command), environment_in(worktree, dict(os.environ)))
    except OSError as error:
        sys.exit(f"cannot start {command[0]}: {error.strerror}; check its #! line")


if __name__ == "__main__":
    main(*sys.argv[1:])
