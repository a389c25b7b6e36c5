"""Names the programs of sup through which an agent's process starts."""

import json

from sup.protocol.checks import git_program
from sup.protocol.codec import encode
from sup.protocol.jobspec import JobSpec
from sup.protocol.launching import own_program


def launcher_for(spec: JobSpec) -> list[str]:
    entry = [*git_program("enter"), spec.worktree_path] if spec.worktree_path else []
    if not (
        spec.agent and (rules := spec.agent.definition.own_rules) and spec.agent.definition.rewrite_rules
    ):
        return entry
    # This goes first, because the other puts the worktree's code on the path of any Python that follows.
    return [*own_program("sup.worker.agent.own_rules"), encode(rules), json.dumps(entry)]
