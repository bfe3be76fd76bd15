//! Products that take several launches, and a workspace.

use super::*;
use crate::data::random;

fn launches([m, n, k]: [i64; 3], options: Options<'_>) -> usize {
    prepared(&[&zeros(BF16, &[m, k]), &zeros(BF16, &[k, n]), &zeros(BF16, &[m, n])], options).launches().len()
}

pub fn split_k_gives_the_whole_sum() {
    // The last part is short, and there are more parts than the merge loads at once.
    check(BF16, [5, 70, 1300], [Rows, Columns, TightRows], &[("split_k", 11)]);
    check(F16, [70, 72, 200], [Rows, Rows, Columns], &[SMALL_TILES, &[("split_k", 3)]].concat());
    check(F16, [3, 8, 0], [Rows; 3], &[("split_k", 3)]);
}

pub fn stream_k_shares_the_last_round() {
    // Seven tiles on four blocks leave three leaders, and five on two clusters leave one tile in halves.
    let clustered = [("tile_m", 64), ("tile_n", 32), ("consumers", 1), ("cluster", 2), ("transposed", 0)];
    for (size, tiles) in [([60, 440, 500], SMALL_TILES), ([100, 150, 130], &clustered)] {
        let options = [tiles, &[("stream_k", 1), ("blocks", 4), ("tile_k", 64)]].concat();
        assert_eq!(launches([size[0], (size[1] + 7) / 8 * 8, (size[2] + 7) / 8 * 8], &options), 2);
        check(BF16, size, [Rows; 3], &options);
    }
}

pub fn a_long_sum_is_split_by_default() {
    for size in [[16, 64, 16384], [128, 128, 16384]] {
        assert_eq!(launches(size, &[]), 2, "{size:?}");
        assert_eq!((launches(size, &[("split_k", 1)]), launches(size, &[("deterministic", 1)])), (1, 1));
    }
    assert_eq!((launches([16, 64, 256], &[]), launches([512, 512, 4096], &[])), (1, 1));
}

/// The three parts are 2^24, 1 and -2^24, and in that order the 1 is lost.
pub fn parts_are_added_in_order() {
    let a = filled(BF16, &[1, 384], |i| if i % 128 == 0 { [4096.0, 1.0, -4096.0][i as usize / 128] } else { 0.0 });
    let (b, out) = (filled(BF16, &[384, 8], |i| if i / 8 == 128 { 1.0 } else { 4096.0 }), poisoned(F32, &[1, 8]));
    call("matmul", &[&a, &b, &out], &[("split_k", 3.into())]);
    assert_exact(&out, &[0.0; 8]);
}

pub fn a_deterministic_row_ignores_the_others() {
    for (element, k) in [(BF16, 1024), (F32, 100)] {
        let (a, b) = (random(element, &[66, k]), random(element, &[k, 16]));
        let first_row = |m| {
            let options = [("deterministic", 1.into()), ("dtype", "f32".into())];
            numbers(&result_of("matmul", &[Some(&ok(a.view(0, &[m, k], &[k, 1]))), Some(&b)], &options))[..16].to_vec()
        };
        assert_eq!(first_row(1), first_row(66));
    }
}

pub fn odd_pitches_are_repacked() {
    check(BF16, [70, 77, 131], [TightRows; 3], &[("repack", 1), ("split_k", 2)]);
    let [a, b, out] = [[512, 1001], [1001, 513], [512, 513]].map(|shape| zeros(BF16, &shape));
    let plan = prepared(&[&a, &b, &out], &[("split_k", 1)]);
    let [_, _, product] = plan.launches() else { panic!("{plan:?}") };
    let variant = ok(product.kernel().specialize_for_grid(None, product.grid(), &product.args())).variant().clone();
    assert!(variant.ptx.contains("cp.async.bulk.tensor") && !variant.ptx.contains("ld.global"));
    // A copy would cost more than it saves.
    assert_eq!((launches([70, 9, 33], &[]), launches([16, 257, 128], &[])), (1, 1));
}

pub fn a_workspace_may_be_given() {
    let size @ [m, n, k] = [9, 40, 259];
    let (a, b) = (small(BF16, [m, k], TightRows), small(BF16, [k, n], Rows));
    let (whole, options) = (filled(F32, &[6001], |_| f64::NAN), settings(&[("repack", 1), ("split_k", 2)]));
    let check = |workspace: &Array, options: &[_]| {
        let out = result_of("matmul", &[Some(&a), Some(&b), None, None, None, None, Some(workspace)], options);
        assert_exact(&out, &product(&numbers(&a), &numbers(&b), size));
    };
    check(&ok(whole.view(1, &[6000], &[1])), &options);
    check(&zeros(F32, &[100]), &[]);
    check(&zeros(F32, &[0]), &options);

    // What a call asks for is enough for it.
    let (out, repack) = (zeros(BF16, &[m, n]), settings(&[("repack", 1), ("split_k", 1)]));
    let operands = [&a, &b, &out].map(|array| Some(array.as_arg().into()));
    let wanted = ok(ok(entry("matmul")).prepare(None, &operands, &repack)).scratch().expect("scratch space");
    check(&zeros(wanted.element, &[wanted.length]), &repack);
    refused("matmul", &[&a, &b, &zeros(BF16, &[m, n])], &[("split_k", 2)], "need a `workspace` of 4096 elements");
}
