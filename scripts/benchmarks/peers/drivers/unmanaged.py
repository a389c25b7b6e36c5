"""No manager: what the operating system alone takes."""

import subprocess
from collections.abc import Sequence

from benchmarks.peers.driver import Driver, Use, new_name


class Api(Driver):
    def start(self) -> None:
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def submit(self, argv: Sequence[str]) -> str:
        task = new_name()
        if self.use is Use.OUTPUT:
            argv = ["sh", "-c", f'"$@" | cat > {self.log(task).name}', "sh", *argv]
        self._children[task] = subprocess.Popen(argv)
        return task

    def wait(self, task: str) -> None:
        self._children[task].wait()

    def kill(self, task: str) -> None:
        self._children[task].terminate()
        self.wait(task)
