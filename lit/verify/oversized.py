"""Prints a small input that stands for something far too large: `oversized.py KIND COUNT`."""

import sys

kind, count = sys.argv[1], int(sys.argv[2])
KERNEL = 'func.func @k(%v: f32) attributes {mgpu.semantics = "lane"}'

if kind == "aliases":
    print("#a0 = [0]", *(f"#a{i + 1} // a comment\n = [#a{i}, #a{i}]" for i in range(count)), sep="\n")
elif kind == "uses":
    print("#a0 = [0]", *(f"#a{i + 1} = [#a{i}, #a{i}]" for i in range(18)), sep="\n")
    print(KERNEL, "{", "gpu.barrier {my.a = #a18}\n" * count, "return }")
elif kind == "locations":
    print('#l0 = loc("f.py":1:1)', *(f"#l{i + 1} = loc(callsite(#l0 at #l{i}))" for i in range(count)), sep="\n")
    print(KERNEL, f"{{ return loc(#l{count}) }}")
elif kind == "unrolled":
    ty = "vector<512xf32>"
    print(f"func.func private @f0(%v: {ty}) -> {ty} {{ %e = math.exp %v : {ty} return %e : {ty} }}")
    for i in range(count):
        calls = f"%a = call @f{i}(%v) : ({ty}) -> {ty} %b = call @f{i}(%a) : ({ty}) -> {ty}"
        print(f"func.func private @f{i + 1}(%v: {ty}) -> {ty} {{ {calls} return %b : {ty} }}")
    print(KERNEL, f"{{ %a = vector.broadcast %v : f32 to {ty} %b = call @f{count}(%a) : ({ty}) -> {ty} return }}")
