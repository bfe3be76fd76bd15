//! The ways in which an op on tiles falls into equal parts, each of which is the same op on smaller tiles.
//!
//! Invariant: part `i` of a value that is cut along a dimension is the `i`th run of that dimension, so two ops that cut
//! one value along the same dimension agree on its parts.
//!
//! ```mlir
//! %c = vector.contract %a, %b, %sum    // by rows: %a, %sum and %c are cut, and each part takes all of %b
//! %m = vector.multi_reduction %c [1]   // by rows, or across the parts by columns
//! ```

use mgpu_dialect::{
    attributes::LayoutName,
    ir::{Constant, Op, Value},
    ops::{Contract, Kind, Upstream},
};
use mgpu_layout::MAX_RANK;

use super::{order_of, reduced_axes, shape_of};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cut {
    /// For each operand, the dimension along which it is cut. `None` where each part takes all of it.
    pub operands: Vec<Option<usize>>,
    pub results: Vec<Option<usize>>,
    /// It is a reduction or a scan along the cut, so the parts' totals have to be combined.
    pub crosses: bool,
}

/// The shape of a vector or of an accessed view. A scalar has none.
pub fn tile_shape(value: Value<'_>) -> Vec<i64> {
    match value.ty() {
        ty if ty.is_vector() => ty.shape(),
        ty if ty.is_memref() => shape_of(value),
        _ => Vec::new(),
    }
}

/// The shape of one of `parts` parts.
pub fn part_shape(value: Value<'_>, dim: Option<usize>, parts: i64) -> Vec<i64> {
    let mut shape = tile_shape(value);
    dim.into_iter().for_each(|dim| shape[dim] /= parts);
    shape
}

/// Every cut of `op` into this many parts, from the outermost dimension inwards. Control flow has none.
pub fn cuts(op: Op<'_>, parts: i64) -> Vec<Cut> {
    let (operands, results) = (op.operands(), op.results());
    let divides = |values: &[Value<'_>], dims: &[Option<usize>]| {
        values.iter().zip(dims).all(|(&value, dim)| dim.is_none_or(|dim| tile_shape(value)[dim] % parts == 0))
    };
    let mut all = candidates(op);
    all.retain(|cut| divides(&operands, &cut.operands) && divides(&results, &cut.results));
    all
}

fn candidates(op: Op<'_>) -> Vec<Cut> {
    use Upstream::*;
    let (operands, results, kind) = (op.operands(), op.results(), Kind::of(op));
    let is_tile = |value: &Value<'_>| value.ty().is_vector() || value.ty().is_memref();
    let cut = |operand: &dyn Fn(usize) -> Option<usize>, result: &dyn Fn(usize) -> Option<usize>, crosses| Cut {
        operands: (0..operands.len()).map(|i| is_tile(&operands[i]).then(|| operand(i)).flatten()).collect(),
        results: (0..results.len()).map(|i| is_tile(&results[i]).then(|| result(i)).flatten()).collect(),
        crosses,
    };
    let Some(frame) = results.iter().chain(&operands).find(|value| value.ty().is_vector()).map(|value| value.shape())
    else {
        return Vec::new();
    };
    // By the dimensions of the result. `None` rules one out.
    let by_result = |source: &dyn Fn(usize, usize) -> Option<Option<usize>>| -> Vec<Cut> {
        let possible = |&dim: &usize| (0..operands.len()).all(|i| !is_tile(&operands[i]) || source(i, dim).is_some());
        let dims = (0..frame.len()).filter(possible);
        dims.map(|dim| cut(&|i| source(i, dim).flatten(), &|_| Some(dim), false)).collect()
    };
    // The dimension of operand `i` that lines up with `dim` from the right, if it is as long.
    let trailing = |i: usize, dim: usize| {
        let shape = operands[i].shape();
        (dim + shape.len()).checked_sub(frame.len()).filter(|&own| shape[own] == frame[dim])
    };
    match kind {
        // Two parts could write the halves of one byte.
        Kind::Store(store) if store.value().element().stored_bits() < 8 => Vec::new(),
        Kind::Upstream(Constant) if !matches!(results[0].as_constant(), Some(self::Constant::Splat(_))) => Vec::new(),
        Kind::Load(_)
        | Kind::Store(_)
        | Kind::Atomic(_)
        | Kind::Iota(_)
        | Kind::Saturate(_)
        | Kind::Random(_)
        | Kind::ElementwisePtx(_) => by_result(&|_, dim| Some(Some(dim))),
        Kind::Upstream(Arith(_) | Select | Constant | Poison | Step | Bitcast) => by_result(&|_, dim| Some(Some(dim))),
        // The other layouts do not fit every shape.
        Kind::Pin(pin) if matches!(pin.layout(), LayoutName::Lanes(_)) => by_result(&|_, dim| Some(Some(dim))),
        Kind::Upstream(Broadcast) => by_result(&|i, dim| Some(trailing(i, dim))),
        Kind::Upstream(Extract) if !results[0].ty().is_vector() => Vec::new(),
        Kind::Concat(_) | Kind::Upstream(Extract | Insert | ExtractSlice | InsertSlice) => {
            let sets_an_element = kind == Kind::Upstream(Insert) && !operands[0].ty().is_vector();
            by_result(&|i, dim| trailing(i, dim).filter(|_| !sets_an_element).map(Some))
        }
        Kind::Upstream(Transpose) => by_result(&|_, dim| Some(Some(order_of(op)[dim]))),
        Kind::Upstream(ShapeCast) => {
            let (shape, before) = (operands[0].shape(), |shape: &[i64], dim| shape[..dim].iter().product::<i64>());
            let alike = |dim| (0..shape.len()).rfind(|&own| before(&shape, own) == before(&frame, dim));
            by_result(&|_, dim| alike(dim).map(Some))
        }
        Kind::Take(take) => by_result(&|i, dim| Some((i == 1 || dim != take.dim()).then_some(dim))),
        Kind::BitonicSort(sort) => by_result(&|_, dim| (dim != sort.axis()).then_some(Some(dim))),
        Kind::Scan(scan) => {
            // The totals of parts are stacked along one more dimension.
            let dims = (0..frame.len()).filter(|&dim| dim != scan.axis() || frame.len() < MAX_RANK);
            dims.map(|dim| cut(&|_| Some(dim), &|_| Some(dim), dim == scan.axis())).collect()
        }
        Kind::Upstream(Upstream::Contract) if results[0].ty().is_vector() => match self::Contract(op).maps() {
            Some(maps) => by_result(&|i, dim| Some(maps[i].iter().position(|&iterator| iterator == maps[2][dim]))),
            None => Vec::new(),
        },
        Kind::Reduce(_) | Kind::Upstream(Reduction | MultiReduction | Scan) => {
            let (axes, scans) = (reduced_axes(op), kind == Kind::Upstream(Scan));
            let along = |dim: usize| {
                let kept = (!axes.contains(&dim)).then(|| dim - axes.iter().filter(|&&axis| axis < dim).count());
                let whole_if = |whole: bool| if whole { Some(dim) } else { kept };
                let operand = |i| whole_if(i == 0 || matches!(kind, Kind::Reduce(_)));
                cut(&operand, &|i| whole_if(scans && i == 0), kept.is_none())
            };
            // Only the last part would have a scan's second result.
            let is_possible = |cut: &Cut| !(cut.crosses && scans && results[1].is_used());
            (0..operands[0].shape().len()).map(along).filter(is_possible).collect()
        }
        _ => Vec::new(),
    }
}
