"""Runs the `sup` command as `python -m sup`, for an environment whose programs are not on the PATH."""

from sup.supervisor.cli.main import main

if __name__ == "__main__":
    main()
