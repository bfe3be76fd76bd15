//! The rules of views. Whatever is static in the type of one must follow from its source and its constant operands.

use super::{
    Verdict,
    rules::{has_type, result_is},
    types::ref_type,
};
use crate::{
    Diagnostic, Element,
    attributes::DimKind,
    ir::{Op, RefType, Space, Value},
    ops::{Address, Alloc, Index, IsAligned, Peer, Reinterpret, Reshape, Stride, View},
};

/// What is known of an extent, a stride or an offset.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Known {
    Exactly(i128),
    /// Static, but past what a type can spell.
    Huge,
    AtRunTime,
}

impl Known {
    fn of(value: Option<i64>) -> Self {
        value.map_or(Self::AtRunTime, |value| Self::Exactly(value.into()))
    }

    fn combine(self, other: Self, apply: fn(i128, i128) -> Option<i128>) -> Self {
        match (self, other) {
            (Self::Exactly(a), Self::Exactly(b)) => apply(a, b).map_or(Self::Huge, Self::Exactly),
            (Self::AtRunTime, _) | (_, Self::AtRunTime) => Self::AtRunTime,
            _ => Self::Huge,
        }
    }

    fn times(self, other: Self) -> Self {
        let zero = Self::Exactly(0);
        if self == zero || other == zero { zero } else { self.combine(other, i128::checked_mul) }
    }
}

/// The true extents, strides and offset of a view.
struct Truth {
    extents: Vec<Known>,
    strides: Vec<Known>,
    offset: Known,
    /// Whether each stride is the product of the extents after it, even where those are `?`.
    row_major: bool,
}

impl Truth {
    fn of(memref: &RefType) -> Self {
        let known = |values: &[Option<i64>]| values.iter().copied().map(Known::of).collect();
        let (extents, strides) = (known(&memref.extents), known(&memref.strides));
        Self { extents, strides, offset: Known::of(memref.offset), row_major: memref.row_major }
    }

    /// Holds the result of `op`, which has as many dimensions, to this.
    fn check(&self, op: Op<'_>, result: &RefType) -> Verdict {
        for dim in 0..result.rank() {
            check_claim(op, &format!("extent {dim}"), result.extents[dim], self.extents[dim])?;
            check_claim(op, &format!("stride {dim}"), result.strides[dim], self.strides[dim])?;
        }
        check_claim(op, "the offset", result.offset, self.offset)?;
        let implied = |dim: usize| {
            let inner = self.extents[dim + 1..].iter().copied().fold(Known::Exactly(1), Known::times);
            matches!(inner, Known::Exactly(_)) && inner == self.strides[dim]
        };
        let proven = |dim: usize| result.strides[dim].is_some() || self.row_major || implied(dim);
        require!(op, !result.row_major || (0..result.rank()).all(proven),
            "`{}` has no layout, which says that it is dense, and nothing shows that this view is", op.result(0).ty();
            "give it `strided<[...]>`, with `?` for each stride that is not known");
        Ok(())
    }
}

fn check_claim(op: Op<'_>, what: &str, claimed: Option<i64>, truth: Known) -> Verdict {
    let Some(claimed) = claimed.filter(|_| Known::of(claimed) != truth) else { return Ok(()) };
    let (truth, help) = match truth {
        Known::Exactly(value) if i64::try_from(value).is_ok() => (format!("is {value}"), format!("{value} or `?`")),
        Known::Exactly(_) | Known::Huge => ("does not fit 64 bits".into(), "`?`".into()),
        Known::AtRunTime => ("is known only at run time".into(), "`?`".into()),
    };
    let place = if what.starts_with("extent") { "the shape" } else { "`strided<[...], offset: ...>`" };
    Err(op
        .error(format!("{what} of the result of `{}` {truth}, but `{}` says {claimed}", op.name(), op.result(0).ty()))
        .help(format!("write {help} in {place}")))
}

fn result_view(op: Op<'_>, element: Option<Element>, space: Space) -> Result<RefType, Diagnostic> {
    let (name, ty) = (op.name(), op.result(0).ty());
    let result =
        ty.as_ref().ok_or_else(|| op.error(format!("the result of `{name}` must be a memref, found `{ty}`")))?;
    let element = element.unwrap_or(result.element);
    require!(
        op,
        result.element == element,
        "the result of `{name}` must keep the element type {element}, found `{ty}`"
    );
    let memory = match space {
        Space::Global => "global",
        Space::Shared => "shared",
        Space::Local => "private",
    };
    require!(op, result.space == space, "the result of `{name}` must stay in {memory} memory, found `{ty}`");
    Ok(result)
}

pub(super) fn index(view: Index<'_>) -> Verdict {
    let (op, source, dims) = (view.0, ref_type(view.source()), view.dims().0);
    let result = result_view(op, Some(source.element), source.space)?;
    require!(
        op,
        dims.len() == source.rank(),
        "`dims` needs an entry for each of the {} dimensions of `{}`, found {}",
        source.rank(),
        view.source().ty(),
        dims.len()
    );
    let kept = dims.iter().filter(|&&kind| kind != DimKind::At).count();
    require!(op, result.rank() == kept, "these `dims` give a view of rank {kept}, found `{}`", op.result(0).ty();
        "`at` drops its dimension, and the others keep theirs");
    let mut extents = result.extents.iter().copied();
    let entries: Vec<_> = dims
        .into_iter()
        .map(|kind| (kind, if kind == DimKind::At { None } else { extents.next().flatten() }))
        .collect();
    let (indices, needed) = (view.indices(), entries.iter().copied().map(operand_count).sum::<usize>());
    require!(op, indices.len() == needed, "these `dims` take {needed} operands after the ref, found {}", indices.len();
        "`at`, `tile` and `gather` take one; `slice` a start, a step and, where the result's extent is `?`, a length");

    let from = Truth::of(&source);
    let mut truth = Truth { extents: Vec::new(), strides: Vec::new(), ..from };
    let mut rest = indices.as_slice();
    for (dim, (kind, extent)) in entries.into_iter().enumerate() {
        let own;
        (own, rest) = rest.split_at(operand_count((kind, extent)));
        for &operand in own.iter().filter(|_| kind != DimKind::Gather) {
            has_type(op, &format!("each operand for dimension {dim}"), operand, op.cx().scalar(Element::Index))?;
        }
        let (constant, one) = (|position: usize| Known::of(own[position].as_integer()), Known::Exactly(1));
        let (start, step, extent) = match kind {
            DimKind::All => (Known::Exactly(0), one, from.extents[dim]),
            DimKind::At => (constant(0), one, one),
            DimKind::Slice => (constant(0), constant(1), Known::of(extent)),
            DimKind::Tile => {
                require!(op, extent.is_some_and(|extent| extent > 0),
                    "the extent of a tile must be static and positive, found `{}`", op.result(0).ty();
                    "use `slice` for a length that is known only at run time");
                (constant(0).times(Known::of(extent)), one, Known::of(extent))
            }
            DimKind::Gather => (Known::AtRunTime, Known::AtRunTime, gathered_extent(op, own[0])?),
        };
        truth.offset = truth.offset.combine(start.times(from.strides[dim]), i128::checked_add);
        // A dense array stays dense where only its first kept dimension is cut.
        truth.row_major &= kind == DimKind::All || (truth.strides.is_empty() && step == one);
        if kind != DimKind::At {
            truth.extents.push(extent);
            truth.strides.push(step.times(from.strides[dim]));
        }
    }
    truth.check(op, &result)
}

fn operand_count((kind, extent): (DimKind, Option<i64>)) -> usize {
    match kind {
        DimKind::All => 0,
        DimKind::At | DimKind::Tile | DimKind::Gather => 1,
        DimKind::Slice => 2 + usize::from(extent.is_none()),
    }
}

fn gathered_extent(op: Op<'_>, positions: Value<'_>) -> Result<Known, Diagnostic> {
    let (shape, element) = (positions.shape(), positions.element());
    require!(
        op,
        shape.len() == 1 && !element.is_float() && element != Element::I1,
        "`gather` takes a vector of rank 1 and any integer type but i1, found `{}`",
        positions.ty()
    );
    Ok(Known::Exactly(shape[0].into()))
}

pub(super) fn reshape(view: Reshape<'_>) -> Verdict {
    let (op, source) = (view.0, ref_type(view.source()));
    let result = result_view(op, Some(source.element), source.space)?;
    if view.merged_leading().is_some_and(|count| count > 1) {
        return Ok(());
    }
    let (from_ty, to_ty) = (view.source().ty(), op.result(0).ty());
    let counts = |memref: &RefType| {
        let count = |run: &[Option<i64>]| run.iter().flatten().try_fold(1, |count: i64, &n| count.checked_mul(n));
        memref.extents.split(Option::is_none).map(count).collect::<Option<Vec<_>>>()
    };
    require!(op, counts(&source).is_some() && counts(&source) == counts(&result),
        "`{from_ty}` cannot be reshaped to `{to_ty}`";
        "each `?` stays as it is, and the static extents between them keep their product");
    require!(op, !source.extents.contains(&Some(0)), "`mgpu.reshape` needs a view with elements, found `{from_ty}`");

    // From the last dimension to the first, each result dimension starts somewhere within one run of the source.
    let mut truth =
        Truth { strides: Truth::of(&result).strides, extents: Truth::of(&result).extents, ..Truth::of(&source) };
    let mut pending = source.extents.iter().zip(&source.strides).filter(|&(&extent, _)| extent != Some(1)).rev();
    let (mut stride, mut taken, mut available) = (Known::AtRunTime, 1, 1);
    // A dimension of extent 1 is never stepped along, so any stride is true of it.
    for (dim, extent) in result.extents.iter().enumerate().filter(|&(_, &extent)| extent != Some(1)).rev() {
        if taken == available
            && let Some((extent, &first)) = pending.next()
        {
            (stride, taken, available) = (Known::of(first), 1, extent.unwrap_or(1));
        }
        truth.strides[dim] = stride.times(Known::Exactly(taken.into()));
        taken *= extent.unwrap_or(1);
        while available < taken
            && let Some((extent, _)) = pending.next()
        {
            available *= extent.unwrap_or(1);
        }
    }
    if source.row_major && result.row_major { Ok(()) } else { truth.check(op, &result) }
}

pub(super) fn reinterpret(view: Reinterpret<'_>) -> Verdict {
    let (op, source, ty) = (view.0, ref_type(view.source()), view.source().ty());
    let result = result_view(op, None, source.space)?;
    let refuse = |reason| op.error(format!("`{ty}` cannot be viewed as {}, because {reason}", result.element));
    let truth = source.reinterpreted(result.element).map_err(refuse)?;
    require!(op, result.rank() == source.rank(), "the result of `mgpu.reinterpret` must keep the rank of `{ty}`");
    Truth::of(&truth).check(op, &result)
}

pub(super) fn is_aligned(test: IsAligned<'_>) -> Verdict {
    require!(test.0, test.bytes().is_power_of_two(), "`bytes` must be a power of two, found {}", test.bytes());
    result_is(test.0, test.0.cx().scalar(Element::I1))
}

/// A `memref.cast` is not checked at run time, so it may claim nothing that its source does not.
pub(super) fn cast(op: Op<'_>) -> Verdict {
    let source = ref_type(op.operand(0));
    let result = result_view(op, Some(source.element), source.space)?;
    Truth::of(&source).check(op, &result)
}

pub(super) fn view(view: View<'_>) -> Verdict {
    let (op, root, indexer) = (view.0, view.root(), view.indexer());
    let (element, space, rank) = match (root.ty().as_ref(), root.ty().as_pointer()) {
        (Some(root), _) => (Some(root.element), root.space, root.rank()),
        (None, space) => (None, space.unwrap_or(Space::Global), 1),
    };
    let result = result_view(op, element, space)?;
    if let Some(maker) = root.defining_op().filter(|_| element.is_some()) {
        require!(op, [Alloc::NAME, Peer::NAME].contains(&maker.name()),
            "the root of `mgpu.view` must be an argument, an `mgpu.alloc`, an `mgpu.peer` or a pointer, found a result of `{}`", maker.name();
            "take views of other views with `mgpu.index`");
    }
    require!(
        op,
        indexer.start.len() == rank,
        "the indexer needs a start for each of the {rank} dimensions of the root, found {}",
        indexer.start.len()
    );
    require!(
        op,
        indexer.dims.len() == result.rank(),
        "the indexer has {} dimensions, and the result is `{}`",
        indexer.dims.len(),
        op.result(0).ty()
    );

    // Number the operands, to find those that are not of type `index`.
    let (values, mut expected) = (view.values(), Vec::new());
    let numbered = indexer.map(|value, is_condition| {
        expected
            .extend(value.is_none().then(|| op.cx().scalar(if is_condition { Element::I1 } else { Element::Index })));
        expected.len().saturating_sub(1)
    });
    require!(
        op,
        values.len() == expected.len(),
        "the indexer takes an operand for each of its {} `?`, found {}",
        expected.len(),
        values.len()
    );
    for (position, (dim, numbered)) in indexer.dims.iter().zip(&numbered.dims).enumerate() {
        check_claim(op, &format!("extent {position}"), result.extents[position], Known::of(dim.extent))?;
        let most = dim.extent.filter(|_| dim.positions.is_none()).unwrap_or(i64::MAX);
        require!(
            op,
            [dim.extent, dim.first, dim.end].iter().flatten().all(|n| (0..=most).contains(n)),
            "in dimension {position} of the indexer, the extent is negative or `inside` goes beyond it"
        );
        if let Some(operand) = numbered.positions {
            let extent = dim.extent.filter(|&extent| extent > 0);
            let extent = extent.ok_or_else(|| op.error("a gathered dimension needs a static, positive extent"))?;
            expected[operand] = op.cx().vector(&[extent], Element::Index);
        }
    }
    let mut operands = values.into_iter().zip(expected).enumerate();
    operands.try_for_each(|(position, (value, ty))| has_type(op, &format!("operand {}", position + 1), value, ty))
}

pub(super) fn stride(stride: Stride<'_>) -> Verdict {
    let (op, source) = (stride.0, stride.source());
    require!(op, stride.dim() < ref_type(source).rank(), "`{}` has no dimension {}", source.ty(), stride.dim());
    result_is(op, op.cx().scalar(Element::Index))
}

pub(super) fn address(address: Address<'_>) -> Verdict {
    result_is(address.0, address.0.cx().pointer(ref_type(address.source()).space))
}
