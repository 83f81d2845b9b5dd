"""Drive the binary with Qwen Code's SDK, against the shared folder's scripted model."""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from mock_model import MockModel
from qwen_code_sdk import query

SCRIPT = {
    "turns": [
        {"tool_calls": [{"name": "run_shell_command", "arguments": {"command": "touch allowed"}}]},
        {
            "tool_calls": [
                {
                    "name": "write_file",
                    "arguments": {"file_path": "refused", "content": ""},
                }
            ]
        },
        {"text": "One made, one refused."},
    ]
}


async def converse(binary: str, home: Path, work: Path) -> None:
    asked: list[str] = []

    async def can_use_tool(name: str, arguments: dict[str, Any], _context: object) -> dict[str, Any]:
        asked.append(name)
        if name == "write_file":
            return {"behavior": "deny", "message": "not that one"}
        return {"behavior": "allow", "updatedInput": arguments}

    options = {
        "path_to_qwen_executable": binary,
        "cwd": str(work),
        "env": {"HOME": str(home)},
        "permission_mode": "default",
        "can_use_tool": can_use_tool,
        "include_partial_messages": True,
    }
    async with query("Make two files.", options) as run:
        messages: list[Any] = [message async for message in run]

    assert asked == ["run_shell_command", "write_file"], asked
    assert messages[-1]["result"] == "One made, one refused.", messages[-1]
    assert [file.name for file in work.iterdir()] == ["allowed"]


def main() -> None:
    for name in [name for name in os.environ if name.startswith(("XDG_", "QWEN_"))]:
        del os.environ[name]
    with MockModel(SCRIPT) as model, tempfile.TemporaryDirectory() as folder:
        home, work = Path(folder), Path(folder, "work")
        work.mkdir()
        (home / ".config/inboard").mkdir(parents=True)
        settings = {
            "remote": {"baseUrl": f"http://127.0.0.1:{model.port}/v1"},
            "memory": {"enableManagedAutoMemory": False},
        }
        (home / ".config/inboard/settings.json").write_text(json.dumps(settings))
        asyncio.run(asyncio.wait_for(converse(sys.argv[1], home, work), 120))
    print("qwen-code-sdk: ok")


if __name__ == "__main__":
    main()
