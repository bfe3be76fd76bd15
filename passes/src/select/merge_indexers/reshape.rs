//! `mgpu.reshape`: splitting a dimension always works, and merging where the types prove that the strides allow it.

use mgpu_dialect::{Diagnostic, ops::Reshape};
use mgpu_layout::{Step, reshape_groups};

use super::{Merged, Merger};
use crate::ints::Int;

/// A stride, as a number times an unknown. Unknowns are named by an axis of the root.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stride {
    factor: i64,
    unknown: Option<usize>,
}

/// From types and constants alone, so that every variant of a kernel decides alike.
fn stride(merged: &Merged<'_>, d: usize) -> Option<Stride> {
    if let Some(factor) = merged.ref_type().strides[d] {
        return Some(Stride { factor, unknown: None });
    }
    let dim = merged.chain.indexer.dims[d];
    let Int::Constant(step) = dim.step else { return None };
    let Some(root) = merged.root.ty().as_ref() else { return Some(Stride { factor: step, unknown: None }) };
    let (factor, unknown) = match root.strides[dim.axis] {
        Some(stride) => (stride, None),
        None if root.row_major => {
            let inner = &root.extents[dim.axis + 1..];
            let open = inner.iter().position(Option::is_none)?;
            (inner[..open].iter().flatten().try_fold(1i64, |n, &m| n.checked_mul(m))?, Some(dim.axis + open))
        }
        None => (1, Some(dim.axis)),
    };
    Some(Stride { factor: factor.checked_mul(step)?, unknown })
}

impl<'m> Merger<'_, 'm> {
    pub(super) fn reshape(&self, reshape: Reshape<'m>) -> Result<Merged<'m>, Diagnostic> {
        let (op, source) = (reshape.0, &self.refs[&reshape.source()]);
        let (from, to) = (source.ref_type().extents, op.result(0).ty().as_ref().expect("a verified ref").extents);
        let Some(groups) = reshape_groups(&from, &to) else { return self.merge_leading(reshape) };
        let dims = &source.chain.indexer.dims;
        let mut one_axis = !source.chain.indexer.start.is_empty();
        for (old, new) in groups.iter().filter(|(old, new)| from[old.clone()] != to[new.clone()]) {
            if let Some(d) = old.clone().find(|&d| dims[d].positions.is_some()) {
                return Err(op.error(format!("dimension {d} is gathered, so it cannot be reshaped")));
            }
            let moving: Vec<_> = old.clone().filter(|&d| from[d] > Some(1)).collect();
            for pair in moving.windows(2).filter(|_| !new.is_empty()) {
                let (outer, inner) = (stride(source, pair[0]), stride(source, pair[1]));
                let span = inner.and_then(|s| Some(Stride { factor: s.factor.checked_mul(from[pair[1]]?)?, ..s }));
                if outer.is_none() || outer != span {
                    return Err(unmergeable(reshape, pair, [outer, inner]));
                }
                one_axis &= dims[pair[0]].axis == dims[pair[1]].axis;
            }
        }
        let mut merged = if one_axis { source.clone() } else { self.flattened(source.clone()) };
        let changed: Vec<_> = groups.into_iter().filter(|(old, new)| from[old.clone()] != to[new.clone()]).collect();
        for (mut old, new) in changed.iter().cloned().rev() {
            let extents = |extents: &[Option<i64>]| extents.iter().flatten().copied().collect::<Vec<_>>();
            let moving: Vec<_> = extents(&from[old.clone()]).into_iter().filter(|&extent| extent != 1).collect();
            for d in old.clone().rev().filter(|&d| from[d] == Some(1)) {
                merged.chain.step(&self.ints, d, Step::At(0.into()));
                old.end -= 1;
            }
            merged.chain.regroup(&self.ints, old, &moving, &extents(&to[new]));
        }
        changed.into_iter().flat_map(|(_, new)| new).for_each(|d| merged.chain.renumber(d));
        Ok(merged)
    }

    fn merge_leading(&self, reshape: Reshape<'m>) -> Result<Merged<'m>, Diagnostic> {
        let count =
            reshape.merged_leading().ok_or_else(|| reshape.0.error("the shapes of this reshape do not match"))?;
        self.refuse_gathered(reshape.0, reshape.source())?;
        let mut merged = self.flattened(self.refs[&reshape.source()].clone());
        merged.chain.merge_leading(&self.ints, count);
        Ok(merged)
    }
}

fn unmergeable(reshape: Reshape<'_>, dims: &[usize], strides: [Option<Stride>; 2]) -> Diagnostic {
    let [outer, inner] = strides.map(|stride| match stride {
        Some(Stride { factor, unknown: None }) => factor.to_string(),
        _ => "?".into(),
    });
    let message = format!(
        "dimensions {} and {} cannot be merged: their strides, {outer} and {inner}, do not make them one run",
        dims[0], dims[1]
    );
    reshape.0.error(message).help("load the view, and reshape the value")
}
