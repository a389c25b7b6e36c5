"""Downloads Debian's packages, which takes no root."""

import re
import subprocess


class Unavailable(Exception):
    """Says why some tests cannot run here."""


def run(purpose, *argv, **options):
    try:
        done = subprocess.run(argv, capture_output=True, text=True, **options)
    except FileNotFoundError:
        raise Unavailable(f"cannot {purpose}: this machine lacks {argv[0]}") from None
    if done.returncode:
        raise Unavailable(f"cannot {purpose}: {(done.stderr.strip() or 'no reason given').splitlines()[-1]}")
    return done.stdout


def download(packages, stage):
    """Gives the files of these packages, and of the libraries that they lack here."""
    apt = ["apt-get", "-q", "-o", "APT::Sandbox::User=root"]
    try:
        _download(apt, packages, stage)
    except Unavailable:
        # The machine's lists of packages are missing or old, and are not ours to update.
        (stage / "lists").mkdir()
        apt += ["-o", f"Dir::State::Lists={stage}/lists", "-o", f"Dir::Cache={stage}"]
        run("list Debian's packages", *apt, "update")
        _download(apt, packages, stage)
    return list(stage.glob("*.deb"))


def _download(apt, packages, stage):
    plan = run("find Debian's packages", *apt, "install", "--simulate", "--no-install-recommends", *packages)
    libraries = re.findall(r"^Inst (lib\S+) \(", plan, re.MULTILINE)
    run("download Debian's packages", *apt, "download", *packages, *libraries, cwd=stage)
