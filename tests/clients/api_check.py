"""Usage: api_check.py INBOARD API_REQUESTS.jsonl

The official clients validate every answer against their own types.
"""

import json
import re
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

import anthropic
import openai
import pydantic
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from served import CONTEXT, KEY, MODEL, Served, serve

QUESTION: Any = [{"role": "user", "content": "What is the capital of France?"}]
SCHEMA: Any = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
TOO_LONG = "one two three four " * CONTEXT


class Verdict(pydantic.BaseModel):
    is_in_europe: bool


def send(server: Served, path: str, body: str | None) -> tuple[int, str]:
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
    request = urllib.request.Request(server.root + path, body.encode() if body else None, headers)
    try:
        with urllib.request.urlopen(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def check_rows(server: Served, rows: Path) -> None:
    answers = {}
    for row in map(json.loads, rows.read_text().splitlines()):
        body = row["body"] if isinstance(row["body"], str | None) else json.dumps(row["body"])
        body = body and body.replace("MODEL", MODEL).replace("FILL_CONTEXT", TOO_LONG)
        status, text = send(server, row["path"], body)
        assert status == row["expect_status"], (row["name"], status, text)
        assert status == 200 or {"message", "type"} <= json.loads(text)["error"].keys(), text
        answers[row["name"]] = text

    *_, reason, usage, done = re.findall(r"^data: (.*)$", answers["stream-with-usage"], re.MULTILINE)
    assert json.loads(reason)["choices"][0]["finish_reason"] and done == "[DONE]"
    assert json.loads(usage)["choices"] == [] and json.loads(usage)["usage"]["completion_tokens"] <= 16
    [call] = json.loads(answers["named-tool-choice"])["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "read_file" and "path" in json.loads(call["function"]["arguments"])
    for name, words in {
        "list-models": [f'"max_model_len":{CONTEXT}'],
        "unknown-role": ["messages[0]", "narrator"],
        "temperature-negative": ["temperature", "0"],
        "max-tokens-wrong-type": ["max_tokens"],
        "tool-choice-not-offered": ["delete_file"],
        "image-unreadable": ["image"],
        "prompt-beyond-context": ["context_length_exceeded", "n_prompt_tokens", str(CONTEXT)],
        "path-doubled": ["/v1/v1/chat/completions"],
    }.items():
        assert all(word in answers[name] for word in words), answers[name]


def check_chat(client: openai.OpenAI) -> None:
    greedy: Any = {"model": MODEL, "messages": QUESTION, "temperature": 0, "max_tokens": 12, "logprobs": True}
    whole = client.chat.completions.create(**greedy, top_logprobs=2).choices[0]
    assert "Paris" in whole.message.content
    tokens = whole.logprobs.content
    assert all(token.top_logprobs[0].token == token.token for token in tokens)
    *chunks, last = client.chat.completions.create(
        **greedy, stream=True, stream_options={"include_usage": True}
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.message.content
    assert last.usage.prompt_tokens_details.cached_tokens > 0

    sampled: Any = {
        "model": MODEL,
        "messages": QUESTION,
        "temperature": 2,
        "max_tokens": 6,
        "seed": 1,
        "n": 2,
    }
    first, again = (
        [c.message.content for c in client.chat.completions.create(**sampled).choices] for _ in "12"
    )
    assert first == again and len(first) == 2
    stopped = client.chat.completions.create(**greedy, stop="Paris").choices[0]
    assert (stopped.finish_reason, "Paris" in stopped.message.content) == ("stop", False)
    parsed = client.chat.completions.parse(
        model=MODEL, messages=QUESTION, response_format=Verdict, temperature=0
    )
    assert isinstance(parsed.choices[0].message.parsed, Verdict)

    tool: Any = {"type": "function", "function": {"name": "visit", "parameters": SCHEMA, "strict": True}}
    with client.chat.completions.stream(
        model=MODEL,
        messages=QUESTION,
        tools=[tool],
        tool_choice="required",
        parallel_tool_calls=False,
        temperature=0,
    ) as stream:
        [call] = stream.get_final_completion().choices[0].message.tool_calls or []
    assert json.loads(call.function.arguments)["city"] in ("Paris", "Rome")

    text = client.completions.create(
        model=MODEL, prompt="one, two, three,", max_tokens=2, temperature=0, logprobs=1
    )
    assert "four" in text.choices[0].text
    assert client.models.retrieve(client.models.list().data[0].id).object == "model"


def check_responses(client: openai.OpenAI) -> None:
    greedy: Any = {"model": MODEL, "temperature": 0}
    assert "Paris" in client.responses.create(**greedy, input=QUESTION, max_output_tokens=16).output_text
    with client.responses.stream(**greedy, input=QUESTION, text_format=Verdict) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Verdict)

    tools: Any = [{"type": "function", "name": "visit", "parameters": SCHEMA, "strict": True}]
    with client.responses.stream(
        **greedy, input=QUESTION, tools=tools, tool_choice="required", parallel_tool_calls=False
    ) as stream:
        call: Any = stream.get_final_response().output[-1]
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "It is sunny."}
    history: Any = [*QUESTION, call.model_dump(), result]
    following: Any = client.responses.create(**greedy, input=history, tools=tools, max_output_tokens=4)
    assert following.usage.input_tokens_details.cached_tokens > 0


def check_anthropic(client: anthropic.Anthropic) -> None:
    greedy: Any = {"model": MODEL, "extra_body": {"temperature": 0}}
    message = client.messages.create(**greedy, messages=QUESTION, max_tokens=12)
    assert "Paris" in message.content[0].text
    counted = client.messages.count_tokens(model=MODEL, messages=QUESTION).input_tokens
    assert counted == message.usage.input_tokens + message.usage.cache_read_input_tokens
    with client.messages.stream(**greedy, messages=QUESTION, max_tokens=12) as stream:
        assert stream.get_final_text() == message.content[0].text

    tools: Any = [{"name": "visit", "input_schema": SCHEMA}]
    choice: Any = {"type": "tool", "name": "visit", "disable_parallel_tool_use": True}
    with client.messages.stream(
        **greedy, messages=QUESTION, max_tokens=99, tools=tools, tool_choice=choice
    ) as stream:
        reply: Any = stream.get_final_message()
    assert reply.stop_reason == "tool_use" and reply.content[-1].input["city"] in ("Paris", "Rome")
    result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "It is sunny."}
    history: Any = [
        *QUESTION,
        {"role": "assistant", "content": reply.content},
        {"role": "user", "content": [result]},
    ]
    following: Any = client.messages.create(**greedy, messages=history, max_tokens=4, tools=tools)
    assert following.usage.cache_read_input_tokens > 0
    assert client.models.list().data[0].max_input_tokens == CONTEXT

    try:
        client.messages.create(model=MODEL, messages=[{"role": "user", "content": TOO_LONG}], max_tokens=1)
    except anthropic.BadRequestError as error:
        assert "prompt is too long" in error.message
    else:
        raise AssertionError("a prompt beyond the context was accepted")


def main() -> None:
    with serve(sys.argv[1]) as server:
        strict: Any = {"api_key": KEY, "max_retries": 0, "_strict_response_validation": True}
        client = openai.OpenAI(base_url=f"{server.root}/v1", **strict)
        check_chat(client)
        check_responses(client)
        check_anthropic(anthropic.Anthropic(base_url=server.root, **strict))
        check_rows(server, Path(sys.argv[2]))
        families = text_string_to_metric_families(send(server, "/metrics", None)[1])  # type: ignore[no-untyped-call]
        assert {family.name: family for family in families}["inboard_cached_tokens"].samples[0].value > 0
        assert "France" not in server.log.read_text(), "a prompt was logged"


if __name__ == "__main__":
    main()
