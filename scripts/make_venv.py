"""Makes a virtual environment with pip in it, also where the distribution has split ensurepip off."""

import importlib.util
import os
import subprocess
import sys
import venv

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("sup needs Python 3.11 or later; name one with PYTHON=python3.12")
target = sys.argv[1]
python = f"{target}/bin/python"
if os.path.exists(python) and not subprocess.call([python, "-c", "import pip"], stderr=subprocess.DEVNULL):
    sys.exit()
has_ensurepip = importlib.util.find_spec("ensurepip") is not None
if not has_ensurepip and importlib.util.find_spec("pip") is None:
    sys.exit("this Python has neither ensurepip nor pip; on Debian or Ubuntu, install python3-venv")
# An environment whose Python was upgraded or removed cannot be repaired in place.
venv.create(target, clear=os.path.exists(f"{target}/pyvenv.cfg"), with_pip=has_ensurepip, symlinks=True)
if not has_ensurepip:
    # The system's pip refuses to install into the system, but not into an environment.
    sys.exit(subprocess.call([sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "pip"]))
