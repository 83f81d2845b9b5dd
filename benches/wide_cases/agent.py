"""Large inputs to headless runs. A scripted server plays the model, unless a case says otherwise."""

import json
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from . import texts
from .rig import Case, Json, Rig, expect

STREAM_JSON = ["-o", "stream-json", "--include-partial-messages"]
FILES_IN_A_FOLDER = 20
PIECE = 4
BOTH_RAN = '"totalSuccess":2,'


def stream(deltas: list[Json], reason: str) -> bytes:
    choices: list[Json] = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": reason}]
    frames = [*(json.dumps({"choices": [choice]}) for choice in choices), "[DONE]"]
    return "".join(f"data: {frame}\n\n" for frame in frames).encode()


def pieces(text: str) -> list[str]:
    return [text[at : at + PIECE] for at in range(0, len(text), PIECE)]


def says(text: str) -> bytes:
    return stream([{"content": piece} for piece in pieces(text)], "stop")


def calls(name: str, **arguments: object) -> bytes:
    parts = [{"name": name}, *({"arguments": piece} for piece in pieces(json.dumps(arguments)))]
    return stream([{"tool_calls": [{"index": 0, "function": part}]} for part in parts], "tool_calls")


class Scripted(HTTPServer):
    """Its replies are encoded beforehand, so that Python's speed stays out of the times."""

    replies: list[bytes]


class Handler(BaseHTTPRequestHandler):
    server: Scripted

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(self.server.replies.pop(0))

    def log_message(self, format: str, *arguments: object) -> None:
        """Keeps the table free of a line for each request."""


@contextmanager
def scripted_server() -> Iterator[Scripted]:
    with Scripted(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()


def transcript(cwd: Path, events: int) -> str:
    records: list[Json] = [{"header": {"version": 1, "cwd": str(cwd), "created": "2027-01-01T00:00:00Z"}}]
    for index in range(events // 4):
        call = {"id": f"call_{index}", "name": "read_file", "arguments": {"file_path": f"src/{index}.rs"}}
        entries = [
            {"type": "prompt", "content": texts.prose(40)},
            {"type": "reply", "reasoning": texts.prose(40), "content": "", "tool_calls": [call]},
            {"type": "tool_result", "call_id": call["id"], "content": texts.code(100), "is_error": False},
            {"type": "reply", "reasoning": "", "content": texts.prose(40), "tool_calls": []},
        ]
        records += [{"entry": entry} for entry in entries]
    return "".join(json.dumps(record) + "\n" for record in records)


def cases(rig: Rig, server: Scripted) -> Iterator[Case]:
    url = f"http://127.0.0.1:{server.server_port}/v1"
    remote = ["--standalone", "--openai-base-url", url, "-m", "scripted", "--context", "100000000"]

    def run(
        replies: list[bytes], wanted: str, *flags: str, cwd: Path | None = None, stdin: str = ""
    ) -> float:
        server.replies = [*replies, says("Done.")]
        return rig.run([*remote, *STREAM_JSON, *flags, "-p", "Go on."], wanted, cwd, stdin)

    def act(wanted: str, cwd: Path | None, *replies: bytes) -> float:
        return run(list(replies), wanted, "--approval-mode", "yolo", cwd=cwd)

    @cache
    def tree(files: int) -> Path:
        root, text = rig.new_folder(), texts.code(300)
        (root / ".gitignore").write_text("target/\n*.log\n")
        (root / "flat").mkdir()
        for index in range(files // 2):
            folder = root / f"src/{index // FILES_IN_A_FOLDER // 50}/{index // FILES_IN_A_FOLDER}"
            if index % FILES_IN_A_FOLDER == 0:
                folder.mkdir(parents=True)
            for file in (folder / f"part_{index}.rs", root / f"flat/record_{index}.txt"):
                file.write_text(f"{text}\nneedle {index}\n")
        return root

    searches: list[tuple[str, bytes, Callable[[int], str]]] = [
        ("grep, two matches", calls("grep_search", pattern="needle 0$"), lambda _: "record_0.txt"),
        ("grep, all match", calls("grep_search", pattern="^needle"), lambda size: f"in {size} files"),
        ("glob", calls("glob", pattern="**/*.rs"), lambda size: f"of {size // 2} files"),
        (
            "list the half in one folder",
            calls("list_directory", path="flat"),
            lambda size: f"of {size // 2}.",
        ),
        (
            "read a misspelt name there",
            calls("read_file", file_path="flat/recrd_1.txt"),
            lambda _: "record_1.",
        ),
    ]

    def search(reply: bytes, wanted: Callable[[int], str], size: int) -> float:
        return run([reply], wanted(size), cwd=tree(size))

    for name, reply, wanted in searches:
        yield Case(name, 100_000, "files", partial(search, reply, wanted))

    @cache
    def sessions(count: int, events: int) -> Path:
        cwd, projects = rig.new_folder(), rig.folder / ".local/share/inboard/projects"
        run([], "Done.", cwd=cwd)
        [chats] = projects.glob(f"*{cwd.name}-*/chats")
        text = transcript(cwd, events)
        for _ in range(count):
            (chats / f"{uuid.uuid4()}.jsonl").write_text(text)
        return cwd

    def resume_locally(events: int) -> float:
        command, cwd = ["-c", "--effort", "minimal", "-o", "json", "-p", "Go on."], sessions(1, events)
        rig.run(command, "Done", cwd)
        output, seconds = rig.output(command, cwd)
        expect('"result":"Done"', output)
        return seconds - float(json.loads(output)[-1]["stats"]["time"]["decodeMs"]) / 1e3

    yield Case("resume", 5000, "events", lambda size: run([], "Done.", "-c", cwd=sessions(1, size)))
    yield Case("resume on a warm resident, less decoding", 5000, "events", resume_locally)

    def export(events: int) -> float:
        name = f"{uuid.uuid4()}.md"
        return rig.run([*remote, "-c", "--fork-session", "-p", f"/export {name}"], name, sessions(1, events))

    yield Case("fork and /export", 5000, "events", export)
    yield Case("--continue", 10_000, "sessions", lambda size: run([], "Done.", "-c", cwd=sessions(size, 40)))
    yield Case(
        "--resume, the list", 10_000, "sessions", lambda size: rig.run(["-r"], "-", sessions(size, 40))
    )

    def write(size: int) -> float:
        return act(
            '"totalSuccess":1', None, calls("write_file", file_path="new.rs", content=texts.code(size))
        )

    yield Case(
        "stream-json: a reply", 400_000, "bytes", lambda size: run([says(texts.prose(size))], "success")
    )

    def many_calls(size: int) -> float:
        function = [{"name": "glob", "arguments": json.dumps({"pattern": f"{at}.rs"})} for at in range(size)]
        deltas: list[Json] = [{"tool_calls": [{"index": at, "function": function[at]}]} for at in range(size)]
        return act(f'"totalSuccess":{size},', None, stream(deltas, "tool_calls"))

    yield Case("stream-json: calls in one reply", 1000, "calls", many_calls)
    yield Case("stream-json: a call's argument", 400_000, "bytes", write)
    yield Case("piped input", 10**7, "bytes", lambda size: run([], "Done.", stdin=texts.code(size)))

    @cache
    def big_text(size: int) -> str:
        return texts.code(size) + "\nthe last line\n"

    def on_a_file(replies: list[bytes], wanted: str, size: int) -> float:
        cwd = rig.new_folder()
        (cwd / "big.rs").write_text(big_text(size))
        return act(wanted, cwd, calls("read_file", file_path="big.rs"), *replies)

    def edit(old: str, **more: bool) -> list[bytes]:
        return [calls("edit", file_path="big.rs", old_string=old, new_string="the edited line", **more)]

    for name, replies, result in [
        ("file: read", [], '"totalSuccess":1'),
        ("file: read and edit", edit("the last line"), '"totalLinesAdded":1,'),
        ("file: read and edit many places", edit("let ", replace_all=True), BOTH_RAN),
        ("file: read and miss an edit", edit("the lost line"), "the last line"),
    ]:
        yield Case(name, 10**7, "bytes", partial(on_a_file, replies, result))

    def rewrite(size: int) -> float:
        return on_a_file([calls("write_file", file_path="big.rs", content=texts.code(size))], BOTH_RAN, size)

    yield Case("file: read and write anew", 400_000, "bytes", rewrite)

    def output(source: str, size: int) -> float:
        return act(
            "the end",
            None,
            calls("run_shell_command", command=f"{source} | head -c {size}; printf '\\e[0m the %s' end"),
        )

    for name, source in [
        ("lines", "yes 'a line of the usual length, as a compiler prints'"),
        ("colours", "yes $'\\e[32mok\\e[0m a line of the usual length'"),
        ("one line", "tr '\\0' x < /dev/zero"),
    ]:
        yield Case(f"command output: {name}", 10**8, "bytes", partial(output, source))

    def check(command: Callable[[int], str], size: int) -> float:
        return rig.run(["permissions", "check", "--json", "--", command(size)], '"decision"')

    commands: list[tuple[str, int, str, Callable[[int], str]]] = [
        ("a list", 2000, "commands", lambda size: " && ".join(f"cat a{at} > b{at}" for at in range(size))),
        ("operands", 10_000, "files", lambda size: "wc " + " ".join(f"src/{at}.rs" for at in range(size))),
        ("a here-document", 120_000, "bytes", lambda size: f"cat > a <<'END'\n{texts.code(size)}\nEND"),
    ]
    for name, size, unit, command in commands:
        yield Case(f"permissions check: {name}", size, unit, partial(check, command))
