#!/usr/bin/env python3
"""Time and memory of the agent alone, on the disk job with a model that answers at once.

    benches/agent_overhead.py target/release/inboard

Exits 1 when the median run is over 50 ms or the peak is over 30 MB.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from replay import Job, scripted_server

RUNS = 21
MAX_MS = 50
MAX_MB = 30
# A child's peak starts at its parent's size, so the parent must be smaller than this script.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    inboard = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as home, scripted_server() as server:
        env = {"PATH": os.environ["PATH"], "HOME": home}
        job = Job("disk", Path(home))
        [step] = job.steps
        warm_up = step["replies"][-1]
        server.replies = [warm_up] + step["replies"] * (RUNS + 1)
        url = ["--openai-base-url", server.url]
        bench = [
            inboard,
            "bench",
            "agent",
            "disk",
            "--replay",
            "--memory",
            "off",
            "--runs",
            str(RUNS),
            "--json",
        ]
        [result] = json.loads(subprocess.check_output([*bench, *url], cwd=home, env=env))["results"]
        # Without the fork, the process that does the work is the one that is waited for.
        run = [inboard, "--standalone", "-p", step["prompt"], *job.flags, *url]
        peak = subprocess.check_output([sys.executable, "-c", PEAK, *run], cwd=home, env=env)
    median_ms, peak_mb = 1000 * result["median_s"], int(peak) * 1024 / 1e6
    print(json.dumps({"median_ms": round(median_ms), "peak_mb": round(peak_mb, 1)}))
    return int(median_ms > MAX_MS or peak_mb > MAX_MB)


if __name__ == "__main__":
    sys.exit(main())
