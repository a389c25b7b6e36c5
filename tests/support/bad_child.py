"""A process that misbehaves to order: `python -S bad_child.py STEP...`.

Each step is a function below, with dashes for underscores, followed by its arguments. `child` and
`orphan` take steps of their own between `[` and `]`. It exits 0 after the last step.
"""

import os
import resource
import signal
import sys
import time

# No wait is longer, so that a failed test leaves nothing for good.
LIFETIME = 120


def say(steps):
    """TEXT"""
    os.write(1, steps.pop(0).encode() + b"\n")


def ready(steps):
    os.write(1, b"pid %d\n" % os.getpid())


def sleep(steps):
    time.sleep(LIFETIME)


def wait_for(steps):
    """FILE"""
    path, deadline = steps.pop(0), time.monotonic() + LIFETIME
    while not os.path.exists(path) and time.monotonic() < deadline:
        time.sleep(0.01)


def touch(steps):
    """FILE"""
    os.close(os.open(steps.pop(0), os.O_CREAT))


def hold(steps):
    """FILE: keeps it open for writing."""
    os.open(steps.pop(0), os.O_WRONLY)


def exit(steps):
    """CODE"""
    os._exit(int(steps.pop(0)))


def ignore_term(steps):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def stop(steps):
    os.kill(os.getpid(), signal.SIGSTOP)


def setsid(steps):
    os.setsid()


def setpgid(steps):
    os.setpgid(0, 0)


def clear_env(steps):
    # Only an exec changes the environment that other processes see.
    os.execve(sys.executable, [sys.executable, "-S", __file__, *steps], {})


def child(steps):
    """[ STEP... ]"""
    block = _take_block(steps)
    if not os.fork():
        _perform(block)


def orphan(steps):
    """[ STEP... ], in a grandchild, once its parent has gone."""
    block = _take_block(steps)
    if middle := os.fork():
        os.waitpid(middle, 0)
        return
    middle = os.getpid()
    if os.fork():
        os._exit(0)
    while os.getppid() == middle:
        time.sleep(0.001)
    _perform(block)


def breed(steps):
    """COUNT: keeps so many children, each in a session of its own, and replaces them without end."""
    count, deadline, children = int(steps.pop(0)), time.monotonic() + LIFETIME, []
    while time.monotonic() < deadline:
        if not (pid := os.fork()):
            _perform(["setsid", "sleep"])
        children.append(pid)
        if len(children) > count:
            os.kill(children[0], signal.SIGKILL)
            os.waitpid(children.pop(0), 0)


def hop(steps):
    """COUNT: moves to a new pid and session so many times."""
    deadline = time.monotonic() + LIFETIME
    for _ in range(int(steps.pop(0))):
        if time.monotonic() > deadline or os.fork():
            os._exit(0)
        os.setsid()


def flood(steps):
    """BYTES, in lines of 64"""
    left, block = int(steps.pop(0)), (b"x" * 63 + b"\n") * 1024
    while left:
        left -= os.write(1, block[:left])


def close_pipes(steps):
    os.closerange(0, 3)


def segfault(steps):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)


def kill_group(steps):
    os.killpg(0, signal.SIGKILL)


def _take_block(steps):
    depth, block = 0, []
    while depth or not block:
        block.append(steps.pop(0))
        depth += (block[-1] == "[") - (block[-1] == "]")
    return block[1:-1]


def _perform(steps):
    while steps:
        globals()[steps.pop(0).replace("-", "_")](steps)
    os._exit(0)


if __name__ == "__main__":
    _perform(sys.argv[1:])
