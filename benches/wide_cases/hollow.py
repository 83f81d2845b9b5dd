"""A model with a real vocabulary and template, and layers that cost almost nothing.

Its one layer is a DeltaNet, so a step takes the same time at any depth, and adds nothing to the
residual, so the next token depends on the last alone. It writes random English words without end,
except that a blank line is followed by "Done" and the end of the turn. So it thinks until its
budget is spent, and then answers.
"""

import math
import mmap
import random
import re
import struct
from itertools import pairwise
from pathlib import Path

WIDTH, STATE, ALIGNMENT = 32, 128, 32
F32, Q8_0 = 0, 8
U32, FLOAT, STRING, ARRAY = 4, 6, 8, 9
SCALAR_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
SETTINGS: dict[str, int | float] = {
    "block_count": 1,
    "context_length": 262144,
    "embedding_length": WIDTH,
    "feed_forward_length": WIDTH,
    "attention.head_count": 1,
    "attention.key_length": 64,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "ssm.conv_kernel": 4,
    "ssm.state_size": STATE,
    "ssm.group_count": 1,
    "ssm.time_step_rank": 1,
}
ENDING = ["ĊĊ", "Done", "<|im_end|>"]

Tensor = tuple[str, tuple[int, ...], int, bytes]


class Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.at = data, 0

    def take(self, count: int) -> bytes:
        self.at += count
        return self.data[self.at - count : self.at]

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def strings(self, kind: int) -> list[bytes]:
        """Reads a value, and returns the strings in it."""
        count = 1
        if kind == ARRAY:
            kind, count = self.number(4), self.number(8)
        if kind == STRING:
            return [self.take(self.number(8)) for _ in range(count)]
        self.take(count * SCALAR_BYTES[kind])
        return []


def read_tokenizer(source: Path) -> tuple[list[bytes], list[str]]:
    """The tokenizer's entries as the file has them, and the tokens."""
    entries, tokens = [], []
    with source.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        reader = Reader(data)
        if reader.take(16)[:4] != b"GGUF":
            raise SystemExit(f"{source} is not a GGUF file")
        for _ in range(reader.number(8)):
            start, [key] = reader.at, reader.strings(STRING)
            strings = reader.strings(reader.number(4))
            if key.startswith(b"tokenizer."):
                entries.append(data[start : reader.at])
            if key == b"tokenizer.ggml.tokens":
                tokens = [token.decode() for token in strings]
    if "<think>" not in tokens:
        raise SystemExit(f"{source} is not a model of Qwen3.5 or later")
    return entries, tokens


def token_matrices(tokens: list[str]) -> tuple[bytes, bytes]:
    """A column asks for a word, one for each token of the ending, and the rest make the word vary."""
    rng, scale = random.Random(0), struct.pack("<e", 1 / 32)
    small = bytes((byte % 32 - 16) % 256 for byte in range(256))
    word, noise = re.compile("Ġ[a-z]{2,}").fullmatch, WIDTH - len(ENDING)
    inputs = [scale + b"\x7f\0\0" + rng.randbytes(noise) for _ in tokens]
    outputs = [
        scale + (b"\x7f\0\0" if word(token) else b"\x81\0\0") + rng.randbytes(noise).translate(small)
        for token in tokens
    ]
    for column, (token, following) in enumerate(pairwise(ENDING), 1):
        link = bytes(127 * (index == column) for index in range(WIDTH))
        inputs[tokens.index(token)] = scale + link
        outputs[tokens.index(following)] = scale + b"\x81" + link[1:]
    return b"".join(inputs), b"".join(outputs)


def tensors(tokens: list[str]) -> list[Tensor]:
    def floats(name: str, value: float, *shape: int) -> Tensor:
        return name, shape, F32, struct.pack("<f", value) * math.prod(shape)

    def zeros(name: str, *shape: int) -> Tensor:
        return f"blk.0.{name}.weight", shape, Q8_0, bytes(math.prod(shape) // 32 * 34)

    inputs, outputs = token_matrices(tokens)
    return [
        ("token_embd.weight", (WIDTH, len(tokens)), Q8_0, inputs),
        ("output.weight", (WIDTH, len(tokens)), Q8_0, outputs),
        floats("output_norm.weight", 1, WIDTH),
        floats("blk.0.attn_norm.weight", 1, WIDTH),
        floats("blk.0.post_attention_norm.weight", 1, WIDTH),
        floats("blk.0.ssm_norm.weight", 1, STATE),
        floats("blk.0.ssm_conv1d.weight", 0, 4, 3 * STATE),
        floats("blk.0.ssm_a", -1, 1),
        floats("blk.0.ssm_dt.bias", 0, 1),
        zeros("attn_qkv", WIDTH, 3 * STATE),
        zeros("attn_gate", WIDTH, STATE),
        zeros("ssm_out", STATE, WIDTH),
        *(zeros(name, WIDTH, 1) for name in ("ssm_alpha", "ssm_beta")),
        *(zeros(name, WIDTH, WIDTH) for name in ("ffn_gate", "ffn_up", "ffn_down")),
    ]


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def write(source: Path, target: Path) -> None:
    entries, tokens = read_tokenizer(source)
    entries.append(string("general.architecture") + struct.pack("<I", STRING) + string("qwen35"))
    for key, value in SETTINGS.items():
        packed = struct.pack("<II", U32, value) if type(value) is int else struct.pack("<If", FLOAT, value)
        entries.append(string(f"qwen35.{key}") + packed)
    index, body = [], b""
    for name, shape, kind, data in tensors(tokens):
        index.append(string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, len(body)))
        body += padded(data)
    header = b"".join([b"GGUF", struct.pack("<IQQ", 3, len(index), len(entries)), *entries, *index])
    target.write_bytes(padded(header) + body)
