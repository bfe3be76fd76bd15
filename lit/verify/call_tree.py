"""call_tree.py DEPTH WIDTH prints a kernel under which each of DEPTH helpers calls the next WIDTH times."""

import sys

depth, width = map(int, sys.argv[1:])
print('func.func @k() attributes {mgpu.semantics = "lane"} { func.call @h0() : () -> () return }')
for level in range(depth):
    calls = f"func.call @h{level + 1}() : () -> () " * width
    print(f"func.func private @h{level}() {{ {calls} return }}")
print(f"func.func private @h{depth}() {{ gpu.barrier return }}")
