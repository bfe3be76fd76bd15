//! `mgpu-fold-edges`: a slice that is cut short where its source ends becomes a whole tile that overhangs.
//!
//! Tiling gives the last tile a length of its own, but a tensor map has one box and edges that are fixed for the launch.
//!
//! Invariant: the same elements are inside, and the same faults are reported.
//!
//! ```mlir
//! %length = arith.minsi (%n - %k), %c64
//! %short = mgpu.index %x, %k, %c1, %length       // becomes the slice of %x up to %n, or %x itself if it ends there
//! %tile = mgpu.index %short, %c0, %c1            // becomes the 64 elements of that from %k
//! mgpu.load %tile, %zero
//! ```

mod checks;

use std::iter::successors;

use mgpu_dialect::{
    Element, Emitter, Function, Semantics,
    attributes::{DimKind, Dims},
    ir::{Editor, Op, Pass, RefType, Value},
    ops::{Arith, Index, Kind, Upstream},
};
use mgpu_layout::Step;

use crate::{
    analysis::{Atom, Intervals, Linear, Relations, Trace, checked_view, is_launch_constant},
    ints::Int,
    rewrite::erase_unused,
};

pub static PASS: Pass = Pass {
    name: "mgpu-fold-edges",
    summary: "Turn slices that end with their source into tiles that overhang, and take bounds checks out of loops",
    run: |editor| {
        let kernels = Function::kernels(editor).into_iter().filter(|kernel| kernel.semantics() != Semantics::Lane);
        kernels.filter(|kernel| !kernel.0.has(Function::SHARED_BYTES)).for_each(|kernel| run(editor, kernel));
        Ok(())
    },
};

fn run<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    let ops = kernel.0.descendants();
    let short: Vec<_> = ops.iter().filter_map(|&op| Some((op, short_view(op)?))).collect();
    if short.is_empty() && !ops.iter().copied().any(checks::is_check) {
        return;
    }
    let intervals = Intervals::of_kernel(kernel);
    for (access, (view, trace)) in short {
        let relations = Relations::at(access, &intervals);
        let axes = (0..trace.links.len()).map(|axis| Folded::of(&trace, axis, &relations));
        if let Some(axes) = axes.collect::<Option<Vec<_>>>() {
            let position = access.operands().iter().position(|&operand| operand == view).expect("its view");
            access.set_operand(position, emit_view(&Emitter::before(access), view, &trace, &axes));
            erase_unused(editor, view);
        }
    }
    checks::simplify(editor, kernel, &intervals);
}

/// The view of an access with a `fill` or a `clip`, and its last links, which are all slices, if one of those has a length
/// that varies within the launch. The root of that trace is the ref that they start from.
fn short_view<'m>(access: Op<'m>) -> Option<(Value<'m>, Trace<'m>)> {
    let (view, _) = checked_view(access).filter(|&(_, is_guarded)| is_guarded)?;
    let whole = Trace::of(view)?;
    let slices = |link: &Op<'m>| match Kind::of(*link) {
        Kind::Index(index) => !index.part() && !index.dims().0.contains(&DimKind::Tile),
        kind => kind == Kind::Upstream(Upstream::CastRef),
    };
    let root = successors(Some(view), |view| Some(view.defining_op().filter(slices)?.operand(0))).last()?;
    let before = Trace::of(root)?;
    let links: Vec<_> =
        before.axes.iter().map(|&axis| whole.links[axis][before.links[axis].len()..].to_vec()).collect();
    let axes = (0..links.len()).filter(|&dim| whole.axes.contains(&before.axes[dim])).collect();
    let varies =
        |link: &Step<Int<'m>>| matches!(link, Step::Slice { length: Int::Value(n), .. } if !is_launch_constant(*n));
    links.iter().flatten().any(varies).then_some((view, Trace { root, links, axes, has_part: false }))
}

/// All links along one axis, in the coordinates of the first one's source.
struct Folded<'m> {
    /// The sum of these is the start.
    starts: Vec<Value<'m>>,
    /// Where the elements inside end, besides the end of the source.
    edges: Vec<Linear<'m>>,
}

impl<'m> Folded<'m> {
    /// `None` if an edge that the view may overhang moves within the launch.
    fn of(trace: &Trace<'m>, axis: usize, relations: &Relations<'_, 'm>) -> Option<Self> {
        if trace.links[axis].is_empty() {
            return Some(Self { starts: Vec::new(), edges: Vec::new() });
        }
        let runs = relations.runs(trace, axis)?;
        let start = runs.iter().fold(Linear::default(), |sum, run| sum + &run.start);
        let (end, extent) = (start.clone() + &runs.last()?.length[0], &runs[0].length[0]);
        let (mut origin, mut edges) = (Linear::default(), Vec::new());
        for run in &runs[1..] {
            origin = origin + &run.start;
            if !relations.is_natural(&(start.clone() - &origin)) {
                return None;
            }
            for edge in run.length.iter().map(|length| origin.clone() + length) {
                let is_beyond = |other| relations.is_natural(&(edge.clone() - other));
                if !is_beyond(&end) && !is_beyond(extent) && !edges.iter().any(is_beyond) {
                    edges.push(edge);
                }
            }
        }
        let start_of = |link: &Step<Int<'m>>| match *link {
            Step::At(start) | Step::Slice { start, .. } | Step::Tile { number: start, .. } => start.as_value(),
        };
        let starts = trace.links[axis].iter().filter_map(start_of).filter(|start| start.as_integer() != Some(0));
        let is_fixed = |edge: &Linear<'m>| edge.is_launch_constant() && relations.fits(edge);
        (relations.fits(&start) && edges.iter().all(is_fixed)).then(|| Self { starts: starts.collect(), edges })
    }
}

fn emit_view<'m>(e: &Emitter<'m>, old: Value<'m>, trace: &Trace<'m>, axes: &[Folded<'m>]) -> Value<'m> {
    let RefType { element, space, extents, .. } = old.ty().as_ref().expect("a ref");
    let index = |source, operands: &[Value<'m>], kinds, extents| {
        Index::emit(e, source, operands, Dims(kinds), false)
            .value(e.cx().memref(&RefType::strided(element, space, extents)))
    };
    let mut source = trace.root;
    if axes.iter().any(|axis| !axis.edges.is_empty()) {
        let (mut operands, mut kinds, mut extents) =
            (Vec::new(), Vec::new(), source.ty().as_ref().expect("a ref").extents);
        for (axis, extent) in axes.iter().zip(&mut extents) {
            let edge = axis.edges.iter().map(|edge| emit_sum(e, edge)).reduce(|a, b| e.apply(Arith::MinSI, [a, b]));
            kinds.push(if edge.is_some() { DimKind::Slice } else { DimKind::All });
            if let Some(edge) = edge {
                operands.extend([e.index(0), e.index(1), edge]);
                *extent = None;
            }
        }
        source = index(source, &operands, kinds, extents);
    }
    let (mut operands, mut kinds) = (Vec::new(), Vec::new());
    for (position, axis) in axes.iter().enumerate() {
        let start = axis.starts.iter().copied().reduce(|a, b| e.apply(Arith::AddI, [a, b]));
        let is_kept = trace.axes.contains(&position);
        operands.push(start.unwrap_or_else(|| e.index(0)));
        operands.extend(is_kept.then(|| e.index(1)));
        kinds.push(if is_kept { DimKind::Slice } else { DimKind::At });
    }
    index(source, &operands, kinds, extents)
}

/// Its parts may wrap, as long as the whole fits.
fn emit_sum<'m>(e: &Emitter<'m>, sum: &Linear<'m>) -> Value<'m> {
    let term = |&(atom, factor): &(Atom<'m>, i128)| {
        let value = match atom {
            Atom::Value(value) => value,
            Atom::Extent(source, dim) => {
                e.op("memref.dim").operands([source, e.index(dim as i64)]).value(e.cx().scalar(Element::Index))
            }
        };
        let value = e.cast(Arith::IndexCast, value, Element::Index);
        if factor == 1 { value } else { e.apply(Arith::MulI, [value, e.index(factor as i64)]) }
    };
    let constant = (sum.constant != 0 || sum.terms.is_empty()).then(|| e.index(sum.constant as i64));
    sum.terms.iter().map(term).chain(constant).reduce(|a, b| e.apply(Arith::AddI, [a, b])).expect("a term")
}
