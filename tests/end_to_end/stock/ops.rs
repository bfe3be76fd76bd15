//! Upstream's ops in the forms that the pipelines do not reach.

use mgpu::{Array, Kernel, Scalar};

use super::in_both_semantics;
use crate::harness::{array, fault, run, values};

tests![
    affine_maps_round_downwards,
    subviews_drop_and_stride,
    reshapes_at_run_time,
    transfers_pad_permute_and_broadcast,
    any_mask_touches_only_what_it_enables,
    a_transfer_heeds_both_of_its_masks,
    masked_reductions_and_contractions,
    masked_products_hide_only_what_is_masked,
    copies_through_a_buffer,
    casts_check_their_extents,
    unmapped_loops_cover_all,
    an_unmapped_loop_within_threads_is_plain,
];

/// A kernel of `%x`, `%y` and `%n`, with the constants `%c0` to `%c3` and `%pad`, which is -1.
fn kernel(x: &str, y: &str, body: &str) -> [Kernel; 2] {
    let constants: String = (0..4).map(|n| format!("%c{n} = arith.constant {n} : index\n")).collect();
    in_both_semantics(&format!(
        r#"!x = memref<{x}>
!y = memref<{y}>
func.func @k(%x: !x, %y: !y, %n: index) attributes {{mgpu.semantics = "warpgroup"}} {{
{constants}%pad = arith.constant -1 : i32
{body}
return
}}"#
    ))
}

fn counting(extents: &[i64]) -> Array {
    array(extents, |i| i as i32)
}

/// What the kernel leaves in a `%y` that was full of -9.
fn result(kernels: &[Kernel; 2], x: &[i64], y: &[i64], n: i64) -> Vec<i32> {
    let [warpgroup, block] = kernels.each_ref().map(|kernel| {
        let y = array(y, |_| -9);
        run(kernel, &[1], args![&counting(x), &y, Scalar::index(n)]);
        values(&y)
    });
    assert_eq!(warpgroup, block);
    block
}

fn assert_faults(kernels: &[Kernel; 2], x: &[i64], y: &[i64], n: i64) {
    for kernel in kernels {
        let fault = fault(kernel, &[1], args![&counting(x), &counting(y), Scalar::index(n)]).to_string();
        assert!(fault.contains("out of bounds"), "{fault}");
    }
}

fn affine_maps_round_downwards() {
    let body = "%0 = affine.apply affine_map<()[s] -> (s floordiv 4)>()[%n]
        %1 = affine.apply affine_map<()[s] -> (s ceildiv 4)>()[%n]
        %2 = affine.apply affine_map<(d)[s] -> (s mod 4 - d)>(%c1)[%n]
        %3 = affine.min affine_map<(d)[s] -> (s, d, 9)>(%c3)[%n]
        %4 = affine.max affine_map<(d)[s] -> (s, d * 2)>(%c3)[%n]
        %d:3 = affine.delinearize_index %n into (%c2, 3) : index, index, index
        %5 = affine.linearize_index [%d#0, %d#1, %d#2] by (7, %c2, 3) : index
        %all = vector.from_elements %0, %1, %2, %3, %4, %d#0, %d#1, %d#2, %5 : vector<9xindex>
        %v = arith.index_cast %all : vector<9xindex> to vector<9xi32>
        vector.store %v, %y[%c0] : !y, vector<9xi32>";
    let kernel = kernel("1xi32", "9xi32", body);
    assert_eq!(result(&kernel, &[1], &[9], -7), [-2, -1, 0, -7, 6, -2, 1, 2, -7]);
    assert_eq!(result(&kernel, &[1], &[9], 22), [5, 6, 1, 3, 22, 3, 1, 1, 22]);
}

fn subviews_drop_and_stride() {
    let body =
        "%s = memref.subview %x[1, %n, 1] [1, 1, 3] [1, 1, %c2] : !x to memref<1x3xi32, strided<[8, ?], offset: ?>>
        scf.forall (%i) = (0) to (3) step (1) {
          %v = memref.load %s[%c0, %i] : memref<1x3xi32, strided<[8, ?], offset: ?>>
          memref.store %v, %y[%i] : !y
        } {mapping = [#gpu.thread<x>]}";
    let kernel = kernel("2x4x8xi32", "3xi32", body);
    assert_eq!(result(&kernel, &[2, 4, 8], &[3], 2), [49, 51, 53]);
    assert_faults(&kernel, &[2, 4, 8], &[3], 4);
}

fn reshapes_at_run_time() {
    let body = "%rows = memref.subview %x[1, 0] [%n, 6] [1, 1] : !x to memref<?x6xi32, strided<[6, 1], offset: 6>>
        %flat = memref.collapse_shape %rows [[0, 1]]
          : memref<?x6xi32, strided<[6, 1], offset: 6>> into memref<?xi32, strided<[1], offset: 6>>
        %fours = memref.expand_shape %flat [[0, 1]] output_shape [%c3, 4]
          : memref<?xi32, strided<[1], offset: 6>> into memref<?x4xi32, strided<[4, 1], offset: 6>>
        %v = vector.transfer_read %fours[%c0, %c1], %pad {permutation_map = affine_map<(i, j) -> (i)>, in_bounds = [true]}
          : memref<?x4xi32, strided<[4, 1], offset: 6>>, vector<3xi32>
        %square = memref.expand_shape %y [[0, 1]] output_shape [2, 3] : !y into memref<2x3xi32>
        vector.store %v, %square[%c1, %c0] : memref<2x3xi32>, vector<3xi32>";
    let kernel = kernel("?x6xi32", "6xi32", body);
    assert_eq!(result(&kernel, &[3, 6], &[6], 2), [-9, -9, -9, 7, 11, 15]);
    // The subview overhangs; the shape holds more than the source.
    assert_faults(&kernel, &[2, 6], &[6], 2);
    assert_faults(&kernel, &[3, 6], &[6], 1);
}

fn transfers_pad_permute_and_broadcast() {
    let body = "%v = vector.transfer_read %x[%c1, %c1, %n], %pad
          {permutation_map = affine_map<(i, j, k) -> (k, 0, i)>, in_bounds = [false, true, false]} : !x, vector<3x2x2xi32>
        vector.transfer_write %v, %y[%c0, %c0, %c0] {permutation_map = affine_map<(i, j, k) -> (k, i, j)>} : vector<3x2x2xi32>, !y
        %one = vector.transfer_read %x[%c0, %c1, %c1], %pad : !x, vector<i32>
        vector.transfer_write %one, %y[%c1, %c0, %c2] : vector<i32>, !y";
    let kernel = kernel("?x?x?xi32", "?x?x?xi32", body);
    assert_eq!(result(&kernel, &[2, 2, 4], &[2, 1, 4], 2), [14, 15, -1, -9, 14, 15, 5, -9]);
}

fn any_mask_touches_only_what_it_enables() {
    // The last column is outside both arrays.
    let body = "%m = arith.constant dense<[[true, false, true, false], [false, true, false, false]]> : vector<2x4xi1>
        %other = arith.constant dense<77> : vector<2x4xi32>
        %v = vector.mask %m, %other { vector.transfer_read %x[%c0, %n], %pad {in_bounds = [true, true]} : !x, vector<2x4xi32> }
          : vector<2x4xi1> -> vector<2x4xi32>
        vector.transfer_write %v, %y[%c0, %c0], %m {in_bounds = [true, true]} : vector<2x4xi32>, !y
        vector.transfer_write %v, %y[%c2, %c0] : vector<2x4xi32>, !y
        %row = vector.extract %m[0] : vector<4xi1> from vector<2x4xi1>
        %rest = arith.constant dense<55> : vector<4xi32>
        %w = vector.maskedload %x[%c1, %c0], %row, %rest : !x, vector<4xi1>, vector<4xi32> into vector<4xi32>
        %two = vector.constant_mask [2] : vector<4xi1>
        %c4 = arith.constant 4 : index
        vector.maskedstore %y[%c4, %c0], %two, %w : !y, vector<4xi1>, vector<4xi32>";
    let kernel = kernel("2x3xi32", "5x3xi32", body);
    assert_eq!(result(&kernel, &[2, 3], &[5, 3], 0), [0, -9, 2, -9, 4, -9, 0, 77, 2, 77, 4, 77, 3, 55, -9]);
    assert_faults(&kernel, &[2, 3], &[5, 3], 1);
}

fn a_transfer_heeds_both_of_its_masks() {
    let body = "%outer = vector.create_mask %n : vector<4xi1>
        %own = arith.constant dense<[true, false, true, true]> : vector<4xi1>
        %other = arith.constant dense<77> : vector<4xi32>
        %v = vector.mask %outer, %other { vector.transfer_read %x[%c0], %pad, %own : !x, vector<4xi32> }
          : vector<4xi1> -> vector<4xi32>
        vector.transfer_write %v, %y[%c0, %c0] : vector<4xi32>, !y
        vector.mask %outer { vector.transfer_write %v, %y[%c1, %c0], %own : vector<4xi32>, !y } : vector<4xi1>";
    assert_eq!(result(&kernel("4xi32", "2x4xi32", body), &[4], &[2, 4], 3), [0, -1, 2, 77, 0, -9, 2, -9]);
}

fn masked_reductions_and_contractions() {
    let contract = |mask| {
        format!(
            r#"vector.mask {mask} {{ vector.contract {{iterator_types = ["parallel", "reduction"], indexing_maps =
              [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>]}} %a, %b, %sum
              : vector<2x3xi32>, vector<3xi32> into vector<2xi32> }} : vector<2x3xi1> -> vector<2xi32>"#
        )
    };
    let body = format!(
        "%a = vector.load %x[%c0, %c0] : !x, vector<2x3xi32>
        %b = vector.load %x[%c1, %c0] : !x, vector<3xi32>
        %sum = arith.constant dense<100> : vector<2xi32>
        %box = vector.create_mask %c1, %n : vector<2x3xi1>
        %any = arith.constant dense<[[false, false, true], [true, true, false]]> : vector<2x3xi1>
        %0 = {}
        %1 = {}
        %first = vector.create_mask %n : vector<3xi1>
        %2 = vector.mask %first {{ vector.reduction <mul>, %b : vector<3xi32> into i32 }} : vector<3xi1> -> i32
        vector.store %0, %y[%c0, %c0] : !y, vector<2xi32>
        vector.store %1, %y[%c1, %c0] : !y, vector<2xi32>
        memref.store %2, %y[%c2, %c0] : !y",
        contract("%box"),
        contract("%any")
    );
    let kernel = kernel("2x3xi32", "3x2xi32", &body);
    assert_eq!(result(&kernel, &[2, 3], &[3, 2], 2), [104, 100, 110, 125, 12, -9]);
    assert_eq!(result(&kernel, &[2, 3], &[3, 2], -1), [100, 100, 110, 125, 1, -9]);
}

/// The first factor is padded with -1, the second is loaded beyond the mask, and the sum is stored beyond it.
fn masked_products_hide_only_what_is_masked() {
    let body = r#"%zero = arith.constant 0 : i32
        %short = vector.create_mask %c2, %n : vector<2x3xi1>
        %long = vector.create_mask %c3, %c2 : vector<3x2xi1>
        %box = vector.create_mask %c1, %c2, %n : vector<2x2x3xi1>
        %a = vector.transfer_read %x[%c0, %c0], %pad, %short : !x, vector<2x3xi32>
        %b = vector.transfer_read %x[%c0, %c0], %zero, %long : !x, vector<3x2xi32>
        %c = vector.load %y[%c0, %c0] : !y, vector<2x2xi32>
        %sum = vector.mask %box { vector.contract {iterator_types = ["parallel", "parallel", "reduction"], indexing_maps =
          [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]} %a, %b, %c
          : vector<2x3xi32>, vector<3x2xi32> into vector<2x2xi32> } : vector<2x2x3xi1> -> vector<2x2xi32>
        %all = vector.create_mask %c2, %c2 : vector<2x2xi1>
        vector.transfer_write %sum, %y[%c0, %c0], %all : vector<2x2xi32>, !y"#;
    assert_eq!(result(&kernel("3x3xi32", "2x2xi32", body), &[3, 3], &[2, 2], 2), [-6, -5, -9, -9]);
}

fn copies_through_a_buffer() {
    let body = "%buffer = memref.alloc() : memref<20x80xi32>
        %part = memref.subview %buffer[0, 0] [%n, 70] [1, 1] : memref<20x80xi32> to memref<?x70xi32, strided<[80, 1]>>
        memref.copy %x, %part : !x to memref<?x70xi32, strided<[80, 1]>>
        memref.copy %part, %y : memref<?x70xi32, strided<[80, 1]>> to !y
        memref.dealloc %buffer : memref<20x80xi32>";
    let kernel = kernel("?x?xi32", "?x70xi32", body);
    assert_eq!(result(&kernel, &[19, 70], &[19, 70], 19), (0..19 * 70).collect::<Vec<_>>());
    assert_faults(&kernel, &[19, 70], &[18, 70], 19);
}

fn casts_check_their_extents() {
    let body = "%four = memref.cast %x : !x to memref<4xi32, strided<[1]>>
        %v = vector.load %four[%c0] : memref<4xi32, strided<[1]>>, vector<4xi32>
        vector.store %v, %y[%c0] : !y, vector<4xi32>";
    let kernel = kernel("?xi32, strided<[?], offset: ?>", "4xi32", body);
    assert_eq!(result(&kernel, &[4], &[4], 0), [0, 1, 2, 3]);
    assert_faults(&kernel, &[3], &[4], 0);
}

fn unmapped_loops_cover_all() {
    let increment = "%v = memref.load %y[%row, %i] : !y
        %more = arith.subi %v, %pad : i32
        memref.store %more, %y[%row, %i] : !y";
    let over_blocks = format!("scf.forall (%row, %i) = (0, 1) to (2, %n) step (1, %c2) {{ {increment} }}");
    let in_each_block = format!("%row = gpu.block_id x\n scf.forall (%i) = (1) to (%n) step (2) {{ {increment} }}");
    for kernel in [over_blocks, in_each_block].iter().flat_map(|body| kernel("1xi32", "2x6xi32", body)) {
        let y = array(&[2, 6], |_| 0i32);
        run(&kernel, &[2], args![&counting(&[1]), &y, Scalar::index(5)]);
        assert_eq!(values::<i32>(&y), [0, 1, 0, 1, 0, 0].repeat(2));
    }
}

fn an_unmapped_loop_within_threads_is_plain() {
    let body = "scf.forall (%i) in (2) {
          scf.forall (%j) in (%n) {
            %v = memref.load %x[%j, %i] : !x
            memref.store %v, %y[%i, %j] : !y
          }
        } {mapping = [#gpu.thread<x>]}";
    assert_eq!(result(&kernel("3x2xi32", "2x3xi32", body), &[3, 2], &[2, 3], 3), [0, 2, 4, 1, 3, 5]);
}
