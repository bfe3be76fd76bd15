//! Which memory an op reads and writes, from the effects that its declaration gives.
//!
//! Invariant: the roots of a ref or a pointer include every argument and buffer that it may lie in. Where an address
//! cannot be followed, the answer errs towards more: any root of its memory space, both read and written.
//!
//! ```mlir
//! %r = scf.if %c { yield %x } else { yield %y }    // the roots of %r are %x and %y
//! mgpu.store %v, %r                                // so the kernel may write both
//! ```

use mgpu_dialect::{
    Function,
    ir::{Op, Space, Value},
    ops::{Effect, Inline, Kind, Ring, Upstream, joins},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::is_argument;

/// An op's effect on the memory behind a ref or a pointer.
#[derive(Clone, Copy, Debug)]
pub struct Touch<'m> {
    pub through: Value<'m>,
    pub effect: Effect,
}

/// What `op` touches itself, apart from the ops in its regions.
pub fn touches<'m>(op: Op<'m>) -> Vec<Touch<'m>> {
    let kind = Kind::of(op);
    let anything = |through| Touch { through, effect: Effect::UPDATES };
    match kind {
        // Assembly may get an address in ways that cannot be followed.
        Kind::Inline(inline) if has_assembly(inline) => {
            inline.operands().into_iter().filter(|v| v.ty().is_memref()).map(anything).collect()
        }
        Kind::TensorMap(map) if op.result(0).uses().iter().any(|(user, _)| !user.name().starts_with("mgpu.tma_")) => {
            vec![anything(map.root())]
        }
        Kind::Upstream(Upstream::AlignedPointer) => vec![anything(op.operand(0))],
        // It makes one pointer from another, which `Origins` follows.
        Kind::Upstream(Upstream::Llvm) if op.result(0).ty().as_pointer().is_some() => Vec::new(),
        Kind::Upstream(Upstream::Assembly | Upstream::Llvm) => {
            op.operands().into_iter().filter(|v| v.ty().as_pointer().is_some()).map(anything).collect()
        }
        _ => {
            let declared = kind.spec().map(|spec| spec.effects(&op.operands())).unwrap_or_default();
            declared.into_iter().map(|(through, effect)| Touch { through, effect }).collect()
        }
    }
}

/// Whether other blocks or kernels may see, or change, memory at `op`.
pub fn is_fence(op: Op<'_>) -> bool {
    let kind = Kind::of(op);
    kind.publishes() || kind.acquires() || matches!(kind, Kind::AwaitPreviousKernel(_) | Kind::AdmitNextKernel(_))
}

fn has_assembly(inline: Inline<'_>) -> bool {
    inline.0.descendants().into_iter().any(|op| Kind::of(op) == Kind::Upstream(Upstream::Assembly))
}

/// Traces refs and pointers back to the kernel arguments, buffers and tables that they may lie in.
pub struct Origins<'m> {
    /// What each ref or pointer is directly made from.
    parents: FxHashMap<Value<'m>, Vec<Value<'m>>>,
    roots: Vec<Value<'m>>,
}

fn space_of(value: Value<'_>) -> Option<Space> {
    value.ty().as_pointer().or_else(|| value.ty().as_ref().map(|ty| ty.space))
}

impl<'m> Origins<'m> {
    pub fn of_kernel(kernel: Function<'m>) -> Self {
        let is_memory = |value: &Value<'m>| space_of(*value).is_some();
        let mut parents = FxHashMap::default();
        let mut roots: Vec<_> = kernel.body().arguments().into_iter().filter(is_memory).collect();
        for op in kernel.body().descendants() {
            match Kind::of(op) {
                Kind::Alloc(_) | Kind::Local(_) | Kind::Table(_) => roots.push(op.result(0)),
                Kind::RingTake(_) => {
                    let buffers = Ring::used_by(op).into_iter().flat_map(Ring::buffers);
                    parents.extend(op.results().into_iter().zip(buffers.map(|buffer| vec![buffer])))
                }
                Kind::Inline(_) => {
                    parents.extend(op.body().arguments().into_iter().zip(op.operands().into_iter().map(|v| vec![v])))
                }
                Kind::Upstream(upstream) if upstream.is_control_flow() => {
                    for join in joins(op).into_iter().filter(|join| is_memory(&join.targets[0])) {
                        parents.extend(join.targets.iter().map(|&target| (target, join.source_values().collect())));
                    }
                }
                _ => {
                    let made = op.results().into_iter().filter(is_memory);
                    parents.extend(made.map(|result| (result, op.operands().into_iter().filter(is_memory).collect())));
                }
            }
        }
        Self { parents, roots }
    }

    /// A pointer made from a number may lie in any root of its space.
    pub fn roots(&self, value: Value<'m>) -> Vec<Value<'m>> {
        let (mut found, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), vec![value]);
        while let Some(value) = pending.pop() {
            match self.parents.get(&value) {
                _ if !seen.insert(value) => {}
                None if value.ty().is_memref() || value.defining_op().is_some() => found.push(value),
                Some(parents) if !parents.is_empty() => pending.extend(parents),
                _ => pending.extend(self.roots.iter().filter(|&&root| space_of(root) == space_of(value))),
            }
        }
        found
    }
}

/// What the kernel may do to each of its arguments.
pub fn argument_effects(kernel: Function<'_>) -> Vec<Effect> {
    let origins = Origins::of_kernel(kernel);
    let mut effects = vec![Effect::NONE; kernel.body().arguments().len()];
    let only_read = kernel.0.attribute(Function::ONLY_READ).and_then(|it| it.as_integers()).unwrap_or_default();
    for op in kernel.body().descendants() {
        let is_guess = matches!(Kind::of(op), Kind::TensorMap(_) | Kind::Upstream(Upstream::Assembly | Upstream::Llvm));
        for touch in touches(op) {
            for root in origins.roots(touch.through).into_iter().filter(|&root| is_argument(root)) {
                let is_vouched_for = is_guess && only_read.contains(&(root.position() as i64));
                effects[root.position()].reads |= touch.effect.reads;
                effects[root.position()].writes |= touch.effect.writes && !is_vouched_for;
            }
        }
    }
    effects
}
