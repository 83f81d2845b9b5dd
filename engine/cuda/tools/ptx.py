#!/usr/bin/env python3
"""Compiles the kernels to the PTX that is checked in, and checks it. No GPU is needed.

ptx.py write [MODULE...]       regenerate ptx/
ptx.py check [MODULE...]       fail if ptx/ is not what the sources compile to
ptx.py assemble [MODULE...]    fail if it spills or uses local memory on any target
"""

import argparse
import ctypes
import gzip
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

CRATE = Path(__file__).resolve().parent.parent
# The PTX that each family of cards loads.
TARGETS = {"80": ("80", "86", "89"), "90": ("90", "120"), "90a": ("90a",)}


def architectures(module: str) -> tuple[str, ...]:
    return ("90a",) if module.startswith("warpgroup_") else ("80", "90")


def targets(module: str, architecture: str) -> list[str]:
    """sm_90 loads warpgroup_matmul in the place of tiled_matmul."""
    return [target for target in TARGETS[architecture] if (module, target) != ("tiled_matmul", "90")]


def installed(package: str, path: str) -> str:
    return str(distribution(package).locate_file(path))


def compile_module(module: str, architecture: str) -> bytes:
    folder = installed("nvidia-cuda-nvrtc-cu12", "nvidia/cuda_nvrtc/lib")
    ctypes.CDLL(f"{folder}/libnvrtc-builtins.so.12.1")
    nvrtc = ctypes.CDLL(f"{folder}/libnvrtc.so.12")
    source = CRATE / "kernels" / f"{module}.cu"
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None)
    # Without contraction, only an explicit fmaf fuses. Two variants of a kernel then round alike.
    flags = [
        f"-arch=compute_{architecture}",
        "-std=c++17",
        "-default-device",
        "-fmad=false",
        f"-I{source.parent}",
    ]
    options = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
    failed = nvrtc.nvrtcCompileProgram(program, len(flags), options)

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value

    log = fetch("ProgramLog").decode()
    if failed or log:
        sys.exit(log)
    return fetch("PTX")


def stored(module: str, architecture: str) -> Path:
    return CRATE / "ptx" / f"{module}.{architecture}.ptx.gz"


def assemble(module: str, architecture: str, target: str, folder: Path) -> bool:
    ptx = folder / f"{module}.sm_{target}.ptx"
    ptx.write_bytes(gzip.decompress(stored(module, architecture).read_bytes()))
    ptxas = installed("nvidia-cuda-nvcc", "nvidia/cu13/bin/ptxas")
    strict = ["--warn-on-spills", "--warn-on-local-memory-usage", "--warning-as-error"]
    command = [ptxas, f"-arch=sm_{target}", *strict, str(ptx), "-o", str(ptx.with_suffix(".cubin"))]
    result = subprocess.run(command, check=False, stderr=subprocess.PIPE, text=True)
    sys.stderr.write(result.stderr)
    # That it has made asynchronous products wait for each other is only a remark to the assembler.
    return result.returncode == 0 and "Performance Loss" not in result.stderr


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["write", "check", "assemble"])
    parser.add_argument("modules", nargs="*")
    parser.add_argument("--keep", type=Path, help="a folder for the cubins, to read with cuobjdump -sass")
    arguments = parser.parse_args()
    modules = arguments.modules or sorted(source.stem for source in (CRATE / "kernels").glob("*.cu"))
    builds = [(module, architecture) for module in modules for architecture in architectures(module)]

    if arguments.action == "assemble":
        with (
            tempfile.TemporaryDirectory() as scratch,
            ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
        ):
            folder = arguments.keep or Path(scratch)
            jobs = [
                pool.submit(assemble, *build, target, folder)
                for build in builds
                for target in targets(*build)
            ]
            if not all(job.result() for job in jobs):
                sys.exit("some kernels do not assemble cleanly")
        return
    for build in builds:
        ptx, path = compile_module(*build), stored(*build)
        if path.exists() and gzip.decompress(path.read_bytes()) == ptx:
            continue
        if arguments.action == "check":
            sys.exit(f"{path.name} is stale: run engine/cuda/tools/ptx.py write")
        path.write_bytes(gzip.compress(ptx, mtime=0))


if __name__ == "__main__":
    main()
