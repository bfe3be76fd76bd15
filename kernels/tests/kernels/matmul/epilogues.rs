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
