"""A home folder whose agent talks to the shared folder's scripted model."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mock_model import MockModel


@dataclass
class Home:
    model: Any
    work: Path
    env: dict[str, str]


def call(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"tool_calls": [{"name": name, "arguments": arguments}]}


@contextmanager
def scripted_home(turns: list[dict[str, Any]]) -> Iterator[Home]:
    with MockModel({"turns": turns}) as model, tempfile.TemporaryDirectory() as folder:
        work, config = Path(folder, "work"), Path(folder, ".config/inboard")
        work.mkdir()
        config.mkdir(parents=True)
        settings = {
            "remote": {"baseUrl": f"http://127.0.0.1:{model.port}/v1"},
            "memory": {"enableManagedAutoMemory": False},
        }
        (config / "settings.json").write_text(json.dumps(settings))
        yield Home(model, work, {"HOME": folder, "PATH": os.environ["PATH"]})
