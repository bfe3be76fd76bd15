//! Ops that move the elements of vectors about.

use super::{
    Builder, DYNAMIC, Operand, Value,
    operand::Sign,
    site::{Built, Site},
    types::Data,
};
use crate::{
    Element,
    ops::{Concat, Iota, Take},
};

impl Builder {
    /// A vector of integers in which each element is its own coordinate along `axis`.
    #[track_caller]
    pub fn iota(&self, element: Element, shape: &[i64], axis: usize) -> Value<'_> {
        let data = Data::new(element, shape);
        self.make(data.clone(), |site| site.iota(data, axis))
    }

    /// Joins vectors along `axis`. They agree in their element and in every other extent.
    #[track_caller]
    pub fn concat<'b>(&'b self, parts: &[Value<'b>], axis: usize) -> Value<'b> {
        self.make(parts.first().map_or(Data::scalar(Element::F32).into(), |part| part.ty()), |site| {
            let types = parts.iter().map(|&part| site.data(part)).collect::<Built<Vec<_>>>()?;
            let Some((first, rest)) = types.split_first() else {
                return site.refuse("there is nothing to join", "give one vector or more");
            };
            site.check_axis(axis, first.rank())?;
            let mut joined = first.clone();
            for part in rest {
                let agrees = |dim| dim == axis || part.shape[dim] == first.shape[dim];
                if part.element != first.element || part.rank() != first.rank() || !(0..part.rank()).all(agrees) {
                    let message = format!("`{first}` and `{part}` do not join along dimension {axis}");
                    return site.refuse(message, "the element and every other extent must agree");
                }
                joined.shape[axis] += part.shape[axis];
            }
            site.check_shape(&joined.shape)?;
            Ok(site.op(Concat::NAME, parts.iter().copied()).syntax("axis", axis).value(joined))
        })
    }
}

impl<'b> Value<'b> {
    /// As [`Self::derive`], for a result whose shape the caller gave.
    #[track_caller]
    fn derive_shaped(self, shape: &[i64], make: impl FnOnce(&Site<'b>, Data) -> Built<Self>) -> Self {
        self.builder.make(Data::new(self.element(), shape), |site| {
            let data = site.data(self)?;
            site.check_shape(shape)?;
            make(site, data)
        })
    }

    /// Repeats the value to fill `shape`, by NumPy's rule.
    #[track_caller]
    pub fn broadcast(self, shape: &[i64]) -> Self {
        self.derive_shaped(shape, |site, data| site.broadcast(self, &data, shape))
    }

    /// The same elements, in row-major order, under another shape.
    #[track_caller]
    pub fn reshape(self, shape: &[i64]) -> Self {
        self.derive_shaped(shape, |site, data| site.reshape(self, &data, shape))
    }

    /// Permutes the dimensions: dimension `i` of the result is dimension `order[i]` of this value.
    #[track_caller]
    pub fn transpose(self, order: &[usize]) -> Self {
        self.derive(|site, data| {
            site.check_permutation(order, data.rank())?;
            if order.is_sorted() {
                return Ok(self);
            }
            let shape: Vec<_> = order.iter().map(|&axis| data.shape[axis]).collect();
            let op = site.op("vector.transpose", [self]).integers("permutation", order.iter().map(|&axis| axis as i64));
            Ok(op.value(data.shaped(&shape)))
        })
    }

    /// The box of `shape` whose first element is at `start`.
    #[track_caller]
    pub fn slice(self, start: &[i64], shape: &[i64]) -> Self {
        self.derive_shaped(shape, |site, data| {
            site.check_box(&data, start, shape)?;
            if shape == data.shape {
                return Ok(self);
            }
            let op = site.op("vector.extract_strided_slice", [self]).spelt("offsets", format!("{start:?}"));
            let op = op.spelt("sizes", format!("{shape:?}")).spelt("strides", unit_strides(shape));
            Ok(op.value(data.shaped(shape)))
        })
    }

    /// A copy in which `part` replaces the box whose first element is at `start`.
    #[must_use]
    #[track_caller]
    pub fn insert_slice(self, start: &[i64], part: Self) -> Self {
        self.derive(|site, data| {
            let shape = site.data(part)?.shape;
            site.check_box(&data, start, &shape)?;
            let part = site.fit(part.into(), &data.shaped(&shape), Sign::Either)?;
            if shape == data.shape {
                return Ok(part);
            }
            let op = site.op("vector.insert_strided_slice", [part, self]).spelt("offsets", format!("{start:?}"));
            Ok(op.spelt("strides", unit_strides(&shape)).value(data))
        })
    }

    /// The element or row at `position` in the leading dimensions. A run-time position outside gives some value.
    #[track_caller]
    pub fn extract(self, position: impl IntoIterator<Item = impl Into<Operand<'b>>>) -> Self {
        self.derive(|site, data| {
            let (fixed, open) = site.position(&data, position.into_iter().map(Into::into).collect())?;
            if fixed.is_empty() {
                return Ok(self);
            }
            let result = data.shaped(&data.shape[fixed.len()..]);
            Ok(site
                .op("vector.extract", [self].into_iter().chain(open))
                .integers("static_position", fixed)
                .value(result))
        })
    }

    /// A copy in which `part` replaces the element or row at `position` in the leading dimensions.
    #[must_use]
    #[track_caller]
    pub fn insert(
        self,
        position: impl IntoIterator<Item = impl Into<Operand<'b>>>,
        part: impl Into<Operand<'b>>,
    ) -> Self {
        self.derive(|site, data| {
            let (fixed, open) = site.position(&data, position.into_iter().map(Into::into).collect())?;
            let part = site.fit(part.into(), &data.shaped(&data.shape[fixed.len()..]), Sign::Either)?;
            if fixed.is_empty() {
                return Ok(part);
            }
            let op = site.op("vector.insert", [part, self].into_iter().chain(open));
            Ok(op.integers("static_position", fixed).value(data))
        })
    }

    /// Element `j` of the result is element `positions[j]` of this vector. Both have rank 1. A position outside is a
    /// fault.
    #[track_caller]
    pub fn take(self, positions: Self) -> Self {
        self.take_with(positions, None)
    }

    /// As [`Self::take`], except that a position outside gives the scalar `fill`.
    #[track_caller]
    pub fn take_or(self, positions: Self, fill: impl Into<Operand<'b>>) -> Self {
        self.take_with(positions, Some(fill.into()))
    }

    /// As [`Self::take`] in each line along `axis`, like NumPy's `take_along_axis`. In the other dimensions, `positions`
    /// broadcasts to this value's shape. A position outside gives the scalar `fill`, and is a fault without one.
    #[track_caller]
    pub fn take_along(self, positions: Self, axis: usize, fill: Option<Operand<'b>>) -> Self {
        self.derive(|site, data| {
            let wanted = site.data(positions)?;
            site.check_axis(axis, data.rank())?;
            if wanted.rank() != data.rank() || wanted.element.is_float() || wanted.element == Element::I1 {
                let message = format!("positions in `{data}` are integers of the same rank, found `{wanted}`");
                return site.refuse(message, "use `reshape` or `cast` first");
            }
            let mut result = data.clone();
            result.shape[axis] = wanted.shape[axis];
            site.check_shape(&result.shape)?;
            let positions = site.cast(positions, &wanted, Element::Index, Sign::Signed);
            let positions = site.broadcast(positions, &wanted.of(Element::Index), &result.shape)?;
            let fill = fill.map(|fill| site.fit(fill, &data.shaped(&[]), Sign::Either)).transpose()?;
            Ok(site.op(Take::NAME, [self, positions].into_iter().chain(fill)).syntax("axis", axis).value(result))
        })
    }

    #[track_caller]
    fn take_with(self, positions: Self, fill: Option<Operand<'b>>) -> Self {
        self.derive(|site, data| {
            let wanted = site.positions(positions)?;
            if data.rank() != 1 {
                return site.refuse(format!("`take` needs a vector of rank 1, found `{data}`"), "reshape it first");
            }
            let positions = site.cast(positions, &wanted, Element::Index, Sign::Signed);
            let fill = fill.map(|fill| site.fit(fill, &data.shaped(&[]), Sign::Either)).transpose()?;
            Ok(site.op(Take::NAME, [self, positions].into_iter().chain(fill)).value(data.shaped(&wanted.shape)))
        })
    }
}

fn unit_strides(shape: &[i64]) -> String {
    format!("{:?}", vec![1; shape.len()])
}

impl<'b> Site<'b> {
    pub fn iota(&self, data: Data, axis: usize) -> Built<Value<'b>> {
        self.check_shape(&data.shape)?;
        self.check_axis(axis, data.rank())?;
        if data.element.is_float() {
            let message = format!("`iota` makes integers, not `{}`", data.element);
            return self.refuse(message, "make integers, and `cast` them");
        }
        Ok(self.op(Iota::NAME, []).syntax("dim", axis).value(data))
    }

    pub fn reshape(&self, value: Value<'b>, data: &Data, shape: &[i64]) -> Built<Value<'b>> {
        let result = data.shaped(shape);
        if result.count() != data.count() {
            let message =
                format!("`{data}` has {} elements, and the shape {shape:?} has {}", data.count(), result.count());
            return self.refuse(message, "use `broadcast` or `slice` to change the count");
        }
        Ok(match (data.rank(), shape.len()) {
            _ if shape == data.shape => value,
            (0, _) => self.op("vector.broadcast", [value]).value(result),
            (rank, 0) => self.op("vector.extract", [value]).integers("static_position", vec![0; rank]).value(result),
            _ => self.op("vector.shape_cast", [value]).value(result),
        })
    }

    /// Checks a vector of positions.
    pub fn positions(&self, positions: Value<'b>) -> Built<Data> {
        let data = self.data(positions)?;
        if data.rank() != 1 || data.element.is_float() || data.element == Element::I1 {
            let message = format!("positions are a vector of integers of rank 1, found `{data}`");
            return self.refuse(message, "use `reshape` or `cast` first");
        }
        Ok(data)
    }

    fn check_box(&self, data: &Data, start: &[i64], shape: &[i64]) -> Built<()> {
        let inside = |dim: usize| (0..=data.shape[dim] - shape[dim]).contains(&start[dim]);
        if start.len() != data.rank() || shape.len() != data.rank() || !(0..data.rank()).all(inside) {
            let message = format!("a box of shape {shape:?} at {start:?} does not lie within `{data}`");
            return self
                .refuse(message, "give a start and an extent for each dimension; only views of refs may overhang");
        }
        Ok(())
    }

    /// The numbers of a position, with [`DYNAMIC`] for each of its run-time values, and those values.
    fn position(&self, data: &Data, position: Vec<Operand<'b>>) -> Built<(Vec<i64>, Vec<Value<'b>>)> {
        let (mut fixed, mut open) = (Vec::new(), Vec::new());
        for (dim, coordinate) in position.into_iter().enumerate() {
            self.check_axis(dim, data.rank())?;
            match coordinate.as_integer() {
                Some(number) if (0..data.shape[dim]).contains(&number) => fixed.push(number),
                Some(number) => {
                    let message = format!("position {number} is outside dimension {dim} of `{data}`");
                    return self.refuse(message, "positions count from 0, and negative ones do not wrap");
                }
                None => {
                    fixed.push(DYNAMIC);
                    open.push(self.index(coordinate)?);
                }
            }
        }
        Ok((fixed, open))
    }
}
