//! Folds every chain of views into one `mgpu.view` of its root.
//!
//! Afterwards the only refs are kernel arguments, shared buffers and views of those, and only accesses use a view.

mod carried;
mod diagnose;
mod gather;
mod reinterpret;
mod reshape;
mod travelling;

use std::cell::RefCell;

use mgpu_dialect::{
    Diagnostic, Diagnostics, Element, Emitter, Function,
    attributes::DimKind,
    ir::{Block, Editor, Op, Pass, RefType, Type, Value},
    ops::{Address, Index, Kind, Stride, Upstream, View},
};
use mgpu_layout::{Arithmetic, Chain, Step, Witness};
use rustc_hash::FxHashMap;

use crate::{
    analysis::{Intervals, MergedView, is_argument},
    ints::{Int, Ints, Memo},
};

pub static PASS: Pass = Pass {
    name: "mgpu-merge-indexers",
    summary: "Fold each chain of views into one indexer, with the range that is inside",
    run,
};

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    for kernel in Function::kernels(editor) {
        let emitter = Emitter::before(kernel.body().first_op().expect("a terminator"));
        let intervals = RefCell::new(Intervals::of_kernel(kernel));
        let ints = Ints::new(&emitter, &intervals, Element::Index);
        let (refs, views, queries, retired) = Default::default();
        let gathered = travelling::Gathered::of_kernel(kernel);
        let mut merger = Merger {
            editor,
            kernel,
            e: &emitter,
            ints,
            intervals: &intervals,
            refs,
            views,
            queries,
            retired,
            gathered,
        };
        let ops = kernel.body().ops();
        kernel.body().arguments().into_iter().filter(|v| v.ty().is_memref()).for_each(|root| merger.open_root(root));
        ops.into_iter().try_for_each(|op| merger.merge_op(op))?;
        merger.retired.into_iter().for_each(|op| editor.erase(op));
    }
    Ok(())
}

/// A ref of the input, as a root and the chain so far.
#[derive(Clone)]
struct Merged<'m> {
    ty: Type<'m>,
    root: Value<'m>,
    chain: Chain<Int<'m>>,
}

impl Merged<'_> {
    fn ref_type(&self) -> RefType {
        self.ty.as_ref().expect("a verified ref")
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Query {
    Stride(usize),
    Address,
}

struct Merger<'e, 'm> {
    editor: &'e Editor<'m>,
    kernel: Function<'m>,
    e: &'e Emitter<'m>,
    ints: Ints<'e, 'm>,
    intervals: &'e RefCell<Intervals<'m>>,
    refs: FxHashMap<Value<'m>, Merged<'m>>,
    /// By the ref, and whether the view has a witness.
    views: Memo<'m, (Value<'m>, bool), Value<'m>>,
    queries: Memo<'m, (Value<'m>, Query), Value<'m>>,
    /// Ops that made refs. They go once all their users are rewritten, which an error prevents.
    retired: Vec<Op<'m>>,
    gathered: travelling::Gathered<'m>,
}

impl<'m> Merger<'_, 'm> {
    fn open_root(&mut self, root: Value<'m>) {
        let rank = root.ty().as_ref().expect("a verified ref").rank();
        let extent = |dim: usize| {
            let extent = self.e.op("memref.dim").operands([root, self.e.index(dim as i64)]).value(self.index_type());
            let known = self.intervals.borrow().extent(root, dim);
            self.intervals.borrow_mut().define(extent, known);
            self.ints.lift(extent)
        };
        let chain = Chain::whole(&(0..rank).map(extent).collect::<Vec<_>>());
        self.refs.insert(root, Merged { ty: root.ty(), root, chain });
    }

    fn index_type(&self) -> Type<'m> {
        self.e.cx().scalar(Element::Index)
    }

    fn root_stride(&self, root: Value<'m>, axis: usize) -> Int<'m> {
        let known = self.intervals.borrow().stride(root, axis);
        known.constant().map(Int::Constant).unwrap_or_else(|| {
            let query = || Stride::emit(self.e, root, axis).value(self.index_type());
            let stride = self.queries.get_or(self.e, (root, Query::Stride(axis)), query);
            self.intervals.borrow_mut().define(stride, known);
            Int::Value(stride)
        })
    }

    fn stride(&self, merged: &Merged<'m>, d: usize) -> Int<'m> {
        let dim = merged.chain.indexer.dims[d];
        self.ints.mul(dim.step, self.root_stride(merged.root, dim.axis))
    }

    /// The same ref over a pointer, so that it no longer matters which root it has.
    fn flattened(&self, mut merged: Merged<'m>) -> Merged<'m> {
        let root = merged.root;
        if root.ty().is_memref() {
            let strides: Vec<_> =
                (0..merged.chain.indexer.start.len()).map(|axis| self.root_stride(root, axis)).collect();
            merged.chain.flatten(&self.ints, &strides);
            let address = || Address::emit(self.e, root).value(self.e.cx().pointer(merged.ref_type().space));
            merged.root = self.queries.get_or(self.e, (root, Query::Address), address);
        }
        merged
    }

    fn merge_block(&mut self, block: Block<'m>) -> Result<(), Diagnostic> {
        block.ops().into_iter().try_for_each(|op| self.merge_op(op))
    }

    fn merge_op(&mut self, op: Op<'m>) -> Result<(), Diagnostic> {
        self.e.move_before(op);
        let source = |merger: &Self| merger.refs[&op.operand(0)].clone();
        let mut merged = match Kind::of(op) {
            Kind::Index(index) => self.index(index)?,
            Kind::Reshape(reshape) => self.reshape(reshape)?,
            Kind::Reinterpret(view) => self.reinterpret(view)?,
            Kind::Upstream(Upstream::CastRef) => source(self),
            Kind::Upstream(Upstream::TransposeRef) => {
                let order = op.attribute("permutation").and_then(|map| map.as_projection());
                let mut merged = source(self);
                merged.chain.transpose(&order.expect("a verified permutation"));
                merged
            }
            Kind::View(_) => {
                let MergedView { root, indexer, .. } = MergedView::of(op.result(0));
                let indexer = indexer.map(|int, _| int.as_value().map_or(int, |value| self.ints.lift(value)));
                if root.ty().is_memref() && self.refs[&root].root != root {
                    return Err(op.error("the root of `mgpu.view` must be a kernel argument, a buffer or a pointer"));
                }
                Merged { ty: op.result(0).ty(), root, chain: Chain::resume(indexer) }
            }
            Kind::Upstream(Upstream::Select) if op.result(0).ty().is_memref() => self.select(op)?,
            Kind::Upstream(Upstream::Poison) if op.result(0).ty().is_memref() => self.nowhere(op.result(0).ty()),
            kind @ (Kind::Alloc(_) | Kind::Peer(_)) => {
                diagnose::check_buffer(op, kind)?;
                self.e.move_before(op.next().expect("a terminator"));
                self.open_root(op.result(0));
                return Ok(());
            }
            kind => return self.merge_user(op, kind),
        };
        merged.ty = op.result(0).ty();
        self.refs.insert(op.result(0), merged);
        self.retired.push(op);
        Ok(())
    }

    /// An op that makes no new view.
    fn merge_user(&mut self, op: Op<'m>, kind: Kind<'m>) -> Result<(), Diagnostic> {
        match kind {
            Kind::Load(load) => self.access(op, 0, load.fill().is_some()),
            Kind::Store(store) => self.access(op, 1, store.clip()),
            Kind::Atomic(atomic) => self.access(op, 1, atomic.clip()),
            Kind::Copy(copy) => self.access(op, 0, copy.fill().is_some()).and(self.access(op, 1, copy.clip())),
            Kind::AsyncLoad(load) => self.access(op, 0, load.fill().is_some()).and(self.access(op, 1, false)),
            Kind::LaneCopy(copy) => self.access(op, 0, copy.fills()).and(self.access(op, 1, copy.clip())),
            Kind::TmaLoad(load) => self.access(op, 0, load.fills()).and(self.access(op, 1, false)),
            Kind::AsyncStore(_) | Kind::TmaStore(_) => {
                self.access(op, 0, false).and(self.access(op, 1, op.has("clip")))
            }
            Kind::Wgmma(_) | Kind::Signal(_) | Kind::Await(_) => (0..op.operand_count())
                .filter(|&i| op.operand(i).ty().is_memref())
                .try_for_each(|i| self.access(op, i, false)),
            Kind::Address(_) | Kind::Prefetch(_) | Kind::TmaPrefetch(_) => {
                if matches!(kind, Kind::Address(_)) {
                    self.refuse_gathered(op, op.operand(0))?;
                }
                op.set_operand(0, self.view(op, op.operand(0), false));
                Ok(())
            }
            Kind::TensorMap(map) if !is_argument(map.root()) => {
                Err(op.error("the root of a tensor map must be a kernel argument"))
            }
            Kind::Upstream(Upstream::AlignedPointer) => {
                let root = Some(self.refs[&op.operand(0)].root).filter(|root| root.ty().is_memref());
                let lost = || op.error("the buffer of this ref is not known here").help("use `mgpu.address`");
                root.map(|root| op.set_operand(0, root)).ok_or_else(lost)
            }
            Kind::Upstream(Upstream::Dim) => {
                let position = self.ints.lift(op.operand(1));
                let dims = (0..).zip(&self.refs[&op.operand(0)].chain.indexer.dims);
                let pick = |other, (d, dim): (i64, &mgpu_layout::Dim<_>)| {
                    self.ints.select(self.ints.equal(position, d), dim.extent, other)
                };
                self.replace(op, dims.fold(0.into(), pick));
                Ok(())
            }
            Kind::Stride(stride) => {
                let merged = &self.refs[&stride.source()];
                let claimed = merged.ref_type().strides[stride.dim()];
                self.replace(op, claimed.map_or_else(|| self.stride(merged, stride.dim()), Int::Constant));
                Ok(())
            }
            Kind::Inline(_) => {
                for (position, (inner, outer)) in op.body().arguments().into_iter().zip(op.operands()).enumerate() {
                    if let Some(merged) = self.refs.get(&outer).cloned() {
                        self.refuse_gathered(op, outer)?;
                        op.set_operand(position, self.view(op, outer, false));
                        self.refs.insert(inner, merged);
                    }
                }
                // The body may not capture an address that was taken outside.
                let outer = std::mem::take(&mut self.queries);
                let merged = self.merge_block(op.body());
                self.queries = outer;
                merged
            }
            Kind::EachWarp(_) => {
                // The positions of a gather are a tile.
                let captured = op.descendants().into_iter().flat_map(Op::operands);
                captured.filter(|it| self.refs.contains_key(it)).try_for_each(|it| self.refuse_gathered(op, it))?;
                self.merge_block(op.body())
            }
            Kind::Upstream(Upstream::Terminator) => self.pass_on(op).map(|operands| op.set_operands(&operands)),
            Kind::Upstream(upstream) if upstream.is_control_flow() => self.merge_control_flow(op),
            _ => op.blocks().into_iter().try_for_each(|block| self.merge_block(block)),
        }
    }

    fn replace(&self, op: Op<'m>, int: Int<'m>) {
        let value = self.ints.value(int);
        let known = self.ints.known(int);
        self.intervals.borrow_mut().define(value, known);
        self.editor.replace(op, &[value]);
    }

    fn index(&self, index: Index<'m>) -> Result<Merged<'m>, Diagnostic> {
        let mut merged = self.refs[&index.source()].clone();
        if index.part() {
            merged.chain.require_whole(&self.ints);
        }
        let extents = index.0.result(0).ty().as_ref().expect("a verified ref").extents;
        let mut operands = index.indices().into_iter();
        let mut operand = || operands.next().expect("a verified operand");
        let mut d = 0;
        for (kind, claimed) in index.dims().0.into_iter().zip(merged.ref_type().strides) {
            let step = match kind {
                DimKind::All => None,
                DimKind::At => Some(Step::At(self.ints.lift(operand()))),
                DimKind::Slice => {
                    let (start, step) = (self.ints.lift(operand()), self.ints.lift(operand()));
                    let length = extents[d].map_or_else(|| self.ints.lift(operand()), Int::Constant);
                    Some(Step::Slice { start, step, length })
                }
                DimKind::Tile => {
                    let (number, extent) = (operand(), extents[d].expect("a tile's extent is static"));
                    self.warn_of_offset_as_tile_number(index.0, number, extent);
                    Some(Step::Tile { number: self.ints.lift(number), extent })
                }
                DimKind::Gather => {
                    self.gather(&mut merged.chain, d, operand());
                    None
                }
            };
            // A reshape may give a dimension of extent 1 any stride. That starts to matter once the element moves off
            // position 0, since later links trust the type.
            if let (Some(Step::Slice { start, .. }), Some(claimed)) = (step, claimed)
                && start != 0.into()
                && self.stride(&merged, d) != claimed.into()
            {
                merged = self.flattened(merged);
                merged.chain.indexer.dims[d].step = claimed.into();
            }
            match step {
                Some(step) if merged.chain.indexer.dims[d].positions.is_some() => {
                    self.step_gathered(index.0, &mut merged.chain, d, step)?
                }
                Some(step) => merged.chain.step(&self.ints, d, step),
                None => {}
            }
            d += usize::from(kind != DimKind::At);
        }
        Ok(merged)
    }

    /// `guarded` says that the access has a `fill` or a `clip`.
    fn access(&self, op: Op<'m>, position: usize, guarded: bool) -> Result<(), Diagnostic> {
        self.refuse_certain_fault(op, &self.refs[&op.operand(position)], guarded)?;
        op.set_operand(position, self.view(op, op.operand(position), !guarded));
        Ok(())
    }

    /// The one `mgpu.view` that stands for `old` at `user`, or the root itself.
    fn view(&self, user: Op<'m>, old: Value<'m>, with_witness: bool) -> Value<'m> {
        let Merged { ty, root, chain } = &self.refs[&old];
        if *root == old && old.ty().is_memref() {
            return old;
        }
        self.views.get_or(self.e, (old, with_witness), || {
            let mut indexer = if with_witness { chain.with_witness(&self.ints) } else { chain.indexer.clone() };
            if !with_witness {
                indexer.outside = Witness { index: 0.into(), extent: 0.into(), dimension: 0.into() };
            }
            let mut operands = Vec::new();
            let pattern = indexer.map(|int, is_condition| {
                operands
                    .extend(int.as_value().map(|value| if is_condition { self.ints.condition(int) } else { value }));
                int.as_value().is_none().then(|| self.ints.constant(int)).flatten()
            });
            self.e.set_location(user.location());
            View::emit(self.e, *root, &operands, pattern).value(*ty)
        })
    }
}
