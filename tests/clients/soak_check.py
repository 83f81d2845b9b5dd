"""Usage: soak_check.py INBOARD SECONDS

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

from served import KEY, Served, serve

CLIENTS = 32
ALLOWED_GROWTH = 1.15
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
    body = json.dumps({key: messages, "stream": stream, "max_tokens": dice.randint(1, 24), "ignore_eos": True})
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


def still_held(server: Served) -> dict[str, str]:
    with connect(server) as connection:
        connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {KEY}"})
        text = connection.getresponse().read().decode()
    gauges = dict(re.findall(r"^inboard_(\w+) (\S+)$", text, re.MULTILINE))
    names = ["cache_pages_active", "requests_running", "requests_waiting", "http_replies_in_flight"]
    return {name: gauges[name] for name in names if float(gauges[name])}


def megabytes(server: Served) -> float:
    return int(Path(f"/proc/{server.pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def main() -> None:
    seconds = float(sys.argv[2])
    with serve(sys.argv[1]) as server, ThreadPoolExecutor(CLIENTS) as pool:
        deadline = time.monotonic() + seconds
        clients = [pool.submit(client, server, seed, deadline) for seed in range(CLIENTS)]
        # By then the cache has touched its pages.
        time.sleep(seconds / 2)
        halfway = megabytes(server)
        outcomes = sum((future.result() for future in clients), Counter[str]())
        deadline = time.monotonic() + 60
        while held := still_held(server):
            assert time.monotonic() < deadline, held
            time.sleep(0.2)
        end = megabytes(server)
        print(f"{dict(outcomes)}; memory {halfway:.0f} MB halfway and {end:.0f} MB at the end")
        assert outcomes["finished"] and outcomes["left midway"] and end < halfway * ALLOWED_GROWTH


if __name__ == "__main__":
    main()
