"""Lays all that a user asks of Slurm into one list of options."""

import math
import re
import signal
from collections.abc import Mapping
from typing import NamedTuple

from sup.protocol.errors import SupError
from sup.protocol.job_checks import invalid
from sup.protocol.job_script import Script
from sup.protocol.jobspec import JobSpec
from sup.protocol.sbatch import GIVEN, GPUS, MEMORY, Option, options_in, options_in_variables
from sup.protocol.units import parse_signal

INDEX_VARIABLE = "SLURM_ARRAY_TASK_ID"
# Slurm sends the worker this in place of a warning for the ranks. A process that does not expect it ignores it.
WARNING_FOR_RANKS = signal.SIGURG
_SIGNAL = re.compile(r"(?:[RB]+:)?(\w+)(?:@(\d+))?", re.IGNORECASE)
_DEFAULT_LEAD = 60
# Slurm may send the signal a minute early, and end the job a minute late.
_SLACK_OF_WARNING = 150
_SIGNAL_TO_RANKS = re.compile(r"(?:(R):)?(\w+)(@\d+)?", re.IGNORECASE)
_MEGABYTE = 1024 * 1024
_FILES = ("output", "error")
# sup has its own files, and always gives a task the whole environment.
_NOT_PASSED = (*_FILES, "array", "export", "input", "open-mode")
_CORES = ("cpus-per-task", "cpus-per-gpu")
_RIVALS = dict.fromkeys(MEMORY, MEMORY[0]) | {"no-requeue": "requeue"}
_GPU_IN_GRES = re.compile(r"(gres[:/])?gpu(:|$)")


class SlurmRequest(NamedTuple):
    options: list[Option]

    def find(self, name: str) -> Option | None:
        return next((option for option in reversed(self.options) if option.name == name), None)

    def words_for(self, spec: JobSpec) -> list[str]:
        """Gives the options for `sbatch`. A task of an array is an array of one, so `scontrol` knows its index."""
        words = [option.word for option in self.options if option.name not in _NOT_PASSED]
        if (array := self.find("array")) and INDEX_VARIABLE not in spec.env:
            raise invalid(f"{array.source} has --array, which makes a batch; start it anew with `sup run`")
        return [*words, f"--array={spec.env[INDEX_VARIABLE]}"] if array else words

    @property
    def warning_for_ranks(self) -> int | None:
        """Gives the signal of a `--signal` without `B:`, if the ranks can catch it."""
        found = (option := self.find("signal")) and _SIGNAL_TO_RANKS.fullmatch(option.value)
        try:
            number = parse_signal(found[2]) if found else None
        except SupError:
            return None  # `sbatch` judges it.
        return None if number in (signal.SIGKILL, signal.SIGSTOP) else number

    def is_warning(self, number: int, seconds_ago: float) -> bool:
        """Says whether a signal that the job got so long ago can have been that of `--signal`, and not a person's."""
        found = (option := self.find("signal")) and _SIGNAL.fullmatch(option.value)
        try:
            if not found or parse_signal(found[1]) != number:
                return False
        except SupError:
            return False
        return seconds_ago <= int(found[2] or _DEFAULT_LEAD) + _SLACK_OF_WARNING

    def with_relayed_warning(self) -> "SlurmRequest":
        """Has a warning for the ranks go through the worker, which would otherwise take their exit for a success."""
        if not (self.warning_for_ranks and (option := self.find("signal"))):
            return self
        value = _SIGNAL_TO_RANKS.sub(rf"\1B:{int(WARNING_FOR_RANKS)}\3", option.value)
        return SlurmRequest(
            [*(each for each in self.options if each.name != "signal"), Option(f"--signal={value}")]
        )

    @property
    def files_left_to_sup(self) -> list[str]:
        return list(dict.fromkeys(option.value for option in map(self.find, _FILES) if option))


def request_of(spec: JobSpec, script: Script | None, variables: Mapping[str, str]) -> SlurmRequest:
    """Orders the layers as Slurm does, each outranking those before it, and refuses what sup cannot honour."""
    layers = [
        script.options() if script else [],
        options_in_variables(variables),
        _limits_of(spec),
        [Option(word) for word in spec.sbatch or ()],
    ]
    options = _defaults_below(spec, [option for layer in layers for option in layer])
    for layer in layers:
        # `sbatch` refuses some pairs on one command line, of which a higher layer's would have prevailed.
        outranked = {_RIVALS.get(option.name, option.name) for option in layer}
        if spec.gpus and layer is layers[-1]:
            layer, outranked = _with_other_resources(layer, options), outranked | set(GPUS)
        options = [each for each in options if _RIVALS.get(each.name, each.name) not in outranked] + layer
    request = SlurmRequest([option.checked() for option in options])
    if script and (other := script.foreign_directive) and not request.find("ignore-pbs"):
        remedy = f"write them as #SBATCH lines, or add {GIVEN}=--ignore-pbs"
        raise invalid(f"sup does not translate the #{other} lines of {script.name}; {remedy}")
    return request


def _defaults_below(spec: JobSpec, asked: list[Option]) -> list[Option]:
    """Leaves out a count of GPUs or cores that the task itself gives in another way."""
    names = {option.name for option in asked}
    outranked = set(_CORES) if names.intersection(_CORES) else set()
    has_gpus = any(
        each.name in GPUS or (each.name == "gres" and _GPU_IN_GRES.match(each.value)) for each in asked
    )
    defaults = []
    for option in options_in(spec.default_sbatch, "sbatch in the settings"):
        if has_gpus and option.name == "gres":
            others = [each for each in option.value.split(",") if not _GPU_IN_GRES.match(each)]
            defaults += [option._replace(word=f"--gres={','.join(others)}")] if others else []
        elif not (option.name in outranked or (has_gpus and option.name in GPUS)):
            defaults.append(option)
    return defaults


def _limits_of(spec: JobSpec) -> list[Option]:
    words = [f"--mem={math.ceil(spec.memory / _MEGABYTE)}M"] if spec.memory else []
    words += [f"--time={math.ceil(spec.time_limit / 60)}"] if spec.time_limit else []
    return list(map(Option, words))


def _with_other_resources(layer: list[Option], lower: list[Option]) -> list[Option]:
    """Keeps what a lower `--gres` has beside GPUs, which are all that `sup run --gpus` speaks of."""
    gres = SlurmRequest(lower).find("gres")
    others = [each for each in gres.value.split(",") if not _GPU_IN_GRES.match(each)] if gres else []
    return [
        each._replace(word=",".join([each.word, *others])) if each.name == "gres" else each for each in layer
    ]
