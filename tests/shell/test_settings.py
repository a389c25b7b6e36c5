"""The settings file."""

import pytest

from sup.supervisor import SupError
from sup.supervisor.daemon.settings import Settings, load_settings


def loaded(tmp_path, data):
    path = tmp_path / "config.toml"
    path.write_bytes(data)
    return load_settings(str(path))


def test_without_a_file_the_stated_limits_hold(tmp_path):
    defaults = Settings(max_running=2000, max_depth=8, grace=5, max_output=2**30)
    assert load_settings(str(tmp_path / "absent.toml")) == loaded(tmp_path, b"# nothing\n") == defaults


def test_values_are_read_as_people_and_editors_write_them(tmp_path):
    for data in (
        b'max_running = 5000\nmax_depth = 20\ngrace = "1m30s"\nmax_output = "10M"\n',
        b'\nmax_running = 5000\n\nmax_depth = 20\ngrace = "1 Min 30 Sec"\nmax_output = "10 megabytes"\n\n',
        b"\xef\xbb\xbfmax_running=5_000\r\nmax_depth=20 # deep\r\ngrace=90\r\nmax_output='10 MiB'",
    ):
        assert loaded(tmp_path, data) == Settings(
            max_running=5000, max_depth=20, grace=90, max_output=10 * 2**20
        )


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"max_runing = 3", ["max_runing", "max_running"]),
        (b"MAX-DEPTH = 3", ["MAX-DEPTH", "max_depth"]),
        (b"colour = true", ["colour", "the keys are", "grace"]),
        (b'[agents.claude]\nmodel = "x"\ngrace = 5', ["agents.claude.grace", "above the first [table]"]),
        (b'[agents.Claude]\nmodel = "x"', ["agents.Claude", "[agents.claude]"]),
        (b'grace = "1:30"', ["grace", "1m30s"]),
        (b"max_depth = 0", ["max_depth", "1"]),
        (b"max_depth = true", ["max_depth", "whole number"]),
        (b'max_running = "many"', ["max_running", "many", "2000"]),
        (b'grace = "soon"', ["grace", "soon", "90s"]),
        (b"grace = nan", ["grace", "5s"]),
        (b"max_output = 10", ["max_output", "1K"]),
        (b"max_depth = 3\ngrace = 5s\n", ["line 2", "grace"]),
        ("grace = 1".encode("utf-16"), ["UTF-8"]),
    ],
)
def test_a_fault_names_the_file_the_key_and_what_is_valid(tmp_path, data, words):
    with pytest.raises(SupError) as fault:
        loaded(tmp_path, data)
    path, _, message = fault.value.message.partition(": ")
    assert (fault.value.code, path) == ("settings", str(tmp_path / "config.toml"))
    assert [word for word in words if word not in message] == []


def test_a_fault_stops_new_tasks_but_neither_tasks_nor_kill(sup):
    task = sup.client.run(["sleep", "900"])
    sup.config.write_text("max_runing = 3\n")
    sup.connection.stop_supervisor()
    done = sup.cli("tasks", "-q")
    assert done.stdout == f"{task.id}\n" and str(sup.config) in done.stderr
    assert "max_running" in sup.cli("run", "true", code=1).stderr
    sup.cli("kill", task.id)
    assert [task.status for task in sup.client.tasks()] == ["killed"]


def test_a_change_applies_to_the_next_task_and_an_option_beats_it(sup):
    def dropped(**options):
        return sup.client.wait(sup.client.run(["seq", "5000"], **options), 30).dropped_bytes

    assert dropped() == 0
    sup.config.write_text('max_output = "4K"\n')
    assert dropped() > 0
    assert dropped(max_output=0) == 0


def test_the_default_file_is_under_xdg_config_home(sup):
    (sup.work / "sup").mkdir()
    (sup.work / "sup" / "config.toml").write_text("gracee = 1\n")
    done = sup.cli("tasks", env={"SUP_CONFIG": "", "XDG_CONFIG_HOME": str(sup.work)})
    assert f"{sup.work}/sup/config.toml: unknown key gracee" in done.stderr
