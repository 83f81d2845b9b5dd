#!/usr/bin/env python3
"""Drives Inboard through Dual Output: python3 embedder.py PROMPT [COMMAND [FLAGS...]]

It sends the prompt, prints the answer as it is written, and asks you about each approval.
"""

import json
import os
import subprocess
import sys
from typing import Any, TextIO


def send(inboard: TextIO, **message: Any) -> None:
    print(json.dumps(message), file=inboard, flush=True)


def ask(request: dict[str, Any]) -> bool:
    print(f"\n{request['tool_name']} {json.dumps(request['input'])}\nAllow? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() == "y"


def main(prompt: str, *command: str) -> int:
    events_read, events_write = os.pipe()
    input_read, input_write = os.pipe()
    flags = ["--json-fd", str(events_write), "--input-file", f"/dev/fd/{input_read}"]
    # Given a terminal instead of /dev/null, Inboard would also show its own interface there.
    process = subprocess.Popen(
        [*(command or ["inboard"]), *flags],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        pass_fds=[events_write, input_read],
    )
    os.close(events_write)
    os.close(input_read)

    with process, open(events_read, encoding="utf-8") as events, open(input_write, "w") as inboard:
        for line in events:
            match json.loads(line):
                case {"type": "system", "subtype": "session_start"}:
                    send(inboard, type="submit", text=prompt)
                case {"type": "stream_event", "event": {"delta": {"text": text}}}:
                    print("".join(c for c in text if c.isprintable() or c in "\n\t"), end="", flush=True)
                case {"type": "control_request", "request_id": request_id, "request": request}:
                    send(inboard, type="confirmation_response", request_id=request_id, allowed=ask(request))
                case {"type": "result"}:
                    print()
                    send(inboard, type="submit", text="/quit")
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
