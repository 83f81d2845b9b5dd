"""Inputs. No two are alike, so that no cache has seen one before."""

import random
import string
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RNG = random.Random(0)
WORDS = " ".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md"))).split()
LINES = [line for file in sorted(ROOT.glob("agent/src/**/*.rs")) for line in file.read_text().splitlines()]


def prose(size: int) -> str:
    return " ".join(RNG.choices(WORDS, k=size // 4 + 1))[:size]


def code(size: int) -> str:
    return "\n".join(RNG.choices(LINES, k=size // 20 + 1))[:size]


def chinese(size: int) -> str:
    letters = [chr(point) for point in range(0x4E00, 0x5600)] + list("，。" * 80)
    return "".join(RNG.choices(letters, k=size // 3))


def one_word(size: int) -> str:
    return "".join(RNG.choices(string.ascii_lowercase, k=size))


def digits(size: int) -> str:
    return "".join(RNG.choices(string.digits, k=size))


def spaces(size: int) -> str:
    return " " * (size - RNG.randrange(size // 100 + 1))
