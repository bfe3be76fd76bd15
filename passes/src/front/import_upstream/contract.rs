//! Masked contractions, and the matrix products that vectorisation spells as a sum over two broadcasts.
//!
//! A 128x128x32 tile of a product is far too large for the registers as a vector, and would not use the tensor cores.

use mgpu_dialect::{
    Element,
    attributes::{Combining, Syntax},
    ir::{Attribute, Op, Value},
    ops::{Arith, TF32, is_on},
};

use super::{
    Importer, Rewritten, are_equal,
    checks::is_supported,
    integers,
    masks::{Mask, kind_of},
};

#[derive(Clone)]
struct Factor<'m> {
    value: Value<'m>,
    /// The iterator of each dimension; none for one of extent 1 that a broadcast stretches.
    iterators: Vec<Option<usize>>,
    /// The cast that widens it, and to what.
    extension: Option<(Arith, Element)>,
}

impl<'m> Factor<'m> {
    fn dims(&self) -> Vec<usize> {
        self.iterators.iter().copied().flatten().collect()
    }

    fn shape(&self) -> Vec<i64> {
        self.value.shape().into_iter().zip(&self.iterators).filter_map(|(n, iterator)| iterator.map(|_| n)).collect()
    }

    /// The same factor, before the op that made it.
    fn earlier(&self) -> Option<Self> {
        let op = self.value.defining_op()?;
        let value = op.get_operand(0).filter(|value| is_supported(value.ty()) && !value.shape().is_empty())?;
        let (from, to, mut extension) = (value.shape(), self.value.shape(), self.extension);
        let iterators = match op.name() {
            "vector.transpose" => {
                let order = integers(op, "permutation");
                (0..from.len() as i64).map(|d| self.iterators[order.iter().position(|&other| other == d)?]).collect()
            }
            "vector.broadcast" => {
                let dims = (to.len() - from.len()..).zip(from);
                dims.map(|(d, extent)| self.iterators[d].filter(|_| extent == to[d])).collect()
            }
            "vector.shape_cast" if from == self.shape() => self.dims().into_iter().map(Some).collect(),
            _ if extension.is_none() => {
                let cast = Arith::of(op).filter(|cast| matches!(cast, Arith::ExtF | Arith::ExtSI | Arith::ExtUI))?;
                extension = Some((cast, self.value.element()));
                self.iterators.clone()
            }
            _ => return None,
        };
        Some(Self { value, iterators, extension })
    }

    fn earliest(&self) -> Self {
        std::iter::successors(self.earlier(), Self::earlier).last().unwrap_or_else(|| self.clone())
    }
}

/// `sum + factors[0] * factors[1]`, reduced over the iterators that `sum` lacks.
struct Product<'m> {
    factors: [Factor<'m>; 2],
    sum: Value<'m>,
    sum_dims: Vec<usize>,
    rank: usize,
}

impl<'m> Product<'m> {
    fn of(op: Op<'m>) -> Option<Self> {
        let factor = |value, dims: &[usize]| Factor {
            value,
            iterators: dims.iter().copied().map(Some).collect(),
            extension: None,
        };
        if !op.operands().into_iter().all(|operand| is_supported(operand.ty())) {
            return None;
        }
        if op.name() == "vector.contract" {
            let maps = op.attribute("indexing_maps")?.as_array()?;
            let maps: Vec<_> = maps.into_iter().map(Attribute::as_projection).collect::<Option<_>>()?;
            let (factors, rank) = ([0, 1].map(|i| factor(op.operand(i), &maps[i])), op.attribute("iterator_types")?);
            return Some(Self { factors, sum: op.operand(2), sum_dims: maps[2].clone(), rank: rank.as_array()?.len() });
        }
        let product =
            op.operand(0).defining_op().filter(|&op| matches!(Arith::of(op), Some(Arith::MulF | Arith::MulI)))?;
        let (all, reduced): (Vec<_>, _) = ((0..op.operand(0).shape().len()).collect(), integers(op, "reduction_dims"));
        let sum_dims = all.iter().copied().filter(|&d| !reduced.contains(&(d as i64))).collect();
        Some(Self {
            factors: [0, 1].map(|i| factor(product.operand(i), &all)),
            sum: op.operand(1),
            sum_dims,
            rank: all.len(),
        })
    }

    fn reduced(&self) -> Vec<usize> {
        (0..self.rank).filter(|d| !self.sum_dims.contains(d)).collect()
    }

    /// Whether a contraction widens both factors just as their extensions do. That of fp8 asks for more precision.
    fn widens_itself(&self) -> bool {
        let from = self.factors[0].value.element();
        let cast = if from.is_float() { Arith::ExtF } else { Arith::ExtSI };
        let alike = |factor: &Factor<'m>| {
            factor.value.element() == from && factor.extension == Some((cast, self.sum.element()))
        };
        matches!(from, Element::F16 | Element::BF16 | Element::I8) && self.factors.iter().all(alike)
    }

    /// The iterators of extent 1 that run along both factors and the sum, if a matrix is left without them.
    fn batch_of_one(&self) -> Vec<usize> {
        let is_shared = |d: &usize| self.factors.iter().all(|factor| factor.dims().contains(d));
        let units = self.sum_dims.iter().zip(self.sum.shape()).filter(|&(d, extent)| extent == 1 && is_shared(d));
        let batch: Vec<_> = units.map(|(&d, _)| d).collect();
        if self.sum_dims.len() >= batch.len() + 2 { batch } else { Vec::new() }
    }

    /// Whether a sum of -0 must stay that. The tensor cores, which take the products of narrow matrices, may give +0.
    fn keeps_sign_of_zero(&self, op: Op<'m>) -> bool {
        let own_dims = |side: usize| {
            let others = self.factors[1 - side].dims();
            self.factors[side].dims().into_iter().filter(|d| !others.contains(d)).count()
        };
        let is_narrow = |factor: &Factor<'m>| factor.value.element().bits() <= 16 || is_on(op, TF32);
        let is_of_matrices = own_dims(0) == 1 && own_dims(1) == 1 && self.reduced().len() == 1;
        let is_direct = self.widens_itself() || self.factors.iter().all(|factor| factor.extension.is_none());
        let sum = self.sum.element();
        sum.is_float() && !(is_of_matrices && is_direct && sum != Element::F64 && self.factors.iter().all(is_narrow))
    }

    /// Whether both factors have each reduced iterator, and at least one of them each other.
    fn is_contraction(&self) -> bool {
        let holders = |d: &usize| self.factors.iter().filter(|factor| factor.dims().contains(d)).count();
        let reduced = self.reduced();
        !reduced.is_empty() && reduced.iter().all(|d| holders(d) == 2) && self.sum_dims.iter().all(|d| holders(d) > 0)
    }
}

impl<'m> Importer<'_, 'm> {
    /// Replaces a sum of products of two broadcasts by a contraction of their sources, and says whether it did.
    pub(super) fn recover_product(&self, op: Op<'m>, mask: Option<Value<'m>>) -> bool {
        let Some(written) = Product::of(op).filter(|_| kind_of(op) == Combining::Add) else { return false };
        let factors = written.factors.each_ref().map(Factor::earliest);
        let shrinks = factors.iter().zip(&written.factors).all(|(new, old)| new.dims().len() < old.dims().len());
        let product = Product { factors, ..written };
        shrinks && product.is_contraction() && self.contract(op, &product, self.classify(mask))
    }

    /// Does nothing under a mask that cannot be applied to each factor alone.
    fn contract(&self, op: Op<'m>, product: &Product<'m>, mask: Mask<'m>) -> bool {
        let counts = match mask {
            Mask::All => Vec::new(),
            Mask::Leading(counts) => counts,
            Mask::Any(_) => return false,
        };
        let (e, cx, reduced) = (&self.e, self.e.cx(), product.reduced());
        // Of a value whose dimensions run along `iterators`, those that the mask may cut among `cut`, with their counts.
        let cuts = |value: Value<'m>, iterators: &[usize], cut: &[usize]| {
            let shape = value.shape();
            let cuts = iterators.iter().enumerate().filter(|(_, d)| cut.contains(d));
            let cuts = cuts.filter_map(|(at, &d)| Some((at, *counts.get(d)?)));
            cuts.filter(|&(at, count)| count.as_integer().is_none_or(|count| count < shape[at])).collect::<Vec<_>>()
        };
        let masked = |value: Value<'m>, cuts: &[(usize, Value<'m>)], otherwise| match cuts {
            [] => value,
            _ => e.select(self.leading_mask(&value.shape(), cuts.iter().copied()), value, otherwise),
        };
        let batch = product.batch_of_one();
        let iterators: Vec<_> = (0..product.rank).filter(|d| !batch.contains(d)).collect();
        let is_batch = |dims: &[usize]| dims.iter().map(|d| batch.contains(d)).collect::<Vec<_>>();
        // Both factors are zeroed, since zero times what is masked off may be NaN. One zero is the identity of a
        // sum, -0, and so is their product.
        let factors = [0, 1].map(|side| {
            let (factor, dims) = (&product.factors[side], product.factors[side].dims());
            let value = self.reshaped("vector.shape_cast", factor.value, &factor.shape());
            let is_negative = side == 0 && product.keeps_sign_of_zero(op);
            let zero =
                if is_negative { Combining::Add.identity(cx, value.element()) } else { cx.bits(value.element(), 0) };
            let mut cuts = cuts(value, &dims, &reduced);
            cuts.retain(|&(at, count)| is_negative || !self.is_zero_past(factor, dims[at], count));
            let value = self.without_batch(masked(value, &cuts, e.splat(value.ty(), zero)), is_batch(&dims));
            factor.extension.filter(|_| !product.widens_itself()).map_or(value, |(cast, to)| e.cast(cast, value, to))
        });
        let [a, b] = product.factors.each_ref().map(Factor::dims);
        let renumbered =
            |dims: &[usize]| dims.iter().filter_map(|d| iterators.binary_search(d).ok()).collect::<Vec<_>>();
        let maps = [&a, &b, &product.sum_dims].map(|dims| cx.projection(iterators.len(), &renumbered(dims)));
        let role = |d| if reduced.contains(d) { "reduction" } else { "parallel" };
        let roles: Vec<_> =
            iterators.iter().map(|d| cx.attribute(&format!("#vector.iterator_type<{}>", role(d)))).collect();
        let start = self.without_batch(product.sum, is_batch(&product.sum_dims));
        let contract = e.op("vector.contract").operands(factors).operand(start);
        let contract =
            op.discardable_attributes().into_iter().fold(contract, |new, (name, value)| new.attribute(name, value));
        let sum = contract
            .attribute("indexing_maps", cx.array(&maps))
            .attribute("iterator_types", cx.array(&roles))
            .attribute("kind", Combining::Add.to_attribute(cx))
            .value(start.ty());
        let sum = self.with_batch(sum, product.sum.ty(), is_batch(&product.sum_dims));
        let cuts = cuts(sum, &product.sum_dims, &product.sum_dims);
        let result = masked(sum, &cuts, product.sum);
        if let Some(select) = result.defining_op().filter(|_| !cuts.is_empty()) {
            self.products.borrow_mut().masked_sums.push((select, cuts));
        }
        self.editor.replace(op, &[result]);
        true
    }

    /// Whether `factor` was loaded with zeros from `count` on along `iterator`.
    fn is_zero_past(&self, factor: &Factor<'m>, iterator: usize, count: Value<'m>) -> bool {
        let (Factor { value, iterators, .. }, products) = (factor.earliest(), self.products.borrow());
        let mut loaded = products.zero_past.get(&value).into_iter().flatten().zip(iterators);
        loaded.any(|(&own, along)| along == Some(iterator) && are_equal(own, count))
    }

    pub(super) fn masked_contract(&self, op: Op<'m>, mask: Value<'m>) -> Rewritten {
        let product = Product::of(op).ok_or_else(|| op.error("the maps of this contraction are no projections"))?;
        let (e, kind, element) = (&self.e, kind_of(op), product.sum.element());
        if kind == Combining::Add && product.is_contraction() && self.contract(op, &product, self.classify(Some(mask)))
        {
            return Ok(());
        }
        let widens = |factor: &Factor<'m>| {
            let from = factor.value.element();
            from == element
                || from.is_float() == element.is_float() && from.bits() < element.bits() && element != Element::Index
        };
        if !product.factors.iter().all(widens) || product.sum_dims.is_empty() && product.sum.ty().is_vector() {
            let error =
                op.error(format!("under this mask, `vector.contract` cannot accumulate in `{}`", product.sum.ty()));
            return Err(error.help("convert the operands first"));
        }
        let (extend, multiply) =
            if element.is_float() { (Arith::ExtF, Arith::MulF) } else { (Arith::ExtSI, Arith::MulI) };
        // Iterators go in the order of the sum, with the reduced ones last.
        let order = [product.sum_dims.clone(), product.reduced()].concat();
        let mask = self.transpose(mask, &order);
        let terms = e.apply(
            multiply,
            product.factors.each_ref().map(|factor| {
                let positions: Vec<_> =
                    factor.dims().iter().filter_map(|d| order.iter().position(|at| at == d)).collect();
                self.spread(e.cast(extend, factor.value, element), &positions, &mask.shape())
            }),
        );
        let reduced: Vec<_> = (product.sum_dims.len() as i64..product.rank as i64).collect();
        let sum = e
            .op("vector.multi_reduction")
            .operands([self.or_identity(kind, mask, terms), product.sum])
            .attribute("kind", kind.to_attribute(e.cx()))
            .attribute("reduction_dims", e.cx().i64_array(&reduced));
        self.replace(op, &[sum.value(product.sum.ty())])
    }
}
