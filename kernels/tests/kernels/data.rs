//! Arrays of any element type, seen as `f64`.

use mgpu::{Array, Element, Scalar};
use mgpu_kernels::Setting;

use crate::harness::{DEVICE, TARGET, noise, ok};

#[track_caller]
pub fn call(name: &str, arrays: &[&Array], options: &[(&str, Setting<'_>)]) {
    let suits = |&(name, _): &(&str, Setting<'_>)| name != "cluster" || TARGET.limits().cluster_size > 1;
    let options: Vec<_> =
        options.iter().copied().filter(suits).chain([("target", TARGET.limits().name.into())]).collect();
    ok(ok(mgpu_kernels::entry(name)).run(*DEVICE, arrays, &options));
}

/// Each element is the `value` of its number in row-major order.
pub fn filled(element: Element, extents: &[i64], value: impl Fn(u64) -> f64) -> Array {
    let array = ok(Array::zeros(element, extents));
    ok(array.fill(|number| match element.is_float() {
        true => Scalar::rounded(element, value(number)),
        false => ok(Scalar::from_int(element, value(number) as i128)),
    }));
    array
}

/// From -4 to 4 for floats, and from -128 to 127 for integers. Each shape has numbers of its own.
pub fn random(element: Element, extents: &[i64]) -> Array {
    let seed = extents.iter().fold(1, |seed, extent| seed * 31 + extent) << 24;
    let unit = |number| (noise(seed + number as i64) >> 11) as f64 / (1u64 << 52) as f64 - 1.0;
    filled(
        element,
        extents,
        |number| if element.is_float() { 4.0 * unit(number) } else { (128.0 * unit(number)).floor() },
    )
}

/// Holds what no test expects, so that an element that is not written shows.
pub fn poisoned(element: Element, extents: &[i64]) -> Array {
    filled(element, extents, |_| if element.is_float() { 320.0 } else { 119.0 })
}

/// Dimension `i` is dimension `order[i]` of `array`.
pub fn permuted(array: &Array, order: &[usize]) -> Array {
    let pick = |all: &[i64]| order.iter().map(|&axis| all[axis]).collect::<Vec<_>>();
    ok(array.view(0, &pick(array.extents()), &pick(array.strides())))
}

/// In row-major order.
pub fn numbers(array: &Array) -> Vec<f64> {
    let bytes = ok(array.to_bytes());
    let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let elements = bytes.chunks(array.element().stored_bytes() as usize);
    elements.map(|bytes| Scalar::from_bits(array.element(), bits(bytes)).to_f64()).collect()
}

/// `reference` of each row along the last dimension, one after another.
pub fn by_row(array: &Array, reference: impl Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
    numbers(array).chunks(array.extents()[array.extents().len() - 1] as usize).flat_map(reference).collect()
}

/// Allows one rounding to the array's type, some of f32 on the way, and `absolute` more.
#[track_caller]
pub fn assert_close(array: &Array, expected: &[f64], absolute: f64) {
    let relative = match array.element() {
        Element::BF16 => 4e-3,
        Element::F16 => 5e-4,
        Element::F32 => 1e-5,
        Element::F64 => 1e-13,
        _ => 0.0,
    };
    let found = numbers(array);
    assert_eq!(found.len(), expected.len());
    for (number, (found, expected)) in found.into_iter().zip(expected).enumerate() {
        let near = expected.is_finite() && (found - expected).abs() <= absolute + relative * expected.abs();
        let same = found == *expected || found.is_nan() && expected.is_nan();
        assert!(near || same, "element {number} of {array:?} is {found}; expected {expected}");
    }
}

/// For results of very different sizes.
#[track_caller]
pub fn assert_relative(array: &Array, expected: &[f64], tolerance: f64) {
    let found = numbers(array);
    assert_eq!(found.len(), expected.len());
    for (number, (found, expected)) in found.into_iter().zip(expected).enumerate() {
        let is_near = (found - expected).abs() <= tolerance * expected.abs();
        assert!(is_near, "element {number} of {array:?} is {found:e}; expected {expected:e}");
    }
}
