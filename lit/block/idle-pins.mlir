// A pin that changes nothing is reported, and is not in the plan.
// RUN: mgpu compile %S/../../examples/plain/matmul.mlir --plan rotate=1 --remarks --emit plan 2>&1 | FileCheck %s
// RUN: mgpu compile %S/../../examples/plain/row_scan.mlir --plan turns=1,producer_registers=64 --remarks --emit plan 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ROWS

// CHECK: `rotate` is 0 and not 1 as pinned
// ROWS: `producer_registers` has no effect
// ROWS: `turns` has no effect
// ROWS-NOT: turns=

// With four blocks, a lane would start with 64 registers, which ptxas can find too few for a product.
// RUN: sed 's/64x256/16x32/g; s/128x256/64x32/g; s/128x64/64x16/g' %S/../../examples/plain/matmul.mlir \
// RUN:   | mgpu compile - --plan warpgroups=1,resident_blocks=4 --remarks --emit plan 2>&1 | FileCheck %s --check-prefix=FEW
// FEW: `resident_blocks` is 3 and not 4 as pinned
