//! Strategies for numbers, shapes and layouts, and what a layout means, spelt out slot by slot.

use mgpu_layout::{LaneBit, Layout};
use proptest::{collection::vec, prelude::*, sample::select};

/// Mostly small, but often near a power of two or an end of the range.
pub fn number() -> impl Strategy<Value = i64> {
    let near_power = (0..64u32, -3..=3i64, any::<bool>()).prop_map(|(power, distance, negated)| {
        let power = 1i64 << power;
        if negated { power.wrapping_neg() } else { power }.wrapping_add(distance)
    });
    let extreme = select(&[i64::MIN, i64::MIN + 1, i64::MAX - 1, i64::MAX]);
    prop_oneof![6 => -3..=3i64, 4 => -20..=40i64, 2 => near_power, 1 => extreme, 1 => any::<i64>()]
}

pub fn shape() -> impl Strategy<Value = Vec<i64>> {
    let shapes = vec(select(&[1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 64, 100, 256]), 0..=3);
    shapes.prop_map(|mut shape| {
        while shape.iter().product::<i64>() > 768 {
            shape.pop();
        }
        shape
    })
}

/// What [`layout`] makes a layout of, for any shape: for each lane bit, a dimension and the gap below the bit.
pub type Recipe = Vec<(usize, i64)>;

pub fn recipe() -> impl Strategy<Value = (Recipe, Vec<usize>)> {
    (vec((0..13usize, select(&[1, 1, 1, 1, 1, 2, 3, 4])), 7), Just((0..7).collect::<Vec<_>>()).prop_shuffle())
}

/// It may have copies, padding, and weights that are no powers of two.
pub fn layout(shape: &[i64], (recipe, order): &(Recipe, Vec<usize>)) -> Layout {
    let mut next = vec![1; shape.len()];
    let mut bit = |&(choice, gap): &(usize, i64)| {
        let dim = choice.checked_rem(shape.len()).filter(|&dim| choice < 12 && next[dim] < 2 * shape[dim])?;
        let weight = next[dim] * gap;
        next[dim] = 2 * weight;
        Some(LaneBit { dim, weight })
    };
    let bits: Vec<_> = recipe.iter().map(&mut bit).collect();
    let shuffles = recipe[0].0 % 2 == 1;
    Layout::new(shape, &if shuffles { order.iter().map(|&i| bits[i]).collect() } else { bits }).unwrap()
}

pub fn any_layout() -> impl Strategy<Value = Layout> {
    (shape(), recipe()).prop_map(|(shape, recipe)| layout(&shape, &recipe))
}

/// A shape with as many elements, from the prime factors of `shape` in some order.
pub fn regrouped(shape: &[i64], choices: &[usize]) -> Vec<i64> {
    let (mut rest, mut regrouped) = (shape.iter().product::<i64>(), vec![1; choices[0] % 4 + 1]);
    for choice in choices.iter().cycle() {
        let Some(factor) = (2..=rest).find(|factor| rest % factor == 0) else { break };
        rest /= factor;
        let dim = choice / 4 % regrouped.len();
        regrouped[dim] *= factor;
    }
    regrouped
}

pub fn coordinates(shape: &[i64]) -> Vec<Vec<i64>> {
    let append = |all: Vec<Vec<i64>>, &extent: &i64| {
        all.iter().flat_map(|outer| (0..extent).map(move |c| [outer.as_slice(), &[c]].concat())).collect()
    };
    shape.iter().fold(vec![Vec::new()], append)
}

pub fn row_major(shape: &[i64], at: &[i64]) -> i64 {
    at.iter().enumerate().map(|(dim, c)| c * shape[dim + 1..].iter().product::<i64>()).sum()
}

pub fn is_within(shape: &[i64], at: &[i64]) -> bool {
    shape.iter().zip(at).all(|(&extent, c)| (0..extent).contains(c))
}

/// The coordinate in the slot of `lane` at `offset`, unless that is padding.
pub fn element(layout: &Layout, lane: i64, offset: &[i64]) -> Option<Vec<i64>> {
    let mut at = offset.to_vec();
    for (position, bit) in layout.bits().iter().enumerate() {
        bit.iter().for_each(|bit| at[bit.dim] += (lane >> position & 1) * bit.weight);
    }
    is_within(layout.shape(), &at).then_some(at)
}

/// The lane, register and coordinate of every slot that is no padding.
pub fn slots(layout: &Layout) -> Vec<(i64, usize, Vec<i64>)> {
    let offsets: Vec<_> = layout.registers().offsets().enumerate().collect();
    let of_lane = |lane| offsets.iter().filter_map(move |(r, offset)| Some((lane, *r, element(layout, lane, offset)?)));
    (0..layout.lanes()).flat_map(of_lane).collect()
}
