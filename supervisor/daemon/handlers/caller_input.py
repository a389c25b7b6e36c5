"""Decides how a task gets the input of `sup run -f`, and refuses to run one without the input that it needs."""

from dataclasses import replace

from sup.protocol.errors import TASK, Code, SupError
from sup.protocol.jobspec import CallerInput, JobSpec
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Ended


def with_input(spec: JobSpec, offer: CallerInput | None) -> JobSpec:
    taken = offer and _way_to_take(spec, offer)
    return spec if taken == spec.input else replace(spec, input=taken)


def _way_to_take(spec: JobSpec, offer: CallerInput) -> CallerInput | None:
    is_here = offer.socket is not None and not spec.host and spec.sbatch is None
    if spec.agent:
        obstacle = "an agent does not read it; give - as the prompt to send it"
    elif spec.restart:
        obstacle = "--restart could not give it to each attempt; redirect a file, as in 'CMD < FILE'"
    # A silent pipe may be nobody's input, so it must not replace the stdin that `sup send` writes to.
    elif is_here and (offer.is_waiting or not (spec.stdin or spec.pty or offer.is_empty)):
        return offer
    elif spec.pty:
        obstacle = "a terminal on another machine cannot take it; use --stdin in place of --pty"
    elif spec.stdin:
        return replace(offer, socket=None)
    else:
        obstacle = "the task runs on another machine; run it with --stdin to copy the input there"
    if offer.is_waiting:
        raise SupError(Code.INVALID, f"input is waiting on stdin, but {obstacle}, or add </dev/null")
    return None


def check_needs_no_input(row: Row) -> None:
    """Keeps a command that has read its caller's input from running again on an empty one."""
    if not row.spec.input:
        return
    needs = phase.ending.needs_input if isinstance(phase := row.shown_phase, Ended) else None
    # Input may still come through a pipe that has been silent so far.
    is_expected = row.spec.input.is_waiting or (row.is_live and not row.spec.input.is_empty)
    if needs or (needs is None and is_expected and row.state.attempt == 1):
        cause = f"{TASK} had its input from the stdin of `sup run -f`, which is not kept"
        raise SupError(
            Code.UNSUPPORTED, f"{cause}; give it again, as in `sup rerun -f {TASK} < FILE`", row.task
        )
