//! Whether strided arrays share memory.
//!
//! Each question comes down to whether a number is a sum of bounded multiples of the strides. That is NP-complete in
//! general, so the search has a budget; the strides that slicing and transposing produce take a few steps.
//!
//! The arrays are not empty, and their bytes lie within the address space.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{ArrayArg, MAX_RANK};

/// The steps that an answer is worth when it decides only the speed of a kernel.
pub const QUICK: u32 = 64;
/// The steps that an answer is worth when it decides whether a launch is refused.
pub const THOROUGH: u32 = 1 << 20;

/// Any of `0, step, ..., most * step`.
#[derive(Clone, Copy)]
struct Term {
    step: i128,
    most: i128,
}

type Terms = SmallVec<[Term; 2 * MAX_RANK + 2]>;

fn terms<'a>(array: &ArrayArg<'a>, unit: i128) -> impl Iterator<Item = Term> + 'a {
    let dimensions = array.extents.iter().zip(array.strides).filter(|&(&extent, _)| extent > 1);
    dimensions
        .map(move |(&extent, &stride)| Term { step: i128::from(stride).abs() * unit, most: i128::from(extent - 1) })
}

/// Whether two positions of `array` name one element.
#[inline]
pub fn within(array: &ArrayArg<'_>) -> Option<bool> {
    if is_nested_in_order(array) { Some(false) } else { search_within(array) }
}

/// Each stride steps over all that the later dimensions cover, as in any slice of a row-major array.
#[inline]
fn is_nested_in_order(array: &ArrayArg<'_>) -> bool {
    let mut covered = 0;
    array.extents.iter().zip(array.strides).rev().filter(|&(&extent, _)| extent > 1).all(|(&extent, stride)| {
        let clears = stride.unsigned_abs() > covered;
        covered += stride.unsigned_abs() * (extent - 1) as u64;
        clears
    })
}

fn search_within(array: &ArrayArg<'_>) -> Option<bool> {
    let mut sorted: Terms = terms(array, 1).collect();
    sorted.sort_unstable_by_key(|term| term.step);
    let (mut covered, mut budget) = (0, THOROUGH);
    for (position, widest) in sorted.iter().enumerate() {
        if widest.step == 0 {
            return Some(true);
        }
        // Two positions that differ by 1..=most here, and by -most..=most in each dimension of a smaller stride.
        if widest.step <= covered {
            let mut sum: Terms = sorted[..position].iter().map(|&term| Term { most: 2 * term.most, ..term }).collect();
            sum.push(Term { most: widest.most - 1, ..*widest });
            if is_sum(&simplified(sum), covered - widest.step, &mut budget)? {
                return Some(true);
            }
        }
        covered += widest.step * widest.most;
    }
    Some(false)
}

/// Whether two arrays, each given with its range of addresses, share a byte.
#[inline]
pub fn between(a: (&ArrayArg<'_>, &Range<u64>), b: (&ArrayArg<'_>, &Range<u64>), budget: u32) -> Option<bool> {
    if a.1.end <= b.1.start || b.1.end <= a.1.start {
        return Some(false);
    }
    if a.0.address == b.0.address {
        return Some(true);
    }
    // Two arrays of `i4` can share a byte and no element.
    if a.0.element.is_packed() || b.0.element.is_packed() {
        return None;
    }
    search_between([a.0, b.0], budget)
}

/// Whether two arrays share a nibble. Counts them up from the start of one array and down from the end of the other:
/// they meet if the counts can add up to the distance between the two.
pub fn search_between(arrays @ [a, b]: [&ArrayArg<'_>; 2], mut budget: u32) -> Option<bool> {
    let size = |array: &ArrayArg<'_>| i128::from(array.element.stored_bits() / 4);
    let place = |array: &ArrayArg<'_>, offset: i64| 2 * i128::from(array.address) + i128::from(offset) * size(array);
    let distance = place(b, b.reach()?.1) + size(b) - 1 - place(a, a.reach()?.0);
    let mut sum = Terms::new();
    for array in arrays {
        sum.extend(terms(array, size(array)));
        sum.push(Term { step: 1, most: size(array) - 1 });
    }
    is_sum(&simplified(sum), distance, &mut budget)
}

/// Sorts by step, and joins terms that together leave no gap, such as the dimensions of a dense array.
fn simplified(mut terms: Terms) -> Terms {
    terms.retain(|term| term.step > 0 && term.most > 0);
    terms.sort_unstable_by_key(|term| term.step);
    terms.dedup_by(|wide, narrow| {
        let joins = wide.step % narrow.step == 0 && wide.step / narrow.step <= narrow.most + 1;
        if joins {
            narrow.most += wide.most * (wide.step / narrow.step);
        }
        joins
    });
    terms
}

fn is_sum(terms: &[Term], target: i128, budget: &mut u32) -> Option<bool> {
    *budget = budget.checked_sub(1)?;
    let (widest, rest) = match terms {
        [] => return Some(target == 0),
        [only] => return Some(target % only.step == 0 && (0..=only.most).contains(&(target / only.step))),
        [rest @ .., widest] => (widest, rest),
    };
    // What is left for the rest must be within its reach, and a multiple of its common divisor.
    let reach: i128 = rest.iter().map(|term| term.step * term.most).sum();
    let divisor = rest.iter().fold(0, |divisor, term| bezout(divisor, term.step).0);
    let (common, inverse) = bezout(widest.step, divisor);
    if target % common != 0 {
        return Some(false);
    }
    let period = divisor / common;
    let least = (target - reach + widest.step - 1).div_euclid(widest.step).max(0);
    let mut count = least + (target / common % period * inverse - least).rem_euclid(period);
    while count <= widest.most && count * widest.step <= target {
        if is_sum(rest, target - count * widest.step, budget)? {
            return Some(true);
        }
        count += period;
    }
    Some(false)
}

/// The greatest common divisor `g`, and an `x` for which `a x = g` modulo `b`.
fn bezout(a: i128, b: i128) -> (i128, i128) {
    let (mut older, mut newer) = ((a, 1), (b, 0));
    while newer.0 != 0 {
        let quotient = older.0 / newer.0;
        (older, newer) = (newer, (older.0 - quotient * newer.0, older.1 - quotient * newer.1));
    }
    older
}
