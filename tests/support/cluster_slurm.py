"""Runs a real Slurm on four hosts of a `Cluster`, and records what is asked of it.

Its daemons run as the one user `u`, who is therefore also its administrator. It has no cgroups and no accounting.
"""

import itertools
import os
import subprocess
from typing import NamedTuple

from cluster_launch import SLURM_COMMANDS
from harness import DEADLINE, SUP, until

_SETTINGS = """
ClusterName=bed
SlurmctldHost=login
SlurmUser=u
SlurmdUser=u
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
ReturnToService=2
KillWait=5
MessageTimeout=5
GresTypes=gpu
NodeName=n[1-2] CPUs=8 RealMemory=32000 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=gpu Nodes=ALL State=UP
"""
# Only one call can take a prelude away, so it runs once.
_WRAPPER = """#!/bin/bash
real={real}
export SLURM_CONF={folder}/slurm.conf
printf '%s\\0' "$@" >"{folder}/calls/$EPOCHREALTIME-{name}"
if [ -e {folder}/before-{name} ] && mv {folder}/before-{name} {folder}/taken-$$ 2>/dev/null; then
    . {folder}/taken-$$
fi
exec "$real" "$@"
"""
_LOSE_REPLY = """
"$real" "$@" >/dev/null
echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2
exit 1
"""


class Call(NamedTuple):
    time: float
    command: str
    arguments: list[str]


class Job(NamedTuple):
    id: str
    name: str
    state: str
    node: str


class Slurm:
    """`login` runs the controller, `login2` only has the commands, and `n1` and `n2` have 8 CPUs each.

    All four share one home. Each of `settings` is a line of slurm.conf, which overrides an earlier one.
    With a `file_delay` each host has its own cache of the home, and `flock` fails on the two nodes.
    """

    def __init__(self, cluster, *settings, file_delay=None):
        self.folder = cluster.root / "slurm"
        for name in ("calls", "state"):
            (self.folder / name).mkdir(parents=True)
        self._configuration = self.folder / "slurm.conf"
        self._configuration.write_text(_SETTINGS.format(folder=self.folder) + "\n".join([*settings, ""]))
        # slurmd loads a cgroup plugin in any case. This one stays idle.
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        # Slurm takes any device for a node's GPU, and without cgroups it only looks at its numbers.
        (self.folder / "gpu0").symlink_to(os.devnull)
        (self.folder / "gres.conf").write_text(f"Name=gpu File={self.folder}/gpu0\n")
        self.hosts = [
            cluster.add(name, home="shared", boot=False) for name in ("login", "login2", "n1", "n2")
        ]
        self.login, self.login2, self.n1, self.n2 = self.hosts
        self.nodes = {"n1": self.n1, "n2": self.n2}
        self.home = self.login.home
        self._controller = ["/usr/sbin/slurmctld", "-f", self._configuration]
        self.login.services.append(self._controller)
        for node in self.nodes.values():
            node.flock_fails = True
            node.services.append(["/usr/sbin/slurmd", "-f", self._configuration])
        for host in self.hosts:
            host.file_delay = file_delay
            (host.bin / "sup").symlink_to(SUP)
            for name in ("sacct", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun"):
                wrapper = _WRAPPER.format(real=SLURM_COMMANDS / name, name=name, folder=self.folder)
                (host.bin / name).write_text(wrapper)
                (host.bin / name).chmod(0o755)

    def __enter__(self):
        # One munged serves all hosts, since its socket is a file.
        (self.folder / "munge.key").write_bytes(os.urandom(32))
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        socket = self.folder / "munge.socket"
        argv = ["/usr/sbin/munged", "--foreground", "--force", f"--socket={socket}", *files]
        self._munged = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        until(socket.exists)
        for host in self.hosts:
            host.boot()
        until(lambda: self.ask("sinfo", "-ho", "%D %t", "-p", "main", code=None) == "2 idle\n")
        return self

    def __exit__(self, *_):
        self._munged.kill()
        self._munged.wait(DEADLINE)
        # pytest shows this if the test has failed.
        print(*(self.folder / "controller.log").read_text().splitlines()[-30:], sep="\n")

    def ask(self, command, *arguments, **options):
        """Runs one of Slurm's commands on the login node, off the record, and returns what it printed."""
        environment = {"SLURM_CONF": self._configuration}
        return self.login.run(SLURM_COMMANDS / command, *arguments, env=environment, **options).stdout

    def jobs(self, states="all"):
        """Those that the controller still knows, oldest first."""
        lines = self.ask("squeue", "-h", "-t", states, "-S", "i", "-o", "%i|%j|%T|%N").splitlines()
        return [Job(*line.split("|")) for line in lines]

    def job(self, id):
        """The fields of `scontrol show job` that have no space in them."""
        words = self.ask("scontrol", "show", "job", id).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def running(self, words):
        """The processes on both nodes that have these words in their command line."""
        return [process for node in self.nodes.values() for process in node.running(words)]

    def calls(self, command=None):
        """Every call so far of a command on the hosts' PATH, in order."""
        found = []
        for path in sorted((self.folder / "calls").iterdir()):
            time, name = path.name.split("-")
            found.append(Call(float(time), name, path.read_text().split("\0")[:-1]))
        return [call for call in found if command in (None, call.command)]

    def check_manners(self):
        """Accounting was not asked, and no stretch of time had more than two of sup's calls a second."""
        assert not self.calls("sacct")
        calls = [call for call in self.calls() if call.command != "srun"]  # Only the tasks call `srun`.
        times = [call.time for call in calls]
        for (first, began), (last, ended) in itertools.combinations(enumerate(times), 2):
            # A call is recorded a little after it is made, and so may seem to be close to the next ones.
            assert last - first <= 2 * (ended - began) + 2, calls[first : last + 1]

    def before_next(self, command, prelude):
        """The next call of the command runs this shell text first, in which `$real` is Slurm's own program."""
        (self.folder / "prelude").write_text(prelude)
        (self.folder / "prelude").rename(self.folder / f"before-{command}")

    def lose_next_reply(self):
        """The next sbatch submits its job, and then fails in the words of one whose reply was lost."""
        self.before_next("sbatch", _LOSE_REPLY)

    def controller(self):
        """Its process. `suspend` stalls it, and `resume` lets it go on."""
        [process] = self.login.running("/usr/sbin/slurmctld")
        return process

    def stop_controller(self):
        """It saves its state first."""
        self.controller().terminate()
        until(lambda: not self.login.running("/usr/sbin/slurmctld"))

    def kill_controller(self):
        self.controller().kill()
        until(lambda: not self.login.running("/usr/sbin/slurmctld"))

    def start_controller(self, forgetful=False):
        """A forgetful controller knows no job, and gives their ids out again."""
        for path in self.folder.glob("state/job_state*") if forgetful else ():
            path.unlink()
        self.login.run(*self._controller)
        until(lambda: "is UP" in self.ask("scontrol", "ping", code=None))
