#!/usr/bin/env python3
"""Checks that memory saves, is used, and adds no wait, with a real model in a temporary home.

    benches/memory.py target/release/inboard MODEL [SECONDS]

For SECONDS (80), blocks of runs with memory off and on take turns, each going first in every other round.
In a block the runs follow with no pause, so each meets the jobs of those before. Every reply is cut off at
the same length, so all runs do the same work, and a round gives one paired ratio.
Fails if the fact is not used, if the extractor reads over 300 tokens, or if memory surely adds over 2%.
"""

import json
import math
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
MAX_SLOWDOWN = 0.02
BLOCK = 3
REPLY_TOKENS = 4


class Inboard:
    def __init__(self, program: str, model: str, home: Path) -> None:
        self.program, self.model, self.home = program, model, home
        self.env = dict(os.environ)
        self.env.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        self.env.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        self.env["HOME"] = str(home)
        for name in ("CONFIG", "DATA", "STATE"):
            self.env.pop(f"XDG_{name}_HOME", None)

    def project(self, name: str, memory: bool, **sampling: int) -> Path:
        folder = self.home / name
        (folder / ".inboard").mkdir(parents=True)
        (folder / "notes.txt").touch()
        settings = {
            "memory": {"enableManagedAutoMemory": memory},
            "model": {"generationConfig": {"samplingParams": {"temperature": 0, **sampling}}},
        }
        (folder / ".inboard/settings.json").write_text(json.dumps(settings))
        return folder

    def run(self, folder: Path, *args: str) -> str:
        command = [self.program, *args]
        return subprocess.check_output(command, cwd=folder, env=self.env, stdin=subprocess.DEVNULL, text=True)

    def ask(self, folder: Path, prompt: str) -> tuple[dict[str, Any], float]:
        """The result and the wall time. A reply that is cut off ends in an error, which is expected."""
        command = [self.program, "-m", self.model, "--no-speculation", "-o", "json", "-p", prompt]
        started = time.perf_counter()
        ran = subprocess.run(
            command, cwd=folder, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        taken = time.perf_counter() - started
        if not ran.stdout:
            sys.exit(ran.stderr.decode())
        return json.loads(ran.stdout)[-1], taken

    def finished_jobs(self, folder: Path) -> list[dict[str, Any]]:
        deadline = time.monotonic() + 900
        while (log := json.loads(self.run(folder, "memory", "log", "--json")))["waiting"]:
            if time.monotonic() > deadline:
                sys.exit(f"memory jobs are still waiting: {log}")
            time.sleep(0.1)
        return list(log["jobs"])


def compare(inboard: Inboard, seconds: float) -> tuple[bool, list[dict[str, Any]]]:
    """Whether memory may be within the target, and the jobs that it did."""
    folders = {
        False: inboard.project("off", memory=False, max_tokens=REPLY_TOKENS),
        True: inboard.project("on", memory=True, max_tokens=REPLY_TOKENS),
    }
    numbers = iter(range(100_000, 1_000_000, 1009))
    times: dict[bool, list[float]] = {False: [], True: []}
    ratios: list[float] = []
    deadline, rounds = time.monotonic() + seconds, 0
    for folder in folders.values():
        inboard.ask(folder, "Say hello.")
    while time.monotonic() < deadline:
        rounds += 1
        taken, written = {}, {}
        for memory in (rounds % 2 == 0, rounds % 2 == 1):
            inboard.finished_jobs(folders[True])
            # Each prompt has a new fact, so each leaves a job for the model.
            prompt = "My lucky number is {}. Write a long story about a lighthouse."
            runs = [inboard.ask(folders[memory], prompt.format(next(numbers))) for _ in range(BLOCK)]
            taken[memory] = statistics.fmean(wall for _, wall in runs)
            written[memory] = sum(result["usage"]["output_tokens"] for result, _ in runs)
        if written[True] == written[False]:
            ratios.append(math.log(taken[True] / taken[False]))
            for memory, wall in taken.items():
                times[memory].append(wall)
    if len(ratios) < 3:
        sys.exit(f"only {len(ratios)} of {rounds} rounds wrote equally much on both sides; allow more time")
    for memory, walls in times.items():
        print(f"memory {'on' if memory else 'off'}: {statistics.median(walls) * 1000:.0f} ms a run")
    # Student's t for 95%, to within a few per cent from three rounds on.
    quantile = 1.96 + 2.4 / (len(ratios) - 1) + 4.5 / (len(ratios) - 1) ** 2
    mean, margin = statistics.fmean(ratios), quantile * statistics.stdev(ratios) / math.sqrt(len(ratios))
    low, middle, high = (math.expm1(mean + side * margin) for side in (-1, 0, 1))
    verdict = "met" if high <= MAX_SLOWDOWN else "missed" if low > MAX_SLOWDOWN else "not resolved"
    print(f"wall time, on against off: {middle:+.1%} (95%: {low:+.1%} to {high:+.1%})")
    print(f"the 2% target is {verdict}, by {len(ratios)} of {rounds} rounds")
    return low <= MAX_SLOWDOWN, inboard.finished_jobs(folders[True])


def measure(inboard: Inboard, seconds: float) -> None:
    facts = inboard.project("facts", memory=True)
    inboard.ask(facts, "Remember that my cat is called Bramble.")
    jobs = inboard.finished_jobs(facts)
    answer = inboard.ask(facts, "What is my cat called?")[0].get("result", "").strip()
    print(f"extractor: {jobs[0]['outcome']}\nthe next run answers: {answer}")
    if "bramble" not in answer.lower():
        sys.exit("the fact was not used")

    fast_enough, more_jobs = compare(inboard, seconds) if seconds else (True, [])
    most = max(job["read_tokens"] for job in jobs + more_jobs)
    print(f"most tokens that the extractor read anew: {most}")
    if most > MAX_EXTRACTOR_TOKENS:
        sys.exit("the extractor missed the cache")
    if not fast_enough:
        sys.exit("memory makes runs wait")


def main() -> None:
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    # So that the resident is stopped then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as home:
        inboard = Inboard(os.path.abspath(sys.argv[1]), sys.argv[2], Path(home))
        try:
            measure(inboard, float(sys.argv[3]) if len(sys.argv) == 4 else 80)
        finally:
            inboard.run(Path(home), "stop")


if __name__ == "__main__":
    main()
