"""What `ui.json` holds of a task goes with the task, and an odd file is no obstacle."""

import json
import os

from harness import finished

from sup.supervisor.client.ui_file import SavedState

pytest_plugins = ["ui_driver"]


def test_what_was_typed_for_a_task_goes_when_it_is_removed_with_no_window_open(sup, open_ui):
    ui = open_ui()
    ui.enter("/run cat # secret-command")
    ui.views(sup.client.get(ui.until(sup.client.tasks)[0]))
    ui.enter("secret-line")
    ui.type("secret-draft")
    ui.close()
    file = sup.home / "ui.json"
    assert file.read_text().count("secret-") == 3
    sup.client.remove("task_1", force=True)
    assert "secret" not in file.read_text()


def test_a_clean_keeps_what_belongs_to_other_tasks_and_catches_up_on_earlier_removals(sup):
    ended, live = finished(sup, "true"), sup.client.run(["sleep", "900"]).id
    saved = SavedState(str(sup.home), lambda: None)
    for tab in (ended, live, "task_99", "new"):
        saved.set(f"draft {tab}", "text")
    saved.save()
    sup.client.clean()
    assert json.loads((sup.home / "ui.json").read_text()).keys() == {f"draft {live}", "draft new", "format"}


def test_a_damaged_file_is_emptied_and_one_of_another_kind_is_passed_over(sup):
    first, second, file = finished(sup, "true"), finished(sup, "true"), sup.home / "ui.json"
    file.write_text('{"draft task_1": "secret')
    sup.client.remove(first)
    assert "secret" not in file.read_text()
    file.unlink()
    os.mkfifo(file)
    sup.client.remove(second)
    assert SavedState(str(sup.home), lambda: None).history("new") == []
