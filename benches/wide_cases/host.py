"""Costs that do not depend on an input: the launch, and the host's work for each token.

Host work is the CPU time that Inboard's threads spend on a token, less the step that `bench engine`
times: the forward pass and the draw, which a GPU would do. The engine has one thread, so nothing
spins. Its part delays the next step, and is the difference of two timings; the other threads' part is
read directly. The step and each kind of reply are timed in turn, several times, and the quietest
time of each counts. A request's own cost is included, spread over its tokens.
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

ROUNDS = 5
# The thinking budget at the least effort.
TOKENS = 512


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
def session(rig: Rig) -> Iterator[tuple[Callable[[], None], int]]:
    """A headless run that borrows the server's model, and prints every piece."""
    formats = ["--input-format", "stream-json", "-o", "stream-json", "--include-partial-messages"]
    command, pipe = [rig.binary, "--effort", "minimal", *formats], subprocess.PIPE
    with subprocess.Popen(command, cwd=rig.new_folder(), env=rig.env, stdin=pipe, stdout=pipe) as run:

        def think() -> None:
            assert run.stdin and run.stdout
            run.stdin.write(b'{"type": "user", "message": {"role": "user", "content": "Go on."}}\n')
            run.stdin.flush()
            result = next(line for line in run.stdout if line.startswith(b'{"type":"result"'))
            expect('"result":"Done"', result.decode())

        think()
        yield think, run.pid


def step_ms(rig: Rig) -> float:
    command = [rig.binary, "bench", "engine", "--json", "--repeat-for", "50", *rig.engine_flags]
    report = subprocess.run(command, env=rig.env, capture_output=True, check=True).stdout
    return 1e3 / float(json.loads(report)["decode_tok_s"])


def token_ms(generate: Callable[[], object], server: int, run: int) -> tuple[float, float]:
    """On the engine's thread, and on all others."""
    processes = family(server) + family(run)
    engine, total = engine_seconds(server), cpu_seconds(processes)
    generate()
    engine, total = engine_seconds(server) - engine, cpu_seconds(processes) - total
    return engine * 1e3 / TOKENS, (total - engine) * 1e3 / TOKENS


def replies_over_http(rig: Rig) -> dict[str, Callable[[], object]]:
    def chat(request: Json) -> Callable[[], object]:
        return partial(rig.post, api.CHAT, request, '"finish_reason":"length"')

    reply, stops = api.reply(TOKENS), [texts.one_word(10) for _ in range(4)]
    text = {"enable_thinking": False, "ignore_eos": True, "stop": stops, "tools": api.chat_tools(5)}
    responses = {"input": "Go on.", "max_output_tokens": TOKENS, "stream": True}
    messages = reply | {"thinking": {"type": "adaptive"}}
    return {
        "host: chat, thinking": chat(reply),
        "host: chat, text with tools and stop strings": chat(reply | text),
        "host: chat, a JSON string": chat(api.answer_in(api.TEXT_SCHEMA, TOKENS)),
        "host: chat, a call's argument": chat(api.long_call(TOKENS)),
        "host: responses": partial(rig.post, "/v1/responses", responses, "response.incomplete"),
        "host: messages": partial(rig.post, "/v1/messages", messages, '"max_tokens"'),
    }


def report_steps(rig: Rig, only: re.Pattern[str], most_ms: float) -> bool:
    with session(rig) as (think, run):
        ways = replies_over_http(rig) | {"host: a run over the socket, to stream-json": think}
        times: dict[str, list[tuple[float, float]]] = {name: [] for name in ways if only.search(name)}
        if not times:
            return True
        steps = []
        for _ in range(ROUNDS):
            steps.append(step_ms(rig))
            for name, rounds in times.items():
                rounds.append(token_ms(ways[name], rig.server_id, run))

    step, passed = min(steps), True
    print(f"\n{f'ms a token beyond a step of {step:.3f}':<48}{'engine':>9}{'others':>9}{'sum':>9}")
    for name, rounds in times.items():
        # A step that was timed on a busy machine must not pay for the other threads' work.
        engine = max(0.0, min(engine for engine, _ in rounds) - step)
        others = min(others for _, others in rounds)
        verdict = "  TOO MUCH" if engine + others > most_ms else ""
        print(f"{name:<48}{engine:9.3f}{others:9.3f}{engine + others:9.3f}{verdict}")
        passed &= not verdict
    return passed
