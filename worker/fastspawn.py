"""Calls Linux's posix_spawn directly.

Through `os.posix_spawn`, glibc leaves its two reserved signals ignored in the child, and Python
cannot name them among those to reset.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Sequence

from sup.worker.system.linux import libc

_SET_DEFAULT_SIGNALS, _SET_SESSION = 0x04, 0x80
_ENCODING = sys.getfilesystemencoding()
_EVERY_SIGNAL = b"\xff" * 128
_Opaque = ctypes.c_uint64 * 64  # This is larger than either of libc's structures.


@functools.cache
def _attributes() -> ctypes.Array[ctypes.c_uint64]:
    attributes = _Opaque()
    libc.posix_spawnattr_init(attributes)
    libc.posix_spawnattr_setflags(attributes, _SET_DEFAULT_SIGNALS | _SET_SESSION)
    libc.posix_spawnattr_setsigdefault(attributes, _EVERY_SIGNAL)
    return attributes


def spawn_in_session(path: str, command: list[str], environment: dict[str, str], stdio: Sequence[int]) -> int:
    """Starts the program in a new Unix session, and returns its pid. No string may hold a NUL."""
    program, arguments = os.fsencode(path), _string_array(command)
    variables = _string_array([f"{name}={value}" for name, value in environment.items()])
    pid, actions = ctypes.c_int(), _Opaque()
    libc.posix_spawn_file_actions_init(actions)
    try:
        for target, descriptor in enumerate(stdio):
            _check(libc.posix_spawn_file_actions_adddup2(actions, descriptor, target))
        _check(libc.posix_spawn(ctypes.byref(pid), program, actions, _attributes(), arguments, variables))
    finally:
        libc.posix_spawn_file_actions_destroy(actions)
    return pid.value


def _string_array(strings: list[str]) -> ctypes.Array[ctypes.c_char_p]:
    """Builds a C array of strings that ends with a null pointer."""
    array = (ctypes.c_char_p * (len(strings) + 1))()
    array[:-1] = [string.encode(_ENCODING, "surrogateescape") for string in strings]
    return array


def _check(code: int) -> None:
    if code:
        raise OSError(code, os.strerror(code))
