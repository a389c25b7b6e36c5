"""`warm_call.py ADDRESS COMMAND...` has a warm interpreter run the command, and ends as it does. See warm.py."""

# Only built-in modules are used, since even `os` and `socket` would double the time that this takes.
import _socket
import marshal
import posix
import sys

request = sys.argv[2:], posix.environ, posix.getsid(0) == posix.getpid()
descriptors = b"".join(
    number.to_bytes(4, sys.byteorder) for number in (0, 1, 2, posix.open(".", posix.O_PATH))
)
connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
connection.connect(sys.argv[1])
connection.sendmsg([marshal.dumps(request)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
code = int(connection.recv(16))
if code < 0:
    posix.kill(posix.getpid(), -code)
posix._exit(code)
