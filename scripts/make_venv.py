"""Makes a virtual environment with pip in it, also where the distribution has split ensurepip off."""

import importlib.util
import subprocess
import sys
import venv

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("sup needs Python 3.11 or later; name one with PYTHON=python3.12")
target = sys.argv[1]
has_ensurepip = importlib.util.find_spec("ensurepip") is not None
venv.create(target, with_pip=has_ensurepip, symlinks=True)
if not has_ensurepip:
    if importlib.util.find_spec("pip") is None:
        sys.exit("this Python has neither ensurepip nor pip; on Debian or Ubuntu, install python3-venv")
    # The system's pip refuses to install into the system, but not into an environment.
    command = [sys.executable, "-m", "pip", "--python", f"{target}/bin/python", "install", "--quiet", "pip"]
    sys.exit(subprocess.call(command))
