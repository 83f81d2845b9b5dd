#!/usr/bin/env python3
"""The engine beside llama.cpp on the CPU: same file, same threads, interleaved.

    benches/beside_llama_cpp.py kernels target/release/inboard LLAMA_BIN MODEL.gguf [--depth 8192]
    benches/beside_llama_cpp.py serving target/release/inboard LLAMA_BIN MODEL.gguf

LLAMA_BIN is the folder with llama-bench and llama-server, which must be built for this machine.
`serving` needs a trained model, because it measures drafts. Figures are medians over the rounds.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

Figures = dict[str, float]
Messages = list[dict[str, str]]

STREAM_TOKENS = 48
TOPICS = ["rivers", "bread", "glass", "maps", "clocks"]
FIELDS = "name email city street phone title team badge desk floor level start notes owner status"
SOURCE = "".join(
    f"def read_{field}(record):\n    value = record.get({field!r}, {index})\n    return str(value).strip()\n\n"
    for index, field in enumerate(FIELDS.split())
)
REWRITE = f"```python\n{SOURCE}```\n\nWrite this whole file again, with `read_team` renamed to `read_group`."


def output_json(*command: object) -> list[dict[str, float]]:
    text = subprocess.check_output([str(word) for word in command], stderr=subprocess.DEVNULL)
    found = json.loads(text)
    return found if isinstance(found, list) else [found]


def our_kernels(args: argparse.Namespace) -> Figures:
    flags = ["--device", "cpu", "--threads", args.threads, "--depth", args.depth, "--no-speculation"]
    [report] = output_json(args.inboard, "bench", "engine", "--json", "-m", args.model, *flags)
    return {
        "prefill 512": report["prefill_tok_s"],
        "8 rows a step": report["verify8_tok_s"],
        "decode": report["decode_tok_s"],
        "share of bandwidth": report["bandwidth_share"],
    }


def peer_kernels(args: argparse.Namespace) -> Figures:
    flags = ["-t", args.threads, "-d", args.depth, "-p", "512,8", "-n", 16, "-r", 1, "-o", "json"]
    rows = output_json(args.llama_bin / "llama-bench", "-m", args.model, *flags)
    names = {512.0: "prefill 512", 8.0: "8 rows a step", 0.0: "decode"}
    return {names[row["n_prompt"]]: row["avg_ts"] for row in rows}


@dataclass
class Reply:
    text: str
    tokens: int
    new_prompt_tokens: int
    sent: float
    first: float
    last: float


def ask(url: str, messages: Messages, **options: object) -> Reply:
    body = {"messages": messages, "temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions", json.dumps(body | options).encode(), headers
    )
    reply = Reply("", 0, 0, time.perf_counter(), 0, 0)
    with urllib.request.urlopen(request) as response:
        for chunk in (json.loads(line[6:]) for line in response if line.startswith(b"data: {")):
            if text := "".join(choice["delta"].get("content") or "" for choice in chunk["choices"]):
                reply.text, reply.last = reply.text + text, time.perf_counter()
                reply.first = reply.first or reply.last
            if usage := chunk.get("usage"):
                cached = usage["prompt_tokens_details"]["cached_tokens"]
                reply.tokens, reply.new_prompt_tokens = (
                    usage["completion_tokens"],
                    usage["prompt_tokens"] - cached,
                )
    return reply


def user(text: str) -> Messages:
    return [{"role": "user", "content": text}]


def decode_rate(replies: list[Reply]) -> float:
    seconds = max(reply.last for reply in replies) - min(reply.first for reply in replies)
    return sum(reply.tokens - 1 for reply in replies) / seconds


def conversations(url: str) -> Figures:
    def essay(topic: str) -> Reply:
        return ask(url, user(f"Write about {topic}."), max_tokens=STREAM_TOKENS, ignore_eos=True)

    alone = essay(TOPICS[0])
    with ThreadPoolExecutor() as pool:
        together = list(pool.map(essay, TOPICS[1:]))
    rewrite = ask(url, user(REWRITE), max_tokens=600)
    history = [*user(REWRITE), {"role": "assistant", "content": rewrite.text}]
    warm = ask(
        url,
        history + user("Thank you. Which function did you rename, and what is it called now?"),
        max_tokens=1,
    )
    return {
        "1 stream": decode_rate([alone]),
        "4 streams": decode_rate(together),
        "rewriting 60 lines": decode_rate([rewrite]),
        "tokens in the rewrite": rewrite.tokens,
        "warm turn, new tokens": warm.new_prompt_tokens,
        "warm turn, ms to first": 1000 * (warm.first - warm.sent),
    }


@contextmanager
def serving(*command: object) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {f"XDG_{kind}_HOME": folder for kind in ("CONFIG", "STATE", "CACHE")}
        words = [str(word) for word in (*command, "--port", port)]
        server = subprocess.Popen(words, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            while not healthy(url):
                if server.poll() is not None:
                    raise SystemExit(f"{' '.join(words)} ended with code {server.returncode}")
                time.sleep(0.05)
            yield url
        finally:
            server.terminate()
            server.wait()


def healthy(url: str) -> bool:
    try:
        urllib.request.urlopen(f"{url}/health").close()
    except urllib.error.URLError:
        return False
    return True


def served(*command: object) -> Figures:
    with serving(*command) as url:
        return conversations(url)


def contestants(args: argparse.Namespace) -> dict[str, Callable[[], Figures]]:
    if args.suite == "kernels":
        return {"inboard": partial(our_kernels, args), "llama.cpp": partial(peer_kernels, args)}
    common = ["-m", args.model, "--threads", args.threads]
    peer = partial(served, args.llama_bin / "llama-server", *common, "-c", 8192, "-np", 4)
    return {
        "inboard": partial(served, args.inboard, "serve", *common, "--device", "cpu", "--disk-cache", 0),
        "llama.cpp": peer,
        "with lookup": partial(peer, "--spec-type", "ngram-simple"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=["kernels", "serving"])
    for name in ("inboard", "llama_bin", "model"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--depth", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    entrants = contestants(args)
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(args.rounds):
        for entrant, measure in entrants.items():
            for figure, value in measure().items():
                results[figure][entrant].append(value)
    print(f"{'tokens a second':<24}" + "".join(f"{entrant:>13}" for entrant in entrants))
    for figure, values in results.items():
        cells = (
            f"{statistics.median(values[entrant]):.2f}" if values[entrant] else "" for entrant in entrants
        )
        print(f"{figure:<24}" + "".join(f"{cell:>13}" for cell in cells))


if __name__ == "__main__":
    main()
