"""Call a server written with the official MCP SDK, over both transports."""

import json
import socket
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

from scripted_home import call, scripted_home

SERVER = str(Path(__file__).with_name("mcp_server.py").resolve())
SUM = {"a": 2, "b": 3}


def run(server: dict[str, Any], turns: list[dict[str, Any]], *flags: str) -> tuple[list[Any], list[str]]:
    """Give the model's requests, and the result of each of its calls."""
    config = json.dumps({"mcpServers": {"py": {"discoveryTimeoutMs": 120_000, **server}}})
    with scripted_home(turns) as home:
        command = [sys.argv[1], "-p", "go", "--mcp-config", config, *flags]
        subprocess.run(
            command, cwd=home.work, env=home.env, stdin=subprocess.DEVNULL, check=True, timeout=300
        )
        requests = [request["body"] for request in home.model.requests]
    return requests, [message["content"] for message in requests[-1]["messages"] if message["role"] == "tool"]


def stdio(fillers: int, **more: Any) -> dict[str, Any]:
    return {"command": sys.executable, "args": [SERVER, str(fillers)], **more}


def check_failures() -> list[Any]:
    add = call("mcp__py__add", SUM)
    turns = [add, call("mcp__py__fail", {}), call("mcp__py__die", {}), add, call("mcp__py__hang", {}), add]
    requests, results = run(stdio(0, trust=True, timeout=8000), turns)
    assert [results[0], results[3], results[5]] == ["5"] * 3, results
    assert "fail" in results[1] and "out of luck" in results[2] and "timed out after 8 s" in results[4], (
        results
    )
    assert "Adds two numbers." in json.dumps(requests[1]["messages"])
    return requests


def check_many_tools(few: list[Any]) -> None:
    turns = [
        call("tool_search", {"query": "filler 42", "max_results": 1}),
        call("tool_call", {"name": "mcp__py__filler_42", "arguments": SUM}),
        call("tool_call", {"name": "mcp__py__filler_7", "arguments": SUM}),
    ]
    requests, results = run(stdio(100), turns, "--allowed-tools", "mcp__py__filler_42")
    assert json.loads(results[0])["parameters"]["required"] == ["a", "b"], results
    assert results[1] == "5" and "mcp__py__filler_7" in results[2], results
    assert all(request["tools"] == few[0]["tools"] for request in requests)
    assert len(json.dumps(requests[-1])) < len(json.dumps(few[0])) + 6000
    for earlier, later in pairwise(requests):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]


def check_http() -> None:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, SERVER, "0", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            config = {"httpUrl": f"http://127.0.0.1:{port}/mcp?key=private", "trust": True, "timeout": 20_000}
            add = call("mcp__py__add", SUM)
            _, results = run(config, [add, call("mcp__py__die", {}), add])
        finally:
            server.kill()
    assert results[0] == "5" and "private" not in "".join(results), results
    assert all(result.startswith("The MCP server py failed: ") for result in results[1:]), results


check_many_tools(check_failures())
check_http()
print("mcp-sdk: ok")
