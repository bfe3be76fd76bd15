//! Masks, `vector.mask`, and the moves that bring a vector into another's shape.

use mgpu_dialect::{
    Element,
    attributes::{Combining, read},
    ir::{Constant, Op, Type, Value},
    ops::{Arith, IntPredicate, Iota},
};

use super::{Importer, Rewritten, integers};

pub(super) enum Mask<'m> {
    All,
    /// This many from the start of each dimension. A count may be negative, or more than there are.
    Leading(Vec<Value<'m>>),
    Any(Value<'m>),
}

impl<'m> Importer<'_, 'm> {
    pub(super) fn classify(&self, mask: Option<Value<'m>>) -> Mask<'m> {
        let Some(mask) = mask else { return Mask::All };
        match (self.leading.get(&mask), mask.as_constant()) {
            (Some(counts), _) => Mask::Leading(counts.clone()),
            (_, Some(Constant::Splat(1))) => Mask::All,
            _ => Mask::Any(mask),
        }
    }

    pub(super) fn create_mask(&mut self, op: Op<'m>) -> Rewritten {
        let constants = integers(op, "mask_dim_sizes").into_iter().map(|count| self.e.index(count));
        // An extent is never negative, unlike the length that it was made from, but a mask takes the two alike.
        let count = |count| self.length_behind(count).unwrap_or(count);
        let (counts, shape): (Vec<_>, _) =
            (constants.chain(op.operands().into_iter().map(count)).collect(), op.result(0).shape());
        let mask = match shape.is_empty() {
            true => self.broadcast(self.e.compare(IntPredicate::Sgt, counts[0], self.e.index(0)), &[]),
            false => self.leading_mask(&shape, counts.iter().copied().enumerate()),
        };
        self.leading.insert(mask, counts);
        self.replace(op, &[mask])
    }

    /// Enables this many elements of each of the given dimensions, of which there is at least one, and all of the others.
    pub(super) fn leading_mask(&self, shape: &[i64], counts: impl Iterator<Item = (usize, Value<'m>)>) -> Value<'m> {
        let e = &self.e;
        self.all(counts.map(|(dim, count)| {
            let mut line = vec![1; shape.len()];
            line[dim] = shape[dim];
            let count = self.arith(Arith::MaxSI, self.arith(Arith::MinSI, count, e.index(shape[dim])), e.index(0));
            let count = self.broadcast(e.cast(Arith::IndexCast, count, Element::I32), &line);
            self.broadcast(e.compare(IntPredicate::Slt, Iota::emit(e, dim).value(count.ty()), count), shape)
        }))
    }

    pub(super) fn masked(&self, op: Op<'m>) -> Rewritten {
        let (mask, passthru) = (op.operand(0), op.get_operand(1));
        let (inner, end) = match op.body().ops()[..] {
            [inner, end] => (inner, end),
            [end] => {
                let mut results = end.operands();
                if let Some((passthru, result)) = passthru.zip(results.first_mut()) {
                    if mask.shape() != passthru.shape() || result.ty() != passthru.ty() {
                        return Err(op.error("the mask, the passthru and the result must have one shape"));
                    }
                    *result = self.e.select(mask, *result, passthru);
                }
                return self.replace(op, &results);
            }
            _ => return Err(op.error("`vector.mask` holds one op")),
        };
        inner.move_before(op);
        self.e.move_before(inner);
        match inner.name() {
            "vector.transfer_read" | "vector.transfer_write" => self.transfer(inner, Some(mask), passthru)?,
            "vector.gather" => self.gather(inner, Some(mask), passthru)?,
            "vector.outerproduct" => self.outer_product(inner, Some(mask))?,
            "vector.contract" | "vector.multi_reduction" if self.recover_product(inner, Some(mask)) => {}
            "vector.contract" => self.masked_contract(inner, mask)?,
            "vector.reduction" | "vector.multi_reduction" => {
                inner.set_operand(0, self.or_identity(kind_of(inner), mask, inner.operand(0)))
            }
            name => {
                let error = inner.error(format!("`vector.mask` cannot hold `{name}`"));
                return Err(error.help("it takes transfers, gathers, reductions and products"));
            }
        }
        self.replace(op, &end.operands())
    }

    /// A kind that does not apply to the element is left for the verifier to refuse.
    pub(super) fn or_identity(&self, kind: Combining, mask: Value<'m>, value: Value<'m>) -> Value<'m> {
        let identity = || self.e.splat(value.ty(), kind.identity(self.e.cx(), value.element()));
        kind.op_name(value.element()).map_or(value, |_| self.e.select(mask, value, identity()))
    }

    pub(super) fn zero(&self, ty: Type<'m>) -> Value<'m> {
        self.e.splat(ty, self.e.cx().bits(ty.element().expect("a checked type"), 0))
    }

    pub(super) fn broadcast(&self, value: Value<'m>, shape: &[i64]) -> Value<'m> {
        self.reshaped("vector.broadcast", value, shape)
    }

    /// The op `name`, unless `value` has that shape already.
    pub(super) fn reshaped(&self, name: &str, value: Value<'m>, shape: &[i64]) -> Value<'m> {
        let ty = self.e.cx().vector(shape, value.element());
        if value.ty() == ty { value } else { self.e.op(name).operand(value).value(ty) }
    }

    /// Dimension `d` of the result is dimension `order[d]` of `value`.
    pub(super) fn transpose(&self, value: Value<'m>, order: &[usize]) -> Value<'m> {
        if order.is_sorted() {
            return value;
        }
        let (cx, from) = (self.e.cx(), value.shape());
        let (shape, order): (Vec<_>, Vec<_>) = order.iter().map(|&d| (from[d], d as i64)).unzip();
        let op = self.e.op("vector.transpose").operand(value).attribute("permutation", cx.i64_array(&order));
        op.value(cx.vector(&shape, value.element()))
    }

    /// A vector of `shape`, which has dimension `d` of `value` at `positions[d]`, and repeats it along the others.
    pub(super) fn spread(&self, value: Value<'m>, positions: &[usize], shape: &[i64]) -> Value<'m> {
        let mut order: Vec<_> = (0..positions.len()).collect();
        order.sort_by_key(|&d| positions[d]);
        let mut value = self.transpose(value, &order);
        if let Some(&first) = positions.iter().min() {
            let thin: Vec<_> =
                (first..shape.len()).map(|d| if positions.contains(&d) { shape[d] } else { 1 }).collect();
            value = self.reshaped("vector.shape_cast", value, &thin);
        }
        self.broadcast(value, shape)
    }
}

pub(super) fn kind_of(op: Op<'_>) -> Combining {
    read(op, "kind").unwrap_or(Combining::Add)
}
