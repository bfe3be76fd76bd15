//! The kernel as it is recorded, and its replay into MLIR.
//!
//! Recording first means that a user's value is a number and never an MLIR handle, so no misuse can reach MLIR.

use super::{paste::Pasted, types::Type};
use crate::{
    Diagnostic, Emitter, SourceLocation,
    ir::{self, Attribute, Cx, Location},
};

pub(super) type ValueId = usize;
pub(super) type BlockId = usize;
pub(super) type MakeAttribute = Box<dyn for<'m> Fn(Cx<'m>) -> Attribute<'m> + Send>;

/// The kernel's body.
pub(super) const BODY: BlockId = 0;

pub(super) struct Slot {
    pub ty: Type,
    /// `None` for the outcome of a mistake, whose type is only a guess.
    pub block: Option<BlockId>,
    pub location: SourceLocation,
}

pub(super) struct Node {
    pub name: &'static str,
    pub location: SourceLocation,
    pub operands: Vec<ValueId>,
    pub attributes: Vec<(&'static str, MakeAttribute)>,
    pub regions: Vec<BlockId>,
    pub results: Vec<ValueId>,
}

#[derive(Default)]
pub(super) struct Block {
    pub arguments: Vec<ValueId>,
    pub nodes: Vec<Node>,
}

pub(super) struct Tape {
    pub slots: Vec<Slot>,
    pub blocks: Vec<Block>,
    /// The blocks being filled, from the body inwards.
    pub open: Vec<BlockId>,
    pub pasted: Vec<Pasted>,
    pub mistakes: Vec<Diagnostic>,
}

impl Tape {
    pub fn new() -> Self {
        Self {
            slots: Vec::new(),
            blocks: vec![Block::default()],
            open: vec![BODY],
            pasted: Vec::new(),
            mistakes: Vec::new(),
        }
    }

    pub fn current(&self) -> BlockId {
        self.open.last().copied().unwrap_or(BODY)
    }

    pub fn define(&mut self, ty: Type, block: Option<BlockId>, location: &SourceLocation) -> ValueId {
        self.slots.push(Slot { ty, block, location: location.clone() });
        self.slots.len() - 1
    }

    pub fn types<'m>(&self, cx: Cx<'m>, values: &[ValueId]) -> Vec<ir::Type<'m>> {
        values.iter().map(|&id| self.slots[id].ty.to_mlir(cx)).collect()
    }

    /// Makes the body in `region`, and returns its block.
    pub fn replay<'m>(&self, emitter: &Emitter<'m>, region: ir::Region<'m>) -> ir::Block<'m> {
        self.replay_block(emitter, BODY, region, &mut vec![None; self.slots.len()])
    }

    fn replay_block<'m>(
        &self,
        emitter: &Emitter<'m>,
        id: BlockId,
        region: ir::Region<'m>,
        values: &mut [Option<ir::Value<'m>>],
    ) -> ir::Block<'m> {
        let cx = emitter.cx();
        let block = region.append_block(&[], emitter.location());
        for &argument in &self.blocks[id].arguments {
            let slot = &self.slots[argument];
            values[argument] = Some(block.add_argument(slot.ty.to_mlir(cx), locate(cx, &slot.location)));
        }
        emitter.within(block, || {
            for node in &self.blocks[id].nodes {
                emitter.set_location(locate(cx, &node.location));
                let operands = node.operands.iter().map(|&id| values[id].expect("recorded operands are in scope"));
                let op = emitter.op(node.name).operands(operands).results(self.types(cx, &node.results));
                let op = node.attributes.iter().fold(op, |op, (name, make)| op.attribute(name, make(cx)));
                let op = op.regions(node.regions.len()).build();
                for (&inner, region) in node.regions.iter().zip(op.regions()) {
                    self.replay_block(emitter, inner, region, values);
                }
                for (&id, result) in node.results.iter().zip(op.results()) {
                    values[id] = Some(result);
                }
            }
        });
        block
    }
}

pub(super) fn locate<'m>(cx: Cx<'m>, location: &SourceLocation) -> Location<'m> {
    cx.location(&location.file, location.line, location.column)
}
