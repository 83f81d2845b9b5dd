"""Usage: soak_check.py INBOARD SECONDS MODEL

No request that was not cancelled may fail, memory must stay flat, and every page must come back.
"""

import http.client
import json
import random
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from served import CONTEXT, KEY, Served, serve

CLIENTS = 32
ALLOWED_GROWTH = 1.1
WORDS = ["disk", "cache", "page", "token", "socket", "kernel", "queue", "model"]
ENDINGS = {
    "/v1/chat/completions": r"data: \[DONE\]",
    "/v1/messages": "event: message_stop",
    "/v1/responses": "event: response.(completed|incomplete)",
}


def connect(server: Served) -> "closing[http.client.HTTPConnection]":
    return closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=600))


def one_request(server: Served, dice: random.Random) -> str:
    path, stream = dice.choice(list(ENDINGS)), dice.random() < 0.7
    messages = [{"role": "user", "content": " ".join(dice.choices(WORDS, k=dice.randint(1, 40)))}]
    key = "input" if path == "/v1/responses" else "messages"
    body = json.dumps(
        {key: messages, "stream": stream, "max_tokens": dice.randint(1, 24), "ignore_eos": True}
    )
    with connect(server) as connection:
        connection.request("POST", path, body, {"Authorization": f"Bearer {KEY}"})
        if dice.random() < 0.2:
            time.sleep(dice.random())
            return "left early"
        with connection.getresponse() as response:
            assert response.status == 200, response.read()
            if stream and dice.random() < 0.3:
                response.read(dice.randint(1, 1000))
                return "left midway"
            text = response.read().decode()
    assert re.search(ENDINGS[path], text) if stream else "usage" in json.loads(text), text
    assert '"error":{' not in text, text
    return "finished"


def client(server: Served, seed: int, deadline: float) -> Counter[str]:
    dice, outcomes = random.Random(seed), Counter[str]()
    while time.monotonic() < deadline:
        outcomes[one_request(server, dice)] += 1
    return outcomes


def gauges(server: Served) -> dict[str, float]:
    with connect(server) as connection:
        connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {KEY}"})
        text = connection.getresponse().read().decode()
    return {name: float(value) for name, value in re.findall(r"^inboard_(\w+) (\S+)$", text, re.MULTILINE)}


def fill_cache(server: Served) -> None:
    """On a CPU a page takes memory when it is first used, which is not the growth we look for."""
    dice = random.Random(0)
    while (now := gauges(server))["cache_pages_reusable"] < 0.9 * now["cache_pages"]:
        assert now["requests_total"] < now["cache_pages"], now
        body = json.dumps({"prompt": dice.choices(range(32, 127), k=CONTEXT // 4), "max_tokens": 1})
        with connect(server) as connection:
            connection.request("POST", "/v1/completions", body, {"Authorization": f"Bearer {KEY}"})
            assert connection.getresponse().status == 200


def wait_until_nothing_is_held(server: Served) -> None:
    held = ["cache_pages_active", "requests_running", "requests_waiting", "http_replies_in_flight"]
    deadline = time.monotonic() + 60
    while any((now := gauges(server))[name] for name in held):
        assert time.monotonic() < deadline, now
        time.sleep(0.2)


def megabytes(server: Served) -> float:
    return int(Path(f"/proc/{server.pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def main() -> None:
    binary, seconds, model = sys.argv[1], float(sys.argv[2]), sys.argv[3]
    with serve(binary, model) as server, ThreadPoolExecutor(CLIENTS) as pool:
        fill_cache(server)
        deadline = time.monotonic() + seconds
        clients = [pool.submit(client, server, seed, deadline) for seed in range(CLIENTS)]
        time.sleep(seconds / 4)
        early = megabytes(server)
        outcomes = sum((future.result() for future in clients), Counter[str]())
        wait_until_nothing_is_held(server)
        end = megabytes(server)
        print(f"{dict(outcomes)}; memory went from {early:.0f} to {end:.0f} MB")
        assert outcomes["finished"] and outcomes["left midway"] and end < early * ALLOWED_GROWTH


if __name__ == "__main__":
    main()
