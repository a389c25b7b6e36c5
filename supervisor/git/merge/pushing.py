"""Pushes a worktree's branch to its base's remote, for others to review: commit, check, and only then push."""

import os
import re
from contextlib import nullcontext

from sup.protocol.text import counted
from sup.supervisor.git.commits import UnattendedGit, git_command
from sup.supervisor.git.conflict_markers import markers_from_merges
from sup.supervisor.git.git import USUAL_TRUNKS, find_checkout, refusal
from sup.supervisor.git.history import History
from sup.supervisor.git.marker import markers_of, read_marker
from sup.supervisor.git.merge.merging import Delivery
from sup.supervisor.git.removal import unpushed_in_submodules
from sup.supervisor.sandbox import delivery

# A task has no terminal, and these keep git, ssh and credential managers from asking in a window instead.
_NO_PROMPTS = {"GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}
_WANTS_SECRET = re.compile(
    r"terminal prompts|Authentication failed|Permission denied \(|Host key|passphrase|password", re.IGNORECASE
)
# Git takes a URL for a path unless a colon comes before its first slash.
_RELATIVE_PATH = re.compile(r"[^/:~][^/:]*(/.*)?", re.DOTALL)


class Push(Delivery):
    """Carries out one push."""

    def run(self) -> str:
        """Returns the name of the remote branch, once that has the worktree's work."""
        git = self._git
        self._check_undisturbed()
        self._steps.recover()
        git.check_no_operation()
        if not (branch := git.branch_name()):
            raise refusal(
                f"the worktree is on no branch; make one with {git_command(git, 'switch', '-c', 'NAME')}"
            )
        source, remote = self._remotes()
        self._check_is_no_base(branch, {source, remote})
        self._steps.commit(self._plan.message, self._plan.takes_new_files)
        if self._steps.uncommitted():
            self._steps.commit("Take what a hook wrote", self._plan.takes_new_files)
        history = History(git, self._plan.base)
        if not history.commits:
            raise refusal(f"the worktree holds nothing beyond {history.base.branch}")
        self._check_is_own_or_public(history, {source, remote})
        if files := markers_from_merges(git, history.tip):
            raise refusal("a merge in the worktree was committed with its markers; remove them", files)
        if self._steps.is_sandboxed:
            delivery.sign_branch(git, self._unpublished(history))
        if failure := self._check():
            raise refusal(failure)
        self._push(branch, remote)
        self._tell(f"Pushed {branch} to {remote}, with {counted(len(history.commits), 'commit')} for review.")
        self._tell_of_settings(history.fork, "HEAD")
        self._steps.tell_what_is_left_out()
        return f"{remote}/{branch}"

    def _remotes(self) -> tuple[str, str]:
        """Names the remote that the base follows, and the one that git would push it to. In a fork they differ."""
        git, name = self._git, self._plan.base.branch
        remotes = git.lines("remote")
        bases = {marker.branch: marker.base_branch for marker in markers_of(git.common_directory()).values()}
        # A stacked branch goes where the branch below it would.
        while (source := git.ask("config", f"branch.{name}.remote")) not in remotes and bases.get(name):
            name = bases.pop(name) or name
        if source is None or source not in remotes:
            if len(remotes) != 1:
                remedy = (
                    f"`git branch --set-upstream-to REMOTE/{name} {name}`" if remotes else "`git remote add`"
                )
                raise refusal(f"the base {name} has no remote; give it one with {remedy}")
            source = remotes[0]
        return source, git.ask("config", f"branch.{name}.pushRemote") or git.ask(
            "config", "remote.pushDefault"
        ) or source

    def _check_is_no_base(self, branch: str, remotes: set[str]) -> None:
        """A branch that sup made may be pushed though others are stacked on it."""
        git, base = self._git, self._plan.base.branch
        marker = read_marker(git.directory)
        bases = {
            base,
            *USUAL_TRUNKS,
            (git.ask("config", f"branch.{base}.merge") or "").removeprefix("refs/heads/"),
        }
        for remote in remotes:
            default = git.ask("symbolic-ref", "--quiet", f"refs/remotes/{remote}/HEAD") or ""
            bases.add(default.removeprefix(f"refs/remotes/{remote}/"))
        if not (marker and marker.is_own_branch and marker.branch == branch):
            bases.update(other.base_branch or "" for other in markers_of(git.common_directory()).values())
        if branch in bases:
            remedy = f"put the work on a branch of its own with {git_command(git, 'switch', '-c', 'NAME')}"
            raise refusal(f"{branch} is a base, which sup never pushes; {remedy}")

    def _check_is_own_or_public(self, history: History, remotes: set[str]) -> None:
        if history.dropped:
            self._check_is_own(history)
        git, name = self._git, history.base.branch
        public = [f"--remotes={remote}" for remote in sorted(remotes)]
        # The task may have merged a branch of the user's.
        names = [marker.branch for marker in markers_of(git.common_directory()).values()]
        private = [*(f"--exclude={each}" for each in (*names, git.branch_name())), "--branches"]
        own = {*git.lines("rev-list", history.head, "--not", *private, "--")} & {
            *history.commits
        } | history.made_here
        listed = git.lines("rev-list", "--topo-order", history.head, "--not", *public, "--")
        if others := [commit for commit in listed if commit not in own]:
            remedy = (
                f"push {name} first" if git.contains(history.tip, others[0]) else "push their branch first"
            )
            if upstream := next(filter(git.commit_of, history.upstreams), None):
                onto = upstream.removeprefix("refs/remotes/")
                remedy += f", or take them out with {self._taking_out(history, others[0], onto)}"
            cause = "the branch has commits that are neither the task's nor upstream"
            raise refusal(f"{cause}; {remedy}", self._listed(others))

    def _relative_paths(self, remote: str) -> dict[str, str]:
        """Gives each relative path that a push goes to, with where it leads from the main checkout."""
        git, paths = self._git, dict[str, str]()
        urls = (git.ask("remote", "get-url", "--push", "--all", "--", remote) or remote).split("\n")
        for url in filter(_RELATIVE_PATH.fullmatch, urls):
            listed = git.worktrees()[0]["worktree"]
            paths[url] = os.path.join(find_checkout(listed, self._plan.caller_directory) or listed, url)
        return paths

    def _reaching(self, paths: dict[str, str]) -> UnattendedGit:
        """Gives a git that goes to these places, where it would follow their relative paths from the worktree."""
        git = self._git
        for number, (url, path) in enumerate(paths.items()):
            # Unlike `-c`, this takes a path with an equals sign.
            variable = f"SUP_REMOTE_{number}"
            git = git.with_options(f"--config-env=url.{path}.insteadOf={variable}")
            git = git.with_variables(**{variable: url})
        return git

    def _push(self, branch: str, remote: str) -> None:
        paths = self._relative_paths(remote)
        git, reference = self._reaching(paths).with_variables(**_NO_PROMPTS), f"refs/heads/{branch}"
        options = ("--porcelain", "--set-upstream", "--no-follow-tags", "--recurse-submodules=check")
        # Git pushes for a sandboxed worktree from the user's checkout, where it finds other clones of submodules.
        if self._steps.is_sandboxed and (commits := unpushed_in_submodules(git.own_directory())):
            raise refusal("submodules have commits that no remote has; push those first", commits)
        self._tell(f"Pushing {branch} to {remote}.")
        # With both sides named, no setting can force the push, or send the branch elsewhere.
        with (
            delivery.pushing(git, remote, reference)
            if self._steps.is_sandboxed
            else nullcontext(git) as pusher
        ):
            done = pusher.attempt("push", *options, "--", remote, f"{reference}:{reference}")
        said = [line for line in done.complaint.splitlines() if not line.startswith("hint:")]
        if said:
            self._tell("\n".join(said))
        if not done.code:
            return
        if _WANTS_SECRET.search(done.complaint):
            remedy = "if it wants a password, set up a credential helper or load your key with `ssh-add`"
            raise refusal(f"git could not push to {remote}, and cannot ask you anything here; {remedy}")
        verdict = next(
            (line.rpartition("\t")[2] for line in done.output.splitlines() if line.startswith("!")), None
        )
        if verdict and verdict.startswith("[rejected]"):
            source = next(iter(paths.values()), remote)
            remedy = f"bring them in with {git_command(git, 'pull', '--no-rebase', source, branch)}"
            raise refusal(
                f"{remote}/{branch} has commits that the worktree lacks, and sup never forces; {remedy}"
            )
        raise refusal(
            f"{remote} refused it: {verdict}" if verdict else "git or a hook refused it, as it says above"
        )
