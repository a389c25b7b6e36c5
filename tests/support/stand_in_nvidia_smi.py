"""Stands in for `nvidia-smi --query-gpu`, and answers as NVIDIA's manual says. No real GPU is asked."""

import sys
from pathlib import Path

from far_hosts import write_program


class Gpus:
    """Makes the program in a folder. Each GPU is a file there, with its name and the MiB in use out of 1,000."""

    def __init__(self, folder, *names):
        self._folder = folder
        folder.mkdir(exist_ok=True)
        write_program(folder / "nvidia-smi", f"exec {sys.executable} -IS -c '{_PROGRAM}' {folder} \"$@\"")
        for index, name in enumerate(names):
            self.use(index, 4, name)

    def use(self, index, used, name="NVIDIA A100"):
        (draft := self._folder / "draft").write_text(f"{name}\n{used}")
        draft.replace(self._folder / f"gpu{index}")

    def fail(self, complaint):
        Path(self._folder, "fault").write_text(complaint)

    @property
    def queries(self):
        return len(Path(self._folder, "asked").read_text())


_PROGRAM = """
import glob, os, sys
os.chdir(sys.argv[1])
options = dict(word.split("=") for word in sys.argv[2:])
assert options["--format"] == "csv,noheader,nounits"
open("asked", "a").write(".")
if os.path.exists("fault") and os.path.getsize("fault"):
    print(open("fault").read())
    sys.exit(9)
for index, path in enumerate(sorted(glob.glob("gpu*"))):
    name, used = open(path).read().split("\\n")
    known = {"index": index, "uuid": f"GPU-{index}{index}aa-bb", "name": name, "memory.used": used}
    known["memory.total"] = 1000 if used.isdigit() else used
    print(*(known[field] for field in options["--query-gpu"].split(",")), sep=", ")
"""
