//! Arrays of small integers, which every element type holds exactly.

use mgpu::{Array, Element, Scalar};

use crate::harness::{noise, ok, zeros};

/// What an output holds before a kernel runs.
pub const UNTOUCHED: i64 = -6;

pub fn filled(element: Element, extents: &[i64], value: impl Fn(i64) -> i64) -> Array {
    let array = zeros(element, extents);
    ok(array.fill(|number| ok(Scalar::from_int(element, value(number as i64).into()))));
    array
}

pub fn blank(element: Element, extents: &[i64]) -> Array {
    filled(element, extents, |_| UNTOUCHED)
}

/// From 1 to 120, or to 7 in `i4`, so that neither a fill nor a blank is among them.
pub fn marks(element: Element, extents: &[i64]) -> Array {
    filled(element, extents, |i| 1 + (noise(i) % if element == Element::I4 { 7 } else { 120 }) as i64)
}

/// From -3 to 3.
pub fn factors(element: Element, extents: &[i64], seed: i64) -> Array {
    filled(element, extents, |i| (noise(i + (seed << 32)) % 7) as i64 - 3)
}

/// The elements in row-major order. What is no integer gives `i64::MIN`.
pub fn numbers(array: &Array) -> Vec<i64> {
    let size = array.element().stored_bits().div_ceil(8) as usize;
    let number = |bytes: &[u8]| {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let value = Scalar::from_bits(array.element(), bits).to_f64();
        if value.fract() == 0.0 { value as i64 } else { i64::MIN }
    };
    ok(array.to_bytes()).chunks(size).map(number).collect()
}

pub fn product(a: &[i64], b: &[i64], [m, n, k]: [i64; 3]) -> Vec<i64> {
    let sum = |at: i64| (0..k).map(|i| a[(at / n * k + i) as usize] * b[(i * n + at % n) as usize]).sum();
    (0..m * n).map(sum).collect()
}

pub fn transposed(matrix: &[i64], [rows, columns]: [i64; 2]) -> Vec<i64> {
    (0..rows * columns).map(|at| matrix[(at % rows * columns + at / rows) as usize]).collect()
}

#[track_caller]
pub fn assert_holds(array: &Array, expected: &[i64], what: impl std::fmt::Debug) {
    let found = numbers(array);
    assert_eq!(found.len(), expected.len(), "{what:?}");
    let wrong: Vec<_> = (0..found.len()).filter(|&i| found[i] != expected[i]).collect();
    if let Some(&i) = wrong.first() {
        let (count, extents) = (wrong.len(), array.extents());
        panic!("{what:?}: {count} of {extents:?} differ; element {i} is {}, expected {}", found[i], expected[i]);
    }
}
