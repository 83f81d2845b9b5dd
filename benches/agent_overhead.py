#!/usr/bin/env python3
"""Time and memory of the agent alone, on the disk job with a model that answers at once.

    benches/agent_overhead.py target/release/inboard

Needs the shared folder. Exits 1 when the median run is over 50 ms or the peak is over 30 MB.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

RUNS = 21
MAX_MS = 50
MAX_MB = 30


def main() -> int:
    folder = Path(
        os.environ.get("INBOARD_SHARED", Path(__file__).resolve().parents[2] / "shared"),
        "qwen-code",
    )
    replay = [
        sys.executable,
        "-B",
        str(folder / "replay.py"),
        str(folder / "disk-job.json"),
    ]
    if sys.argv[1] == "--measure":
        # Between replay.py and the agent, so that the peak is not that of the scripted model.
        code = subprocess.run(sys.argv[3:], check=False).returncode
        Path(sys.argv[2]).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
        return code

    agent = str(Path(sys.argv[1]).resolve())
    lines = subprocess.check_output([*replay, "--runs", str(RUNS), "--", agent]).splitlines()
    median_ms = 1000 * statistics.median(json.loads(line)["seconds"] for line in lines)
    with tempfile.NamedTemporaryFile() as peak:
        # Without the fork, the process that does the work is the one that is waited for.
        measured = [
            sys.executable,
            str(Path(__file__).resolve()),
            "--measure",
            peak.name,
            agent,
            "--standalone",
        ]
        subprocess.check_output([*replay, "--runs", "1", "--", *measured])
        peak_mb = int(peak.read()) * 1024 / 1e6
    print(json.dumps({"median_ms": round(median_ms), "peak_mb": round(peak_mb, 1)}))
    return int(median_ms > MAX_MS or peak_mb > MAX_MB)


if __name__ == "__main__":
    sys.exit(main())
