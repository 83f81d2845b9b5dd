#!/usr/bin/env python3
"""What the cache and speculation cost where they cannot help. Requests go over HTTP, in alternating pairs.

    benches/overheads.py warm-turn target/release/inboard MODEL.gguf
    benches/overheads.py drafts target/release/inboard MODEL.gguf

warm-turn  A conversation of 1,000 tokens gets a short or a long message. The difference gives the cost of a
           token at that depth; what the short turn takes beyond its tokens is the overhead.
drafts     Decoding with and without speculation, on text that cannot be guessed: a high temperature over
           the few best tokens. Use random weights with an MTP head.
"""

import argparse
import os
import random
import statistics
from pathlib import Path

from beside_llama_cpp import Reply, ask, decode_rate, serving, user

WORDS = "river bread glass map clock stone paper light water table green north small house road"
REPLY_TOKENS = 96


def words(seed: int, count: int) -> str:
    return " ".join(random.Random(seed).choices(WORDS.split(), k=count))


def warm_turn(server: list[object], rounds: int) -> None:
    def milliseconds(reply: Reply) -> float:
        return 1000 * (reply.first - reply.sent)

    with serving(*server) as (url, _):
        history = user(words(0, 950))
        history.append({"role": "assistant", "content": ask(url, history, max_tokens=4).text})
        ask(url, history + user("Go on."), max_tokens=1)
        rows = []
        for turn in range(rounds):
            short, long = (
                ask(url, history + user(f"{chr(65 + turn)}{size} {words(turn, size)}"), max_tokens=1)
                for size in (18, 146)
            )
            more = long.new_prompt_tokens - short.new_prompt_tokens
            cost = short.new_prompt_tokens * (milliseconds(long) - milliseconds(short)) / more
            rows.append((short.new_prompt_tokens, milliseconds(short), cost, milliseconds(short) - cost))
    tokens, took, cost, overhead = (statistics.median(column) for column in zip(*rows, strict=True))
    print(f"{tokens:.0f} new tokens: {took:.0f} ms to the first token, of which {cost:.0f} are their cost")
    print(f"overhead {overhead:.0f} ms (target: at most 20)")


def drafts(server: list[object], rounds: int) -> None:
    def reply(url: str, seed: int) -> Reply:
        sampling = {"temperature": 2, "top_k": 8, "presence_penalty": 2, "seed": seed, "ignore_eos": True}
        return ask(url, user(words(seed, 8)), max_tokens=REPLY_TOKENS, **sampling)

    with serving(*server) as (drafting, _), serving(*server, "--no-speculation") as (plain, _):
        ratios, drafted = [], 0
        for seed in range(rounds):
            order = (drafting, plain) if seed % 2 else (plain, drafting)
            replies = {url: reply(url, seed) for url in order}
            ratios.append(decode_rate([replies[drafting]]) / decode_rate([replies[plain]]))
            drafted += replies[drafting].drafted
    if not drafted:
        raise SystemExit("nothing was drafted, so there is no loss to measure; use a model with an MTP head")
    low, middle, high = (100 * (1 - ratio) for ratio in reversed(statistics.quantiles(ratios)))
    print(f"speculation loses {middle:.1f}% (quartiles {low:.1f} to {high:.1f}; target: at most 3)")
    print(f"{drafted} drafts in {rounds * REPLY_TOKENS} tokens")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    suites = {"warm-turn": warm_turn, "drafts": drafts}
    parser.add_argument("suite", choices=suites)
    parser.add_argument("inboard", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    if args.rounds < 2:
        parser.error("--rounds must be at least 2")
    flags = ["--device", args.device, "--threads", args.threads, "--disk-cache", 0]
    suites[args.suite]([args.inboard, "serve", "-m", args.model, *flags], args.rounds)


if __name__ == "__main__":
    main()
