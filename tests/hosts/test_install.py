import json
from pathlib import Path

from sup.supervisor.ssh.install import build_id


def test_an_installed_sup_runs_tasks(far):
    for box in far.host("a", bare=True), far.host("b"):
        told = []
        installation = box.install(told.append)
        assert installation.build == build_id()
        box.sup("run", "sleep", "100")
        assert json.loads(box.sup("tasks", "--json").stdout)
        assert Path(installation.home).exists()
