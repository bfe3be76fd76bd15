# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Chains of warp reductions on every lane of the chip: `mgpu.redux` against a tree of five shuffles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import mgpu
import torch
from row import Bench, Row
from torch import Tensor

THREADS = 256
# Links in one trip of the loop.
UNROLL = 16


@dataclass(frozen=True)
class Chain:
    """Each link is `value = reduce(mix(x, value))`, which keeps the lanes' operands different."""

    title: str
    element: str
    kind: str
    combine: str
    mix: str
    dtype: torch.dtype
    link: Callable[[Tensor, Tensor], Tensor]


CHAINS = [
    Chain("i8 add", "i8", "add", "addi", "xori", torch.int8, lambda x, v: (x ^ v).sum(1, True, dtype=torch.int8)),
    Chain("f32 max", "f32", "maxnumf", "maxnumf", "subf", torch.float32, lambda x, v: (x - v).amax(1, True)),
    Chain("i64 max", "i64", "maxsi", "maxsi", "xori", torch.int64, lambda x, v: (x ^ v).amax(1, True)),
]


def by_redux(chain: Chain, i: int) -> str:
    t = chain.element
    return f'%v{i + 1} = "mgpu.redux"(%t{i}_0) {{kind = #vector.kind<{chain.kind}>}} : ({t}) -> {t}\n'


def by_shuffles(chain: Chain, i: int) -> str:
    return "".join(
        f"%s{i}_{k}, %valid{i}_{k} = gpu.shuffle xor %t{i}_{k}, %bit{k}, %bit5 : {chain.element}\n"
        f"{f'%v{i + 1}' if k == 4 else f'%t{i}_{k + 1}'} = arith.{chain.combine} %t{i}_{k}, %s{i}_{k} : {chain.element}\n"
        for k in range(5)
    )


@cache
def kernel(chain: Chain, links: int, reduce: Callable[[Chain, int], str]) -> mgpu.Kernel:
    t = chain.element
    bits = "".join(f"%bit{k} = arith.constant {1 << k} : i32\n" for k in range(6))
    trip = "".join(f"%t{i}_0 = arith.{chain.mix} %x, %v{i} : {t}\n{reduce(chain, i)}" for i in range(UNROLL))
    return mgpu.compile(f"""
        !all = memref<?x{THREADS}x{t}>
        !one = memref<{t}, strided<[], offset: ?>>
        func.func @chain(%xs: !all, %out: !all) attributes {{mgpu.semantics = "lane", mgpu.threads = {THREADS}}} {{
          %block = gpu.block_id x
          %thread = gpu.thread_id x
          %from = "mgpu.index"(%xs, %block, %thread) {{dims = #mgpu.dims<at, at>}} : (!all, index, index) -> !one
          %to = "mgpu.index"(%out, %block, %thread) {{dims = #mgpu.dims<at, at>}} : (!all, index, index) -> !one
          %x = "mgpu.load"(%from) : (!one) -> {t}
          {bits}
          %start = arith.constant {"0.0" if chain.dtype.is_floating_point else "0"} : {t}
          %first = arith.constant 0 : i32
          %trips = arith.constant {links // UNROLL} : i32
          %last = scf.for %trip = %first to %trips step %bit0 iter_args(%v0 = %start) -> ({t}) : i32 {{
            {trip}
            scf.yield %v{UNROLL} : {t}
          }}
          %result = arith.{chain.mix} %x, %last : {t}
          "mgpu.store"(%result, %to) : ({t}, !one) -> ()
          return
        }}""").kernel


def launch(chain: Chain, links: int, reduce: Callable[[Chain, int], str], x: Tensor, out: Tensor) -> None:
    kernel(chain, links, reduce)(x, out, grid=x.shape[0])


def formula(chain: Chain, links: int, x: Tensor) -> Tensor:
    by_warp = x.view(-1, 32)
    value = torch.zeros_like(by_warp[:, :1])
    for _ in range(links):
        value = chain.link(by_warp, value)
    return (by_warp - value if x.is_floating_point() else by_warp ^ value).view_as(x)


def rows(bench: Bench) -> Iterator[Row]:
    # Two full loads of an H100's 132 multiprocessors.
    blocks, links = bench.size(2 * 132 * 2048 // THREADS, 1), bench.size(512, 32)

    def inputs(dtype: torch.dtype) -> list[Tensor]:
        return [bench.random(dtype, blocks, THREADS)]

    for chain in CHAINS:
        yield Row(
            name=f"redux_{chain.element}",
            title=f"chain of 512 warp reductions, {chain.title}",
            inputs=partial(inputs, chain.dtype),
            formula=partial(formula, chain, links),
            ours=partial(launch, chain, links, by_redux),
            peers={"shuffles": [partial(launch, chain, links, by_shuffles)]},
            against_torch=False,
            part_read=None,
        )
