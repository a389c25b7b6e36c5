"""Makes each job of a batch from one template, by putting a line for `{}` and its count for `{#}`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import JobSpec, Setup
from sup.protocol.placeholders import LINE, PLACEHOLDER
from sup.protocol.task import LINE_NAME
from sup.protocol.text import one_line, shortened
from sup.protocol.units import format_size

MOST_LINES = 20_000
LARGEST_BATCH = 32 * 1024 * 1024


class BatchLine(NamedTuple):
    """Holds a line that is not blank. Its number is the one in the file, where blank lines count too."""

    number: int
    text: str

    def refusal(self, error: SupError) -> SupError:
        """Words an error as this line's."""
        where = f"line {self.number} ({one_line(shortened(self.text, 60))})"
        return SupError(error.code, f"{where}: {error.message}. Nothing was queued")


@dataclass(frozen=True, kw_only=True)
class TaskPlace:
    """Says where one job runs. Only the client can work that out, since it takes the disk and git."""

    cwd: str
    linked_cwd: str | None = None
    worktree: str | None = None
    worktree_path: str | None = None
    setup: Setup | None = None  # This is left out where the template's serves.


def fill(text: str, line: str, count: int) -> str:
    """Fills in one pass, so that a line which itself holds a placeholder stays as it is."""
    if "{" not in text:
        return text
    return PLACEHOLDER.sub(lambda found: line if found[0] == LINE else str(count), text)


def quoted(line: str) -> str:
    """Quotes even a plain word, which a shell might take for a keyword, an assignment or a descriptor."""
    return "'" + line.replace("'", "'\\''") + "'"


@dataclass(frozen=True, kw_only=True)
class Template:
    """Holds a job with placeholders."""

    job: JobSpec
    # With this the command is a shell's argv, whose last word gets the line in quotes, as a check always does.
    is_shell_line: bool = False

    def job_for(self, line: str, count: int, place: TaskPlace | None = None) -> JobSpec:
        job = self._with_texts(lambda text, quotes: fill(text, quoted(line) if quotes else line, count))
        job = replace(job, values={LINE_NAME: line})
        if place is None:
            return job
        return replace(
            job,
            env=job.env if job.host else {"PWD": place.linked_cwd or place.cwd} | job.env,
            cwd=place.cwd,
            linked_cwd=place.linked_cwd,
            worktree=place.worktree,
            worktree_path=place.worktree_path,
            setup=place.setup or job.setup,
        )

    def _with_texts(self, change: Callable[[str, bool], str]) -> JobSpec:
        """Changes each text that may have placeholders. `change` is told whether a shell will read it."""
        job, agent = self.job, self.job.agent

        def text(given: str | None) -> str | None:
            return given and change(given, False)

        def shell(argv: list[str]) -> list[str]:
            return [*argv[:-1], change(argv[-1], True)] if argv else []

        if agent:
            # An agent's command comes from its definition, and an agent takes only Unicode.
            command, prompt = job.command, text(agent.prompt)
            prompt = prompt and prompt.encode("utf-8", "replace").decode()
            agent = replace(agent, prompt=prompt, check=agent.check and shell(agent.check))
        else:
            command = (
                shell(job.command) if self.is_shell_line else [change(word, False) for word in job.command]
            )
        return replace(
            job,
            command=command,
            name=text(job.name),
            description=text(job.description),
            ready=text(job.ready),
            ready_cmd=job.ready_cmd and shell(job.ready_cmd),
            env={change(name, False): change(value, False) for name, value in job.env.items()},
            agent=agent,
        )

    def _texts(self) -> list[tuple[str, bool]]:
        found: list[tuple[str, bool]] = []

        def note(text: str, quotes: bool) -> str:
            found.append((text, quotes))
            return text

        self._with_texts(note)
        return found

    def check_size(self, lines: list[BatchLine]) -> None:
        """Refuses a batch that is too large, without filling anything in."""
        check_count(len(lines))
        plain = sum(len(line.text) for line in lines)
        in_quotes = sum(len(quoted(line.text)) for line in lines)
        size = len(lines) * sum(len(id) for id in self.job.after) + sum(
            (len(text) + 1) * len(lines) + text.count(LINE) * (in_quotes if quotes else plain)
            for text, quotes in self._texts()
        )
        if size > LARGEST_BATCH:
            raise SupError(
                Code.TOO_LARGE,
                f"filled in, the batch's commands, prompts and variables would have {format_size(size)}, and "
                f"the limit is {format_size(LARGEST_BATCH)}; put the long part in a file, or split the batch",
            )


def check_count(count: int) -> None:
    if count > MOST_LINES:
        raise SupError(
            Code.LIMIT,
            f"a batch may have at most {MOST_LINES:,} lines; split the list, as with `split -l {MOST_LINES}`",
        )
