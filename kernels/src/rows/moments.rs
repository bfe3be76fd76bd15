//! The mean and variance of rows of any magnitude, in a form that the parts of a row can be merged from.
//!
//! A row is scaled by a power of two, so that its squares neither overflow nor underflow. It is then measured relative
//! to a pivot near its own elements, so that a constant row is exactly zero.

use mgpu::builder::*;

use super::parts::Parts;
use super::row::{Part, Rows};
use crate::number::widened;

/// Each has one column.
#[derive(Clone, Copy)]
pub(super) struct Moments<'b> {
    /// The power of two. The others are of the scaled row.
    pub unit: Value<'b>,
    /// The sum of the squares of the deviations.
    pub squares: Value<'b>,
    /// The pivot, and the mean relative to it. Without them, deviations are from zero.
    pub centre: Option<[Value<'b>; 2]>,
}

/// For each part, how its deviations become those of the whole row.
pub(super) struct Rebasing<'b> {
    pub factor: Value<'b>,
    pub shift: Option<Value<'b>>,
}

impl<'b> Moments<'b> {
    /// The statistics that they are.
    pub fn count(centres: bool) -> usize {
        if centres { 4 } else { 2 }
    }

    pub fn to_vec(self) -> Vec<Value<'b>> {
        [self.unit, self.squares].into_iter().chain(self.centre.into_iter().flatten()).collect()
    }

    /// From the first of `values`.
    pub fn from_slice(values: &[Value<'b>], centres: bool) -> Self {
        Self { unit: values[0], squares: values[1], centre: centres.then(|| [values[2], values[3]]) }
    }

    /// Of this block's share of `rows`, which hold `stored` and read as 0 past their end.
    pub fn measure(rows: &Rows<'b>, stored: Element, centres: bool, root_of_eps: Value<'b>) -> Self {
        let unit = unit_for(rows, stored, root_of_eps);
        let centre = centres.then(|| {
            let pivot = widened(rows.first_column()) * unit;
            [pivot, rows.sum(|part| part.masked(widened(part.x).mul_add(unit, -pivot))) / rows.own_width()]
        });
        let first = Self { unit, squares: unit, centre };
        let square = |part| {
            let deviation = first.deviation(part);
            deviation * deviation
        };
        Self { squares: rows.sum(square), ..first }
    }

    /// From the first statistics of the parts of a row of `width`.
    pub fn merge(parts: &Parts<'b>, width: Value<'b>, centres: bool) -> (Self, Rebasing<'b>) {
        let unit = parts.reduce(Combine::Min, parts.get(0));
        let factor = unit * inverse_power_of_two(parts.get(0));
        let squares = parts.get(1) * factor * factor;
        if !centres {
            return (Self { unit, squares: parts.sum(squares), centre: None }, Rebasing { factor, shift: None });
        }
        let pivot = (parts.first(2) + parts.first(3)) * (unit * inverse_power_of_two(parts.first(0)));
        let means = parts.get(2).mul_add(factor, -pivot) + parts.get(3) * factor;
        let mean = parts.sum(means * parts.lengths) / width;
        let shift = means - mean;
        let squares = parts.sum(squares + shift * shift * parts.lengths);
        (Self { unit, squares, centre: Some([pivot, mean]) }, Rebasing { factor, shift: Some(shift) })
    }

    /// With zeros past the end of the rows.
    pub fn deviation(self, part: Part<'b>) -> Value<'b> {
        match self.centre {
            Some([pivot, mean]) => part.masked(widened(part.x).mul_add(self.unit, -pivot) - mean),
            None => widened(part.x) * self.unit,
        }
    }

    /// What normalises the deviations of a row of `width`.
    pub fn scale(self, width: Value<'b>, root_of_eps: Value<'b>) -> Value<'b> {
        let under_root = self.squares / width + scaled_eps(root_of_eps, self.unit);
        width.builder().approximate(|| under_root.rsqrt())
    }
}

/// The power of two that brings each row, and the root of `eps`, below 2.
pub(super) fn unit_for<'b>(rows: &Rows<'b>, stored: Element, root_of_eps: Value<'b>) -> Value<'b> {
    inverse_power_of_two(widened(rows.reduce(Combine::Max, stored, |part| part.x.abs())).max(root_of_eps))
}

/// An `eps` that underflows here is all that keeps a constant row from 0 / 0.
pub(super) fn scaled_eps<'b>(root_of_eps: Value<'b>, unit: Value<'b>) -> Value<'b> {
    let root = root_of_eps * unit;
    root_of_eps.gt(0).select((root * root).max(least_normal(unit.element())), 0)
}

/// Of a working type.
pub(super) fn least_normal(element: Element) -> f64 {
    if element == Element::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() }
}

/// The power of two that brings `magnitude` into 1..2, or as near as a normal number does.
fn inverse_power_of_two(magnitude: Value<'_>) -> Value<'_> {
    let (element, least) = (magnitude.element(), least_normal(magnitude.element()));
    let (integer, fraction, bias) =
        if element == Element::F64 { (Element::I64, 52, 1023i64) } else { (Element::I32, 23, 127) };
    let exponent = magnitude.clamp(least, least.recip()).bitcast(integer) >> fraction;
    ((2 * bias - exponent) << fraction).bitcast(element)
}
