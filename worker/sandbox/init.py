"""Is process 1 of a task's sandbox, through which the worker knows the command as it would know its own child.

It takes the path of the command's program and that program's argv. Its stderr is a socket to the worker, and all
signals are blocked, in bubblewrap too: it would otherwise die of a stop signal, and take the grace period away.
It runs as a script, and imports nothing of sup.
"""

import contextlib
import fcntl
import os
import signal
import socket
import sys
import termios

# Whatever else comes over the socket is a complaint, such as one of bubblewrap.
READY, SPAWNED, EXITED, REAPED = b"\0ready", b"\0spawned", b"\0exited", b"\0reaped"
PIPES, TERMINAL, GO_ON = b"p", b"t", b"g"


def _become(link: socket.socket, path: str, command: list[str]) -> None:
    kind, stdio, _, _ = socket.recv_fds(link, 1, 3)
    os.setsid()
    link.send(READY)  # The kernel adds this process's pid as it is outside.
    if not link.recv(1):
        return
    for target, descriptor in enumerate(stdio):
        os.dup2(descriptor, target)
        os.close(descriptor)
    if kind == TERMINAL:
        fcntl.ioctl(1, termios.TIOCSCTTY, 0)
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.execve(path, command, first_environment())


def first_environment() -> dict[bytes, bytes]:
    """Gives the variables that this process was started with. Python adds one for a locale that it dislikes."""
    with open("/proc/self/environ", "rb") as file:
        return dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0") if entry)


def _reap_all(link: socket.socket, main: int) -> None:
    """Goes on without a worker too, since the end of this process would kill the others at once."""
    while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT):
        if ended.si_pid == main:
            # Its pid is safe from reuse until it is reaped, and the worker may be about to signal that.
            with contextlib.suppress(OSError):
                link.send(EXITED)
                link.recv(1)
        pid, status, usage = os.wait4(ended.si_pid, 0)
        facts = (pid == main, status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
        main = 0 if pid == main else main
        with contextlib.suppress(OSError):
            link.send(REAPED + b" %d %d %f %d" % facts)


def main(path: str, *command: str) -> None:
    link = socket.socket(fileno=os.dup(2))
    failure, report = os.pipe()
    if not (pid := os.fork()):
        try:
            _become(link, path, list(command))
        except OSError as error:
            os.write(report, b"%d" % (error.errno or 0))
        finally:
            os._exit(127)
    os.chdir("/")
    os.close(report)
    with contextlib.suppress(OSError):
        link.send(SPAWNED + b" " + (os.read(failure, 16) or b"0"))
    with contextlib.suppress(ChildProcessError):
        _reap_all(link, pid)


if __name__ == "__main__":
    main(*sys.argv[1:])
