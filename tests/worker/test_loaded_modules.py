"""A worker's process carries the worker's code, and none of the supervisor's or the client's."""

import pytest
from harness import DEADLINE
from patched import patch_supervisor
from probes import needs_linux

# It runs in the worker, as that spawns its task.
NOTE_MODULES = """
import sys

def note(event, arguments):
    if event == "open" and "started.1" in str(arguments[0]) and "sup-worker" in open("/proc/self/comm").read():
        with open({file!r}, "w") as file:
            file.write(" ".join(name for name in sys.modules if name.startswith("sup.")))

sys.addaudithook(note)
"""


@pytest.mark.cold
@needs_linux
def test_a_worker_loads_only_its_own_code(sup, monkeypatch):
    file = sup.work / "modules"
    patch_supervisor(sup, monkeypatch, NOTE_MODULES.format(file=str(file)))
    sup.client.wait(sup.client.run(["true"]), DEADLINE)
    modules = set(file.read_text().split())
    assert "sup.worker.attempt" in modules and len(modules) <= 105
    assert {name for name in modules if name.startswith("sup.supervisor.")} == {
        "sup.supervisor.daemon",
        "sup.supervisor.daemon.home_lock",
    }
