#!/usr/bin/env python3
"""check_fragments.py LIBCUDA: holds the emulator's tensor-core fragments to the layouts in CUTLASS's headers.

A twin that misreads a fragment would hide a kernel that misreads it the same way.
"""

import ctypes
import re
import sys
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path

ATOMS = Path(str(distribution("nvidia-cutlass").locate_file("cutlass_library/source/include/cute/atom")))
SOURCE = (ATOMS / "mma_traits_sm80.hpp").read_text() + (ATOMS / "copy_traits_sm75.hpp").read_text()


def layout(name: str, instruction: str | None = None) -> Callable[[int, int], int]:
    """A CuTe layout, as a function from lane and element to offset."""
    start = SOURCE.index(f"_Traits<{instruction}>\n{{") if instruction else 0
    definition = re.findall(rf"using {name}\s*=\s*([^;]*);", SOURCE[start:])[0]
    if not definition.startswith("Layout"):
        return layout(definition)
    numbers = [int(number) for number in re.findall(r"_(\d+)", definition)]
    sizes, strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]

    def offset(lane: int, element: int) -> int:
        index, total = lane + 32 * element, 0
        for size, stride in zip(sizes, strides, strict=True):
            index, coordinate = divmod(index, size)
            total += coordinate * stride
        return total

    return offset


def main() -> None:
    emulator = ctypes.CDLL(sys.argv[1])
    # (instruction, operand, elements a register, lane, element, row, column)
    expected = []
    for instruction, packed in (("SM80_16x8x16_F16F16F16F16_TN", 2), ("SM80_16x8x8_F32TF32TF32F32_TN", 1)):
        for operand, elements, rows in (("A", 4 * packed, 16), ("B", 2 * packed, 8), ("C", 4, 16)):
            offset = layout(f"{operand}Layout", instruction)
            for lane in range(32):
                for element in range(elements):
                    column, row = divmod(offset(lane, element), rows)
                    expected.append((instruction, operand, packed, lane, element, row, column))
    for instruction, operand in (("SM75_U32x4_LDSM_N", "N"), ("SM75_U16x8_LDSM_T", "T")):
        bit = layout("DstLayout", instruction)
        for lane in range(32):
            for element in range(8):
                row, column = divmod(bit(lane, 16 * element) // 16, 8)
                expected.append((instruction, operand, 2, lane, element, row, column))

    for instruction, operand, packed, lane, element, row, column in expected:
        if emulator.fragment_place(ord(operand), packed, lane, element) != 256 * row + column:
            sys.exit(
                f"{instruction} {operand}: element {element} of lane {lane} belongs at ({row}, {column})"
            )
    print(f"{len(expected)} fragment positions agree with CUTLASS")


if __name__ == "__main__":
    main()
