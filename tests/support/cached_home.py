"""Serves a directory to one host through FUSE, with the delays of an NFS client. It is not NFS.

For DELAY seconds the host keeps what it has learned: a file's attributes, what a name leads to, that a name does not
exist, and a directory's listing. Opening a file renews its attributes, as on NFS. Unlike on NFS, opening a directory
renews nothing. What the host writes reaches the others at a close or an fsync, or else after DELAY seconds. `flock`
binds this host alone, or fails with ENOLCK. Creating, renaming and deleting act at once, and are atomic.

The messages are those of the kernel's <linux/fuse.h>.
"""

import errno
import os
import resource
import select
import stat
import struct
import subprocess
import sys
import time

_HANDLERS = {}
_UNANSWERED = {2, 36, 42}  # FORGET, INTERRUPT and BATCH_FORGET
_ROOT = 1
_LARGEST_WRITE = 128 * 1024
_BIG_WRITES, _FLOCK_LOCKS = 1 << 5, 1 << 10
_SET_MODE, _SET_SIZE, _SET_MTIME = 1, 8, 32
_FORGET_ATTRIBUTES = 2


def mount(host, delay, flock_fails):
    """Lays the cache over the host's home. The process that this returns ends when the host does."""
    with open("/dev/fuse", "r+b", buffering=0) as device:
        number = device.fileno()
        options = f"fd={number},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
        argv = ["mount", "-i", "-t", "fuse", "-o", f"{options},default_permissions", "cached", host.home]
        host.administer(*argv, pass_fds=[number])
        arguments = map(str, (number, host.home, delay, int(flock_fails)))
        return subprocess.Popen([sys.executable, "-S", __file__, *arguments], pass_fds=[number])


def _handles(*opcodes, head=""):
    """The handler gets the node, the numbers of the request's head, and the bytes that follow those."""

    def register(method):
        _HANDLERS.update(dict.fromkeys(opcodes, (method, struct.Struct(f"<{head}"))))
        return method

    return register


def _names(data):
    return data.split(b"\0")[:-1]


class Server:
    def __init__(self, device, directory, delay, flock_fails):
        self._device = device
        self._delay = delay
        self._flock_fails = flock_fails
        # A node is an inode's number. Its descriptor stays open, so that the number is never reused.
        self._nodes = {_ROOT: os.open(directory, os.O_PATH)}
        self._held_writes = {}
        self._listings = {}
        self._open_listings = {}

    def serve(self):
        while True:
            for node, (since, _) in list(self._held_writes.items()):
                if time.monotonic() - since > self._delay:
                    self.write_out(node)
            if select.select([self._device], [], [], 0.2 if self._held_writes else None)[0]:
                try:
                    self._answer(os.read(self._device, 2 * _LARGEST_WRITE))
                except OSError as error:
                    if error.errno in (errno.ENODEV, errno.ECONNABORTED):
                        return
                    # ENOENT means that the caller has given the request up.
                    if error.errno != errno.ENOENT:
                        raise

    def _answer(self, request):
        opcode, unique, node = struct.unpack_from("<4xIQQ", request)
        if opcode in _UNANSWERED:
            return
        try:
            if opcode not in _HANDLERS:
                raise OSError(errno.ENOSYS, "not offered")
            method, head = _HANDLERS[opcode]
            code, body = 0, method(self, node, *head.unpack_from(request, 40), request[40 + head.size :])
        except OSError as error:
            code, body = -error.errno, b""
        self._send(code, unique, body or b"")

    def _send(self, code, unique, body):
        os.write(self._device, struct.pack("<IiQ", 16 + len(body), code, unique) + body)

    def _path(self, node, name=None):
        return b"/proc/self/fd/%d" % self._nodes[node] + (b"/" + name if name else b"")

    def _changing(self, node, name):
        """A host sees its own changes to a directory at once."""
        self._listings.pop(node, None)
        return self._path(node, name)

    def _attributes(self, node):
        found = os.fstat(self._nodes[node])
        _, writes = self._held_writes.get(node, (0, []))
        size = max([found.st_size, *(offset + len(data) for _, offset, data in writes)])
        times = [divmod(each, 10**9) for each in (found.st_atime_ns, found.st_mtime_ns, found.st_ctime_ns)]
        seconds, nanoseconds = zip(*times, strict=True)
        rest = (found.st_mode, found.st_nlink, found.st_uid, found.st_gid, 0, 4096, 0)
        return struct.pack("<6Q10I", found.st_ino, size, found.st_blocks, *seconds, *nanoseconds, *rest)

    def _entry(self, path):
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        node = os.fstat(descriptor).st_ino
        if self._nodes.setdefault(node, descriptor) != descriptor:
            os.close(descriptor)
        return struct.pack("<4Q8x", node, 0, self._delay, self._delay) + self._attributes(node)

    @_handles(26)
    def init(self, *_):
        # Unless the server asks for the locks, the kernel keeps them to this mount.
        flags = _BIG_WRITES | _FLOCK_LOCKS * self._flock_fails
        return struct.pack("<4I4xII36x", 7, 31, _LARGEST_WRITE, flags, _LARGEST_WRITE, 1)

    @_handles(32, 33)
    def lock(self, *_):
        raise OSError(errno.ENOLCK, "no locks")

    @_handles(1)
    def look_up(self, node, data):
        try:
            return self._entry(self._path(node, *_names(data)))
        except FileNotFoundError:
            # The node 0 tells the kernel to remember that there is no such file.
            return struct.pack("<4Q96x", 0, 0, self._delay, 0)

    @_handles(3)
    def get_attributes(self, node, _=None):
        return struct.pack("<Q8x", self._delay) + self._attributes(node)

    @_handles(4, head="I12xQ16xQ12xI4xI")
    def set_attributes(self, node, which, size, seconds, nanoseconds, mode, _):
        self.write_out(node)
        if which & _SET_MODE:
            os.chmod(self._path(node), stat.S_IMODE(mode))
        if which & _SET_SIZE:
            os.truncate(self._path(node), size)
        if which & _SET_MTIME:
            os.utime(self._path(node), ns=(seconds * 10**9 + nanoseconds,) * 2)
        return self.get_attributes(node)

    @_handles(17)
    def get_room(self, node, _):
        room = os.statvfs(self._path(node))
        counts = (room.f_blocks, room.f_bfree, room.f_bavail, room.f_files, room.f_ffree)
        return struct.pack("<5Q3I28x", *counts, room.f_bsize, room.f_namemax, room.f_frsize)

    @_handles(5)
    def read_link(self, node, _):
        return os.readlink(b"", dir_fd=self._nodes[node])

    @_handles(6)
    def make_symbolic_link(self, node, data):
        name, target = _names(data)
        os.symlink(target, path := self._changing(node, name))
        return self._entry(path)

    @_handles(8, head="I12x")
    def make_special_file(self, node, mode, data):
        os.mknod(path := self._changing(node, *_names(data)), mode)
        return self._entry(path)

    @_handles(9, head="I4x")
    def make_directory(self, node, mode, data):
        os.mkdir(path := self._changing(node, *_names(data)), mode)
        return self._entry(path)

    @_handles(13, head="Q")
    def link(self, node, old, data):
        path = self._changing(node, *_names(data))
        # Python follows the link in /proc only if it is given a directory's descriptor too.
        os.link(self._path(old), path, src_dir_fd=self._nodes[_ROOT])
        return self._entry(path)

    @_handles(10)
    def unlink(self, node, data):
        os.unlink(self._changing(node, *_names(data)))

    @_handles(11)
    def remove_directory(self, node, data):
        os.rmdir(self._changing(node, *_names(data)))

    @_handles(12, head="Q")
    def rename(self, node, new_parent, data):
        old, new = _names(data)
        os.rename(self._changing(node, old), self._changing(new_parent, new))

    @_handles(35, head="II8x")
    def create(self, node, flags, mode, data):
        path = self._changing(node, *_names(data))
        handle = os.open(path, flags & (os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC), mode)
        return self._entry(path) + struct.pack("<Q8x", handle)

    @_handles(14, head="I")
    def open(self, node, flags, _):
        if not os.fstat(self._nodes[node]).st_nlink:
            # The kernel then looks the name up again.
            raise OSError(errno.ESTALE, "deleted by another host")
        self._send(_FORGET_ATTRIBUTES, 0, struct.pack("<Qqq", node, -1, 0))
        return struct.pack("<Q8x", os.open(self._path(node), flags & os.O_ACCMODE))

    @_handles(15, head="QQI")
    def read(self, node, handle, offset, size, _):
        self.write_out(node)
        return os.pread(handle, size, offset)

    @_handles(16, head="QQ24x")
    def write(self, node, handle, offset, data):
        self._held_writes.setdefault(node, (time.monotonic(), []))[1].append((handle, offset, data))
        return struct.pack("<I4x", len(data))

    @_handles(20, 25, 30)
    def write_out(self, node, _=None):
        for handle, offset, data in self._held_writes.pop(node, (0, []))[1]:
            os.pwrite(handle, data, offset)

    @_handles(18, head="Q")
    def close(self, node, handle, _):
        self.write_out(node)
        os.close(handle)

    @_handles(27)
    def open_directory(self, node, _):
        if node not in self._listings or time.monotonic() - self._listings[node][0] > self._delay:
            entries = [(entry.inode(), entry.name) for entry in os.scandir(self._path(node))]
            self._listings[node] = time.monotonic(), entries
        handle = max(self._open_listings, default=0) + 1
        self._open_listings[handle] = self._listings[node][1]
        return struct.pack("<Q8x", handle)

    @_handles(28, head="QQI")
    def read_directory(self, node, handle, offset, size, _):
        listed = b""
        for following, (inode, name) in enumerate(self._open_listings[handle][offset:], offset + 1):
            entry = struct.pack("<QQI4x", inode, following, len(name)) + name + bytes(-len(name) % 8)
            if len(listed) + len(entry) > size:
                break
            listed += entry
        return listed

    @_handles(29, head="Q")
    def close_directory(self, node, handle, _):
        del self._open_listings[handle]


if __name__ == "__main__":
    os.umask(0)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    Server(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]), bool(int(sys.argv[4]))).serve()
