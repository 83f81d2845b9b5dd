"""Costs that do not depend on an input: the launch, and the host's work for each token.

Host work is the CPU time that Inboard's threads spend on a token, less the step that `bench engine`
times: the forward pass and the draw, which a GPU would do. The engine has one thread, so nothing
spins. Its part delays the next step, and is the difference of two timings; the other threads' part is
read directly. Each is taken as a long reply's less a short one's, so a request's own cost drops out,
and from the quietest of a few rounds.
"""

import json
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from . import api, texts
from .rig import Json, Rig, expect

ROUNDS = 2
# The thinking budgets of two efforts.
EFFORTS = {512: "minimal", 2048: "low"}
SHORT, LONG = EFFORTS


def report_launch(rig: Rig) -> None:
    def first_reply(request: Json) -> float:
        started = time.perf_counter()
        with rig.serving():
            rig.post(api.CHAT, request, "[DONE]")
            return time.perf_counter() - started

    for name, request in [("a token", api.reply(1)), ("a token under a grammar", api.call(1))]:
        print(f"launch to {name}: {min(first_reply(request) for _ in range(2)) * 1e3:.0f} ms")


def family(process: int) -> list[int]:
    """A run does its work in a child."""
    children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    return [process, *map(int, children)]


def cpu_seconds(processes: list[int]) -> float:
    # The clock that clock_getcpuclockid(3) gives.
    return sum(time.clock_gettime(~process << 3 | 2) for process in processes)


def engine_seconds(process: int) -> float:
    threads = Path(f"/proc/{process}/task").iterdir()
    engine = next(thread for thread in threads if (thread / "comm").read_text() == "engine\n")
    return int((engine / "schedstat").read_text().split()[0]) / 1e9


@contextmanager
def session(rig: Rig) -> Iterator[tuple[Callable[[int], object], int]]:
    """A headless run that borrows the server's model, and prints every piece."""
    formats = ["--input-format", "stream-json", "-o", "stream-json", "--include-partial-messages"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [rig.binary, *formats], cwd=rig.new_folder(), env=rig.env, stdin=pipe, stdout=pipe
    ) as run:

        def ask(prompt: str) -> str:
            assert run.stdin and run.stdout
            line = {"type": "user", "message": {"role": "user", "content": prompt}}
            run.stdin.write(json.dumps(line).encode() + b"\n")
            run.stdin.flush()
            return next(line for line in run.stdout if line.startswith(b'{"type":"result"')).decode()

        def think(tokens: int) -> None:
            ask("/clear")
            ask(f"/effort {EFFORTS[tokens]}")
            expect('"result":"Done"', ask("Go on."))

        think(SHORT)
        yield think, run.pid


def step_ms(rig: Rig) -> float:
    command = [rig.binary, "bench", "engine", "--json", "--repeat-for", "50", *rig.engine_flags]
    runs = [subprocess.run(command, env=rig.env, capture_output=True, check=True) for _ in range(ROUNDS)]
    return 1e3 / max(float(json.loads(run.stdout)["decode_tok_s"]) for run in runs)


def token_ms(generate: Callable[[int], object], server: int, run: int) -> tuple[float, float]:
    """On the engine's thread, and on all others."""
    processes = family(server) + family(run)

    def spent(tokens: int) -> tuple[float, float]:
        engine, total = engine_seconds(server), cpu_seconds(processes)
        generate(tokens)
        engine, total = engine_seconds(server) - engine, cpu_seconds(processes) - total
        return engine, total - engine

    short, long = (min(spent(tokens) for _ in range(ROUNDS)) for tokens in (SHORT, LONG))
    scale = 1e3 / (LONG - SHORT)
    return (long[0] - short[0]) * scale, (long[1] - short[1]) * scale


def report_steps(rig: Rig, only: re.Pattern[str], most_ms: float) -> bool:
    def post(route: str, request: Callable[[int], Json], tokens: int) -> None:
        rig.post(route, request(tokens), "data:")

    def with_stops(tokens: int) -> Json:
        stops = [texts.one_word(10) for _ in range(4)]
        more = {"enable_thinking": False, "ignore_eos": True, "stop": stops, "tools": api.chat_tools(20)}
        return api.reply(tokens) | more | {"presence_penalty": 0}

    def responses(tokens: int) -> Json:
        return {"input": "Go on.", "max_output_tokens": tokens, "stream": True}

    def anthropic(tokens: int) -> Json:
        return api.reply(tokens) | {"thinking": {"type": "adaptive"}}

    with session(rig) as (think, run):
        ways: dict[str, Callable[[int], object]] = {
            "host: chat, thinking": partial(post, api.CHAT, api.reply),
            "host: chat, text with tools and stop strings": partial(post, api.CHAT, with_stops),
            "host: chat, a JSON string": partial(post, api.CHAT, partial(api.answer_in, api.TEXT_SCHEMA)),
            "host: chat, a call's argument": partial(post, api.CHAT, api.long_call),
            "host: responses": partial(post, "/v1/responses", responses),
            "host: messages": partial(post, "/v1/messages", anthropic),
            "host: a run over the socket, to stream-json": think,
        }
        ways = {name: way for name, way in ways.items() if only.search(name)}
        if not ways:
            return True
        step, passed = step_ms(rig), True
        print(f"\n{f'ms a token beyond a step of {step:.3f}':<48}{'engine':>9}{'others':>9}{'sum':>9}")
        for name, way in ways.items():
            engine, others = token_ms(way, rig.server_id, run)
            total = engine - step + others
            verdict = "  TOO MUCH" if total > most_ms else ""
            print(f"{name:<48}{engine - step:9.3f}{others:9.3f}{total:9.3f}{verdict}", flush=True)
            passed &= total <= most_ms
        return passed
