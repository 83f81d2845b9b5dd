#!/usr/bin/env python3
"""Checks that memory saves, is used, and adds no wait, with a real model in a temporary home.

    benches/memory.py target/release/inboard MODEL [PAIRS]

Blocks of three runs with memory off and on take turns. In a block the runs follow with no pause, so
each meets the job of the one before.
Fails if the fact is not used, or if the extractor reads over 300 tokens.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

MAX_EXTRACTOR_TOKENS = 300
BLOCK = 3


class Inboard:
    def __init__(self, program: str, model: str, home: Path) -> None:
        self.program, self.model, self.home = program, model, home
        self.env = dict(os.environ)
        self.env.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        self.env.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        self.env["HOME"] = str(home)
        for name in ("CONFIG", "DATA", "STATE"):
            self.env.pop(f"XDG_{name}_HOME", None)

    def project(self, name: str, memory: bool) -> Path:
        folder = self.home / name
        (folder / ".inboard").mkdir(parents=True)
        (folder / "notes.txt").touch()
        settings = {
            "memory": {"enableManagedAutoMemory": memory},
            "model": {"generationConfig": {"samplingParams": {"temperature": 0}}},
        }
        (folder / ".inboard/settings.json").write_text(json.dumps(settings))
        return folder

    def run(self, folder: Path, *args: str) -> str:
        command = [self.program, *args]
        return subprocess.check_output(command, cwd=folder, env=self.env, stdin=subprocess.DEVNULL, text=True)

    def ask(self, folder: Path, prompt: str) -> tuple[str, float]:
        started = time.perf_counter()
        answer = self.run(folder, "-m", self.model, "-p", prompt)
        return answer.strip(), time.perf_counter() - started

    def finished_jobs(self, folder: Path) -> list[dict[str, Any]]:
        deadline = time.monotonic() + 900
        while (log := json.loads(self.run(folder, "memory", "log", "--json")))["waiting"]:
            if time.monotonic() > deadline:
                sys.exit(f"memory jobs are still waiting: {log}")
            time.sleep(0.5)
        return list(log["jobs"])


def measure(inboard: Inboard, pairs: int) -> None:
    facts = inboard.project("facts", memory=True)
    inboard.ask(facts, "Remember that my cat is called Bramble.")
    jobs = inboard.finished_jobs(facts)
    answer, _ = inboard.ask(facts, "What is my cat called?")
    print(f"extractor: {jobs[0]['outcome']}\nthe next run answers: {answer}")
    if "bramble" not in answer.lower():
        sys.exit("the fact was not used")

    folders = {False: inboard.project("off", memory=False), True: inboard.project("on", memory=True)}
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for block in range(pairs):
        for memory, folder in folders.items():
            for run in range(BLOCK):
                # Each prompt has a new fact, so each leaves a job for the model.
                prompt = f"My lucky number is {block}{run}{int(memory)}. Count the CPU cores with nproc."
                seconds[memory].append(inboard.ask(folder, prompt)[1])
            if memory:
                jobs += inboard.finished_jobs(folder)
    if pairs:
        for memory, times in seconds.items():
            print(f"memory {'on' if memory else 'off'}:", " ".join(f"{taken:.2f}" for taken in times), "s")
        ratio = statistics.median(seconds[True]) / statistics.median(seconds[False])
        print(f"median wall time, on against off: {ratio - 1:+.1%}")
    most = max(job["read_tokens"] for job in jobs)
    print(f"most tokens that the extractor read anew: {most}")
    if most > MAX_EXTRACTOR_TOKENS:
        sys.exit("the extractor missed the cache")


def main() -> None:
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    # So that the resident is stopped then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as home:
        inboard = Inboard(os.path.abspath(sys.argv[1]), sys.argv[2], Path(home))
        try:
            measure(inboard, int(sys.argv[3]) if len(sys.argv) == 4 else 5)
        finally:
            inboard.run(Path(home), "stop")


if __name__ == "__main__":
    main()
