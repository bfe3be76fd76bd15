//! Reductions, scans and products.

use std::ops::RangeFull;

use super::{
    Builder, Carried, Operand, Value,
    carried::{flatten, rebuild},
    operand::Sign,
    site::{Built, Site},
    tape::BlockId,
    types::{Data, Type},
};
use crate::{
    Element,
    attributes::Combining,
    ops::FP8,
    ops::{Reduce, Scan, Yield},
};

/// An associative and commutative operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combine {
    /// The sum. That of integers wraps in their own width.
    Add,
    /// The product.
    Mul,
    /// The smallest of signed integers or of floats; NaN if any is.
    Min,
    /// The largest of signed integers or of floats; NaN if any is.
    Max,
    /// The smallest of unsigned integers.
    MinUnsigned,
    /// The largest of unsigned integers.
    MaxUnsigned,
    /// The smallest float that is not NaN.
    MinNumber,
    /// The largest float that is not NaN.
    MaxNumber,
    /// Bitwise and; on `i1`, "all".
    And,
    /// Bitwise or; on `i1`, "any".
    Or,
    /// Bitwise exclusive or.
    Xor,
}

/// The dimensions that a reduction removes: `1`, `[0, 2]`, a slice, or `..` for all. See also [`keep`].
#[derive(Clone, Debug)]
pub struct Axes {
    chosen: Option<Vec<usize>>,
    keep: bool,
}

/// The same dimensions, left in the result with an extent of 1 so that it broadcasts: `x - x.reduce_max(keep(1))`.
pub fn keep(axes: impl Into<Axes>) -> Axes {
    Axes { keep: true, ..axes.into() }
}

impl From<&[usize]> for Axes {
    fn from(axes: &[usize]) -> Self {
        Self { chosen: Some(axes.to_vec()), keep: false }
    }
}

impl<const N: usize> From<[usize; N]> for Axes {
    fn from(axes: [usize; N]) -> Self {
        axes.as_slice().into()
    }
}

impl From<usize> for Axes {
    fn from(axis: usize) -> Self {
        [axis].into()
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Self {
        Self { chosen: None, keep: false }
    }
}

impl Axes {
    /// In ascending order.
    fn resolve(&self, site: &Site<'_>, rank: usize) -> Built<Vec<usize>> {
        let mut axes = self.chosen.clone().unwrap_or_else(|| (0..rank).collect());
        axes.iter().try_for_each(|&axis| site.check_axis(axis, rank))?;
        axes.sort_unstable();
        match axes.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => site.refuse(format!("dimension {} is reduced twice", pair[0]), "name it once"),
            None => Ok(axes),
        }
    }
}

fn reduced(shape: &[i64], axes: &[usize], keep: bool) -> Vec<i64> {
    let extent = |(axis, &extent)| if axes.contains(&axis) { keep.then_some(1) } else { Some(extent) };
    shape.iter().enumerate().filter_map(extent).collect()
}

impl Site<'_> {
    /// The kind that `how` is on `data`, and the op that combines two values by it.
    pub fn combining(&self, how: Combine, data: &Data) -> Built<(Combining, &'static str)> {
        let element = data.element;
        let by_element = |float, logical, signed| match element {
            Element::I1 => logical,
            _ if element.is_float() => float,
            _ => signed,
        };
        let kind = match how {
            Combine::Add => Combining::Add,
            Combine::Mul => Combining::Mul,
            Combine::Min => by_element(Combining::Minimum, Combining::And, Combining::MinSigned),
            Combine::Max => by_element(Combining::Maximum, Combining::Or, Combining::MaxSigned),
            Combine::MinUnsigned => Combining::MinUnsigned,
            Combine::MaxUnsigned => Combining::MaxUnsigned,
            Combine::MinNumber => Combining::MinNumber,
            Combine::MaxNumber => Combining::MaxNumber,
            Combine::And => Combining::And,
            Combine::Or => Combining::Or,
            Combine::Xor => Combining::Xor,
        };
        // The sum of a mask would be its parity, where its author wants a count.
        match kind.op_name(element).filter(|_| (how, element) != (Combine::Add, Element::I1)) {
            Some(name) => Ok((kind, name)),
            None => self.inapplicable(&format!("Combine::{how:?}"), data),
        }
    }
}

impl Builder {
    /// The value that `how` combines with any other to give that other: what a reduction over a loop starts from.
    /// For a sum of floats it is -0.
    #[track_caller]
    pub fn identity(&self, how: Combine, element: Element, shape: &[i64]) -> Value<'_> {
        let data = Data::new(element, shape);
        self.make(data.clone(), |site| {
            site.check_shape(shape)?;
            if element.is_microscaling() {
                return site.inapplicable("identity", &data);
            }
            let (kind, _) = site.combining(how, &data)?;
            Ok(site.splat(&data, move |cx| kind.identity(cx, element)))
        })
    }
}

impl<'b> Value<'b> {
    /// Combines two values, element by element.
    #[track_caller]
    pub fn combine(self, how: Combine, other: impl Into<Operand<'b>>) -> Self {
        let operands = [self.into(), other.into()];
        self.derive(|site, _| {
            let data = site.common_type(&operands)?;
            let sign = match how {
                Combine::Min | Combine::Max => Sign::Signed,
                Combine::MinUnsigned | Combine::MaxUnsigned => Sign::Unsigned,
                _ => Sign::Either,
            };
            Ok(site.op(site.combining(how, &data)?.1, site.fit_all(&operands, &data, sign)?).value(data))
        })
    }

    /// Combines the elements along `axes`. Floats narrower than 32 bits accumulate in f32 and round once.
    #[track_caller]
    pub fn reduce(self, how: Combine, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        self.derive(|site, data| {
            let (chosen, (kind, _)) = (axes.resolve(site, data.rank())?, site.combining(how, &data)?);
            if chosen.is_empty() {
                return Ok(self);
            }
            let (element, result) = (data.element, data.shaped(&reduced(&data.shape, &chosen, false)));
            let identity = site.splat(&result, move |cx| kind.identity(cx, element));
            let op = site.op("vector.multi_reduction", [self, identity]).syntax("kind", kind);
            let value = op.integers("reduction_dims", chosen.iter().map(|&axis| axis as i64)).value(result.clone());
            site.reshape(value, &result, &reduced(&data.shape, &chosen, axes.keep))
        })
    }

    /// The sum along `axes`, in this value's element type.
    #[track_caller]
    pub fn sum(self, axes: impl Into<Axes>) -> Self {
        self.reduce(Combine::Add, axes)
    }

    /// The smallest element along `axes`; NaN if any is.
    #[track_caller]
    pub fn reduce_min(self, axes: impl Into<Axes>) -> Self {
        self.reduce(Combine::Min, axes)
    }

    /// The largest element along `axes`; NaN if any is.
    #[track_caller]
    pub fn reduce_max(self, axes: impl Into<Axes>) -> Self {
        self.reduce(Combine::Max, axes)
    }

    /// Each element combined with all before it along `axis`. With [`Combine::Add`] it is the cumulative sum.
    #[track_caller]
    pub fn scan(self, how: Combine, axis: usize) -> Self {
        self.scan_with(how, axis, true)
    }

    /// As [`Self::scan`], without the element itself. The first is the operation's identity.
    #[track_caller]
    pub fn exclusive_scan(self, how: Combine, axis: usize) -> Self {
        self.scan_with(how, axis, false)
    }

    #[track_caller]
    fn scan_with(self, how: Combine, axis: usize, inclusive: bool) -> Self {
        self.derive(|site, data| {
            site.check_axis(axis, data.rank())?;
            let (element, (kind, _)) = (data.element, site.combining(how, &data)?);
            let rest = reduced(&data.shape, &[axis], false);
            // Upstream wants a vector here even at rank 0.
            let ty =
                if rest.is_empty() { Type::Hidden(format!("vector<{element}>")) } else { data.shaped(&rest).into() };
            let start = site.op("arith.constant", []).attribute("value", move |cx| {
                // The identity of a float sum is -0, which is no number to show as the sum of nothing.
                let zero = !inclusive && kind == Combining::Add;
                cx.dense(
                    cx.vector(&rest, element),
                    &[if zero { cx.bits(element, 0) } else { kind.identity(cx, element) }],
                )
            });
            let op = site.op("vector.scan", [self, start.value(ty.clone())]).syntax("kind", kind);
            let op = op.syntax("reduction_dim", axis).spelt("inclusive", inclusive.to_string());
            Ok(op.results([data.into(), ty])[0])
        })
    }

    /// `accumulator + self @ other`, for matrices. See [`Self::contract`].
    #[track_caller]
    pub fn matmul(self, other: Self, accumulator: Self) -> Self {
        self.contract("mk,kn->mn", other, accumulator)
    }

    /// `accumulator` plus a product in Einstein's notation, such as `"mk,nk->mn"` or `"bmk,bkn->bmn"`.
    ///
    /// Each letter is in two of the three parts or in all, and one at least is summed over. The factors have one
    /// element type, or the two of fp8. The accumulator's may be wider, and it broadcasts to the result.
    #[track_caller]
    pub fn contract(self, notation: &str, other: Self, accumulator: Self) -> Self {
        use crate::Element::{F8E4M3, F8E5M2, F16};
        let is_mixed = matches!([self, other].map(Self::element), [F8E4M3, F8E5M2] | [F8E5M2, F8E4M3]);
        let (first, other) = if is_mixed { (self.cast(F16), other.cast(F16)) } else { (self, other) };
        self.builder.make(accumulator.ty(), |site| {
            let (left, right, sum) = (site.data(first)?, site.data(other)?, site.data(accumulator)?);
            let other = site.fit(other.into(), &right.of(left.element), Sign::Either)?;
            let Some(parts) = parts_of(notation) else {
                let help = "write it as in `mk,kn->mn`: each letter at most once in a part and in two parts or more, \
                            and some letter not in the last";
                return site.refuse(format!("{notation:?} is no product of two factors"), help);
            };
            let extents = site.extents_by_letter([(parts[0], &left), (parts[1], &right)])?;
            let position = |letter| extents.iter().position(|&(known, _)| known == letter).expect("a factor's letter");
            let shape: Vec<_> = parts[2].chars().map(|letter| extents[position(letter)].1).collect();
            site.check_shape(&shape)?;
            let accumulator = site.broadcast(accumulator, &sum, &shape)?;

            let maps = parts.map(|part| projection(extents.len(), part.chars().map(position)));
            let role = |&(letter, _): &(char, i64)| match parts[2].contains(letter) {
                true => "#vector.iterator_type<parallel>",
                false => "#vector.iterator_type<reduction>",
            };
            let roles: Vec<_> = extents.iter().map(role).collect();
            let op = site.op("vector.contract", [first, other, accumulator]).syntax("kind", Combining::Add);
            let op = op.flag(FP8, is_mixed);
            let op = self.builder.product_flags.borrow().iter().fold(op, |op, flag| op.flag(flag, true));
            let op = op.spelt("indexing_maps", format!("[{}]", maps.join(", ")));
            Ok(op.spelt("iterator_types", format!("[{}]", roles.join(", "))).value(sum.shaped(&shape)))
        })
    }
}

/// The spelling of the affine map that picks `chosen` from `rank` dimensions.
pub(super) fn projection(rank: usize, chosen: impl IntoIterator<Item = usize>) -> String {
    let list = |dims: Vec<usize>| dims.iter().map(|dim| format!("d{dim}")).collect::<Vec<_>>().join(", ");
    format!("affine_map<({}) -> ({})>", list((0..rank).collect()), list(chosen.into_iter().collect()))
}

fn parts_of(notation: &str) -> Option<[&str; 3]> {
    let (factors, result) = notation.split_once("->")?;
    let (left, right) = factors.split_once(',')?;
    let parts = [left, right, result].map(str::trim);
    let well_placed = |letter: char| {
        let counts = parts.map(|part| part.matches(letter).count());
        letter.is_alphabetic() && counts.iter().all(|&count| count <= 1) && counts.iter().sum::<usize>() >= 2
    };
    let sums = parts[0].chars().any(|letter| !result.contains(letter));
    (sums && parts.iter().flat_map(|part| part.chars()).all(well_placed)).then_some(parts)
}

impl Site<'_> {
    fn extents_by_letter(&self, factors: [(&str, &Data); 2]) -> Built<Vec<(char, i64)>> {
        let mut extents: Vec<(char, i64)> = Vec::new();
        for (letters, data) in factors {
            if letters.chars().count() != data.rank() {
                return self.refuse(format!("`{letters}` does not match `{data}`"), "give a letter for each dimension");
            }
            for (letter, &extent) in letters.chars().zip(&data.shape) {
                match extents.iter().find(|&&(known, _)| known == letter) {
                    None => extents.push((letter, extent)),
                    Some(&(_, first)) if first == extent => {}
                    Some((_, first)) => {
                        let message = format!("`{letter}` is {first} in the first factor and {extent} in the second");
                        return self.refuse(message, "check which dimensions are summed over");
                    }
                }
            }
        }
        Ok(extents)
    }
}

impl Builder {
    /// Reduces several vectors together along `axes`, after broadcasting them to one shape.
    ///
    /// `combine` takes a scalar of each, then another of each. It is associative and commutative, touches no memory,
    /// and is called once for each axis.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// # let b = Builder::new("argmax", Semantics::Warpgroup);
    /// # let x = b.array(Element::F32, &[4, 200]).load();
    /// let column = b.iota(Element::I32, &[200], 0);
    /// let (largest, position) = b.reduce((x, column), 1, |(x, i), (y, j)| {
    ///     let first = x.gt(y) | (x.eq(y) & i.lt(j));
    ///     (first.select(x, y), first.select(i, j))
    /// });
    /// assert_eq!(position.shape(), [4]);
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn reduce<'b, C: Carried<'b>>(&'b self, values: C, axes: impl Into<Axes>, combine: impl Fn(C, C) -> C) -> C {
        let (site, axes, given) = (self.site(), axes.into(), flatten(&values));
        let reduce = || {
            let types = given.iter().map(|&value| site.data(value)).collect::<Built<Vec<_>>>()?;
            let whole = site.common_shape(types.iter().map(|data| &data.shape))?;
            let chosen = axes.resolve(&site, whole.len())?;
            let stretched = given.iter().zip(&types).map(|(&value, data)| site.broadcast(value, data, &whole));
            let (mut partial, mut shape) = (stretched.collect::<Built<Vec<_>>>()?, whole.clone());
            for &axis in chosen.iter().rev() {
                let block = site.combiner(&values, &types, &combine)?;
                shape.remove(axis);
                let op = site.op(Reduce::NAME, partial).syntax("axis", axis).regions([block])?;
                partial = op.results(types.iter().map(|data| data.shaped(&shape)));
            }
            let kept = reduced(&whole, &chosen, axes.keep);
            partial
                .into_iter()
                .zip(&types)
                .map(|(value, data)| site.reshape(value, &data.shaped(&shape), &kept))
                .collect()
        };
        site.outcome(&values, reduce())
    }

    /// Scans several vectors together along `axis`, after broadcasting them to one shape: each element is combined with
    /// all before it.
    ///
    /// `combine` takes a scalar of each for some elements, then one of each for the elements that follow those. It is
    /// associative and touches no memory, but need not be commutative.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// # let b = Builder::new("recurrence", Semantics::Block);
    /// # let [decay, x] = [(); 2].map(|()| b.array(Element::F32, &[4, 200]).load());
    /// // h[t] = decay[t] * h[t - 1] + x[t]
    /// let (_, h) = b.scan((decay, x), 1, |(a, g), (c, h)| (a * c, g.mul_add(c, h)));
    /// assert_eq!(h.shape(), [4, 200]);
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn scan<'b, C: Carried<'b>>(&'b self, values: C, axis: usize, combine: impl Fn(C, C) -> C) -> C {
        self.site().scan(values, axis, false, combine)
    }

    /// As [`Self::scan`], from the last element to the first. So the first scalars of `combine` lie further back.
    #[track_caller]
    pub fn reverse_scan<'b, C: Carried<'b>>(&'b self, values: C, axis: usize, combine: impl Fn(C, C) -> C) -> C {
        self.site().scan(values, axis, true, combine)
    }
}

impl<'b> Site<'b> {
    /// The region that combines two sets of scalars with the elements of `types`, each in the form of `like`.
    fn combiner<C: Carried<'b>>(&self, like: &C, types: &[Data], combine: impl Fn(C, C) -> C) -> Built<BlockId> {
        let scalars: Vec<Type> = types.iter().map(|data| data.shaped(&[]).into()).collect();
        let arguments: Vec<_> = scalars.iter().chain(&scalars).cloned().map(Ok).collect();
        let (block, ended) = self.region(&arguments, |mut first| {
            let second = first.split_off(types.len());
            let combined = combine(rebuild(like, first), rebuild(like, second));
            self.conform(&flatten(&combined), &scalars).map(|results| self.op(Yield::NAME, results).effect())
        });
        ended.map(|()| block)
    }

    fn scan<C: Carried<'b>>(&self, values: C, axis: usize, reverse: bool, combine: impl Fn(C, C) -> C) -> C {
        let given = flatten(&values);
        let scan = || {
            let types = given.iter().map(|&value| self.data(value)).collect::<Built<Vec<_>>>()?;
            let shape = self.common_shape(types.iter().map(|data| &data.shape))?;
            self.check_axis(axis, shape.len())?;
            let stretched = given.iter().zip(&types).map(|(&value, data)| self.broadcast(value, data, &shape));
            let op = self.op(Scan::NAME, stretched.collect::<Built<Vec<_>>>()?);
            let op = op.syntax("axis", axis).flag("reverse", reverse);
            let op = op.regions([self.combiner(&values, &types, combine)?])?;
            Ok(op.results(types.iter().map(|data| data.shaped(&shape))))
        };
        self.outcome(&values, scan())
    }
}
