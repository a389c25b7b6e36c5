"""The check of imports must find what it is there for."""

import runpy
from pathlib import Path

import pytest

CHECK = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "check_imports.py"))


def complaints(root, files):
    for name, source in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(source)
    return CHECK["violations"](root) + CHECK["cycles"](root)


@pytest.mark.parametrize(
    "way_back",
    [
        "from sup.worker import a",
        "def late():\n    import sup.worker.a",
        "if TYPE_CHECKING:\n    from sup.worker.a import A",
    ],
)
def test_a_cycle_is_found_wherever_the_import_stands(tmp_path, way_back):
    files = {"worker/a.py": "from sup.worker.b import B", "worker/b.py": "import sup.worker.c"}
    assert complaints(tmp_path, files | {"worker/c.py": ""}) == []
    (complaint,) = complaints(tmp_path, {"worker/c.py": way_back})
    assert "sup.worker.a -> sup.worker.b" in complaint


@pytest.mark.parametrize(
    "line", ["import _signal", "from os import _exit", "from sup.protocol.a import _hidden"]
)
def test_a_private_name_of_another_package_is_refused(tmp_path, line):
    (complaint,) = complaints(tmp_path, {"protocol/a.py": "", "worker/b.py": line})
    assert complaint.startswith("worker/b.py:1:") and "is private" in complaint


def test_a_front_end_may_not_open_a_log_itself(tmp_path):
    (tmp_path / "supervisor").mkdir()
    (complaint,) = complaints(
        tmp_path, {"supervisor/ui/a.py": "from sup.protocol.log.reader import Frame, LogReader"}
    )
    assert complaint.endswith("may not import sup.protocol.log.reader.LogReader")
