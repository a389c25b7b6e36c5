"""The labels that a batch's values give its tasks, and their place in the table."""

import pytest

from sup.protocol.events import Plain, _label_of
from sup.protocol.labels import Labels, values_label
from sup.protocol.task import Task, timestamp
from sup.protocol.text import cell_width
from sup.supervisor.display.table import table_lines

LONG = "/data/projects/sequencing/2027"
BATCHES = {
    "end": [{"line": f"{LONG}/sample_{number}"} for number in range(12)],
    "middle": [{"line": f"{LONG}/{number}/{LONG}.bam"} for number in range(12)],
    "wide": [{"line": f"{'数据' * 20}{number}{'据' * 20}"} for number in range(12)],
    "late column": [{f"c{at}": LONG + str(number) * (at == 25) for at in range(30)} for number in range(12)],
    "grid": [{"model": LONG, "lr": lr, "bs": bs} for lr in ("0.1", "0.01") for bs in ("32", "128")],
}


def tasks_of(rows, **fields):
    fields = {"status": "completed", "created_at": timestamp(), "command": ["train"], "group": "g"} | fields
    return [Task(id=f"task_{number}", values=row, **fields) for number, row in enumerate(rows, 1)]


def labels_at(rows, width, **options):
    labels = Labels(tasks := tasks_of(rows), **options)
    return [labels.of(task, width) for task in tasks]


def test_values_are_worded_as_text_on_one_line():
    assert values_label({"line": "a b", "lr": "0.1"}) == "a b lr=0.1"
    assert values_label({"x\n": "\x1b[2J[b]\udcff"}) == r"x\n=\x1b[2J[b]\xff"


@pytest.mark.parametrize("rows", BATCHES.values(), ids=BATCHES)
def test_labels_fit_and_stay_apart_at_every_width(rows):
    for width in range(3, 90):
        labels = labels_at(rows, width)
        assert len(set(labels)) == len(rows) and max(map(cell_width, labels)) <= width
        assert width < 10 or "#" not in "".join(labels)


def test_a_label_loses_first_what_all_have():
    assert labels_at(BATCHES["grid"], 20)[-1] == "lr=0.01 bs=128"
    assert labels_at(BATCHES["grid"], 10)[-1] == "0.01 128"
    assert labels_at(BATCHES["end"], 12)[-1] == "…7/sample_11"
    assert labels_at([{"line": "a"}] * 2, 10) == ["a", "a"]
    assert labels_at([{"line": "a"}] * 2, 10, is_unique=True) == ["a #1", "a #2"]


def test_the_table_labels_a_batch_but_keeps_a_detail_and_a_lone_command():
    command = ["python", "train.py", "--config", "settings/all.yaml"]
    batch = tasks_of(BATCHES["grid"], command=command)
    assert "[lr=0.01 bs=128] python" in table_lines(batch, 80, False)[-1]
    held = tasks_of(BATCHES["grid"], command=command, status="queued", detail="waiting for a GPU")
    assert "[waiting for a GPU] [lr=0.01 bs=128]" in table_lines(held, 80, False)[-1]
    assert table_lines(batch[:1], 90, False)[-1].endswith("  " + " ".join(command))
    assert "GPU" not in table_lines(batch, 80, False)[0]
    batch[0].gpus = ["0", "3"]
    heading, first, *_ = table_lines(batch, 80, False)
    assert heading.index("GPU") == first.index("0,3")


def test_a_notification_has_the_values_unless_they_are_the_command():
    change = Plain("ready")
    assert _label_of(tasks_of([{"a": "codex"}], description="fix it")[0], change) == "a=codex"
    secret = tasks_of([{"line": "login hunter2"}], command=["bash", "-c", "login hunter2"])
    assert _label_of(secret[0], change) == "task_1"
