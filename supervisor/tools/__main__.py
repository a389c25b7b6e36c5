"""`python -m sup.supervisor.tools`, which is `sup mcp` without the need for `sup` on the PATH."""

from sup.supervisor.tools.server import serve

serve()
