"""The jobs of benches/jobs, and an OpenAI-compatible server that replies from their scripts."""

import json
import os
import re
import subprocess
import tempfile
import threading
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

JOBS = Path(__file__).resolve().parent / "jobs"
JOB_NAMES = sorted(path.parent.name for path in JOBS.glob("*/job.json"))


class Job:
    def __init__(self, name: str, workspace: Path) -> None:
        self.name, self.workspace = name, workspace
        text = (JOBS / name / "job.json").read_text()
        description = json.loads(text.replace("${CWD}", json.dumps(str(workspace))[1:-1]))
        self.steps: list[Json] = description["steps"]
        self.has_project: bool = description["project"]
        # Where it may edit, Qwen Code offers more tools, and so has a longer prompt to read.
        mode = "auto-edit" if description["may_change"] else "default"
        self.flags = ["--approval-mode", mode, "--allowed-tools", "run_shell_command"]

    def furnish(self) -> None:
        """Also takes back what an earlier run has changed."""
        self.workspace.mkdir(exist_ok=True)
        if self.has_project:
            _, *parts = re.split(r"^-- (.+) --\n", (JOBS / "project.txtar").read_text(), flags=re.MULTILINE)
            for name, text in zip(parts[::2], parts[1::2], strict=True):
                (self.workspace / name).parent.mkdir(parents=True, exist_ok=True)
                (self.workspace / name).write_text(text)

    def failure(self, events: list[Json]) -> str:
        """From an agent's `stream-json` output; empty if it took the scripted steps to the right end."""
        results = [event for event in events if event["type"] == "result"]
        if [result.get("result") for result in results] != [
            step["replies"][-1]["text"] for step in self.steps
        ]:
            return f"it did not give the scripted answers: {results[-1:]}"
        if refused := [denial for result in results for denial in result["permission_denials"]]:
            return f"calls were refused: {refused}"
        messages = [event["message"] for event in events if event["type"] in ("assistant", "user")]
        blocks = [block for message in messages for block in message["content"]]
        record = {
            "answer": results[-1]["result"],
            "commands": "\n".join(block.get("input", {}).get("command", "") for block in blocks),
            "output": "\n".join(str(block.get("content", "")) for block in blocks),
        }
        script = (JOBS / "prelude.sh").read_text() + (JOBS / self.name / "check.sh").read_text()
        with tempfile.TemporaryDirectory() as folder:
            for name, text in record.items():
                Path(folder, name).write_text(text)
            env = os.environ | {"RECORD": folder, "MODE": "replay"}
            check = subprocess.run(
                ["bash", "-c", script],
                cwd=self.workspace,
                env=env,
                capture_output=True,
                text=True,
                check=False,
            )
        return (check.stdout.strip() or "its check failed") if check.returncode else ""


class ScriptedServer(ThreadingHTTPServer):
    """Before each reply, `upstream` reads the agent's real request and generates that reply's count of tokens."""

    def __init__(self, upstream: str | None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.upstream = upstream
        self.replies: list[Json] = []
        self.tokens: Counter[str] = Counter()

    def work(self, request: Json, tokens: int) -> Json:
        if not self.upstream:
            return {"prompt_tokens": 100, "completion_tokens": tokens, "total_tokens": 100 + tokens}
        body: Json = {
            key: request[key] for key in ("messages", "tools", "chat_template_kwargs") if key in request
        }
        body |= {"max_tokens": tokens, "ignore_eos": True}
        headers = {"Content-Type": "application/json"}
        post = urllib.request.Request(
            f"{self.upstream}/v1/chat/completions", json.dumps(body).encode(), headers
        )
        with urllib.request.urlopen(post) as response:
            usage: Json = json.load(response)["usage"]
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        self.tokens.update(read=usage["prompt_tokens"] - cached, generated=usage["completion_tokens"])
        return usage


class Handler(BaseHTTPRequestHandler):
    server: ScriptedServer

    def log_message(self, format: str, *args: object) -> None:
        pass

    def answer(self, status: int, kind: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self) -> None:
        self.answer(200, "application/json", json.dumps({"data": [{"id": "scripted"}]}))

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            reply = self.server.replies.pop(0)
            usage = self.server.work(request, reply["tokens"])
        except (IndexError, OSError) as error:
            # No agent tries a 400 again.
            self.answer(400, "application/json", json.dumps({"error": {"message": f"replay: {error}"}}))
            return
        calls = [
            {
                "index": index,
                "id": f"call_{os.urandom(8).hex()}",
                "type": "function",
                "function": {"name": call["name"], "arguments": json.dumps(call["arguments"])},
            }
            for index, call in enumerate(reply.get("tool_calls", []))
        ]
        said = {"tool_calls": calls} if calls else {"content": reply["text"]}
        deltas = [{"role": "assistant", "reasoning_content": reply["reasoning"]}, said]
        chunks: list[Json] = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}
        chunks += [{"choices": [end]}, {"choices": [], "usage": usage}]
        events = [*map(json.dumps, chunks), "[DONE]"]
        self.answer(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))


@contextmanager
def scripted_server(upstream: str | None = None) -> Iterator[ScriptedServer]:
    """With no `upstream`, it answers at once."""
    with ScriptedServer(upstream) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
