"""Runs the git steps of a merge without a supervisor."""

import os
import subprocess

from repositories import shell

from sup.supervisor.git.bases import base_of
from sup.supervisor.git.generated import Source, Watch
from sup.supervisor.git.git import Git
from sup.supervisor.git.history import Base
from sup.supervisor.git.merge.merging import Merge, Plan
from sup.supervisor.git.merge.pushing import Push


class Scripted:
    """Stands in for the check and the agent, with shell lines. The agent has one line for each try."""

    def __init__(self, path, check=None, agent=()):
        self.path, self.line, self.agent = path, check, list(agent)
        self.news, self.asked, self.checked, self.disturbed_by = [], [], [], None

    def tell(self, news):
        self.news.append(news)

    def disturbance(self):
        return self.disturbed_by if self.checked else None

    def check_line(self):
        return self.line

    def check(self):
        self.checked.append(shell("git rev-parse HEAD^{tree}; git status --porcelain -uno", self.path))
        if not self.line:
            return None
        watch = Watch(Git(str(self.path)), Source.CHECK)
        failed = subprocess.run(["sh", "-ec", self.line], cwd=self.path).returncode
        watch.note_new_files(is_failed_check=bool(failed))
        return "the check failed" if failed else None

    def resolve(self, conflicts):
        self.asked.append(conflicts)
        shell(self.agent.pop(0), self.path)

    def mend(self):
        self.resolve("check")


def _plan(path, base=None, message="the work", **options):
    base = Base(base) if base else base_of(str(path), os.getcwd())
    return Plan(path=str(path), base=base, caller_directory=os.getcwd(), message=message, **options)


def merge(path, squash=False, others=None, check=None, agent=(), **options):
    others = others or Scripted(path, check, agent)
    Merge(_plan(path, squash=squash, tries=len(others.agent), **options), others).run()
    return others


def push(path, check=None):
    Push(_plan(path), others := Scripted(path, check)).run()
    return others
