"""Reads sup's own source, and names the build that it makes."""

import hashlib
import importlib.util
import os

from sup.protocol import VERSION


def read_source() -> dict[str, bytes]:
    """Gives sup's files, by their paths below site-packages."""
    files = {}
    for package in ("protocol", "supervisor", "worker"):
        spec = importlib.util.find_spec(f"sup.{package}")
        assert spec and spec.origin
        root = os.path.dirname(spec.origin)
        for directory, folders, names in os.walk(root):
            folders[:] = [folder for folder in folders if folder != "__pycache__"]
            for name in names:
                # An editor's lock file begins with a dot.
                if name.endswith((".py", ".tcss", ".typed")) and not name.startswith("."):
                    with open(os.path.join(directory, name), "rb") as file:
                        files[f"sup/{package}{directory.removeprefix(root)}/{name}"] = file.read()
    return files


def build_of(source: dict[str, bytes]) -> str:
    digest = hashlib.sha256()
    for path, content in sorted(source.items()):
        digest.update(b"%s\0%d\0%s" % (os.fsencode(path), len(content), content))
    return f"{VERSION}-{digest.hexdigest()[:16]}"


def build_id() -> str:
    """Names the code that is on disk now. It is the same on a host where that code was installed."""
    return build_of(read_source())
