#!/usr/bin/env python3
"""Times features through the command line and HTTP, at one size and at ten times that.

    benches/wide.py target/release/inboard MODEL.gguf [--only REGEX] [--scale F]

MODEL is any GGUF of Qwen3.5 or later. Only its vocabulary and template are used: they go into a
model whose layers cost almost nothing, so that the times are those of everything around the
forward pass. Times of commands include the program's start.

Exits 1 when a time grows clearly faster than its input, or host work for a token is over 0.2 ms.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from wide_cases import agent, api, hollow, host
from wide_cases.rig import Case, Rig

GROWTH = 10
# Timings are noisy, and a larger input leaves the processor's caches.
MOST_GROWTH = 15
# Below this, growth is lost in the noise.
LEAST_SECONDS = 0.05
MOST_HOST_MS = 0.2
# A case is repeated, and its best time kept, while it has taken less than this.
REPEAT_SECONDS = 0.5
MOST_REPEATS = 3


def best_time(case: Case, size: int) -> float:
    times = [case.run(size)]
    while len(times) < MOST_REPEATS and sum(times) < REPEAT_SECONDS:
        times.append(case.run(size))
    return min(times)


def report_growth(case: Case, scale: float) -> bool:
    size = max(1, round(case.size * scale / GROWTH))
    small, large = best_time(case, size), best_time(case, size * GROWTH)
    too_steep = large > max(small * MOST_GROWTH, LEAST_SECONDS)
    amount = f"{size * GROWTH:,} {case.unit}"
    figures = f"{small * 1e3:9.1f}{large * 1e3:9.1f}{large / small:7.1f}x"
    print(f"{case.name:<48}{amount:>22}{figures}{'  TOO STEEP' if too_steep else ''}", flush=True)
    return not too_steep


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--only", type=re.compile, default="", help="the rows whose names match")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--scratch", default="/dev/shm", help="where the files go [default: %(default)s]")
    options = parser.parse_args()

    passed = True
    with tempfile.TemporaryDirectory(dir=options.scratch, prefix="inboard-wide-") as folder:
        rig = Rig(options.binary.resolve(), Path(folder))
        hollow.write(options.model, rig.model)
        if options.only.search("launch"):
            host.report_launch(rig)
        with rig.serving(), agent.scripted_server() as scripted:
            cases = [*api.cases(rig), *agent.cases(rig, scripted)]
            cases = [case for case in cases if options.only.search(case.name)]
            if cases:
                print(f"\n{'':<48}{'size':>22}{'ms, 1/10':>9}{'ms':>9}{'growth':>8}")
            for case in cases:
                passed &= report_growth(case, options.scale)
            passed &= host.report_steps(rig, options.only, MOST_HOST_MS)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
