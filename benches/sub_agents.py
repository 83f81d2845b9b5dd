#!/usr/bin/env python3
"""Four sub-agents together against four in turn, on a real engine.

    benches/sub_agents.py target/release/inboard MODEL

A script plays the parent, which a small model could not. Each sub-agent's request is the agent's own,
and goes to `inboard serve`, which writes a fixed number of tokens. Needs the shared folder.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

SHARED = Path(os.environ.get("INBOARD_SHARED", Path(__file__).resolve().parents[2] / "shared"))
sys.dont_write_bytecode = True
sys.path.insert(0, str(SHARED / "qwen-code"))

from mock_model import MockModel

TOPICS = ["rivers", "bread", "glass", "maps"]
REPLY_TOKENS = 128
ROUNDS = 3


class Relay(MockModel):  # type: ignore[misc]
    """Answers the parent from its script, and sub-agents from the engine."""

    def __init__(self, turns: list[dict[str, Any]], engine: str) -> None:
        super().__init__({"turns": turns})
        self.engine = engine
        self.usage: list[dict[str, Any]] = []

    def next_reply(self, path: str, body: dict[str, Any]) -> Any:
        if "You are a sub-agent" not in body["messages"][0]["content"]:
            return super().next_reply(path, body)
        fixed = {"max_tokens": REPLY_TOKENS, "ignore_eos": True, "temperature": 0.8, "seed": 1}
        # The fixed prompt goes as a message of its own, as it does to a local engine.
        shared, own = body["messages"][0]["content"].split("\n\nYou are a sub-agent", 1)
        system = [{"role": "system", "content": text} for text in (shared, f"You are a sub-agent{own}")]
        payload = {"messages": system + body["messages"][1:], "tools": body["tools"], **fixed}
        url, headers = f"{self.engine}/chat/completions", {"Content-Type": "application/json"}
        with urllib.request.urlopen(
            urllib.request.Request(url, json.dumps(payload).encode(), headers)
        ) as reply:
            self.usage.append(json.load(reply)["usage"])
        return 0, {"text": "Reported."}


def measure(inboard: str, env: dict[str, str], engine: str, together: bool, label: str) -> dict[str, float]:
    tasks = [{"description": topic, "prompt": f"{label}. Write about {topic}."} for topic in TOPICS]
    calls = [{"name": "agent", "arguments": task} for task in tasks]
    turns = [{"tool_calls": calls}] if together else [{"tool_calls": [call]} for call in calls]
    with Relay(turns, engine) as relay:
        command = [
            inboard,
            "--standalone",
            "--openai-base-url",
            f"http://127.0.0.1:{relay.port}/v1",
            "-p",
            "go",
        ]
        started = time.perf_counter()
        subprocess.check_output(command, env=env, cwd=env["HOME"], stdin=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
    assert [usage["completion_tokens"] for usage in relay.usage] == [REPLY_TOKENS] * len(TOPICS), relay.usage
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in relay.usage)
    return {"seconds": seconds, "cached_share": cached / sum(usage["prompt_tokens"] for usage in relay.usage)}


def main() -> None:
    inboard, model = (str(Path(argument).resolve()) for argument in sys.argv[1:3])
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "PATH": os.environ["PATH"]}
        Path(home, ".qwen").mkdir()
        Path(home, ".qwen/settings.json").write_text('{"memory": {"enableManagedAutoMemory": false}}')
        serve = [inboard, "serve", "--port", "0", "-m", model]
        with subprocess.Popen(serve, env=env, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr
                found = (re.search(r"listening on (http://[^/\s]+)", line) for line in server.stderr)
                engine = next(match[1] for match in found if match) + "/v1"
                measure(inboard, env, engine, True, "Warm-up")
                runs = {"together": list[dict[str, float]](), "in_turn": []}
                for number in range(ROUNDS):
                    for way, figures in runs.items():
                        figures.append(
                            measure(inboard, env, engine, way == "together", f"Task {way} {number}")
                        )
            finally:
                server.terminate()
    medians = {
        f"{way}_{name}": round(statistics.median(run[name] for run in figures), 3)
        for way, figures in runs.items()
        for name in figures[0]
    }
    print(
        json.dumps(medians | {"speed_up": round(medians["in_turn_seconds"] / medians["together_seconds"], 2)})
    )


if __name__ == "__main__":
    main()
