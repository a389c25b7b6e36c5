"""Runs the git steps of a merge without a supervisor."""

import os
import subprocess

from repositories import shell

from sup.supervisor.git.merge.merging import Merge, MergePlan


class Scripted:
    """Stands in for the check and the agent, with shell lines. The agent has one line for each try."""

    def __init__(self, path, check=None, agent=(), end_of_check=0):
        self.path, self.line, self.agent, self.end_of_check = path, check, list(agent), end_of_check
        self.news, self.asked, self.checked, self.disturbed_by = [], [], [], None

    def tell(self, news):
        self.news.append(news)

    def disturbance(self):
        return self.disturbed_by if self.checked else None

    def end_of_last_check(self):
        return self.end_of_check

    def check(self):
        self.checked.append(shell("git rev-parse HEAD^{tree}; git status --porcelain -unormal", self.path))
        failed = self.line and subprocess.run(["sh", "-ec", self.line], cwd=self.path).returncode
        return "the check failed" if failed else None

    def resolve(self, conflicts):
        self.asked.append(conflicts)
        shell(self.agent.pop(0), self.path)

    def mend(self):
        self.resolve("check")


def merge(path, squash=False, base="main", others=None, **script):
    others = others or Scripted(path, **script)
    plan = MergePlan(
        path=str(path),
        base=base,
        caller_directory=os.getcwd(),
        message="the work",
        squash=squash,
        tries=len(others.agent),
    )
    Merge(plan, others).run()
    return others
