"""An `inboard serve` on a free port, apart from the user's resident and settings."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

MODEL = "smollm2-135m"
CONTEXT = 2048
KEY = "sesame"


@dataclass
class Served:
    port: int
    pid: int
    log: Path

    @property
    def root(self) -> str:
        return f"http://127.0.0.1:{self.port}"


@contextmanager
def serve(binary: str, model: str = MODEL) -> Iterator[Served]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        command = [binary, "serve", "--standalone", "--port", "0", "-m", model, "--context", str(CONTEXT)]
        env = os.environ | {"INBOARD_API_KEY": KEY, "XDG_CONFIG_HOME": folder, "QWEN_HOME": folder}
        with log.open("w") as stderr:
            server = subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stderr=stderr)
        try:
            while not (ready := re.search(r"serving .*:(\d+)/v1\n", log.read_text())):
                if server.poll() is not None:
                    raise SystemExit(f"the server did not start:\n{log.read_text()}")
                time.sleep(0.1)
            yield Served(int(ready[1]), server.pid, log)
            server.terminate()
            assert server.wait() == 0, log.read_text()
        finally:
            server.kill()
            server.wait()
