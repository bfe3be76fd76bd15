//! The ops of `index`, `affine`, `scf`, `memref` and `vector` that other frontends write, under all three semantics.

use mgpu::{Kernel, Scalar};

use crate::harness::{array, compile, fault, run, values};

tests![
    index_arithmetic,
    affine_loops_and_conditions,
    parallel_loops_reduce,
    constants_are_tables,
    buffers_pass_through_branches_and_loops,
    a_ref_is_a_buffer_or_an_argument,
    refs_are_taken_apart_and_put_together,
    gathers_and_scatters,
    compression_and_expansion,
    outer_products_and_interleavings,
    gathered_views_pass_through_loops,
];

/// Kernels of `%x`, which holds 0 to 23, `%y` and `%n`, with the constants `%c0` to `%c3`. `y` starts with `%r`, a vector.
struct Case(Vec<Kernel>, i64);

impl Case {
    fn new(length: i64, body: &str, others: &str) -> Self {
        let constants: String = (0..4).map(|n| format!("%c{n} = arith.constant {n} : index\n")).collect();
        let kernel = |semantics| {
            compile(&format!(
                "!x = memref<4x6xi32>\n!r = vector<{length}xi32>\n{others}
func.func @k(%x: !x, %y: memref<?xi32>, %n: index) attributes {{mgpu.semantics = {semantics:?}}} {{
{constants}{body}
vector.store %r, %y[%c0] : memref<?xi32>, !r
return
}}"
            ))
        };
        Self(["lane", "warpgroup", "block"].map(kernel).into(), length)
    }

    #[track_caller]
    fn gives(&self, n: i64, expected: &[i32]) -> &Self {
        for (position, kernel) in self.0.iter().enumerate() {
            let y = array(&[self.1], |_| -9);
            run(kernel, &[2], args![&array(&[4, 6], |i| i as i32), &y, Scalar::index(n)]);
            assert_eq!(values::<i32>(&y), expected, "under semantics {position}");
        }
        self
    }

    #[track_caller]
    fn faults(&self, n: i64) -> &Self {
        for kernel in &self.0 {
            let fault =
                fault(kernel, &[1], args![&array(&[4, 6], |i| i as i32), &array(&[self.1], |_| -9), Scalar::index(n)]);
            assert!(fault.to_string().contains("out of bounds"), "{fault}");
        }
        self
    }
}

fn index_arithmetic() {
    let ops =
        "add sub mul divs divu ceildivs ceildivu floordivs rems remu maxs maxu mins minu shl shrs shru and or xor";
    let mut body: String = ops.split(' ').map(|op| format!("%{op} = index.{op} %n, %c3\n")).collect();
    body += &format!(
        "%below = index.cmp slt(%n, %c3)\n%bits = index.sizeof\n%s = arith.select %below, %bits, %c0 : index
        %all = vector.from_elements %{}, %s : vector<21xindex>\n%r = arith.index_cast %all : vector<21xindex> to !r",
        ops.replace(' ', ", %")
    );
    let third = ((-7i64 as u64) / 3) as i32;
    Case::new(21, &body, "")
        .gives(-7, &[-4, -10, -21, -2, third, -2, third, -3, -1, 0, 3, -7, -7, 3, -56, -1, -1, 1, -5, -6, 64]);
}

fn affine_loops_and_conditions() {
    let body = "%zeros = arith.constant dense<0> : !r
        %r = affine.for %i = 0 to min affine_map<()[s] -> (s, 4)>()[%n] iter_args(%s = %zeros) -> !r {
          %next = affine.if affine_set<(d) : (d mod 2 == 0)>(%i) -> !r {
            %row = affine.vector_load %x[%i, 1] : !x, !r
            %sum = arith.addi %s, %row : !r
            affine.yield %sum : !r
          } else {
            %part = affine.parallel (%j) = (0) to (6) step (2) reduce (\"addi\") -> i32 {
              %v = affine.load %x[%i, %j] : !x
              affine.yield %v : i32
            }
            %both = vector.insert %part, %s[0] : i32 into !r
            affine.yield %both : !r
          }
          affine.yield %next : !r
        }";
    Case::new(3, body, "").gives(3, &[37, 16, 18]).gives(9, &[60, 16, 18]);
}

fn parallel_loops_reduce() {
    let body = "%zero = arith.constant 0 : i32
        %c6 = arith.constant 6 : index
        %both:2 = scf.parallel (%i, %j) = (%c1, %c0) to (%n, %c6) step (%c1, %c2) init (%zero, %zero) -> (i32, i32) {
          %v = memref.load %x[%i, %j] : !x
          scf.reduce(%v, %v : i32, i32) { ^bb0(%a: i32, %b: i32):
            %sum = arith.addi %a, %b : i32
            scf.reduce.return %sum : i32
          }, { ^bb0(%a: i32, %b: i32):
            %most = arith.maxsi %a, %b : i32
            scf.reduce.return %most : i32
          }
        }
        %r = vector.from_elements %both#0, %both#1 : !r";
    Case::new(2, body, "").gives(3, &[66, 16]).gives(0, &[0, 0]).faults(5);
}

fn constants_are_tables() {
    let globals = r#"memref.global "private" constant @floats : memref<2x2xbf16> = dense<[[1.0, -2.0], [3.0, 64.0]]>
        memref.global "private" constant @truths : memref<3xi1> = dense<[true, false, true]>
        memref.global "private" constant @nibbles : memref<3xi4> = dense<[1, -2, 7]>
        memref.global "private" constant @same : memref<300xi32> = dense<5>"#;
    let body = "%floats = memref.get_global @floats : memref<2x2xbf16>
        %truths = memref.get_global @truths : memref<3xi1>
        %nibbles = memref.get_global @nibbles : memref<3xi4>
        %same = memref.get_global @same : memref<300xi32>
        %f = memref.load %floats[%n, %c1] : memref<2x2xbf16>
        %t = memref.load %truths[%n] : memref<3xi1>
        %h = memref.load %nibbles[%n] : memref<3xi4>
        %3 = memref.load %same[%n] : memref<300xi32>
        %0 = arith.fptosi %f : bf16 to i32
        %1 = arith.extui %t : i1 to i32
        %2 = arith.extsi %h : i4 to i32
        %r = vector.from_elements %0, %1, %2, %3 : !r";
    Case::new(4, body, globals).gives(0, &[-2, 1, 1, 5]).gives(1, &[64, 0, -2, 5]).faults(2);
}

fn buffers_pass_through_branches_and_loops() {
    let helper = "func.func private @turn(%from: !x, %to: !x) {
          %copy = memref.alloca() : memref<6x4xi32>
          %turned = memref.transpose %copy (i, j) -> (j, i) : memref<6x4xi32> to memref<4x6xi32, strided<[1, 4]>>
          memref.copy %from, %turned : !x to memref<4x6xi32, strided<[1, 4]>>
          %same = memref.reinterpret_cast %copy to offset: [0], sizes: [4, 6], strides: [6, 1] : memref<6x4xi32> to !x
          memref.copy %same, %to : !x to !x
          return
        }";
    let body = "%a = memref.alloc() : !x
        %b = memref.alloc() : !x
        memref.copy %x, %a : !x to !x
        %w:3 = scf.while (%i = %c0, %p = %a, %q = %b) : (index, !x, !x) -> (index, !x, !x) {
          %more = arith.cmpi ult, %i, %n : index
          scf.condition(%more) %i, %p, %q : index, !x, !x
        } do { ^bb0(%i: index, %p: !x, %q: !x):
          func.call @turn(%p, %q) : (!x, !x) -> ()
          %next = arith.addi %i, %c1 : index
          scf.yield %next, %q, %p : index, !x, !x
        }
        %far = arith.cmpi eq, %n, %c3 : index
        %chosen = scf.if %far -> !x { scf.yield %w#2 : !x } else { scf.yield %w#1 : !x }
        %r = vector.load %chosen[%c0, %c0] : !x, !r";
    Case::new(4, body, helper).gives(0, &[0, 1, 2, 3]).gives(1, &[0, 6, 12, 18]).gives(3, &[0, 13, 3, 16]);
}

fn a_ref_is_a_buffer_or_an_argument() {
    let body = "%buffer = memref.alloc() : !x
        %last:2 = scf.for %i = %c0 to %n step %c1 iter_args(%from = %x, %to = %buffer) -> (!x, !x) {
          %row = memref.subview %from[0, 0] [1, 6] [1, 1] : !x to memref<6xi32, strided<[1]>>
          %v = vector.load %row[%c0] : memref<6xi32, strided<[1]>>, vector<6xi32>
          %twice = arith.addi %v, %v : vector<6xi32>
          memref.copy %from, %to : !x to !x
          vector.store %twice, %to[%c0, %c0] : !x, vector<6xi32>
          scf.yield %to, %from : !x, !x
        }
        %far = arith.cmpi eq, %n, %c3 : index
        %either = scf.if %far -> !x { scf.yield %last#1 : !x } else { scf.yield %last#0 : !x }
        %near = arith.cmpi eq, %n, %c0 : index
        %chosen = arith.select %near, %x, %either : !x
        %r = vector.load %chosen[%c0, %c3] : !x, !r";
    Case::new(2, body, "").gives(0, &[3, 4]).gives(1, &[6, 8]).gives(2, &[12, 16]).gives(3, &[12, 16]);
}

fn refs_are_taken_apart_and_put_together() {
    let body = "%same = memref.assume_alignment %x, 4 : !x
        %part = memref.subview %same[1, %n] [2, 2] [2, 1] : !x to memref<2x2xi32, strided<[12, 1], offset: ?>>
        %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %part
            : memref<2x2xi32, strided<[12, 1], offset: ?>> -> memref<i32>, index, index, index, index, index
        %column = memref.reinterpret_cast %base to offset: [%offset], sizes: [%sizes#0], strides: [%strides#0]
            : memref<i32> to memref<?xi32, strided<[?], offset: ?>>
        %0 = memref.load %column[%c1] : memref<?xi32, strided<[?], offset: ?>>
        %shape = memref.get_global @shape : memref<2xi32>
        %pairs = memref.reshape %x(%shape) : (!x, memref<2xi32>) -> memref<?x?xi32>
        %rank = memref.rank %pairs : memref<?x?xi32>
        %1 = memref.alloca_scope -> i32 {
          %v = memref.load %pairs[%rank, %c1] : memref<?x?xi32>
          memref.alloca_scope.return %v : i32
        }
        %r = vector.from_elements %0, %1 : !r";
    Case::new(2, body, "memref.global constant @shape : memref<2xi32> = dense<[12, 2]>")
        .gives(3, &[21, 5])
        .faults(6)
        .faults(-7);
}

fn gathers_and_scatters() {
    let body = "%at = arith.constant dense<[[7, 99], [-1, 0]]> : vector<2x2xi16>
        %mask = arith.constant dense<[[true, false], [true, true]]> : vector<2x2xi1>
        %else = arith.constant dense<-5> : vector<2x2xi32>
        %v = vector.gather %x[%n, %c1] [%at], %mask, %else : !x, vector<2x2xi16>, vector<2x2xi1>, vector<2x2xi32> into vector<2x2xi32>
        %to = arith.constant dense<[[3, 77], [0, 1]]> : vector<2x2xindex>
        vector.scatter %x[%c0, %c1] [%to], %mask, %v : !x, vector<2x2xindex>, vector<2x2xi1>, vector<2x2xi32>
        %r = vector.load %x[%c0, %c0] : !x, !r";
    Case::new(6, body, "").gives(2, &[0, 12, 13, 3, 20, 5]).faults(3);
}

fn compression_and_expansion() {
    let body = "%mask = arith.constant dense<[false, true, true, false, true]> : vector<5xi1>
        %else = arith.constant dense<-5> : vector<5xi32>
        %v = vector.expandload %x[%c3, %n], %mask, %else : !x, vector<5xi1>, vector<5xi32> into vector<5xi32>
        %other = arith.constant dense<[true, true, false, false, true]> : vector<5xi1>
        vector.compressstore %x[%c0, %c1], %other, %v : !x, vector<5xi1>, vector<5xi32>
        %r = vector.load %x[%c0, %c0] : !x, !r";
    Case::new(5, body, "").gives(3, &[0, -5, 21, 23, 4]).faults(4);
}

fn outer_products_and_interleavings() {
    let body = "%a = vector.load %x[%c0, %c1] : !x, vector<2xi32>
        %b = vector.load %x[%c1, %c0] : !x, vector<4xi32>
        %floor = arith.constant dense<8> : vector<2x4xi32>
        %mask = vector.create_mask %c2, %n : vector<2x4xi1>
        %p = vector.mask %mask { vector.outerproduct %a, %b, %floor {kind = #vector.kind<maxsi>} : vector<2xi32>, vector<4xi32> }
            : vector<2x4xi1> -> vector<2x4xi32>
        %even, %odd = vector.deinterleave %p : vector<2x4xi32> -> vector<2x2xi32>
        %swapped = vector.interleave %odd, %even : vector<2x2xi32> -> vector<2x4xi32>
        %r = vector.shape_cast %swapped : vector<2x4xi32> to !r";
    Case::new(8, body, "").gives(4, &[8, 8, 9, 8, 14, 12, 18, 16]).gives(2, &[8, 8, 8, 8, 14, 12, 8, 8]);
}

fn gathered_views_pass_through_loops() {
    let body = r#"%row = "mgpu.index"(%x, %c1) {dims = #mgpu.dims<at, all>} : (!x, index) -> !row
        %order = arith.constant dense<[1, 2, 0, 5, 3, 4]> : !r
        %last = scf.for %i = %c0 to %n step %c1 iter_args(%view = %row) -> !row {
          %next = "mgpu.index"(%view, %order) {dims = #mgpu.dims<gather>} : (!row, !r) -> !row
          scf.yield %next : !row
        }
        %far = arith.cmpi ugt, %n, %c3 : index
        %chosen = arith.select %far, %row, %last : !row
        %r = "mgpu.load"(%chosen) : (!row) -> !r"#;
    let case = Case::new(6, body, "!row = memref<6xi32, strided<[?], offset: ?>>");
    case.gives(0, &[6, 7, 8, 9, 10, 11]).gives(2, &[8, 6, 7, 10, 11, 9]).gives(4, &[6, 7, 8, 9, 10, 11]);
}
