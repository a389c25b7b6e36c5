"""Makes hosts with a real sshd, each in namespaces of its own, on a bridge that leads nowhere else.

This works only inside the namespaces of cluster_launch.py. Every host has one user, `u`, who has no privileges.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import cached_home
import psutil
from cluster_launch import UID, WHEELS
from harness import DEADLINE, SUP, until

PASSWORD = "secret"
_PASSWORD_HASH = "$5$cluster$7PV/8p53yi5vfh2G8EnSf2xBUbxbW6RYiAQfYqRiZa0"
# This runs as a host's first process. It hides the machine's cgroups and the other hosts' homes,
# and then only reaps orphans.
_BOOT = """
name=$1 folder=$2 home=$3
hostname "$name"
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start # This holds for the network of this host alone.
for file in passwd group shadow hosts nsswitch.conf ssh; do mount --bind "$folder/$file" "/etc/$file"; done
mount --bind "$folder/boot_id" /proc/sys/kernel/random/boot_id
mount -t tmpfs -o ro nothing /sys/fs/cgroup
mount --bind "$home" "$folder/mount"
mount -t tmpfs homes "${home%/*}"
mkdir "$home"
mount --bind "$folder/mount" "$home"
echo ready
exec env --ignore-signal=CHLD sleep infinity
"""


def _check(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=DEADLINE, **options)
    assert done.returncode == 0, f"{argv}: {done.stderr}"


class Host:
    """One machine. Tests can read and write its `home` directly, and its `bin` comes first on its PATH."""

    def __init__(self, cluster, name, number, home, shell, asks_for_password):
        self.name = name
        self.home = home
        self.address = f"192.0.2.{number}"
        self.folder = cluster.root / name
        self.bin = self.folder / "bin"
        self.environment = {
            "HOME": str(home),
            "USER": "u",
            "LANG": "C.UTF-8",
            "PATH": f"{self.bin}:/usr/bin:/bin",
        }
        # Each of these commands starts a daemon at every boot, and returns.
        self.services = [["/usr/sbin/sshd", "-E", self.folder / "sshd.log"]]
        # With a delay in whole seconds, the host sees its home as cached_home.py describes.
        self.file_delay = None
        self.flock_fails = False
        self._bridge = cluster.bridge
        self._number = number
        self._cable = f"{cluster.bridge}-{number}"
        self._unshare = self._init = None
        self._started = []
        for folder in ("bin", "mount", "ssh"):
            (self.folder / folder).mkdir(parents=True)
        (self.bin / "python3").symlink_to(Path(sys.executable).resolve())
        # The machine's own logind is no part of the cluster.
        (self.bin / "loginctl").symlink_to(shutil.which("true"))
        (self.folder / "hosts").hardlink_to(cluster.root / "hosts")
        sshd_config = [
            f"HostKey {cluster.keys / 'host'}",
            f"AuthenticationMethods {'password' if asks_for_password else 'publickey'}",
            f"SetEnv PATH={self.environment['PATH']}",
            "PidFile none",
            "StrictModes no",
        ]
        for path, text in {
            "passwd": f"u:x:{UID}:{UID}::{home}:{shell}",
            "group": f"u:x:{UID}:",
            "shadow": f"u:{_PASSWORD_HASH}:20000::::::",
            "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files",
            "ssh/sshd_config": "\n".join(sshd_config),
            # The default exchange of keys would take most of these tests' time.
            "ssh/ssh_config": "KexAlgorithms curve25519-sha256",
        }.items():
            (self.folder / path).write_text(text + "\n")
        (self.folder / "ssh/ssh_config").chmod(0o644)

    def boot(self):
        """Starts the host, with a new boot id."""
        (self.folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
        unshare = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        argv = [*unshare, "sh", "-ec", _BOOT, "boot", self.name, self.folder, self.home]
        self._unshare = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=-1, stderr=-1, cwd="/")
        assert self._unshare.stdout.readline() == b"ready\n", self._unshare.stderr.read()
        [self._init] = psutil.Process(self._unshare.pid).children()
        # The hardware address stays the same, since the other hosts remember it.
        card = f"name eth0 address 02:00:00:00:00:{self._number:02x} netns {self._init.pid}"
        _check(*f"ip link add name {self._cable} up master {self._bridge} type veth peer {card}".split())
        network = f"link set lo up\nlink set eth0 up\naddress add {self.address}/24 dev eth0\n"
        self.administer("ip", "-batch", "-", input=network)
        if self.file_delay:
            self._started.append(cached_home.mount(self, self.file_delay, self.flock_fails))
        for service in self.services:
            self.run(*service)
        # sshd returns before it listens. The kernel writes port 22 in hexadecimal.
        until(lambda: " 00000000:0016 " in Path(f"/proc/{self._init.pid}/net/tcp").read_text())

    def crash(self):
        """Ends every process at one moment. The cable goes first, so that no other host is told."""
        if self._init:
            _check("ip", "link", "delete", self._cable)
            self._init.kill()
            for process in (*self._started, self._unshare):
                process.wait(DEADLINE)
                for pipe in filter(None, (process.stdout, process.stderr)):
                    pipe.close()
            self._init, self._started = None, []

    def cut(self):
        """From now on its packets vanish, as those of a sleeping laptop do."""
        _check("ip", "link", "set", self._cable, "nomaster")

    def mend(self):
        _check("ip", "link", "set", self._cable, "master", self._bridge)

    def _enter(self):
        return ["nsenter", f"--target={self._init.pid}", "--net", "--mount", "--uts", "--pid"]

    def administer(self, *argv, **options):
        """Runs a command there that may mount, or change the network."""
        _check(*self._enter(), *argv, **options)

    def _as_user(self, argv, env):
        variables = [f"{name}={value}" for name, value in (self.environment | (env or {})).items()]
        unprivileged = ["setpriv", "--ambient-caps=-all", "--inh-caps=-all"]
        return [*self._enter(), *unprivileged, "env", "-i", f"--chdir={self.home}", *variables, *argv]

    def run(self, *argv, code=0, env=None, **options):
        """Runs a command as the user, in the home directory, and checks its exit code unless `code` is None."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options = {"capture_output": True, "text": True, "timeout": DEADLINE} | options
        done = subprocess.run(self._as_user(argv, env), **options)
        assert code is None or done.returncode == code, (
            f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        )
        assert "Traceback" not in str(done.stderr) and "unexpected fault" not in str(done.stderr), done.stderr
        return done

    def start(self, *argv, env=None, **options):
        """Runs a command in the background, until the host crashes or the test ends."""
        options = {"stdin": subprocess.DEVNULL, "stdout": -1, "stderr": -1, "text": True} | options
        self._started.append(subprocess.Popen(self._as_user(argv, env), **options))
        return self._started[-1]

    def cli(self, *arguments, **options):
        """Runs this checkout's `sup`. With `json` and `spawn`, it matches the harness, so `Terminal` takes a host."""
        return self.run(SUP, *arguments, **options)

    def json(self, command, *arguments, **options):
        return json.loads(self.cli(command, "--json", *arguments, **options).stdout)

    def spawn(self, *arguments, **options):
        return self.start(SUP, *arguments, **options)

    def processes(self):
        """Those that descend from the host's first process, which are the daemons and whatever they started."""
        return self._init.children(recursive=True) if self._init else []

    def running(self, words):
        """Those of its processes that have these words in their command line."""
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                if words in " ".join(process.cmdline()):
                    found.append(process)
        return found


class Cluster:
    """Hosts that know each other's names and keys."""

    def __init__(self, root, keys):
        self.root = root
        self.keys = keys
        self.bridge = f"hub{os.urandom(4).hex()}"
        self.hosts = {}
        (root / "hosts").write_text("127.0.0.1 localhost\n")
        _check("ip", "link", "add", "name", self.bridge, "up", "type", "bridge")

    def add(self, name, home=None, shell="/bin/bash", asks_for_password=False, boot=True):
        """Makes a host. Hosts that name the same `home` share it. Add to `services` before it boots."""
        directory = self.root / "home" / (home or name)
        if not directory.exists():
            self._furnish(directory)
        host = self.hosts[name] = Host(self, name, len(self.hosts) + 1, directory, shell, asks_for_password)
        with open(self.root / "hosts", "a") as names:
            names.write(f"{host.address} {name}\n")
        if boot:
            host.boot()
        return host

    def add_laptop(self):
        """Makes a host with this checkout's `sup` on its PATH, whose pip finds wheels with no internet."""
        laptop = self.add("laptop")
        (laptop.bin / "sup").symlink_to(SUP)
        (laptop.home / ".config/pip").mkdir(parents=True)
        (laptop.home / ".config/pip/pip.conf").write_text(
            f"[global]\nno-index = true\nfind-links = {WHEELS}\n"
        )
        return laptop

    def _furnish(self, home):
        (home / ".ssh").mkdir(parents=True)
        shutil.copy(self.keys / "user", home / ".ssh/id_ed25519")
        shutil.copy(self.keys / "user.pub", home / ".ssh/authorized_keys")
        (home / ".ssh/known_hosts").write_text(f"* {(self.keys / 'host.pub').read_text()}")

    def close(self):
        for host in self.hosts.values():
            host.crash()
        _check("ip", "link", "delete", self.bridge)
        for log in (self.root / "home").rglob("supervisor.log"):
            assert "Traceback" not in log.read_text(), log.read_text()


def make_keys(folder):
    for name in ("host", "user"):
        _check("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", folder / name)
    return folder
