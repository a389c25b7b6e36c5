"""Stands in for `ssh` and for sshd. Its first argument is the directory that has a folder for each host.

The two are separate processes, so that the far side of a cut connection outlives the near side, as a real one does.
far_hosts.py writes the files that say how a host behaves.
"""

import contextlib
import getopt
import os
import select
import sys
import threading
import time

OPTIONS = "1246ab:c:e:fgi:kl:m:no:p:qstvxAB:CD:E:F:GI:J:KL:MNO:P:Q:R:S:TVw:W:XYy"


def fail(message):
    os.write(2, f"{message}\r\n".encode())
    os._exit(255)


def read(path):
    try:
        with open(path) as file:
            return file.read()
    except FileNotFoundError:
        return None


def parse(arguments):
    """Gives flags, settings, the destination and the command. Options may follow the destination too."""
    try:
        options, rest = getopt.getopt(arguments, OPTIONS)
        destination, *command = rest
        if arguments[-len(rest) - 1 :][0] != "--":
            more, command = getopt.getopt(command, OPTIONS)
            options += more
    except (getopt.GetoptError, ValueError):
        fail("usage: ssh [options] destination [command [argument ...]]")
    # The first value of a setting counts.
    pairs = [value.replace("=", " ", 1).split(None, 1) for flag, value in reversed(options) if flag == "-o"]
    return dict(options), {name.lower(): value for name, value in pairs}, destination, " ".join(command)


def await_mend(host):
    while os.path.exists(f"{host}/cut"):
        time.sleep(0.02)


def relay(host, source, target):
    """Copies in a thread. Neither bytes nor their end pass a cut, and both arrive after the mend, as with TCP."""

    def copy():
        with contextlib.suppress(OSError):
            while data := os.read(source, 65536):
                await_mend(host)
                while data:
                    data = data[os.write(target, data) :]
        await_mend(host)
        os.close(source)
        if target != 2:
            os.close(target)

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread


def spawn(argv, environment, extra=()):
    """Starts a process in a new session, and gives its pid and our ends of its stdin, stdout and stderr."""
    (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
    theirs = (stdin, stdout, stderr, *extra)
    actions = [(os.POSIX_SPAWN_DUP2, end, number) for number, end in enumerate(theirs)]
    pid = os.posix_spawn(argv[0], argv, environment, file_actions=actions, setsid=True, setsigdef=(13, 25))
    for end in theirs:
        os.close(end)
    return pid, to_stdin, from_stdout, from_stderr


def relay_all(host, stdin, stdout, stderr):
    relay(host, 0, stdin)
    return [relay(host, stdout, 1), relay(host, stderr, 2)]


def serve(host, command):
    """Plays sshd: gives the command to the login shell, and writes its exit code to descriptor 3."""
    os.set_inheritable(3, False)
    os.chdir(os.environ["HOME"])
    if os.path.exists(f"{host}/program") and read(f"{host}/replaces") in command:
        command = f"{host}/program"
    environment = {name: value for name, value in os.environ.items() if name != "LC_CTYPE"}
    # Not every bash reads .bashrc when sshd starts it, and the machine's own start-up files must stay out.
    script = f"if [ -f ~/.bashrc ]; then . ~/.bashrc; fi\n{command}"
    pid, *pipes = spawn([environment["SHELL"], "--norc", "-c", script], environment)
    for thread in relay_all(host, *pipes):
        thread.join()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    await_mend(host)
    with contextlib.suppress(OSError):
        os.write(3, bytes([code if code >= 0 else 255]))
    os._exit(0)


def connect(host, name, settings):
    if not os.path.isdir(host):
        fail(f"ssh: Could not resolve hostname {name}: Name or service not known")
    began = time.monotonic()
    while (cut := read(f"{host}/cut")) is not None:
        if cut == "refuse":
            fail(f"ssh: connect to host {name} port 22: Connection refused")
        if time.monotonic() - began > float(cut or settings.get("connecttimeout", "inf")):
            fail(f"ssh: connect to host {name} port 22: Connection timed out")
        time.sleep(0.02)
    if (password := read(f"{host}/password")) is not None:
        typed = None
        if settings.get("batchmode") != "yes":
            with contextlib.suppress(OSError), open("/dev/tty", "r+b", buffering=0) as terminal:
                terminal.write(f"u@{name}'s password: ".encode())
                typed = terminal.readline().decode().strip()
        if typed != password:
            fail(f"u@{name}: Permission denied (publickey,password).")


def master_note(hosts, path):
    """A master is a socket and a note of its host, with no process."""
    return f"{hosts}/.masters/{path.replace('/', '%')}"


def open_master(note, path, host):
    import socket

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
    with open(note, "w") as file:
        file.write(host)


def seed(host, command):
    """Puts the session's ready-made build where an installation is about to look for it."""
    if (template := read(f"{host}/template")) and ".sup-far/" in command and "/builds/" not in command:
        home_id = command.partition(".sup-far/")[2].split()[0]
        builds = f"{host}/home/.sup-far/{home_id}/builds"
        if not os.path.exists(builds):
            copy_build(template, f"{builds}/{os.path.basename(template)}")


def copy_build(template, directory):
    """Links to the packages, and copies the few files that name the build's own directory."""
    for folder in ("bin", "commands"):
        os.makedirs(f"{directory}/{folder}", 0o700)
        with open(os.open(f"{directory}/{folder}/sup", os.O_WRONLY | os.O_CREAT, 0o700), "w") as file:
            file.write(read(f"{template}/{folder}/sup").replace(template, directory))
    for name in ("lib", "pyvenv.cfg"):
        os.symlink(f"{template}/{name}", f"{directory}/{name}")
    os.symlink(os.readlink(f"{template}/bin/python"), f"{directory}/bin/python")
    with open(f"{directory}/files.json", "w") as file:
        file.write("{}")
    open(f"{directory}/in-use.lock", "w").close()


def run_session(host, name, command, settings):
    seed(host, command)
    environment = dict(line.split("=", 1) for line in read(f"{host}/environment").splitlines())
    status, their_status = os.pipe()
    argv = [sys.executable, "-I", "-S", __file__, "--serve", host, command]
    threads = relay_all(host, *spawn(argv, environment, [their_status])[1:])
    patience = float(settings.get("serveraliveinterval", "inf")) * float(
        settings.get("serveralivecountmax", 3)
    )
    heard = time.monotonic()
    while True:
        is_over = select.select([status], [], [], 1)[0]
        if not os.path.exists(f"{host}/cut"):
            heard = time.monotonic()
            if is_over:
                break
        elif time.monotonic() - heard > patience:
            fail(f"Timeout, server {name} not responding.")
        else:
            time.sleep(0.02)
    for thread in threads:
        thread.join()
    code = os.read(status, 1) or fail(f"Connection to {name} closed by remote host.")
    os._exit(code[0])


def main(hosts, *arguments):
    flags, settings, destination, command = parse(list(arguments))
    name = destination.removeprefix("ssh://").rpartition("@")[2].partition(":")[0]
    host = f"{hosts}/{name}"
    if "-G" in flags:
        print(f"host {name}\nconnecttimeout none")
        return
    path = flags.get("-S") or settings.get("controlpath", "")
    note = master_note(hosts, path)
    master = read(note) if os.path.exists(path) else None
    if "-O" in flags:
        if master is None:
            fail(f"Control socket connect({path}): Connection refused")
        if flags["-O"] == "exit":
            os.unlink(note)
            os.unlink(path)
        return
    with contextlib.suppress(FileNotFoundError), open(f"{host}/connections", "a") as log:
        log.write(f"{ascii(arguments)}\n")
    if master is None:
        connect(host, name, settings)
    else:
        # Through a master whose connection is dead, ssh waits in spite of its timeouts.
        while read(note) == "dead" or os.path.exists(f"{host}/cut"):
            time.sleep(0.02)
    if "-M" in flags or settings.get("controlmaster") == "yes":
        open_master(note, path, host)
    if "-N" not in flags:
        run_session(host, name, command, settings)


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1] == "--serve" else main(*sys.argv[1:])
