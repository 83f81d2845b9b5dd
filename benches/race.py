#!/usr/bin/env python3
"""Inboard against Qwen Code with llama-server on whole jobs: same file, same threads, interleaved.

    benches/race.py target/release/inboard QWEN LLAMA_SERVER MODEL.gguf [--job edit]

QWEN is Qwen Code's program, which needs Node 22 or later. LLAMA_SERVER must be built for this machine.

Both agents take the steps of the job's script. For each reply, their engine reads the real request and
generates that reply's count of tokens without drafts. Both throw those away and read the scripted reply.
Where the two differ, the peer is favoured: its server is loaded before the clock starts, and its memory
is off. Inboard's first run loads the model, and its memory is on.
"""

import argparse
import json
import os
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from beside_llama_cpp import serving
from replay import JOB_NAMES, Job, Json, ScriptedServer, scripted_server

FIRST, LATER, RERUN = "first run", "later, new folder", "rerun, same folder"
TARGETS = {"disk": {FIRST: 8, LATER: 8, RERUN: 3}}
CONTEXT = 32768
# Inboard writes checkpoints after two idle seconds, which must not fall into the peer's time.
SETTLE_SECONDS = 3
QWEN_SETTINGS = {
    "general": {"enableAutoUpdate": False, "preventSystemSleep": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "agents": {"crossSessionMessaging": False},
    "security": {"auth": {"selectedType": "openai"}},
    "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False, "enableAutoSkill": False},
}


@dataclass
class Lap:
    seconds: float
    read: int
    generated: int


class Agent:
    name: str

    def __init__(self, program: Path, home: Path) -> None:
        self.program, self.home = program, home
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
        home.mkdir()

    def prepare(self, replies: list[Json]) -> list[object]:
        """Readies the script of one prompt, and gives the flags that lead to it."""
        raise NotImplementedError

    def finish(self, job: Job, events: list[Json]) -> Counter[str]:
        """Waits until the machine is quiet, and gives the tokens that the job took."""
        raise NotImplementedError

    def call(self, folder: Path, *args: object) -> str:
        command = [str(word) for word in (self.program, *args)]
        done = subprocess.run(
            command,
            cwd=folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            sys.exit(
                f"{self.name} ended with code {done.returncode}: {done.stderr[-800:]}{done.stdout[-400:]}"
            )
        return done.stdout

    def lap(self, job: Job) -> Lap:
        job.furnish()
        seconds, output = 0.0, ""
        for index, step in enumerate(job.steps):
            flags = self.prepare(step["replies"]) + (["--continue"] if index else [])
            started = time.perf_counter()
            output += self.call(job.workspace, *flags, "-p", step["prompt"], "-o", "stream-json", *job.flags)
            seconds += time.perf_counter() - started
        events = [json.loads(line) for line in output.splitlines()]
        tokens = self.finish(job, events)
        scripted = sum(reply["tokens"] for step in job.steps for reply in step["replies"])
        if why := job.failure(events):
            sys.exit(f"{self.name} failed the {job.name} job: {why}")
        if tokens["generated"] != scripted:
            sys.exit(f"{self.name}'s engine generated {tokens['generated']} tokens, not {scripted}")
        return Lap(seconds, tokens["read"], scripted)


class Inboard(Agent):
    name = "Inboard"

    def __init__(self, args: argparse.Namespace, home: Path) -> None:
        super().__init__(args.inboard, home)
        self.flags = ["-m", args.model, "--device", "cpu", "--threads", args.threads, "--context", CONTEXT]

    def prepare(self, replies: list[Json]) -> list[object]:
        script = self.home / "replies.json"
        script.write_text(json.dumps(replies))
        return [*self.flags, "--replay", script]

    def finish(self, job: Job, events: list[Json]) -> Counter[str]:
        deadline = time.monotonic() + 600
        while json.loads(self.call(job.workspace, "memory", "log", "--json"))["waiting"]:
            if time.monotonic() > deadline:
                sys.exit("Inboard's memory work did not end")
            time.sleep(0.2)
        time.sleep(SETTLE_SECONDS)
        tokens: Counter[str] = Counter()
        for result in (event for event in events if event["type"] == "result"):
            for used in (model["tokens"] for model in result["stats"]["models"].values()):
                tokens.update(read=used["prompt"] - used["cached"], generated=used["candidates"])
        return tokens


class QwenCode(Agent):
    name = "Qwen Code"

    def __init__(self, args: argparse.Namespace, home: Path, server: ScriptedServer) -> None:
        super().__init__(args.qwen, home)
        self.server = server
        (home / ".qwen").mkdir()
        (home / ".qwen/settings.json").write_text(json.dumps(QWEN_SETTINGS))
        self.env |= {
            "OPENAI_BASE_URL": server.url,
            "OPENAI_API_KEY": "none",
            "OPENAI_MODEL": "qwen3.5-27b",
            "QWEN_USAGE_STATISTICS_ENABLED": "0",
            "QWEN_TELEMETRY_ENABLED": "0",
            "QWEN_CODE_DISABLE_PRECONNECT": "1",
            # It would give up on a server that reads its long prompt on a CPU.
            "QWEN_CODE_API_TIMEOUT_MS": "3600000",
        }

    def prepare(self, replies: list[Json]) -> list[object]:
        self.server.replies = list(replies)
        return []

    def finish(self, job: Job, events: list[Json]) -> Counter[str]:
        tokens, self.server.tokens = self.server.tokens, Counter()
        return tokens


@contextmanager
def starting_line(args: argparse.Namespace) -> Iterator[tuple[Path, list[Agent]]]:
    """Two agents that have never run, and a folder for their work."""
    llama = [args.llama_server, "-m", args.model, "-t", args.threads, "-c", CONTEXT, "-np", 1, "-ngl", 0]
    with (
        tempfile.TemporaryDirectory(prefix="race-") as folder,
        serving(*llama, *shlex.split(args.llama_flags)) as (upstream, _),
        scripted_server(upstream) as server,
    ):
        root = Path(folder).resolve()
        inboard = Inboard(args, root / "inboard")
        try:
            yield root, [inboard, QwenCode(args, root / "qwen", server)]
        finally:
            inboard.call(root, "stop", "--force")


def race(args: argparse.Namespace, job_name: str) -> dict[str, dict[str, list[Lap]]]:
    laps: dict[str, dict[str, list[Lap]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(args.rounds):
        with starting_line(args) as (root, agents):
            folders: dict[str, Path] = {}
            for kind in [FIRST] + [LATER] * args.runs + [RERUN] * args.runs:
                for agent in agents:
                    if kind != RERUN:
                        folders[agent.name] = Path(tempfile.mkdtemp(prefix="work-", dir=root))
                    lap = agent.lap(Job(job_name, folders[agent.name]))
                    laps[kind][agent.name].append(lap)
                    print(f"{job_name}, {kind}, {agent.name}: {lap.seconds:.2f} s", file=sys.stderr)
    return laps


def row(label: str, *cells: object) -> None:
    print(f"{label:<20}" + "".join(f"{cell:>13}" for cell in cells))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("inboard", "qwen", "llama_server", "model"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--job", action="append", choices=JOB_NAMES, help="may be repeated; disk by default")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runs", type=int, default=3, help="later runs, and reruns, in each round")
    parser.add_argument("--rounds", type=int, default=1, help="each starts both sides afresh")
    parser.add_argument("--llama-flags", default="-fa off", help="the default is its fastest on a CPU")
    args = parser.parse_args()
    for path in (args.inboard, args.qwen, args.llama_server, args.model):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    # So that the servers are stopped then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    for job_name in args.job or ["disk"]:
        laps = race(args, job_name)
        row(
            f"{job_name}, medians",
            "Inboard s",
            "peer s",
            "Inboard read",
            "peer read",
            "generated",
            "ratio",
            "target",
        )
        for kind, by_agent in laps.items():
            sides = [by_agent[Inboard.name], by_agent[QwenCode.name]]
            ours, theirs = (statistics.median(lap.seconds for lap in side) for side in sides)
            read = [statistics.median_low(lap.read for lap in side) for side in sides]
            target = TARGETS.get(job_name, {}).get(kind)
            verdict = f"{target}x {'met' if theirs / ours >= target else 'MISSED'}" if target else ""
            row(
                kind,
                f"{ours:.2f}",
                f"{theirs:.2f}",
                *read,
                sides[0][0].generated,
                f"{theirs / ours:.1f}x",
                verdict,
            )


if __name__ == "__main__":
    main()
