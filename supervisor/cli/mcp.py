"""Implements `sup mcp`."""


def mcp() -> None:
    """Serve tasks as tools, over the Model Context Protocol on stdio.

    \b
    Example:
      claude mcp add sup -- sup mcp
    """
    from sup.supervisor.tools.server import serve  # No other command needs the tools.

    serve()
