"""Runs what `sup mcp` does, without the need for `sup` on the PATH."""

from sup.supervisor.tools.server import serve

if __name__ == "__main__":
    serve()
