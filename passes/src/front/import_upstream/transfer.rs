//! The reads and writes of the `vector` dialect.

use mgpu_dialect::ir::{Affine, Attribute, Op, Value};

use super::{
    Importer, Rewritten, integers,
    views::ref_type,
    window::{Side, Window},
};

impl<'m> Importer<'_, 'm> {
    /// `outer` and `passthru` are those of a `vector.mask` around it.
    pub(super) fn transfer(&self, op: Op<'m>, outer: Option<Value<'m>>, passthru: Option<Value<'m>>) -> Rewritten {
        let writes = op.name() == "vector.transfer_write";
        let mut operands = op.operands().into_iter();
        let vector = if writes { operands.next() } else { Some(op.result(0)) }.expect("a vector");
        let source = self.with_proven_type(operands.next().expect("a source"));
        if vector.element() != source.element() {
            let error = op.error(format!("`{}` cannot move `{}` through `{}`", op.name(), vector.ty(), source.ty()));
            return Err(error.help("keep the element type, and use `vector.bitcast`"));
        }
        let starts = operands.by_ref().take(ref_type(source).rank()).collect();
        let padding = if writes { None } else { operands.next() };
        let masks: Vec<_> = operands.chain(outer).collect();
        let mask = (!masks.is_empty()).then(|| self.all(masks));

        let (shape, in_bounds) = (vector.shape(), integers(op, "in_bounds"));
        let map = op.attribute("permutation_map").and_then(Attribute::as_affine_map).unwrap_or_default();
        // Each side, with its dimension in the vector. The other results of the map are broadcasts.
        let side = |(position, result): (usize, &Affine)| match *result {
            Affine::Input(dim) => {
                let in_bounds = in_bounds.get(position).is_some_and(|&flag| flag != 0);
                Some((Side { dim, length: shape[position], in_bounds }, position))
            }
            _ => None,
        };
        let mut sides: Vec<_> = map.iter().enumerate().filter_map(side).collect();
        sides.sort_by_key(|(side, _)| side.dim);
        let (sides, positions): (_, Vec<_>) = sides.into_iter().unzip();
        let window = Window { source, starts, sides };
        let Some(padding) = padding else {
            self.write(&window, &self.classify(mask), self.transpose(vector, &positions));
            return self.replace(op, &[]);
        };
        let is_poison = padding.defining_op().is_some_and(|maker| maker.name() == "ub.poison");
        let padding = if is_poison { self.zero(padding.ty()) } else { padding };
        let mut value = self.spread(self.read(&window, &self.classify(mask), padding), &positions, &shape);
        if let Some((mask, passthru)) = outer.zip(passthru) {
            let mask = if positions.is_empty() { self.e.unpack(mask)[0] } else { mask };
            value = self.e.select(self.spread(mask, &positions, &shape), value, passthru);
        }
        self.replace(op, &[value])
    }

    /// `vector.load`, `vector.store` and their masked forms, which run along the last dimensions.
    pub(super) fn vector_access(&self, op: Op<'m>) -> Rewritten {
        let mut operands = op.operands().into_iter();
        let stored = if op.name() == "vector.store" { operands.next() } else { None };
        let source = self.with_proven_type(operands.next().expect("a source"));
        let rank = ref_type(source).rank();
        let starts = operands.by_ref().take(rank).collect();
        let (mask, other) = (operands.next(), operands.next());
        let vector = stored.or(other).unwrap_or_else(|| op.result(0));
        let shape = vector.shape();
        let Some(first) = rank.checked_sub(shape.len()) else {
            return Err(op.error(format!("`{}` has more dimensions than `{}`", vector.ty(), source.ty())));
        };
        let sides = (first..).zip(&shape).map(|(dim, &length)| Side { dim, length, in_bounds: true }).collect();
        let window = Window { source, starts, sides };
        if op.result_count() == 0 {
            self.write(&window, &self.classify(mask), vector);
            return self.replace(op, &[]);
        }
        let zero = self.zero(self.e.cx().scalar(source.element()));
        let value = self.broadcast(self.read(&window, &self.classify(mask), zero), &shape);
        self.replace(op, &[mask.zip(other).map_or(value, |(mask, passthru)| self.e.select(mask, value, passthru))])
    }
}
