//! Runs upstream's conversions in the middle of an edit. They free ops, so they work on a copy that no handle points into.

use melior::pass::conversion;
use mlir_sys::*;
use rustc_hash::FxHashSet;

use super::{Block, Editor, Op, Region};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    /// From branches between blocks to `scf.if`, `scf.index_switch` and `scf.while`.
    LiftControlFlow,
    /// From `affine` to `scf`, `memref`, `vector` and `arith`.
    LowerAffine,
}

impl<'m> Editor<'m> {
    /// Replaces `function` by its conversion. Where that fails, MLIR has said why, and the function stays.
    pub fn convert(&self, function: Op<'m>, conversion: Conversion) -> Option<Op<'m>> {
        let pass = match conversion {
            Conversion::LiftControlFlow => conversion::create_lift_control_flow_to_scf(),
            Conversion::LowerAffine => conversion::create_lower_affine(),
        };
        let block = function.block().expect("a function in a module");
        unsafe {
            let (module, copy) = (mlirModuleCreateEmpty(function.location().raw), mlirOperationClone(function.raw));
            mlirBlockAppendOwnedOperation(mlirModuleGetBody(module), copy);
            // Inner regions first, since they may be freed with the blocks that hold them.
            let regions: Vec<_> = Op::wrap(copy).with_descendants().flat_map(Op::regions).collect();
            regions.into_iter().rev().for_each(free_unreachable_blocks);
            let manager = mlirPassManagerCreate(self.cx().raw);
            // The copy lacks the functions that it calls.
            mlirPassManagerEnableVerifier(manager, false);
            mlirPassManagerAddOwnedPass(manager, pass.to_raw());
            let has_succeeded = mlirPassManagerRunOnOp(manager, mlirModuleGetOperation(module)).value != 0;
            mlirPassManagerDestroy(manager);
            if has_succeeded {
                mlirOperationRemoveFromParent(copy);
                mlirBlockInsertOwnedOperationBefore(block.raw, function.raw, copy);
                self.erase(function);
            }
            mlirModuleDestroy(module);
            has_succeeded.then(|| Op::wrap(copy))
        }
    }
}

/// Upstream refuses to lift a region that has any.
fn free_unreachable_blocks(region: Region<'_>) {
    let blocks = region.blocks();
    if blocks.len() < 2 {
        return;
    }
    let (mut reached, mut pending) = (FxHashSet::default(), vec![blocks[0]]);
    while let Some(block) = pending.pop() {
        if let Some(end) = reached.insert(block).then(|| block.last_op()).flatten() {
            let successor = |i| Block::wrap(unsafe { mlirOperationGetSuccessor(end.raw, i as isize) });
            pending.extend((0..end.successor_count()).map(successor));
        }
    }
    let dead: Vec<_> = blocks.into_iter().filter(|block| !reached.contains(block)).collect();
    Block::descendants_of(&dead).into_iter().for_each(|op| op.set_operands(&[]));
    unsafe {
        dead.iter().flat_map(|block| block.ops()).for_each(|op| mlirOperationDestroy(op.raw));
        for block in dead {
            mlirBlockDetach(block.raw);
            mlirBlockDestroy(block.raw);
        }
    }
}
