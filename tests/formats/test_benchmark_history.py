"""The benchmark of a long history writes rows by itself, and so has to follow each change of the table."""

from pathlib import Path


def test_the_copied_rows_are_tasks(sup, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    from benchmarks.groups.scale import fill_history

    fill_history(sup.client, 3)
    assert sorted((task.id, task.status) for task in sup.client.tasks()) == [
        (f"task_{number}", "completed") for number in (1, 2, 3)
    ]
