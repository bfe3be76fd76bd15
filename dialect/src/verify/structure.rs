//! The walk over a function: blocks, terminators, dominance, and what the op table declares of each op.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Errors, MAX_DEPTH, MAX_OPS, Verdict, function, names, rules, types};
use crate::{
    Function,
    ir::{Block, Op, Type, Value},
    ops::{BeginRange, Count, EndRange, Kind, OpSpec, OperandKind, Roles, Upstream, Yield},
};

pub(super) struct Walk<'e, 'm> {
    errors: &'e mut Errors,
    /// The values that the next op may use.
    visible: FxHashSet<Value<'m>>,
    /// Whether each type seen is supported. One that is not is reported once.
    supported: FxHashMap<Type<'m>, bool>,
    ops: usize,
}

impl<'e, 'm> Walk<'e, 'm> {
    pub fn new(errors: &'e mut Errors) -> Self {
        Self { errors, visible: FxHashSet::default(), supported: FxHashMap::default(), ops: 0 }
    }

    pub fn function(&mut self, function: Function<'m>) {
        if self.types_are_supported(function.0) {
            self.errors.record(function::check(function));
        }
        self.errors.record(check_blocks(function.0));
        self.regions(function.0, 1);
    }

    fn regions(&mut self, op: Op<'m>, depth: usize) {
        for block in op.regions().into_iter().filter_map(|region| region.first_block()) {
            if depth > MAX_DEPTH {
                return self.errors.push(op.error(format!("regions nest more than {MAX_DEPTH} deep")));
            }
            self.block(block, depth);
        }
    }

    fn block(&mut self, block: Block<'m>, depth: usize) {
        let mut defined = block.arguments();
        self.visible.extend(&defined);
        let ops = block.ops();
        self.errors.record(check_ranges(&ops));
        for op in ops {
            self.ops += 1;
            if self.ops == MAX_OPS + 1 {
                self.errors.push(op.error(format!("the module has more than {MAX_OPS} ops")).help("split it"));
            }
            if self.ops > MAX_OPS || self.errors.is_full() {
                break;
            }
            let verdict = self.op(op);
            self.errors.record(verdict);
            self.regions(op, depth + 1);
            self.visible.extend(op.results());
            defined.extend(op.results());
        }
        for value in defined {
            self.visible.remove(&value);
        }
    }

    fn op(&mut self, op: Op<'m>) -> Verdict {
        let (name, kind) = (op.name(), Kind::find(op).ok_or_else(|| names::unknown_op(op))?);
        require!(op, op.successor_count() == 0, "`{name}` takes no successors"; "branch with `scf` ops");
        if let Some(position) = op.operands().iter().position(|operand| !self.visible.contains(operand)) {
            let error = op.error(format!("operand {position} of `{name}` does not dominate this use"));
            return Err(error.note(op.operand(position).location().resolve(), "it is defined here"));
        }
        if !self.types_are_supported(op) {
            return Ok(());
        }
        names::check_attributes(op)?;
        if let Some(spec) = kind.spec() {
            check_declaration(op, spec)?;
        }
        check_blocks(op)?;
        rules::check(op, kind)
    }

    fn types_are_supported(&mut self, op: Op<'m>) -> bool {
        let arguments = op.blocks().into_iter().flat_map(Block::arguments);
        let mut all = true;
        for ty in op.operands().into_iter().chain(op.results()).chain(arguments).map(Value::ty) {
            all &= *self
                .supported
                .entry(ty)
                .or_insert_with(|| types::check(op, ty).map_err(|error| self.errors.push(error)).is_ok());
        }
        all
    }
}

/// Each region has at most one block, which ends in the terminator that belongs there.
fn check_blocks(op: Op<'_>) -> Verdict {
    let name = op.name();
    for (position, region) in op.regions().into_iter().enumerate() {
        let terminator = match Upstream::find(name) {
            Some(Upstream::While) if position == 0 => "scf.condition",
            Some(upstream) if upstream.is_control_flow() => "scf.yield",
            Some(_) => return Err(op.error(format!("`{name}` takes no region"))),
            None if name == "func.func" => "func.return",
            None => Yield::NAME,
        };
        let blocks = region.blocks();
        // MLIR has seen to it that an upstream op has the blocks that it needs.
        if blocks.is_empty() && terminator != Yield::NAME {
            continue;
        }
        require!(op, blocks.len() == 1, "a region of `{name}` must have one block, found {}", blocks.len();
            "write control flow with `scf` ops");
        let last = blocks[0].last_op();
        let found = last.map_or("an empty block".into(), |last| format!("`{}`", last.name()));
        require!(
            op,
            last.is_some_and(|last| last.name() == terminator),
            "a region of `{name}` must end in `{terminator}`, found {found}"
        );
    }
    Ok(())
}

/// Ranges pair up within each block, so that they do on every path through the kernel.
fn check_ranges(ops: &[Op<'_>]) -> Verdict {
    const HELP: &str = "begin and end a range in the same block; it may hold whole loops and branches";
    let mut open = Vec::new();
    for &op in ops {
        match op.name() {
            BeginRange::NAME => open.push(op),
            EndRange::NAME => require!(op, open.pop().is_some(), "no range is open in this block"; HELP),
            _ => {}
        }
    }
    open.pop().map_or(Ok(()), |op| Err(op.error("this range has no `mgpu.end_range` in its block").help(HELP)))
}

fn check_declaration(op: Op<'_>, spec: &OpSpec) -> Verdict {
    let name = spec.name;
    let operands = || {
        let shown = spec.operands.iter().map(|operand| match operand.count {
            Count::Optional => format!("[{}]", operand.name),
            Count::Many => format!("{}...", operand.name),
            Count::Zero | Count::One => operand.name.into(),
        });
        shown.collect::<Vec<_>>().join(", ")
    };
    let found = op.operand_count();
    require!(
        op,
        admits(spec.operands.iter().map(|operand| operand.count), found),
        "`{name}` takes the operands ({}), found {found}",
        operands()
    );
    let declared = spec.operands.iter().chain(spec.operands.last().into_iter().cycle());
    for (position, (operand, declared)) in op.operands().into_iter().zip(declared).enumerate() {
        require!(
            op,
            declared.kind.admits(operand.ty()),
            "operand {position} (`{}`) of `{name}` must be {}, found `{}`",
            declared.name,
            describe(declared.kind),
            operand.ty()
        );
    }
    let wanted = if spec.results == Count::Zero { "no result" } else { "one result" };
    require!(op, admits([spec.results], op.result_count()), "`{name}` has {wanted}, found {}", op.result_count());
    let found = op.regions().len();
    let more = if name == Roles::NAME { " or more" } else { "" };
    require!(
        op,
        found == spec.regions || found > spec.regions && name == Roles::NAME,
        "the number of regions of `{name}` must be {}{more}, found {found}",
        spec.regions
    );
    for declared in spec.attributes.iter().chain(spec.placed) {
        match op.attribute(declared.name) {
            Some(value) => (declared.check)(value).map_err(|error| names::malformed(op, declared.name, &error))?,
            None => require!(op, !declared.required, "`{name}` needs the attribute `{}`", declared.name),
        }
    }
    Ok(())
}

fn admits(counts: impl IntoIterator<Item = Count>, found: usize) -> bool {
    let (least, most) = counts.into_iter().fold((0, 0usize), |(least, most), count| match count {
        Count::Zero => (least, most),
        Count::One => (least + 1, most.saturating_add(1)),
        Count::Optional => (least, most.saturating_add(1)),
        Count::Many => (least, usize::MAX),
    });
    (least..=most).contains(&found)
}

fn describe(kind: OperandKind) -> &'static str {
    match kind {
        OperandKind::Ref => "a memref",
        OperandKind::Pointer => "`!llvm.ptr<1>` or `!llvm.ptr<3>`",
        OperandKind::RefOrPointer => "a memref, `!llvm.ptr<1>` or `!llvm.ptr<3>`",
        OperandKind::Scalar => "a scalar",
        OperandKind::Vector => "a vector",
        OperandKind::Data => "a scalar or a vector",
        OperandKind::Index => "`index`",
        OperandKind::Offset => "`index` or `i32`",
        OperandKind::I1 => "`i1`",
        OperandKind::I32 => "`i32`",
        OperandKind::Barriers => "`!mgpu.barriers<N>`",
        OperandKind::Ring => "`!mgpu.ring`",
        OperandKind::RefOrVector => "a memref or a vector",
        OperandKind::Any => "a value",
    }
}
