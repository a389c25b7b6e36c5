"""The options of `run` are declared for the spec, for type checkers and for the command line. They must agree."""

import dataclasses
import inspect
import resource

import pytest

from sup.protocol.codec import marker
from sup.protocol.jobspec import UNLIMITED, AgentSpec, JobSpec, RunOption, RunOptions
from sup.supervisor.cli.commands.run import run
from sup.supervisor.client.submit import job_spec

# The client works these out from its surroundings, so their fields are not marked `RunOption`.
RESOLVED_BY_CLIENT = {"cwd", "env", "pty", "agent", "check", "ready_cmd"}


def options_of(spec):
    return {field.name for field in dataclasses.fields(spec) if marker(field.type, RunOption)}


def test_every_keyword_sets_one_field():
    # The keyword `on` sets the field `host`, and `sync` sets `snapshot`.
    assert (
        RunOptions.__optional_keys__ - {"on", "sync"}
        == options_of(JobSpec) | options_of(AgentSpec) | RESOLVED_BY_CLIENT
    )
    assert not options_of(JobSpec) & options_of(AgentSpec)
    assert RESOLVED_BY_CLIENT.issubset(
        field.name for spec in (JobSpec, AgentSpec) for field in dataclasses.fields(spec)
    )


def test_the_command_has_a_parameter_for_every_keyword():
    parameters = inspect.signature(run).parameters.keys() - {"context", "words", "shell", "follow", "json"}
    parameters -= {"each", "grid", "parallel"}
    assert parameters == RunOptions.__optional_keys__ - {"tools"} | {"no_tools"}


@pytest.mark.parametrize("options", [{"agent": "codex"}, {"keep": True}, {"tools": False}, {"model": "big"}])
def test_an_option_of_agents_makes_the_command_a_prompt(options):
    spec = job_spec("say hi", options)
    assert (spec.command, spec.agent.prompt) == ([], "say hi")


def test_the_defaults_of_those_options_do_not():
    spec = job_spec(["true"], {"agent": None, "keep": False, "tools": True, "name": "plain"})
    assert (spec.command, spec.agent, spec.name) == (["true"], None, "plain")


def test_no_limit_is_sent_alike_by_every_python(monkeypatch):
    monkeypatch.setattr(resource, "RLIM_INFINITY", 2**64 - 1)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (2**64 - 1, 2**64 - 1))
    assert set(job_spec(["true"], {}).limits.values()) == {UNLIMITED}
