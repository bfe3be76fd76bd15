//! Rewrites what upstream's pipelines and other frontends emit into the ops that the verifier accepts.
//!
//! It runs before the verifier, and so relies only on MLIR's own checks and on those in [`checks`].

mod active;
mod affine;
mod atomics;
mod carried;
mod checks;
mod choices;
mod collectives;
mod contract;
mod conversions;
mod forall;
mod gather;
mod globals;
mod helpers;
mod ids;
mod index;
mod lines;
mod loops;
mod masks;
mod matrices;
mod memory;
mod modules;
mod once;
mod products;
mod registers;
mod reshape;
mod strides;
mod transfer;
mod views;
mod window;

use std::cell::{LazyCell, RefCell};

use mgpu_dialect::{
    Diagnostic, Diagnostics, Element, Emitter, Function, Refusal, Semantics,
    ir::{Attribute, Editor, Op, Pass, Value},
    ops::{Arith, Atomic, Copy, Inline, Load, Store, Upstream},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::dead_code::{self, is_unused};

pub static PASS: Pass = Pass {
    name: "mgpu-import-upstream",
    summary: "Rewrite GPU modules and the ops of stock pipelines into mgpu's ops",
    run: |editor| import(editor).map(drop),
};

type Rewritten = Result<(), Diagnostic>;
type Rewrite = for<'e, 'm> fn(&mut Importer<'e, 'm>, Op<'m>) -> Rewritten;

/// How an op that the verifier would refuse is rewritten.
fn rewrite_of(op: Op<'_>) -> Option<Rewrite> {
    match op.name() {
        "memref.cast" if views::claims_more(op) => Some(|i, op| i.cast(op)),
        _ if registers::gives_void(op) => Some(|i, op| i.drop_void(op)),
        name => rewrite_named(name),
    }
}

fn rewrite_named(name: &str) -> Option<Rewrite> {
    let rewrite: Rewrite = match name {
        "affine.apply" | "affine.min" | "affine.max" => |i, op| i.affine(op),
        "affine.delinearize_index" => |i, op| i.delinearize(op),
        "affine.linearize_index" => |i, op| i.linearize(op),
        "index.constant" | "index.bool.constant" | "index.cmp" | "index.sizeof" => |i, op| i.index(op),
        "memref.subview" => |i, op| i.subview(op),
        "memref.expand_shape" | "memref.collapse_shape" => |i, op| i.reshape(op),
        "memref.reshape" => |i, op| i.reshape_by_array(op),
        "memref.reinterpret_cast" => |i, op| i.reinterpret_cast(op),
        "memref.extract_strided_metadata" => |i, op| i.strided_metadata(op),
        "memref.view" => |i, op| i.view_of_bytes(op),
        "memref.assume_alignment" | "memref.memory_space_cast" => |i, op| i.same_refs(op),
        "memref.rank" => |i, op| i.replace(op, &[i.e.index(views::ref_type(op.operand(0)).rank() as i64)]),
        "memref.load" | "memref.store" => |i, op| i.element_access(op),
        "memref.atomic_rmw" => |i, op| i.atomic(op),
        "memref.generic_atomic_rmw" => |i, op| i.generic_atomic(op),
        "memref.copy" => |i, op| i.copy(op),
        "memref.alloc" | "memref.alloca" => |i, op| i.alloc(op),
        _ if choices::is_wrapper(name) => |_, _| unreachable!("`choices::split` has removed it"),
        "memref.get_global" => |i, op| i.get_global(op),
        "memref.dealloc" | "memref.prefetch" => |i, op| i.replace(op, &[]),
        "vector.transfer_read" | "vector.transfer_write" => |i, op| i.transfer(op, None, None),
        "vector.load" | "vector.store" | "vector.maskedload" | "vector.maskedstore" => |i, op| i.vector_access(op),
        "vector.gather" | "vector.scatter" | "vector.expandload" | "vector.compressstore" => {
            |i, op| i.gather(op, None, None)
        }
        "vector.create_mask" | "vector.constant_mask" => |i, op| i.create_mask(op),
        "vector.mask" => |i, op| i.masked(op),
        "vector.shuffle" => |i, op| i.shuffle(op),
        "vector.outerproduct" => |i, op| i.outer_product(op, None),
        "vector.interleave" => |i, op| i.interleave(op),
        "vector.deinterleave" => |i, op| i.deinterleave(op),
        "scf.forall" => |i, op| i.forall(op),
        "scf.parallel" => |i, op| i.parallel(op),
        "gpu.global_id" | "gpu.subgroup_id" | "gpu.num_subgroups" | "gpu.subgroup_size" => {
            |i, op| i.thread_position(op)
        }
        "gpu.cluster_id" | "gpu.cluster_block_id" | "gpu.cluster_dim" | "gpu.cluster_dim_blocks" => {
            |i, op| i.cluster_position(op)
        }
        "gpu.subgroup_reduce" => |i, op| i.subgroup_reduce(op),
        "gpu.subgroup_broadcast" => |i, op| i.subgroup_broadcast(op),
        "gpu.rotate" => |i, op| i.rotate(op),
        "gpu.all_reduce" => |i, op| i.all_reduce(op),
        // Those whose size a launch gives are gone by now.
        "gpu.dynamic_shared_memory" => {
            |_, op| {
                let error = op.error("`gpu.dynamic_shared_memory` needs to be in a kernel whose `gpu.launch_func` gives it a constant size");
                Err(error.help("or use a `workgroup` buffer of static size"))
            }
        }
        _ if name.starts_with("gpu.subgroup_mma_") => |i, op| i.matrix_op(op),
        _ if index::counterpart(name).is_some() => |i, op| i.index(op),
        _ => return None,
    };
    Some(rewrite)
}

/// Ops that hold functions and data, and ops that only end the region of another. They go with what they belong to.
const PARTS: &[&str] = &[
    "gpu.module",
    "gpu.func",
    "gpu.return",
    "gpu.yield",
    "memref.global",
    "memref.atomic_yield",
    "memref.alloca_scope.return",
    "scf.forall.in_parallel",
    "scf.reduce",
    "scf.reduce.return",
    "vector.yield",
];

/// Whether the import leaves no op of this name.
pub fn is_imported(name: &str) -> bool {
    rewrite_named(name).is_some() || conversions::conversion_of(name).is_some() || PARTS.contains(&name)
}

/// Whether there was anything to rewrite, in which case the result has been verified.
pub fn import(editor: &Editor<'_>) -> Result<bool, Diagnostics> {
    // Erasing a schedule of the transform dialect leaves its module.
    let is_husk = |op: &Op<'_>| op.name() == "builtin.module" && op.descendants().is_empty();
    let scheduled = editor.root().body().ops().into_iter().filter(|op| op.has("transform.with_named_sequence"));
    scheduled.filter(is_husk).for_each(|op| editor.erase(op));
    let all = editor.root().descendants();
    // The function around it would be taken for a kernel, and refused for another reason.
    all.iter().copied().filter(|op| op.name() == "gpu.launch").try_for_each(Refusal::check)?;
    let is_upstream = |op: Op<'_>| {
        rewrite_of(op).is_some()
            || conversions::conversion_of(op.name()).is_some()
            || conversions::is_unreachable(op)
            || matches!(op.name(), "gpu.module" | "memref.global")
    };
    if !all.into_iter().any(is_upstream) {
        return Ok(false);
    }
    let outlined = modules::flatten(editor)?;
    Function::all(editor).into_iter().try_for_each(|function| conversions::convert(editor, function))?;
    helpers::inline(editor)?;
    let globals = editor.root().body().ops().into_iter().filter(|op| op.name() == "memref.global");
    let globals: FxHashMap<_, _> = globals.map(|global| (modules::name_of(global), global)).collect();
    let asks_block = |ops: &[Op<'_>]| ops.iter().any(|op| matches!(op.name(), "gpu.block_id" | "gpu.global_id"));
    let helpers_ask_block = LazyCell::new(|| {
        Function::all(editor).into_iter().any(|function| !function.is_kernel() && asks_block(&function.0.descendants()))
    });
    let mut storing = FxHashSet::default();
    for function in Function::all(editor) {
        let ops = function.0.descendants();
        if ops.iter().any(|&op| rewrite_of(op).is_some()) {
            checks::check(&ops)?;
            let may_run_once = !outlined.contains(&function.name());
            storing.extend((may_run_once && ops.iter().copied().any(once::stores_to_argument)).then_some(function.0));
            choices::split(editor, function);
            let ops = function.0.descendants();
            let has_matrices = ops.iter().any(|op| op.name().starts_with("gpu.subgroup_mma_"));
            let matrices = if has_matrices { matrices::retype(&ops)? } else { FxHashMap::default() };
            let (proven_refs, links, used_parts, leading, products, bases, placements, shared_globals) =
                Default::default();
            let (e, knows_its_block) = (Emitter::before(ops[0]), asks_block(&ops) || *helpers_ask_block);
            let is_forall = |op: Op<'_>| op.name() == "scf.forall";
            let inner_foralls =
                ops.iter().copied().filter(|&op| is_forall(op) && op.ancestors().any(is_forall)).collect();
            Importer {
                editor,
                function,
                e,
                proven_refs,
                links,
                used_parts,
                leading,
                products,
                bases,
                placements,
                globals: &globals,
                shared_globals,
                matrices,
                knows_its_block,
                inner_foralls,
                grid_loop: None,
                active: Default::default(),
            }
            .run(&ops)?;
        }
    }
    globals.values().for_each(|&global| editor.erase(global));
    mgpu_dialect::verify(editor)?;
    once::mark(editor, &storing);
    Ok(true)
}

struct Importer<'e, 'm> {
    editor: &'e Editor<'m>,
    function: Function<'m>,
    e: Emitter<'m>,
    /// For a ref of the type that the input gives it, the same ref with a type that claims only what is proven.
    proven_refs: FxHashMap<Value<'m>, Value<'m>>,
    /// How each view that was made here follows from its source.
    links: FxHashMap<Value<'m>, views::Link<'m>>,
    /// The views of a pointer from which offsets count.
    bases: FxHashSet<Value<'m>>,
    /// Of each view that was put together from numbers.
    placements: FxHashMap<Value<'m>, strides::Placement<'m>>,
    /// Each `memref.global`, by its name.
    globals: &'e FxHashMap<String, Op<'m>>,
    /// The buffer of each that is in workgroup memory.
    shared_globals: FxHashMap<Op<'m>, Value<'m>>,
    /// What the operands and results of an op were, before they became vectors.
    matrices: FxHashMap<Op<'m>, Vec<matrices::Matrix>>,
    /// For each buffer, what is taken of the padded one.
    used_parts: FxHashMap<Value<'m>, Vec<views::DimIndex<'m>>>,
    /// For a mask that enables the first elements of each dimension, their numbers.
    leading: FxHashMap<Value<'m>, Vec<Value<'m>>>,
    products: RefCell<products::Products<'m>>,
    /// Whether the function as it is written, or any helper, has a `gpu.block_id`.
    knows_its_block: bool,
    /// Each `scf.forall` that is written within another.
    inner_foralls: FxHashSet<Op<'m>>,
    /// The loop that shares an `scf.forall` out among the blocks.
    grid_loop: Option<Op<'m>>,
    active: active::Active<'m>,
}

impl<'m> Importer<'_, 'm> {
    fn run(mut self, written: &[Op<'m>]) -> Rewritten {
        // What the author left unused, and our own ops, stay for the verifier to see.
        let is_rewritten =
            |op: Op<'m>| rewrite_of(op).is_some() || op.name() == "memref.cast" && views::is_between_refs(op);
        let is_kept = |op: &Op<'m>| op.name().starts_with("mgpu.") || is_unused(*op) && !is_rewritten(*op);
        let kept: FxHashSet<_> = written.iter().copied().filter(is_kept).collect();
        written.iter().rev().for_each(|&op| loops::forward_unchanged_refs(self.editor, op));
        let (collectives, others): (Vec<_>, Vec<_>) =
            self.function.0.descendants().into_iter().partition(|&op| collectives::is_collective(op));
        for op in others {
            let Some(block) = op.block() else { continue };
            // Constants are made in the block that uses them, since the regions of our ops capture nothing.
            if block == self.e.block() {
                self.e.move_before(op);
            } else {
                self.e = Emitter::before(op);
            }
            self.blame_empty_view(op);
            match (rewrite_of(op), op.name()) {
                (Some(rewrite), _) => rewrite(&mut self, op)?,
                (None, "memref.cast") if views::is_between_refs(op) => self.cast(op)?,
                (None, "vector.multi_reduction" | "vector.contract") => {
                    self.recover_product(op, None);
                }
                (None, "memref.transpose") => self.transpose_ref(op)?,
                (None, "arith.select" | "scf.for" | "scf.while" | "scf.yield" | "scf.condition") => {
                    self.carry_refs(op)?
                }
                (
                    None,
                    "memref.dim"
                    | "memref.extract_aligned_pointer_as_index"
                    | Load::NAME
                    | Store::NAME
                    | Atomic::NAME
                    | Copy::NAME,
                ) => op
                    .operands()
                    .into_iter()
                    .enumerate()
                    .for_each(|(i, value)| op.set_operand(i, self.with_proven_type(value))),
                _ => {}
            }
        }
        // These come last, when the loops around them are final and all that steers those is known.
        if !collectives.is_empty() {
            self.active = active::Active::of(self.function)?;
        }
        for op in collectives.into_iter().filter(|op| op.block().is_some()) {
            self.e = Emitter::before(op);
            rewrite_of(op).expect("a rewrite")(&mut self, op)?;
        }
        // The verifier would refuse some of what is now unused, such as the large operand of a recovered product.
        let is_unchecked =
            |op: Op<'m>| Upstream::find(op.name()).is_some_and(|kind| kind == Upstream::Llvm || kind.is_control_flow());
        let remove_dead_code =
            |editor, body| dead_code::remove(editor, body, &|op| kept.contains(&op) || is_unchecked(op));
        remove_dead_code(self.editor, self.function.body());
        if self.drop_unseen_masks() {
            remove_dead_code(self.editor, self.function.body());
        }
        self.drop_batches_of_one(&kept);
        self.check_constants()?;
        self.check_grid_order()
    }

    fn replace(&self, op: Op<'m>, results: &[Value<'m>]) -> Rewritten {
        self.editor.replace(op, results);
        Ok(())
    }

    /// Whether each thread runs `op` for itself. A helper that does not say is taken to be warpgroup code.
    fn is_lane_code(&self, op: Op<'m>) -> bool {
        self.function.semantics() == Semantics::Lane || op.ancestors().any(|outer| outer.name() == Inline::NAME)
    }

    /// The numbers of the attribute `name`, in which each `?` takes the next of `operands`.
    fn mixed(&self, op: Op<'m>, name: &str, operands: &mut impl Iterator<Item = Value<'m>>) -> Vec<Value<'m>> {
        let value = |n| if n == DYNAMIC { operands.next().expect("an operand for each `?`") } else { self.e.index(n) };
        integers(op, name).into_iter().map(value).collect()
    }

    /// An `arith` op on two scalars of type `index`, unless one of them is its identity.
    fn arith(&self, op: Arith, a: Value<'m>, b: Value<'m>) -> Value<'m> {
        match (op, a.as_integer(), b.as_integer()) {
            (Arith::AddI | Arith::SubI, _, Some(0)) | (Arith::MulI | Arith::DivUI | Arith::CeilDivSI, _, Some(1)) => a,
            (Arith::AddI, Some(0), _) | (Arith::MulI, Some(1), _) => b,
            (Arith::MulI, Some(0), _) => a,
            _ => self.e.apply(op, [a, b]),
        }
    }

    fn all(&self, conditions: impl IntoIterator<Item = Value<'m>>) -> Value<'m> {
        let both = conditions.into_iter().reduce(|a, b| self.e.apply(Arith::AndI, [a, b]));
        both.unwrap_or_else(|| self.e.integer(Element::I1, 1))
    }
}

/// How upstream spells `?` among static numbers.
const DYNAMIC: i64 = i64::MIN;

fn are_equal<'m>(a: Value<'m>, b: Value<'m>) -> bool {
    a == b || a.as_integer().is_some_and(|a| Some(a) == b.as_integer())
}

fn integers(op: Op<'_>, name: &str) -> Vec<i64> {
    op.attribute(name).and_then(Attribute::as_integers).unwrap_or_default()
}
