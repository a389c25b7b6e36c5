"""A command that exits as its task did has another code for a fault in sup, even one that nobody foresaw."""

import pytest
from harness import finished


@pytest.mark.parametrize(
    ("command", "module"),
    [
        (["wait", "1"], "commands.wait"),
        (["run", "-f", "true"], "waiting"),
        (["run", "-f", "true"], "printer"),
    ],
)
def test_a_fault_does_not_pass_for_the_tasks_exit_code(sup, tmp_path, command, module):
    finished(sup, "true")
    missing = f"import sys; sys.modules['sup.supervisor.cli.{module}'] = None"
    broken = "import sup.supervisor.cli.terminal.printer as printer; printer.Printer.print = None"
    (tmp_path / "sitecustomize.py").write_text(broken if module == "printer" else missing)
    follower = sup.spawn(*command, env={"PYTHONPATH": str(tmp_path), "TMPDIR": str(tmp_path)})
    assert "unexpected fault" in follower.stderr.read() and follower.wait() == 125


@pytest.mark.parametrize(
    ("words", "code"),
    [("run -f echo hi", 125), ("rerun -f 1", 125), ("run -f --each lines echo", 125), ("run echo -f", 1)],
)
@pytest.mark.slow
def test_output_that_cannot_be_written_does_not_pass_for_the_tasks_exit_code(sup, words, code):
    finished(sup, "echo hi")
    (sup.work / "lines").write_text("one\n")
    with open(sup.work / "lines") as read_only:
        assert sup.spawn(*words.split(), stdout=read_only).wait() == code
