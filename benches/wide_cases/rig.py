"""The program under test, kept apart from the user's settings and resident."""

import http.client
import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
NO_MEMORY = {"memory": {"enableManagedAutoMemory": False}}


@dataclass
class Case:
    name: str
    size: int
    unit: str
    # Does the work at a size, checks its outcome, and returns the seconds that count.
    run: Callable[[int], float]


@dataclass
class Answer:
    body: str
    # Until the status line, which for a stream means that the prompt has been prepared.
    accepted: float
    seconds: float


def expect(wanted: str, output: str) -> None:
    if wanted not in output:
        raise SystemExit(f"expected {wanted!r} in the output, which ends:\n{output[-1000:]}")


class Rig:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder, self.model = str(binary), folder, folder / "hollow.gguf"
        self.engine_flags = ["-m", str(self.model), "--device", "cpu", "--threads", "1"]
        self.env = {"HOME": str(folder), "PATH": os.environ["PATH"]}
        self.port = self.server_id = self.folders = 0
        (folder / ".config/inboard").mkdir(parents=True)
        settings = NO_MEMORY | {"tools": {"listDirectory": {"enabled": True}}}
        (folder / ".config/inboard/settings.json").write_text(json.dumps(settings))

    def new_folder(self) -> Path:
        self.folders += 1
        folder = self.folder / f"work{self.folders}"
        folder.mkdir()
        return folder

    def output(self, arguments: list[str], cwd: Path | None = None, stdin: str = "") -> tuple[str, float]:
        cwd, piped, started = cwd or self.new_folder(), stdin.encode(), time.perf_counter()
        command = [self.binary, *arguments]
        done = subprocess.run(command, cwd=cwd, env=self.env, input=piped, capture_output=True, check=False)
        seconds = time.perf_counter() - started
        return (done.stdout + done.stderr).decode(), seconds

    def run(self, arguments: list[str], wanted: str, cwd: Path | None = None, stdin: str = "") -> float:
        output, seconds = self.output(arguments, cwd, stdin)
        expect(wanted, output)
        return seconds

    @contextmanager
    def serving(self) -> Iterator[None]:
        log = self.folder / "server.log"
        flags = ["--port", "0", "--no-speculation", "--disk-cache", "0", *self.engine_flags]
        with log.open("w") as stderr:
            server = subprocess.Popen(
                [self.binary, "serve", *flags],
                cwd=self.new_folder(),
                env=self.env,
                stdin=subprocess.DEVNULL,
                stderr=stderr,
            )
        try:
            while not (ready := re.search(r"serving .*:(\d+)/v1\n", log.read_text())):
                if server.poll() is not None:
                    raise SystemExit(f"the server did not start:\n{log.read_text()}")
                time.sleep(0.002)
            self.port, self.server_id = int(ready[1]), server.pid
            yield
        finally:
            server.terminate()
            server.wait()

    def post(self, route: str, request: Json, wanted: str) -> Answer:
        body = json.dumps(request, ensure_ascii=False).encode()
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            started = time.perf_counter()
            connection.request("POST", route, body, {"content-type": "application/json"})
            response = connection.getresponse()
            accepted = time.perf_counter() - started
            answer = Answer(response.read().decode(), accepted, time.perf_counter() - started)
        expect(wanted, answer.body)
        return answer
