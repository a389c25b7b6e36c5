"""Makes a file survive a power cut."""

import fcntl
import os
import sys

from sup.protocol.portability import USES_LINUX


def sync(descriptor: int) -> None:
    """Returns once the drive itself holds the data of a file, or the entries of a directory."""
    if sys.platform == "darwin":
        # On macOS, fsync leaves the data in the drive's cache.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError:
            # Some file systems, such as those on a network, only have fsync.
            os.fsync(descriptor)
    elif USES_LINUX:
        os.fdatasync(descriptor)
    else:
        os.fsync(descriptor)
