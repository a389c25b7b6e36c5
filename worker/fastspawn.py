"""Linux's posix_spawn, called directly.

Through `os.posix_spawn`, glibc leaves its two reserved signals ignored in the child, and Python
cannot name them among those to reset.
"""

import ctypes
import functools
import os
from array import array
from collections.abc import Sequence

from sup.worker.system.linux import libc

_SET_DEFAULT_SIGNALS, _SET_SESSION = 0x04, 0x80
_EVERY_SIGNAL = b"\xff" * 128
_Opaque = ctypes.c_uint64 * 64  # larger than either of libc's structures


@functools.cache
def _attributes() -> ctypes.Array[ctypes.c_uint64]:
    attributes = _Opaque()
    libc.posix_spawnattr_init(attributes)
    libc.posix_spawnattr_setflags(attributes, _SET_DEFAULT_SIGNALS | _SET_SESSION)
    libc.posix_spawnattr_setsigdefault(attributes, _EVERY_SIGNAL)
    return attributes


def spawn_in_session(path: str, command: list[str], environment: dict[str, str], stdio: Sequence[int]) -> int:
    """The pid. No string may hold a NUL, which the supervisor has checked."""
    program, arguments = os.fsencode(path), _Strings(command)
    variables = _Strings([f"{name}={value}" for name, value in environment.items()])
    pid, actions = ctypes.c_int(), _Opaque()
    libc.posix_spawn_file_actions_init(actions)
    try:
        for target, descriptor in enumerate(stdio):
            _check(libc.posix_spawn_file_actions_adddup2(actions, descriptor, target))
        _check(
            libc.posix_spawn(
                ctypes.byref(pid), program, actions, _attributes(), arguments.pointers, variables.pointers
            )
        )
    finally:
        libc.posix_spawn_file_actions_destroy(actions)
    return pid.value


class _Strings:
    """A C array of strings. A ctypes array would make a new class for each length."""

    def __init__(self, strings: list[str]) -> None:
        text = os.fsencode("\0".join([*strings, ""]))
        self._text = array("B", text)  # which, unlike bytes, tells its address
        address, addresses = self._text.buffer_info()[0], []
        for string in text.split(b"\0")[:-1]:
            addresses.append(address)
            address += len(string) + 1
        self.pointers = array("L", [*addresses, 0]).tobytes()


def _check(code: int) -> None:
    if code:
        raise OSError(code, os.strerror(code))
