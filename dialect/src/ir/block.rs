use std::iter::successors;

use mlir_sys::*;

use super::{Location, Op, Type, Value};

handle! { Block(MlirBlock) }
handle! { Region(MlirRegion) }

impl<'m> Block<'m> {
    pub fn arguments(self) -> Vec<Value<'m>> {
        unsafe {
            (0..mlirBlockGetNumArguments(self.raw)).map(|i| Value::wrap(mlirBlockGetArgument(self.raw, i))).collect()
        }
    }

    pub fn add_argument(self, ty: Type<'m>, location: Location<'m>) -> Value<'m> {
        Value::wrap(unsafe { mlirBlockAddArgument(self.raw, ty.raw, location.raw) })
    }

    pub fn first_op(self) -> Option<Op<'m>> {
        Op::non_null(unsafe { mlirBlockGetFirstOperation(self.raw) })
    }

    /// The ops now in the block, so that it may be edited while they are visited.
    pub fn ops(self) -> Vec<Op<'m>> {
        successors(self.first_op(), |op| op.next()).collect()
    }

    /// The terminator of a verified block.
    pub fn last_op(self) -> Option<Op<'m>> {
        successors(self.first_op(), |op| op.next()).last()
    }

    /// Every op within, each before the ops of its regions.
    pub fn descendants(self) -> Vec<Op<'m>> {
        Self::descendants_of(&[self])
    }

    pub(super) fn descendants_of(blocks: &[Self]) -> Vec<Op<'m>> {
        let mut found = Vec::new();
        let mut pending: Vec<_> = blocks.iter().rev().filter_map(|block| block.first_op()).collect();
        while let Some(op) = pending.pop() {
            found.push(op);
            pending.extend(op.next());
            if op.has_regions() {
                pending.extend(op.blocks().into_iter().rev().filter_map(Self::first_op));
            }
        }
        found
    }

    pub fn parent_op(self) -> Option<Op<'m>> {
        Op::non_null(unsafe { mlirBlockGetParentOperation(self.raw) })
    }

    /// Moves it behind `other`, which must not lie within it.
    pub fn move_after(self, other: Self) {
        let region = other.region();
        assert!(self != other);
        unsafe {
            mlirBlockDetach(self.raw);
            mlirRegionInsertOwnedBlockAfter(region.raw, other.raw, self.raw);
        }
    }

    pub fn region(self) -> Region<'m> {
        Region::wrap(unsafe { mlirBlockGetParentRegion(self.raw) })
    }
}

impl<'m> Region<'m> {
    pub fn first_block(self) -> Option<Block<'m>> {
        Block::non_null(unsafe { mlirRegionGetFirstBlock(self.raw) })
    }

    pub fn blocks(self) -> Vec<Block<'m>> {
        successors(self.first_block(), |block| Block::non_null(unsafe { mlirBlockGetNextInRegion(block.raw) }))
            .collect()
    }

    pub fn append_block(self, arguments: &[Type<'m>], location: Location<'m>) -> Block<'m> {
        let block = Block::wrap(unsafe { mlirBlockCreate(0, std::ptr::null(), std::ptr::null()) });
        unsafe { mlirRegionAppendOwnedBlock(self.raw, block.raw) };
        for &ty in arguments {
            block.add_argument(ty, location);
        }
        block
    }

    /// Moves the blocks of `source` into this region, which must be empty.
    pub fn take_body(self, source: Self) {
        assert!(self.first_block().is_none(), "taking a body would free this region's blocks");
        unsafe { mlirRegionTakeBody(self.raw, source.raw) }
    }
}
