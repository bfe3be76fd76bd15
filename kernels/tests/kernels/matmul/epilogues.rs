//! Gates and residuals.

use super::*;

pub fn a_gate_multiplies() {
    for (m, parts) in [(70, 1), (9, 2)] {
        let size @ [_, n, k] = [m, 72, 136];
        let a = filled(F16, &[m, k], |i| (noise(i as i64) % 5) as f64 / 8.0 - 0.25);
        let (b, gate) = (small(F16, [k, n], Rows), small(F16, [k, n], Columns));
        let options = [("activation", "silu".into()), ("split_k", parts.into())];
        let out = result_of("matmul", &[Some(&a), Some(&b), None, None, None, Some(&gate)], &options);
        let [ups, gates] = [&b, &gate].map(|right| product(&numbers(&a), &numbers(right), size));
        let expected = ups.iter().zip(gates).map(|(up, gate)| gate / (1.0 + (-gate).exp()) * up);
        assert_close(&out, &expected.collect::<Vec<_>>(), 1e-7);
    }
}

pub fn a_residual_is_added_last() {
    let size @ [m, n, k] = [70, 200, 136];
    let (a, b, bias) = (small(F16, [m, k], Rows), small(F16, [k, n], Rows), filled(F32, &[n], |i| i as f64 - 99.0));
    let sums = product(&numbers(&a), &numbers(&b), size).into_iter().zip(numbers(&bias).into_iter().cycle());
    let activated: Vec<_> = sums.map(|(sum, bias)| (sum + bias).max(0.0)).collect();
    let check = |out: Option<&Array>, residual: &Array, tuning: Options<'_>| {
        let terms =
            numbers(residual).into_iter().flat_map(|term| vec![term; (m * n) as usize / residual.count() as usize]);
        let expected: Vec<_> = activated.iter().zip(terms).map(|(sum, term)| sum + term).collect();
        let options = [settings(tuning), vec![("activation", "relu".into())]].concat();
        assert_exact(
            &result_of("matmul", &[Some(&a), Some(&b), out, Some(&bias), Some(residual)], &options),
            &expected,
        );
    };
    let stream = small(F16, [m, n], Rows);
    check(Some(&stream), &stream, &[SMALL_TILES, &[("stream_k", 1), ("blocks", 3)]].concat());
    check(None, &small(F32, [m, 1], Rows), &[]);
}

/// Such a residual counts as broadcast, and the blocks whose tiles lie outside `out` must still not read it.
pub fn a_single_row_or_column_is_added_in_place() {
    let cases: [(_, _, _, Options<'_>); 5] = [
        (F32, [1, 70, 520], Rows, &[("split_k", 3)]),
        (F32, [1, 70, 520], Columns, &[]),
        (F32, [3, 1, 260], Columns, &[]),
        (F16, [100, 1, 520], Columns, &[("split_k", 2)]),
        (
            F16,
            [70, 1, 72],
            Rows,
            &[("tile_m", 64), ("consumers", 1), ("side_by_side", 1), ("cluster", TARGET.limits().cluster_size.min(2))],
        ),
    ];
    for (element, size @ [m, n, k], order, options) in cases {
        let (a, b, stream) = (small(element, [m, k], Rows), small(element, [k, n], order), small(F32, [m, n], Rows));
        let sums = product(&numbers(&a), &numbers(&b), size).into_iter().zip(numbers(&stream));
        let expected = Vec::from_iter(sums.map(|(sum, term)| sum + term));
        result_of("matmul", &[Some(&a), Some(&b), Some(&stream), None, Some(&stream)], &settings(options));
        assert_exact(&stream, &expected);
    }
}
