"""An MCP server on the official SDK: mcp_server.py FILLER_TOOLS [PORT]."""

import os
import sys
import time

from mcp.server.mcpserver import MCPServer

server = MCPServer("example")


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
def fail() -> str:
    """Raises an error."""
    raise ValueError("as asked")


@server.tool()
def die() -> str:
    """Ends the server."""
    print("out of luck", file=sys.stderr, flush=True)
    os._exit(3)


@server.tool()
async def hang() -> str:
    """Blocks the whole server."""
    time.sleep(600)  # noqa: ASYNC251
    return "late"


for number in range(int(sys.argv[1])):
    server.add_tool(add, name=f"filler_{number}", description=f"Filler number {number}. " * 10)

if len(sys.argv) > 2:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()
