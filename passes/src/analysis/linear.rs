//! Integers as sums of multiples of other integers, which relate values that intervals alone cannot.
//!
//! Invariant: a sum is exact, not only modulo 2^64. An op that may wrap is not looked into, and becomes an atom.
//!
//! ```mlir
//! scf.for %k = %c0 to %n step %c64 {      // within the body, n - k - 1 >= 0
//!   %left = arith.subi %n, %k
//!   %length = arith.minsi %left, %c64     // the least of n - k and 64, so k + length <= n
//! ```

use std::ops::{Add, Sub};

use mgpu_dialect::{
    ir::{Op, Value},
    ops::{Arith, For, If, IntPredicate, Upstream},
};
use mgpu_layout::Known;

use super::{Intervals, is_argument, is_launch_constant};
use crate::ints::Int;

/// The ops that are followed from one value.
const MAX_NODES: usize = 64;
/// The sums that one value may be the least of.
const MAX_SUMS: usize = 8;
/// With this limit on factors, no bound of a sum overflows 128 bits.
const MAX_FACTOR: i128 = 1 << 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atom<'m> {
    Value(Value<'m>),
    /// Of a ref, along a dimension.
    Extent(Value<'m>, usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Linear<'m> {
    pub constant: i128,
    pub terms: Vec<(Atom<'m>, i128)>,
}

impl From<i64> for Linear<'_> {
    fn from(constant: i64) -> Self {
        Self { constant: constant.into(), terms: Vec::new() }
    }
}

impl<'m> Add<&Linear<'m>> for Linear<'m> {
    type Output = Self;

    fn add(mut self, other: &Self) -> Self {
        self.constant += other.constant;
        for &(atom, factor) in &other.terms {
            match self.terms.iter_mut().find(|(own, _)| *own == atom) {
                Some((_, own)) => *own += factor,
                None => self.terms.push((atom, factor)),
            }
        }
        self.terms.retain(|&(_, factor)| factor != 0);
        self
    }
}

impl<'m> Sub<&Linear<'m>> for Linear<'m> {
    type Output = Self;

    fn sub(self, other: &Self) -> Self {
        self + &other.times(-1)
    }
}

impl Linear<'_> {
    pub fn times(&self, by: i64) -> Self {
        let terms = self.terms.iter().filter(|_| by != 0).map(|&(atom, factor)| (atom, factor * i128::from(by)));
        Self { constant: self.constant * i128::from(by), terms: terms.collect() }
    }

    pub fn is_launch_constant(&self) -> bool {
        self.terms.iter().all(|&(atom, _)| match atom {
            Atom::Value(value) => is_launch_constant(value),
            Atom::Extent(source, _) => is_argument(source),
        })
    }
}

/// What holds of integers where one op runs.
pub struct Relations<'i, 'm> {
    pub intervals: &'i Intervals<'m>,
    /// Sums that the loops and branches around the op keep from being negative.
    given: Vec<Linear<'m>>,
}

impl<'i, 'm> Relations<'i, 'm> {
    pub fn at(op: Op<'m>, intervals: &'i Intervals<'m>) -> Self {
        let mut relations = Self { intervals, given: Vec::new() };
        for (inner, outer) in [op].into_iter().chain(op.ancestors()).zip(op.ancestors()) {
            if let Some(repeat) = For::of(outer).filter(|repeat| !repeat.is_unsigned()) {
                relations.assume_less(repeat.counter(), repeat.upper());
            } else if let Some(branch) = If::of(outer).filter(|branch| inner.block() == Some(branch.then_block())) {
                relations.assume(branch.condition());
            }
        }
        relations
    }

    fn assume(&mut self, condition: Value<'m>) {
        let mut pending = vec![condition];
        for _ in 0..MAX_NODES {
            match pending.pop().map(Arith::defining) {
                None => return,
                Some(Some((Arith::AndI, op))) => pending.extend(op.operands()),
                // An `i1` is kept as 0 or 1, which is not its signed value.
                Some(Some((Arith::CmpI, op))) if op.operand(0).element().bits() > 1 => match IntPredicate::of(op) {
                    IntPredicate::Slt => self.assume_less(op.operand(0), op.operand(1)),
                    IntPredicate::Sgt => self.assume_less(op.operand(1), op.operand(0)),
                    _ => {}
                },
                _ => {}
            }
        }
    }

    fn assume_less(&mut self, low: Value<'m>, high: Value<'m>) {
        let above = self.sum(Int::Value(low)) + &1.into();
        let gaps = self.least_of(Int::Value(high)).into_iter().map(|high| high - &above);
        self.given.extend(gaps.filter(|gap| !gap.terms.is_empty()));
    }

    /// Sums of which `int` is the least.
    pub fn least_of(&self, int: Int<'m>) -> Vec<Linear<'m>> {
        match int {
            Int::Constant(constant) => vec![constant.into()],
            Int::Value(value) => self.expand(value, &mut { MAX_NODES }),
        }
    }

    pub fn sum(&self, int: Int<'m>) -> Linear<'m> {
        match (<[_; 1]>::try_from(self.least_of(int)), int) {
            (Ok([sum]), _) => sum,
            (_, Int::Value(value)) => self.atom(Atom::Value(value)),
            (_, Int::Constant(constant)) => constant.into(),
        }
    }

    pub fn atom(&self, atom: Atom<'m>) -> Linear<'m> {
        self.known(atom).constant().map_or(Linear { constant: 0, terms: vec![(atom, 1)] }, Linear::from)
    }

    fn known(&self, atom: Atom<'m>) -> Known {
        match atom {
            Atom::Value(value) => self.intervals.get(value),
            Atom::Extent(source, dim) => self.intervals.extent(source, dim),
        }
    }

    fn expand(&self, value: Value<'m>, nodes: &mut usize) -> Vec<Linear<'m>> {
        let is_short = |sums: &Vec<Linear<'m>>| {
            sums.len() <= MAX_SUMS && sums.iter().flat_map(|sum| &sum.terms).all(|term| term.1.abs() <= MAX_FACTOR)
        };
        self.look_into(value, nodes).filter(is_short).unwrap_or_else(|| vec![self.atom(Atom::Value(value))])
    }

    fn look_into(&self, value: Value<'m>, nodes: &mut usize) -> Option<Vec<Linear<'m>>> {
        *nodes = nodes.checked_sub(1)?;
        let op = value.defining_op().filter(|_| self.intervals.get(value).constant().is_none())?;
        let arith = match Upstream::find(op.name())? {
            Upstream::Dim => {
                let dim = usize::try_from(op.operand(1).as_integer()?).ok()?;
                return Some(vec![self.atom(Atom::Extent(op.operand(0), dim))]);
            }
            Upstream::Arith(arith) if op.operand_count() == 2 && value.element().bits() == 64 => arith,
            _ => return None,
        };
        let [a, b] = [0, 1].map(|side| self.intervals.get(op.operand(side)));
        let is_exact = |exact: fn(i64, i64) -> Option<i64>| {
            [a.min(), a.max()].into_iter().all(|a| exact(a, b.min()).and(exact(a, b.max())).is_some())
        };
        let mut side = |side| self.expand(op.operand(side), nodes);
        // A negative factor would turn the least of several sums into the greatest.
        let scaled = |sums: Vec<Linear<'m>>, side, by: i64| {
            let [sum] = sums.try_into().unwrap_or_else(|_| [self.atom(Atom::Value(op.operand(side)))]);
            (i128::from(by).abs() <= MAX_FACTOR).then(|| vec![sum.times(by)])
        };
        match arith {
            Arith::MinSI => Some([side(0), side(1)].concat()),
            Arith::MaxSI if a.min() >= b.max() => Some(side(0)),
            Arith::MaxSI if b.min() >= a.max() => Some(side(1)),
            Arith::AddI if is_exact(i64::checked_add) => Some(sums(&side(0), &side(1))),
            Arith::SubI if is_exact(i64::checked_sub) => Some(sums(&side(0), &scaled(side(1), 1, -1)?)),
            Arith::MulI if is_exact(i64::checked_mul) => match (a.constant(), b.constant()) {
                (_, Some(by)) => scaled(side(0), 0, by),
                (by, None) => scaled(side(1), 1, by?),
            },
            _ => None,
        }
    }

    /// The least and the greatest value of `sum`.
    fn bounds(&self, sum: &Linear<'m>) -> (i128, i128) {
        sum.terms.iter().fold((sum.constant, sum.constant), |(least, most), &(atom, factor)| {
            let known = self.known(atom);
            let [a, b] = [known.min(), known.max()].map(|end| i128::from(end).saturating_mul(factor));
            (least.saturating_add(a.min(b)), most.saturating_add(a.max(b)))
        })
    }

    /// Whether arithmetic of 64 bits gives `sum` exactly.
    pub fn fits(&self, sum: &Linear<'m>) -> bool {
        let (least, most) = self.bounds(sum);
        i64::try_from(least).and(i64::try_from(most)).is_ok()
    }

    /// Sums that are at least `atom`, if it is a minimum or a remainder.
    fn ceilings(&self, atom: Atom<'m>) -> Vec<Linear<'m>> {
        let Atom::Value(value) = atom else { return Vec::new() };
        match Arith::defining(value) {
            Some((Arith::MinSI, _)) => self.least_of(Int::Value(value)),
            Some((Arith::RemUI, op)) if self.intervals.get(op.operand(1)).min() > 0 => {
                vec![self.sum(Int::Value(op.operand(1))) - &1.into()]
            }
            _ => Vec::new(),
        }
    }

    /// Sums that are at most `sum`.
    fn floors(&self, sum: &Linear<'m>) -> impl Iterator<Item = Linear<'m>> {
        let capped = sum.terms.iter().filter(|term| term.1 == -1).flat_map(move |&(atom, _)| {
            self.ceilings(atom).into_iter().map(move |ceiling| sum.clone() + &self.atom(atom) - &ceiling)
        });
        [sum.clone()].into_iter().chain(self.given.iter().map(|given| sum.clone() - given)).chain(capped)
    }

    pub fn is_natural(&self, sum: &Linear<'m>) -> bool {
        self.floors(sum).any(|floor| self.bounds(&floor).0 >= 0)
    }

    /// Sums that are at most `sum`, are the same for the whole launch, and need not be negative.
    pub fn launch_floors(&self, sum: &Linear<'m>) -> Vec<Linear<'m>> {
        self.floors(sum)
            .filter(|floor| floor.is_launch_constant() && self.fits(floor) && self.bounds(floor).1 >= 0)
            .collect()
    }
}

/// The least of the result is the least of `a` plus the least of `b`.
pub fn sums<'m>(a: &[Linear<'m>], b: &[Linear<'m>]) -> Vec<Linear<'m>> {
    a.iter().flat_map(|a| b.iter().map(|b| a.clone() + b)).collect()
}
