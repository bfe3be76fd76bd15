"""Measures how the compiler's time and memory grow with the size of its input, and prints a Markdown table.

python3 scripts/scaling.py [--bin target/release] [--ops 1000 10000 100000] [--kinds arithmetic ...]
"""

import argparse
import os
import resource
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

TYPES = """\
!array = memref<?xf32>
!view = memref<?xf32, strided<[?], offset: ?>>
!tile = memref<128xf32, strided<[?], offset: ?>>
!shared = memref<128xf32, #gpu.address_space<workgroup>>
!reversed = memref<128xf32, strided<[?], offset: ?>, #gpu.address_space<workgroup>>
!v = vector<128xf32>
"""

# Gives the lines, one op in each, that make `%v{i + 1}` from `%v{i}`.
Step = Callable[[int], list[str]]


def tile(name: str, of: str, number: str, ty: str = "!array") -> str:
    return f'{name} = "mgpu.index"({of}, {number}) {{dims = #mgpu.dims<tile>}} : ({ty}, index) -> !tile'


def arithmetic(i: int) -> list[str]:
    return [f"%p{i} = arith.mulf %v{i}, %v{i} : !v", f"%v{i + 1} = arith.subf %p{i}, %v0 : !v"]


def accesses(i: int) -> list[str]:
    return [
        f"%i{i} = arith.constant {i} : index",
        tile(f"%from{i}", "%x", f"%i{i}"),
        tile(f"%to{i}", "%y", f"%i{i}"),
        f'%l{i} = "mgpu.load"(%from{i}) : (!tile) -> !v',
        f"%v{i + 1} = arith.addf %v{i}, %l{i} : !v",
        f'"mgpu.store"(%v{i + 1}, %to{i}) : (!v, !tile) -> ()',
    ]


def views(i: int) -> list[str]:
    """One chain of views runs through the kernel, and every hundredth is read."""
    source, ty = (f"%s{i - 1}_99", "!view") if i else ("%x", "!array")
    lines = []
    for j in range(100):
        lines.append(
            f'%s{i}_{j} = "mgpu.index"({source}, %c1, %c1, %n) {{dims = #mgpu.dims<slice>}}'
            f" : ({ty}, index, index, index) -> !view"
        )
        source, ty = f"%s{i}_{j}", "!view"
    return [
        *lines,
        tile(f"%t{i}", source, "%c0", ty),
        f'%l{i} = "mgpu.load"(%t{i}, %zero) : (!tile, f32) -> !v',
        f"%v{i + 1} = arith.addf %v{i}, %l{i} : !v",
    ]


def shared(i: int) -> list[str]:
    """Each buffer is read backwards, which takes a barrier."""
    return [
        f'%b{i} = "mgpu.alloc"() : () -> !shared',
        f'"mgpu.store"(%v{i}, %b{i}) : (!v, !shared) -> ()',
        f'%r{i} = "mgpu.index"(%b{i}, %last, %back) {{dims = #mgpu.dims<slice>}} : (!shared, index, index) -> !reversed',
        f'%v{i + 1} = "mgpu.load"(%r{i}) : (!reversed) -> !v',
    ]


def copies(i: int) -> list[str]:
    """Through TMA, in and out."""
    return [
        f"%i{i} = arith.constant {i} : index",
        tile(f"%from{i}", "%x", f"%i{i}"),
        tile(f"%to{i}", "%y", f"%i{i}"),
        f'%b{i} = "mgpu.alloc"() : () -> !shared',
        f'"mgpu.copy"(%from{i}, %b{i}, %zero) : (!tile, !shared, f32) -> ()',
        f'%l{i} = "mgpu.load"(%b{i}) : (!shared) -> !v',
        f"%v{i + 1} = arith.addf %v{i}, %l{i} : !v",
        f'"mgpu.copy"(%b{i}, %to{i}) {{clip}} : (!shared, !tile) -> ()',
    ]


def reductions(i: int) -> list[str]:
    return [
        f"%s{i} = vector.reduction <add>, %v{i} : !v into f32",
        f"%b{i} = vector.broadcast %s{i} : f32 to !v",
        f"%v{i + 1} = arith.subf %v{i}, %b{i} : !v",
    ]


def control(i: int) -> list[str]:
    return [
        f"%f{i} = scf.for %i = %c0 to %n step %c1 iter_args(%a = %v{i}) -> !v {{",
        "%p = arith.mulf %a, %a : !v",
        "scf.yield %p : !v }",
        f"%i{i} = arith.constant {i} : index",
        f"%is{i} = arith.cmpi ne, %block, %i{i} : index",
        f"%v{i + 1} = scf.if %is{i} -> !v {{",
        f"%p = arith.subf %f{i}, %v0 : !v",
        "scf.yield %p : !v } else {",
        f"scf.yield %v{i} : !v }}",
    ]


def kernel(name: str, step: Step, ops: int) -> Iterator[str]:
    steps = max(1, (ops - 12) // len(step(0)))
    yield f'func.func @{name}(%x: !array, %y: !array, %n: index) attributes {{mgpu.semantics = "warpgroup"}} {{'
    for constant, value in {"c0": 0, "c1": 1, "last": 127, "back": -1}.items():
        yield f"%{constant} = arith.constant {value} : index"
    yield "%zero = arith.constant 0.0 : f32"
    yield "%block = gpu.block_id x"
    yield tile("%from", "%x", "%block")
    yield '%v0 = "mgpu.load"(%from) : (!tile) -> !v'
    for i in range(steps):
        yield from step(i)
    yield tile("%to", "%y", "%block")
    yield f'"mgpu.store"(%v{steps}, %to) : (!v, !tile) -> ()'
    yield "return }"


STEPS = {step.__name__: step for step in (arithmetic, accesses, views, shared, copies, reductions, control)}
KINDS = [*STEPS, "kernels"]


def module(kind: str, ops: int) -> str:
    if kind == "kernels":
        lines = [line for i in range(max(1, ops // 100)) for line in kernel(f"k{i}", arithmetic, 100)]
    else:
        lines = list(kernel(kind, STEPS[kind], ops))
    return TYPES + "\n".join(lines) + "\n"


def measure(command: list[str | Path], cpu_limit: int) -> str:
    """The CPU time and the peak resident memory of one run."""
    with subprocess.Popen([*command, "-o", os.devnull], stderr=subprocess.PIPE, text=True) as process:
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (cpu_limit, cpu_limit))
        said = process.stderr.read() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime
    if status == 0:
        return f"{seconds:.2f} s, {usage.ru_maxrss >> 10} MiB"
    if os.WIFSIGNALED(status) and seconds > cpu_limit / 2:
        return f"over {cpu_limit} s"
    raise SystemExit(f"{command} failed:\n{said}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("target/release"), help="the folder of mgpu")
    parser.add_argument("--ops", type=int, nargs="+", default=[1_000, 10_000, 100_000])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--cpu-limit", type=int, default=300, help="seconds for one run")
    parser.add_argument("--print", action="store_true", help="print the modules instead of compiling them")
    flags = parser.parse_args()
    if flags.print:
        print("// -----\n".join(module(kind, ops) for kind in flags.kinds for ops in flags.ops), end="")
        return
    print("| kind |", " | ".join(f"{ops:,} ops" for ops in flags.ops), "|")
    print("|---" * (1 + len(flags.ops)) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for kind in flags.kinds:
            files = [Path(folder) / f"{kind}_{ops}.mlir" for ops in flags.ops]
            for file, ops in zip(files, flags.ops, strict=True):
                file.write_text(module(kind, ops))
            cells = [measure([flags.bin / "mgpu", "compile", "--emit", "ptx", file], flags.cpu_limit) for file in files]
            print(f"| {kind} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
