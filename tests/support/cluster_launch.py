"""Fetches what tests/cluster needs into .cache, and runs pytest in new namespaces. Arguments go to pytest.

pytest runs there as an ordinary user who may mount and make networks, so root is not needed. Nothing in there can
reach this machine's network, and everything ends when pytest does. The exit code is 77 if the tests cannot run here.
"""

import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from debian import Unavailable, download, run

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache" / "cluster"
WHEELS = CACHE / "wheels"
UID = 2000
CANNOT_RUN = 77
# These are Debian's. They and the libraries that they lack are laid over /usr inside the namespaces.
PACKAGES = ("openssh-server", "csh", "fish", "fish-common", "tcsh", "zsh")
PACKAGES += ("munge", "slurm-client", "slurm-wlm-basic-plugins", "slurmctld", "slurmd")
# Slurm's commands are kept off the usual PATH, so that a host has them only if a test says so.
SLURM_COMMANDS = Path("/usr/slurm-client/usr/bin")
PROGRAMS = ("apt-get", "dpkg-deb", "ip", "mount", "nsenter", "setpriv", "ssh", "ssh-keygen", "unshare")
UNSHARE = ["unshare", f"--map-user={UID}", f"--map-group={UID}", "--keep-caps", "--net", "--mount", "--pid"]
UNSHARE += ["--fork", "--kill-child", "--mount-proc"]
LAY_OVER = """
(cd "$0" && mount -t overlay -o lowerdir=usr:/usr overlay /usr && mount --bind passwd /etc/passwd) && exec "$@"
"""
TRY_NETWORK = "ip link add name hub type bridge && ip link add name one type veth peer name two"


def unpacked_packages():
    root = CACHE / f"root-{hashlib.sha256(' '.join(PACKAGES).encode()).hexdigest()[:8]}"
    if root.exists():
        return root
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        stage = Path(name)
        for package in download(PACKAGES, stage):
            target = stage / ("root/usr/slurm-client" if package.name.startswith("slurm-client_") else "root")
            target.mkdir(parents=True, exist_ok=True)
            run(f"unpack {package.name}", "dpkg-deb", "--extract", package, target)
        # Debian's installer would make these links.
        for daemon in (stage / "root/usr/sbin").glob("slurm*-wlm"):
            daemon.with_name(daemon.name.removesuffix("-wlm")).symlink_to(daemon.name)
        for folder in ("bin", "lib", "sbin"):
            if (stage / "root" / folder).exists():
                shutil.copytree(
                    stage / "root" / folder, stage / "root/usr" / folder, True, dirs_exist_ok=True
                )
        # ssh-keygen refuses a user who has no name.
        (stage / "root/passwd").write_text(f"sup-cluster-{os.getuid()}:x:{UID}:{UID}::/:/bin/sh\n")
        (stage / "root").rename(root)
    return root


def other_python():
    """Finds a Python of another version than ours, and fetches its wheels, since the hosts have no internet."""
    sys.path.append(str(ROOT / "tests" / "pythons"))
    from matrix import installed

    others = [
        python
        for series, python in sorted(installed().items())
        if series.minor != sys.version_info.minor and not series.is_free_threaded
    ]
    if not others:
        return ""
    fetched = WHEELS / f"fetched-{others[-1].series}"
    if not fetched.exists():
        options = [
            "--no-deps",
            "--only-binary=:all:",
            f"--python-version={others[-1].series}",
            f"--dest={WHEELS}",
        ]
        run("download wheels", sys.executable, "-m", "pip", "download", *options, "pyzmq", "psutil")
        fetched.touch()
    return others[-1].path


def entrance():
    """Gives the words that, put before a command, run it in the namespaces."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        raise Unavailable(f"this machine lacks {', '.join(missing)}")
    run("make namespaces with a network", *UNSHARE, "sh", "-c", TRY_NETWORK)
    inside = [*UNSHARE, "sh", "-c", LAY_OVER, str(unpacked_packages())]
    run("run sshd in a namespace", *inside, "sh", "-c", "/usr/sbin/sshd -? 2>&1 | grep usage")
    return inside


def main():
    try:
        inside = entrance()
        os.environ |= {"SUP_TEST_CLUSTER": "1", "SUP_TEST_OTHER_PYTHON": other_python()}
    except Unavailable as cause:
        print(f"The cluster tests were not run: {cause}", file=sys.stderr)
        sys.exit(CANNOT_RUN)
    jobs = os.environ.get("SUP_TEST_JOBS", "8")
    pytest = [
        sys.executable,
        "-P",
        "-m",
        "pytest",
        "-n",
        jobs,
        "-o",
        "testpaths=tests/cluster",
        *sys.argv[1:],
    ]
    os.execvp(inside[0], [*inside, *pytest])


if __name__ == "__main__":
    main()
