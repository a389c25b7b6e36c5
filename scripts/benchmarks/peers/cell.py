"""A manager in a directory, a pid namespace and a network namespace of its own. Closing it ends all inside."""

import contextlib
import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from benchmarks.peers.catalog import SCRIPTS, Contender, NotMeasured
from benchmarks.peers.driver import Use

_PATIENCE = 180


def _unshare() -> list[str]:
    as_user = ["--map-current-user"] if os.geteuid() else []
    return ["unshare", *as_user, "--pid", "--net", "--mount-proc", "--fork", "--kill-child"]


def check_namespaces() -> None:
    try:
        subprocess.run([*_unshare(), "true"], check=True, capture_output=True, text=True)
    except FileNotFoundError:
        raise NotMeasured("`unshare` is needed; install util-linux") from None
    except subprocess.CalledProcessError as error:
        raise NotMeasured(f"{error.stderr.strip()}; allow user namespaces, or run this as root") from None


class Cell:
    def __init__(self, contender: Contender, use: Use, patience: float = _PATIENCE) -> None:
        self._patience = patience
        self._directory = tempfile.TemporaryDirectory(prefix="sup-peer-")
        root, manager = self._directory.name, contender.manager
        programs = manager.package.directory / "bin" if manager.package else ""
        environment = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        self._log = Path(root, "cell.log")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*_unshare(), sys.executable, "-m", "benchmarks.peers.inside"]
                + [manager.name, contender.interface, use, str(programs)],
                cwd=SCRIPTS,
                env=environment | {"HOME": root, "TMPDIR": root, "SHELL": "/bin/sh", "LANG": "C.UTF-8"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                bufsize=1,
                # A process group reaches across namespaces, and one trial kills its own.
                start_new_session=True,
            )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def ask(self, probe: Callable[..., object], *arguments: object) -> Any:
        """The result of `probe(driver, *arguments)` inside."""
        with contextlib.suppress(BrokenPipeError):
            self._requests.write(json.dumps([probe.__module__, probe.__name__, arguments]) + "\n")
        if not select.select([self._replies], [], [], self._patience)[0]:
            raise NotMeasured(f"no result in {self._patience} s")
        if not (reply := self._replies.readline()):
            raise NotMeasured(self._log.read_text(errors="replace").strip().rpartition("\n")[2] or "it died")
        return json.loads(reply)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Its pid 1 leaves when the requests end, and the kernel then ends the rest.
        self._process.communicate()
        self._directory.cleanup()
