//! The programs of `examples/plain/` and `examples/stock/`, on ragged shapes, against references in `f64`.

macro_rules! program {
    ($name:literal) => {
        crate::harness::compile(include_str!(concat!("../../../examples/", $name, ".mlir")))
    };
}

pub mod chains;
pub mod products;
pub mod rows;

use mgpu::{Array, Element, Scalar};

use crate::harness::{noise, ok, zeros};

/// What a rounding of the result, and of one factor on the way, may cost.
const BF16_ERROR: f64 = 1.5e-2;

/// An array, and its numbers in row-major order.
struct Data {
    array: Array,
    numbers: Vec<f64>,
}

impl Data {
    fn new(element: Element, extents: &[i64], value: impl Fn(i64) -> f64) -> Self {
        let scalar = |n| match element.is_float() {
            true => Scalar::rounded(element, value(n)),
            false => ok(Scalar::from_int(element, value(n) as i128)),
        };
        let (array, scalars): (_, Vec<_>) =
            (zeros(element, extents), (0..extents.iter().product()).map(scalar).collect());
        ok(array.fill(|n| scalars[n as usize]));
        Self { array, numbers: scalars.into_iter().map(Scalar::to_f64).collect() }
    }

    /// Uniform between `-reach` and `reach`.
    fn random(element: Element, extents: &[i64], reach: f64, seed: i64) -> Self {
        Self::new(element, extents, |n| ((noise(n + (seed << 32)) % 2001) as f64 / 1000.0 - 1.0) * reach)
    }

    /// The elements whose first coordinates are `leading`.
    fn row(&self, leading: &[i64]) -> &[f64] {
        let (outer, inner) = self.array.extents().split_at(leading.len());
        let number = leading.iter().zip(outer).fold(0, |number, (position, extent)| number * extent + position);
        let length = inner.iter().product::<i64>() as usize;
        &self.numbers[number as usize * length..][..length]
    }

    fn at(&self, position: &[i64]) -> f64 {
        self.row(position)[0]
    }
}

fn blank(element: Element, extents: &[i64]) -> Array {
    Data::new(element, extents, |_| f64::NAN).array
}

fn tiles(extent: i64, tile: u64) -> u64 {
    (extent as u64).div_ceil(tile)
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn softmax(row: &[f64]) -> Vec<f64> {
    let sum: f64 = row.iter().map(|x| x.exp()).sum();
    row.iter().map(|x| x.exp() / sum).collect()
}

fn silu(x: f64) -> f64 {
    x / (1.0 + (-x).exp())
}

fn gelu(x: f64) -> f64 {
    x / 2.0 * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

/// `expected` gives the last dimension from the other coordinates. The error is relative to its largest element.
#[track_caller]
fn assert_rows(array: &Array, tolerance: f64, expected: impl Fn(&[i64]) -> Vec<f64>) {
    let (&width, outer) = array.extents().split_last().expect("a dimension");
    for number in 0..outer.iter().product() {
        let coordinate = |d: usize| number / outer[d + 1..].iter().product::<i64>() % outer[d];
        let leading: Vec<_> = (0..outer.len()).map(coordinate).collect();
        let row = expected(&leading);
        let limit = tolerance * row.iter().fold(0.0, |largest, x| x.abs().max(largest));
        for column in 0..width {
            let (position, wanted) = ([&leading[..], &[column]].concat(), row[column as usize]);
            let (found, extents) = (array.get(&position).expect("an element").to_f64(), array.extents());
            assert!((found - wanted).abs() <= limit, "{position:?} of {extents:?} is {found}; expected {wanted}");
        }
    }
}
