#!/usr/bin/env python3
"""The engine beside llama.cpp on the CPU: same file, same threads, interleaved.

    benches/beside_llama_cpp.py kernels target/release/inboard LLAMA_BIN MODEL.gguf... [--depth 8192]
    benches/beside_llama_cpp.py launch target/release/inboard LLAMA_BIN MODEL.gguf...
    benches/beside_llama_cpp.py perplexity target/release/inboard LLAMA_BIN MODEL.gguf... --text FILE
    benches/beside_llama_cpp.py serving target/release/inboard LLAMA_BIN MODEL.gguf...

LLAMA_BIN is the folder with llama.cpp's programs, which must be built for this machine. Figures are
medians over the rounds, and a ratio is the median of each round's. Its flash attention is off, because on a
CPU that decodes more than twice as fast deep in a context.

kernels     Both sides are warm, and give the median of their repeats. Our steps also compute logits for
            every row and sample them; llama-bench computes them for the last row only.
launch      From starting a server to the first token of a short reply, with the file in the page cache, and
            the peak of resident memory by then. llama-server skips its warm-up and runs both with the file
            mapped and with it read, since mapping counts repacked weights twice. The better one is compared.
perplexity  llama.cpp rounds the inputs of K-quants with one scale for 256 values, which costs some models
            several percent. So it also runs on the same weights widened to F16, where it does not.
serving     Needs a trained model, because it measures drafts. llama-server runs with its lookup and without,
            and the better one is compared.
"""

import argparse
import json
import math
import os
import re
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

LAUNCH_CONTEXT = 1024
STREAM_TOKENS = 48
# Less of these is better.
COSTS = {"ms to first token", "peak memory, MiB", "warm turn, ms to first", "warm turn, new tokens"}
TOPICS = ["rivers", "bread", "glass", "maps", "clocks"]
FIELDS = "name email city street phone title team badge desk floor level start notes owner status"
SOURCE = "".join(
    f"def read_{field}(record):\n    value = record.get({field!r}, {index})\n    return str(value).strip()\n\n"
    for index, field in enumerate(FIELDS.split())
)
REWRITE = f"```python\n{SOURCE}```\n\nWrite this whole file again, with `read_team` renamed to `read_group`."


def output(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(words)} ended with code {done.returncode}:\n{done.stderr[-2000:]}")
    return done


def our_bench(args: argparse.Namespace, *flags: object) -> Figures:
    common = ["--json", "-m", args.model, "--device", "cpu", "--threads", args.threads, "--no-speculation"]
    report: Figures = json.loads(output(args.inboard, "bench", "engine", *common, *flags).stdout)
    return report


def our_kernels(args: argparse.Namespace) -> Figures:
    report = our_bench(args, "--depth", args.depth, "--repeat-for", 500)
    figures = {
        "prefill 512": report["prefill_tok_s"],
        "8 rows a step": report["verify8_tok_s"],
        "decode": report["decode_tok_s"],
    }
    memory = {"bandwidth, GB/s": report["bandwidth_gb_s"], "share of bandwidth": report["bandwidth_share"]}
    return figures if args.depth else figures | memory


def peer_kernels(args: argparse.Namespace) -> Figures:
    # Repeats are set for a whole run, and each run has to read its way to the depth.
    runs = [("512,8", 4, 3)] if args.depth else [("8", 4, 5), ("512", 0, 1)]
    common = ["-m", args.model, "-t", args.threads, "-fa", args.flash, "-d", args.depth, "-o", "json"]
    # Our prefill follows our steps, so the peer's must not be its first work either.
    common += ["--no-warmup"] if args.depth else []
    names = {512: "prefill 512", 8: "8 rows a step", 0: "decode"}
    figures = {}
    for prompts, tokens, repeats in runs:
        done = output(args.llama_bin / "llama-bench", *common, "-p", prompts, "-n", tokens, "-r", repeats)
        for row in json.loads(done.stdout):
            figures[names[row["n_prompt"]]] = statistics.median(row["samples_ts"])
    return figures


def our_perplexity(args: argparse.Namespace) -> Figures:
    return {"perplexity": our_bench(args, "--perplexity", args.text)["perplexity"]}


def peer_perplexity(args: argparse.Namespace, model: Path) -> Figures:
    flags = ["-m", model, "-t", args.threads, "-f", args.text, "-c", 512, "--no-warmup"]
    log = output(args.llama_bin / "llama-perplexity", *flags).stderr
    found = re.search(r"Final estimate: PPL = ([\d.]+)", log)
    if not found:
        raise SystemExit(f"llama-perplexity gave no estimate:\n{log[-2000:]}")
    return {"perplexity": float(found[1])}


def widened_perplexity(args: argparse.Namespace) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        wide = Path(folder, "f16.gguf")
        output(args.llama_bin / "llama-quantize", "--allow-requantize", args.model, wide, "F16", args.threads)
        return peer_perplexity(args, wide)


@dataclass
class Reply:
    text: str
    tokens: int
    new_prompt_tokens: int
    sent: float
    first: float
    last: float
    drafted: int = 0


def ask(url: str, messages: Messages, **options: object) -> Reply:
    body = {"messages": messages, "temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions", json.dumps(body | options).encode(), headers
    )
    reply = Reply("", 0, 0, time.perf_counter(), 0, 0)
    with urllib.request.urlopen(request) as response:
        for chunk in (json.loads(line[6:]) for line in response if line.startswith(b"data: {")):
            deltas = [choice["delta"] for choice in chunk["choices"]]
            if text := "".join(
                delta.get("content") or delta.get("reasoning_content") or "" for delta in deltas
            ):
                reply.text, reply.last = reply.text + text, time.perf_counter()
                reply.first = reply.first or reply.last
            reply.drafted = chunk.get("timings", {}).get("draft_n", reply.drafted)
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
def serving(*command: object) -> Iterator[tuple[str, int]]:
    """Gives the server's URL and process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {f"XDG_{kind}_HOME": folder for kind in ("CONFIG", "DATA", "STATE", "CACHE")}
        env |= {"INBOARD_RESIDENT_DIR": folder, "QWEN_HOME": f"{folder}/qwen"}
        words = [str(word) for word in (*command, "--port", port)]
        server = subprocess.Popen(words, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            while not healthy(url):
                if server.poll() is not None:
                    raise SystemExit(f"{' '.join(words)} ended with code {server.returncode}")
                time.sleep(0.01)
            yield url, server.pid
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
    with serving(*command) as (url, _):
        return conversations(url)


def launched(*command: object) -> Figures:
    started = time.perf_counter()
    with serving(*command) as (url, pid):
        prompt = {"prompt": "The three longest rivers in the world are", "max_tokens": 1, "temperature": 0}
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{url}/v1/completions", json.dumps(prompt).encode(), headers)
        with urllib.request.urlopen(request) as response:
            response.read()
        seconds = time.perf_counter() - started
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {"ms to first token": 1000 * seconds, "peak memory, MiB": int(status["VmHWM"].split()[0]) / 1024}


def contestants(args: argparse.Namespace) -> dict[str, Callable[[], Figures]]:
    if args.suite == "kernels":
        return {"inboard": partial(our_kernels, args), "llama.cpp": partial(peer_kernels, args)}
    if args.suite == "perplexity":
        return {
            "inboard": partial(our_perplexity, args),
            "llama.cpp": partial(peer_perplexity, args, args.model),
            "it at F16": partial(widened_perplexity, args),
        }
    common = ["-m", args.model, "--threads", args.threads]
    ours = [args.inboard, "serve", *common, "--device", "cpu", "--disk-cache", 0]
    theirs = [args.llama_bin / "llama-server", *common, "-fa", args.flash]
    if args.suite == "launch":
        theirs += ["-c", LAUNCH_CONTEXT, "--no-warmup", "--fit", "off", "--load-mode"]
        return {
            "inboard": partial(launched, *ours, "--context", LAUNCH_CONTEXT),
            "llama.cpp": partial(launched, *theirs, "mmap"),
            "it unmapped": partial(launched, *theirs, "none"),
        }
    peer = partial(served, *theirs, "-c", 8192, "-np", 4)
    return {
        "inboard": partial(served, *ours),
        "llama.cpp": peer,
        "with lookup": partial(peer, "--spec-type", "ngram-simple"),
    }


def targets(args: argparse.Namespace) -> dict[str, tuple[float, float]]:
    """The least and the most that each figure's ratio should be."""
    if args.depth:
        least = {"prefill 512": 1.5, "decode": 1.5}
    elif args.level:
        least = {"prefill 512": 1.0, "8 rows a step": 1.0, "decode": 1.0}
    else:
        least = {"prefill 512": 1.4, "8 rows a step": 2.0, "decode": 1.15, "share of bandwidth": 0.85}
    bounded = {"ms to first token": (0, 1.0), "peak memory, MiB": (0, 1.1), "perplexity": (0.99, 1.01)}
    return {figure: (ratio, math.inf) for figure, ratio in least.items()} | bounded


def verdict(
    figure: str, rounds: list[float], peers: list[list[float]], target: tuple[float, float] | None
) -> str:
    """Against each round's best peer. A figure that only we have is held to the target itself."""
    if not peers and not target:
        return ""
    best = min if figure in COSTS else max
    rival = [best(values) for values in zip(*peers, strict=True)] or [1.0] * len(rounds)
    ratio = statistics.median(ours / theirs for ours, theirs in zip(rounds, rival, strict=True))
    if not target:
        return f"{ratio:>9.3f}"
    least, most = target
    aim = f">= {least}" if most == math.inf else f"{least} to {most}" if least else f"<= {most}"
    return f"{ratio:>9.3f}{aim:>14}  {'met' if least <= ratio <= most else 'MISSED'}"


def compare(args: argparse.Namespace) -> None:
    with args.model.open("rb") as file:
        while file.read(1 << 24):  # Warms the page cache.
            pass
    entrants = contestants(args)
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(args.rounds or (1 if args.depth or args.suite == "perplexity" else 3)):
        for entrant, measure in entrants.items():
            for figure, value in measure().items():
                results[figure][entrant].append(value)
    print(f"{args.model.name}, {args.threads} threads" + (f", {args.depth} deep" if args.depth else ""))
    title = "tokens a second" if args.suite in ("kernels", "serving") else ""
    print(f"{title:<24}" + "".join(f"{entrant:>13}" for entrant in entrants) + f"{'ratio':>9}{'target':>14}")
    rivals = ["llama.cpp", "it unmapped", "with lookup"]
    for figure, values in results.items():
        digits = 4 if figure == "perplexity" else 2
        cells = (f"{statistics.median(values[name]):.{digits}f}" if values[name] else "" for name in entrants)
        peers, target = [values[name] for name in rivals if values[name]], targets(args).get(figure)
        row = f"{figure:<24}" + "".join(f"{cell:>13}" for cell in cells)
        print(row + verdict(figure, values["inboard"], peers, target), flush=True)
        if wide := values["it at F16"]:
            print(f"{'  against it at F16':<{len(row)}}" + verdict(figure, values["inboard"], [wide], target))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=["kernels", "launch", "perplexity", "serving"])
    for name in ("inboard", "llama_bin"):
        parser.add_argument(name, type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--depth", type=int, default=0, help="tokens of context before each kernel timing")
    parser.add_argument("--flash", choices=["on", "off"], default="off", help="llama.cpp's flash attention")
    parser.add_argument("--level", action="store_true", help="aim only to be level, as for Q8_0 and mixes")
    parser.add_argument("--text", type=Path, help="for perplexity: 1,024 tokens or more")
    parser.add_argument("--rounds", type=int, help="3, or 1 at a depth and for perplexity")
    args = parser.parse_args()
    if args.suite == "perplexity" and not args.text:
        parser.error("perplexity needs --text FILE")
    for model in args.models:
        compare(argparse.Namespace(**vars(args), model=model))


if __name__ == "__main__":
    main()
