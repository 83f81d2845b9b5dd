"""Large requests and long replies, over HTTP."""

import json
from collections.abc import Callable, Iterator
from functools import partial

from . import texts
from .rig import Case, Json, Rig

CHAT = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "Go on."}]
# Without a least length, the token that opens the string may close it too.
TEXT = {"type": "string", "minLength": 40}
TEXT_SCHEMA = {"type": "object", "properties": {"text": TEXT}, "required": ["text"]}


def tools(count: int) -> list[Json]:
    def tool(name: str) -> Json:
        properties = {
            "text": {"type": "string", "description": texts.prose(60)},
            "limit": {"type": "integer", "minimum": 1},
            "mode": {"type": "string", "enum": ["fast", "exact", texts.one_word(6)]},
            "paths": {"type": "array", "items": {"type": "string"}},
        }
        parameters = TEXT_SCHEMA | {"properties": properties}
        return {"name": name, "description": texts.prose(100), "parameters": parameters}

    return [tool(f"tool_{index}") for index in range(count)]


def chat_tools(count: int) -> list[Json]:
    return [{"type": "function", "function": tool} for tool in tools(count)]


def rounds(messages: int) -> Iterator[tuple[str, str, Json, str, str]]:
    """A question, a call's id and arguments, its result and the answer: four messages."""
    for index in range(messages // 4):
        yield texts.prose(200), f"call_{index}", {"text": texts.prose(60)}, texts.code(800), texts.prose(300)


def chat_history(messages: int) -> Json:
    history: list[Json] = []
    for question, call, arguments, result, answer in rounds(messages):
        function = {"name": "tool_0", "arguments": json.dumps(arguments)}
        history += [
            {"role": "user", "content": question},
            {"role": "assistant", "tool_calls": [{"id": call, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": call, "content": result},
            {"role": "assistant", "content": answer},
        ]
    return {"messages": history + QUESTION, "tools": chat_tools(20), "max_tokens": 1}


def responses_history(messages: int) -> Json:
    history: list[Json] = []
    for question, call, arguments, result, answer in rounds(messages):
        history += [
            {"role": "user", "content": question},
            {"type": "function_call", "call_id": call, "name": "tool_0", "arguments": json.dumps(arguments)},
            {"type": "function_call_output", "call_id": call, "output": result},
            {"role": "assistant", "content": answer},
        ]
    offered = [{"type": "function"} | tool for tool in tools(20)]
    return {"input": history + QUESTION, "tools": offered, "max_output_tokens": 1}


def anthropic_history(messages: int) -> Json:
    history: list[Json] = []
    for question, call, arguments, result, answer in rounds(messages):
        use = {"type": "tool_use", "id": call, "name": "tool_0", "input": arguments}
        history += [
            {"role": "user", "content": question},
            {"role": "assistant", "content": [use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": result}]},
            {"role": "assistant", "content": answer},
        ]
    offered = [{"input_schema": tool.pop("parameters")} | tool for tool in tools(20)]
    return {"messages": history + QUESTION, "tools": offered, "max_tokens": 1}


def answer_in(schema: Json, tokens: int) -> Json:
    response_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return reply(tokens) | {"response_format": response_format, "enable_thinking": False}


def reply(tokens: int) -> Json:
    """The model thinks for all of it."""
    return {"messages": QUESTION, "max_tokens": tokens, "stream": True}


def call(tokens: int, offered: int = 1) -> Json:
    return reply(tokens) | {"tools": chat_tools(offered), "tool_choice": "required", "enable_thinking": False}


def long_call(tokens: int) -> Json:
    return call(tokens) | {
        "tools": [{"type": "function", "function": {"name": "say", "parameters": TEXT_SCHEMA}}]
    }


def records(properties: int) -> Json:
    kinds = [
        {"type": "integer"},
        {"type": "boolean"},
        {"type": "string", "maxLength": 20},
        {"enum": ["on", "off"]},
    ]
    fields = {texts.one_word(10): kinds[index % len(kinds)] for index in range(properties)}
    record = {"type": "object", "properties": fields, "required": list(fields)[::2]}
    return {"type": "array", "items": record, "minItems": 100}


def choices(options: int) -> Json:
    """The model never draws what this allows, so each token is drawn again under a mask."""
    items = {"enum": [texts.one_word(12) for _ in range(options)]}
    return {"type": "array", "items": items, "minItems": 1000}


def cases(rig: Rig) -> Iterator[Case]:
    def tokenize(text: Callable[[int], str], size: int) -> float:
        return rig.post("/tokenize", {"content": text(size)}, '"count"').accepted

    def first(route: str, history: Callable[[int], Json], size: int) -> float:
        return rig.post(route, history(size) | {"stream": True}, "data:").accepted

    def repeated(route: str, history: Callable[[int], Json], size: int) -> float:
        request = history(size)
        return min(rig.post(route, request, '"usage"').seconds for _ in range(3))

    def compiled(request: Callable[[int], Json], size: int) -> float:
        return rig.post(CHAT, request(size), "[DONE]").accepted

    def streamed(request: Callable[[int], Json], size: int) -> float:
        return rig.post(CHAT, request(size), '"finish_reason":"length"').seconds

    for text in (texts.prose, texts.code, texts.chinese, texts.one_word, texts.spaces, texts.digits):
        yield Case(f"tokenize {text.__name__.replace('_', ' ')}", 10**6, "bytes", partial(tokenize, text))
    apis = {CHAT: chat_history, "/v1/responses": responses_history, "/v1/messages": anthropic_history}
    for route, history in apis.items():
        yield Case(f"{route}, new, to the prompt", 500, "messages", partial(first, route, history))
        yield Case(f"{route}, repeated, in all", 500, "messages", partial(repeated, route, history))

    grammars: list[tuple[str, int, str, Callable[[int], Json]]] = [
        ("a schema", 500, "properties", lambda size: answer_in(records(size), 1)),
        ("an enum", 5000, "options", lambda size: answer_in(choices(size), 1)),
        ("tools", 500, "tools", lambda size: call(1, size)),
    ]
    for name, size, unit, request in grammars:
        yield Case(f"grammar: compile {name}", size, unit, partial(compiled, request))
    replies: list[tuple[str, int, str, Callable[[int], Json]]] = [
        ("grammar: 100 tokens of a schema", 500, "properties", lambda size: answer_in(records(size), 100)),
        ("grammar: 100 tokens of an enum", 5000, "options", lambda size: answer_in(choices(size), 100)),
        ("stream a reply", 3000, "tokens", reply),
        ("stream a JSON string", 3000, "tokens", partial(answer_in, TEXT_SCHEMA)),
        ("stream a call's argument", 3000, "tokens", long_call),
    ]
    for name, size, unit, request in replies:
        yield Case(name, size, unit, partial(streamed, request))
