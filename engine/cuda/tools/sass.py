#!/usr/bin/env python3
"""Reads the machine code of the hot loops, and fails if one has lost what makes it fast.

ptx.py assemble --keep FOLDER && sass.py FOLDER

The shares that it prints are estimates from instruction counts, not measurements.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ptx import installed, targets

# For each target, the card with the least arithmetic for its bandwidth: processors, GHz and GB/s.
CARDS = {
    86: ("RTX 3090", 82, 1.695, 936),
    89: ("RTX 4090", 128, 2.52, 1008),
    90: ("H100", 132, 1.755, 3000),
    120: ("RTX 5090", 170, 2.407, 1792),
}
SCHEDULERS = 4
# These issue every other cycle.
INTEGER_PIPE = ("LOP3", "SHF", "PRMT", "IADD3", "ISETP", "SEL", "LEA", "F2FP", "I2FP", "MOV")
# Types of fewer bits may be bound by arithmetic, but must be no slower than this one could be.
LEAST_BOUND_BITS = 4.25
# At 16 warps a processor, this is twice what covers an H100's latency.
LEAST_BYTES_IN_FLIGHT = 2048
GROUP_WEIGHTS = 1024
CHUNK_GROUPS = 8


@dataclass(frozen=True)
class Instruction:
    address: int
    opcode: str
    operands: str

    @property
    def target(self) -> int | None:
        found = re.search(r"0x([0-9a-f]+)$", self.operands)
        return int(found[1], 16) if found and self.opcode.startswith("BRA") else None


@dataclass(frozen=True)
class Loop:
    """An innermost loop with tensor-core instructions."""

    usual: list[Instruction]
    # What it jumps over, except at the start of a chunk: the decoding of scales.
    seldom: list[Instruction]

    def opcodes(self, prefix: str) -> list[str]:
        return [each.opcode for each in self.usual if each.opcode.startswith(prefix)]

    def cost(self, groups: int, counted: Callable[[Instruction], bool]) -> float:
        return sum(map(counted, self.usual)) + sum(map(counted, self.seldom)) * groups / CHUNK_GROUPS


def disassemble(cubin: Path) -> dict[str, list[Instruction]]:
    command = [installed("nvidia-cuda-cuobjdump", "nvidia/cu13/bin/cuobjdump"), "-sass", str(cubin)]
    nvdisasm = Path(installed("nvidia-cuda-nvdisasm", "nvidia/cu13/bin/nvdisasm"))
    text = subprocess.check_output(command, env={"PATH": str(nvdisasm.parent)}, text=True)
    pattern = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?([A-Z][\w.]*) *([^;]*?) *;")
    return {
        function.split()[0]: [Instruction(int(at, 16), *rest) for at, *rest in pattern.findall(function)]
        for function in text.split("Function : ")[1:]
    }


def has(code: list[Instruction], prefix: str) -> bool:
    return any(each.opcode.startswith(prefix) for each in code)


def loops(code: list[Instruction]) -> Iterator[Loop]:
    def span(first: int, end: int) -> list[Instruction]:
        return code[first // 16 : end // 16]

    last_end = -1
    for jump in code:
        if jump.target is None or not last_end < jump.target < jump.address:
            continue
        body = span(jump.target, jump.address + 16)
        if not has(body, "HMMA"):
            continue
        last_end = jump.address
        skips = (span(each.address + 16, each.target) for each in body if each.target is not None)
        seldom = next((skip for skip in skips if has(skip, "STS") and not has(skip, "HMMA")), [])
        yield Loop([each for each in body if each not in seldom], seldom)


def shared_words(code: list[Instruction]) -> int:
    """A load into RZ only orders the copies around it."""
    loads = [
        each for each in code if each.opcode.split(".")[0] == "LDS" and not each.operands.startswith("RZ")
    ]
    return sum(4 if ".128" in each.opcode else 2 if ".64" in each.opcode else 1 for each in loads)


def streaming_faults(loop: Loop) -> Iterator[str]:
    copies = loop.opcodes("LDGSTS")
    if not copies or not all(".128" in opcode for opcode in copies):
        yield "does not fetch with asynchronous copies of 16 bytes"
    if has(loop.usual, "LDL") or has(loop.usual, "STL"):
        yield "spills"


def step_faults(loop: Loop, target: int, report: list[str]) -> Iterator[str]:
    """The loop takes two groups. What it reads from shared memory tells their type."""
    code_bits = shared_words(loop.usual) // 2 - (4 if loop.seldom else 0)
    bits = code_bits + shared_words(loop.seldom) / CHUNK_GROUPS
    _, processors, gigahertz, gigabytes = CARDS[target]
    slots_a_byte = processors * SCHEDULERS * gigahertz / gigabytes
    issued = loop.cost(2, lambda _: True)
    integer = loop.cost(2, lambda each: each.opcode.split(".")[0] in INTEGER_PIPE)
    loop_bytes = 2 * GROUP_WEIGHTS * bits / 8
    shares = [slots / (loop_bytes * slots_a_byte) for slots in (issued, 2 * integer)]
    waits = [int(each.operands.split("0x")[1], 16) for each in loop.usual if each.opcode == "DEPBAR.LE"]
    in_flight = (min(waits, default=-1) + 1) * GROUP_WEIGHTS * code_bits // 8

    name = f"{bits:5.2f} bits" + (", codebook" if code_bits == 4 and loop.opcodes("PRMT") else "")
    a_weight = issued * 32 / (2 * GROUP_WEIGHTS)
    report.append(f"  {name:22}{a_weight:10.2f}{shares[0]:8.0%}{shares[1]:9.0%}{in_flight:11}")
    if max(shares) * min(1, bits / LEAST_BOUND_BITS) > 1:
        yield f"is bound by arithmetic for {name.strip()}"
    if in_flight < LEAST_BYTES_IN_FLIGHT * min(1, bits / LEAST_BOUND_BITS):
        yield f"has only {in_flight} bytes in flight for {name.strip()}"
    if not all(".128" in opcode for opcode in loop.opcodes("LDG.")):
        yield "loads its inputs in pieces of under 16 bytes"


def crowding_faults(loop: Loop, groups: int, most: float) -> Iterator[str]:
    each_product = loop.cost(groups, lambda _: True) / len(loop.opcodes("HMMA"))
    if each_product > most:
        yield f"issues {each_product:.1f} instructions for each on the tensor cores, where {most} are allowed"


def check(folder: Path, target: int) -> Iterator[str]:
    # Module, kernel, its number of loops, and the instructions allowed for each on the tensor cores.
    kernels: list[tuple[str, str, int, float | None]] = [
        ("step_matmul", "step_matmul_8", 16, None),
        ("step_matmul", "step_matmul_16", 16, None),
        ("tiled_matmul", "tiled_matmul_128", 16, 5),
        ("attention", "attend_f16_256", 3, 6),
        ("attention", "attend_q8_256", 3, 7),
        ("delta_chunked", "delta_scan", 1, 6),
    ]
    architecture = "80" if target < 90 else "90"
    kernels = [kernel for kernel in kernels if str(target) in targets(kernel[0], architecture)]
    names = {module for module, *_ in kernels}
    modules = {module: disassemble(folder / f"{module}.sm_{target}.cubin") for module in names}
    for module, kernel, count, most in kernels:
        found, report = list(loops(modules[module][kernel])), list[str]()
        faults = [] if len(found) == count else [f"has {len(found)} loops on the tensor cores, not {count}"]
        fullest = max((len(loop.opcodes("HMMA")) for loop in found), default=0)
        for loop in found:
            faults += streaming_faults(loop)
            if most is None:
                faults += step_faults(loop, target, report)
            # Attention's other loops serve a few queries, which leave the tensor cores idle anyway.
            elif len(loop.opcodes("HMMA")) == fullest:
                faults += crowding_faults(loop, 1, most)
        if report:
            print(f"{kernel}, estimated for an {CARDS[target][0]} at its full bandwidth")
            print(f"  {'':22}{'a weight':>10}{'issue':>8}{'integer':>9}{'in flight':>11}")
            print(*sorted(report), sep="\n")
        yield from (f"{kernel} for sm_{target} {fault}" for fault in faults)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", type=int, choices=CARDS, action="append", help="by default all")
    arguments = parser.parse_args()
    faults = [fault for target in arguments.target or CARDS for fault in check(arguments.folder, target)]
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
