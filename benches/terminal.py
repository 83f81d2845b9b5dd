#!/usr/bin/env python3
"""The terminal interface's speed, in a real terminal and with a scripted model.

    benches/terminal.py target/release/inboard

Exits 1 when a key takes over 100 ms from the start to the screen, a line of Dual Output input
takes over 10 ms, an idle session uses the CPU, or a reply's cost grows faster than its length.
"""

import fcntl
import json
import os
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MAX_READY_MS = 100
MAX_INPUT_MS = 10
MAX_IDLE_PERCENT = 0.1
# Of the cost of one line in a long reply to that in a short one. It leaves room for noise.
MAX_GROWTH = 1.5
SHORT, LONG = 500, 5000
# A reply that came all at once would be drawn in one frame, which hides what each frame repeats.
LINES_A_SECOND = 2000
PATIENCE_S = 60
END = "That-was-all"

# What opens a reply, each of its lines, and what closes it.
SHAPES = {
    "prose": ("", "Sentence {0} has **bold** words, `code` and some more words.\n", ""),
    "code": ("```rust\n", 'let value_{0} = compute({0}, "text"); // why\n', "```\n"),
    "table": ("| Row | Name | Note |\n|--:|---|---|\n", "| {0} | name-{0} | a **note** |\n", ""),
    "list": ("", "- Item {0} has **bold** words and `code`.\n", ""),
}


class Model(BaseHTTPRequestHandler):
    """Answers a prompt such as "table 500" with that."""

    def log_message(self, format: str, *args: object) -> None:
        pass

    def begin(self, kind: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def do_GET(self) -> None:
        self.begin("application/json")
        self.wfile.write(b'{"data": [{"id": "scripted", "max_model_len": 1000000}]}')

    def emit(self, text: str, finish_reason: str | None = None) -> None:
        choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        shape, count = request["messages"][-1]["content"].split()[-2:]
        self.begin("text/event-stream")
        if shape in SHAPES:
            opening, line, closing = SHAPES[shape]
            self.emit(opening)
            started = time.perf_counter()
            for number in range(int(count)):
                time.sleep(max(0, started + number / LINES_A_SECOND - time.perf_counter()))
                self.emit(line.format(number))
            self.emit(f"{closing}\n{END}")
        self.emit("", "stop")
        self.wfile.write(b"data: [DONE]\n\n")


def read_until(source: int, text: str) -> None:
    seen = b""
    while text.encode() not in seen:
        if not select.select([source], [], [], PATIENCE_S)[0]:
            raise TimeoutError(f"waited in vain for {text!r}")
        seen = seen[-len(text) :] + os.read(source, 1 << 16)


class Session:
    def __init__(self, command: list[str], home: Path) -> None:
        self.terminal, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), "TERM": "xterm-256color"}
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            command, stdin=theirs, stdout=theirs, stderr=theirs, cwd=home, env=environment
        )
        os.close(theirs)

    def cpu_ms(self) -> float:
        """Of the threads of the process and of the one that it forks to do the work."""
        pid = self.process.pid
        pids = [str(pid), *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        files = [file for pid in pids for file in Path("/proc", pid, "task").glob("*/schedstat")]
        return sum(int(file.read_text().split()[0]) for file in files) / 1e6

    def type(self, keys: str, shown: str) -> None:
        os.write(self.terminal, keys.encode())
        read_until(self.terminal, shown)


@contextmanager
def running(command: list[str]) -> Iterator[Session]:
    with tempfile.TemporaryDirectory() as home:
        # A memory job would still be writing there after the session.
        settings = Path(home, ".config/inboard/settings.json")
        settings.parent.mkdir(parents=True)
        settings.write_text('{"memory": {"enableManagedAutoMemory": false}}')
        session = Session(command, Path(home))
        try:
            read_until(session.terminal, "Ask anything")
            yield session
        finally:
            session.process.terminate()
            os.close(session.terminal)
            session.process.wait()


def ready_ms(command: list[str]) -> float:
    with running(command) as session:
        session.type("§", "§")
        return 1000 * (time.perf_counter() - session.started)


def idle_percent(command: list[str], seconds: int = 2) -> float:
    with running(command) as session:
        session.type("\x1b[200~list 1\x1b[201~\r", END)
        time.sleep(0.5)
        before = session.cpu_ms()
        time.sleep(seconds)
        return max(0, session.cpu_ms() - before) / (10 * seconds)


def input_ms(command: list[str], create: Callable[[Path], None]) -> float:
    """From writing an answer to an unknown request until reading the error that it gets."""
    line = b'{"type": "confirmation_response", "request_id": "none", "allowed": true}\n'
    times = []
    with tempfile.TemporaryDirectory() as folder:
        lines, output = Path(folder, "in"), Path(folder, "out")
        create(lines)
        os.mkfifo(output)
        flags = ["--input-file", str(lines), "--json-file", str(output)]
        with running(command + flags), output.open("rb") as events:
            read_until(events.fileno(), "session_start")
            for _ in range(51):
                time.sleep(0.01)
                started = time.perf_counter()
                with lines.open("ab") as file:
                    file.write(line)
                read_until(events.fileno(), "control_response")
                times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


def reply(command: list[str], shape: str, lines: int) -> dict[str, float]:
    """The CPU time that it takes, and how long after the model's last word that is on the screen."""
    with running(command) as session:
        before, started = session.cpu_ms(), time.perf_counter()
        session.type(f"\x1b[200~{shape} {lines}\x1b[201~\r", END)
        lag = time.perf_counter() - started - lines / LINES_A_SECOND
        return {"cpu_ms": round(session.cpu_ms() - before), "lag_ms": round(1000 * lag)}


def main() -> int:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    command = [str(Path(sys.argv[1]).resolve()), "--openai-base-url", url]

    figures = [
        ("ready_ms", statistics.median(ready_ms(command) for _ in range(11)), MAX_READY_MS),
        ("idle_cpu_percent", idle_percent(command), MAX_IDLE_PERCENT),
        ("input_file_ms", input_ms(command, Path.touch), MAX_INPUT_MS),
        ("input_fifo_ms", input_ms(command, os.mkfifo), MAX_INPUT_MS),
    ]
    for shape in SHAPES:
        short, long = reply(command, shape, SHORT), reply(command, shape, LONG)
        print(json.dumps({"reply": shape, SHORT: short, LONG: long}), flush=True)
        growth = (long["cpu_ms"] / LONG) / (short["cpu_ms"] / SHORT)
        figures.append((f"{shape}_growth", growth, MAX_GROWTH))
    print(json.dumps({name: round(value, 2) for name, value, _ in figures}))
    return int(any(value > limit for _, value, limit in figures))


if __name__ == "__main__":
    sys.exit(main())
