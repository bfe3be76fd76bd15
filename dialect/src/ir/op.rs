use mlir_sys::*;

use super::{Attribute, Block, Cx, Location, Region, Type, Value, text};
use crate::{Diagnostic, Severity, SourceLocation};

handle! { Op(MlirOperation) }
printed_by!(Op, mlirOperationPrint);

/// An op that is yet to be created.
pub(crate) struct OpState<'m> {
    pub name: Attribute<'m>,
    pub operands: Vec<Value<'m>>,
    pub results: Vec<Type<'m>>,
    pub attributes: Vec<(&'m str, Attribute<'m>)>,
    pub successors: Vec<Block<'m>>,
    pub regions: usize,
}

impl<'m> OpState<'m> {
    /// Creates the op in `block`, in front of `before` or else at the end.
    pub fn insert(self, block: Block<'m>, before: Option<Op<'m>>, location: Location<'m>) -> Op<'m> {
        assert!(before.is_none_or(|op| op.block() == Some(block)), "the insertion point has left its block");
        let cx = self.name.cx();
        let operands: Vec<_> = self.operands.iter().map(|value| value.raw).collect();
        let results: Vec<_> = self.results.iter().map(|ty| ty.raw).collect();
        let successors: Vec<_> = self.successors.iter().map(|block| block.raw).collect();
        unsafe {
            let named = |&(name, attribute): &(&str, Attribute<'m>)| {
                mlirNamedAttributeGet(mlirIdentifierGet(cx.raw, text::to_raw(name.as_bytes())), attribute.raw)
            };
            let attributes: Vec<_> = self.attributes.iter().map(named).collect();
            let regions: Vec<_> = (0..self.regions).map(|_| mlirRegionCreate()).collect();
            let mut state = mlirOperationStateGet(mlirStringAttrGetValue(self.name.raw), location.raw);
            mlirOperationStateAddOperands(&mut state, operands.len() as isize, operands.as_ptr());
            mlirOperationStateAddResults(&mut state, results.len() as isize, results.as_ptr());
            mlirOperationStateAddAttributes(&mut state, attributes.len() as isize, attributes.as_ptr());
            mlirOperationStateAddSuccessors(&mut state, successors.len() as isize, successors.as_ptr());
            mlirOperationStateAddOwnedRegions(&mut state, regions.len() as isize, regions.as_ptr());
            let op = mlirOperationCreate(&mut state);
            match before {
                Some(before) => mlirBlockInsertOwnedOperationBefore(block.raw, before.raw, op),
                None => mlirBlockAppendOwnedOperation(block.raw, op),
            }
            Op::wrap(op)
        }
    }
}

impl<'m> Op<'m> {
    pub fn cx(self) -> Cx<'m> {
        Cx::wrap(unsafe { mlirOperationGetContext(self.raw) })
    }

    pub fn name(self) -> &'m str {
        unsafe { text::name(mlirIdentifierStr(mlirOperationGetName(self.raw))) }
    }

    pub fn location(self) -> Location<'m> {
        Location::wrap(unsafe { mlirOperationGetLocation(self.raw) })
    }

    pub fn set_location(self, location: Location<'m>) {
        unsafe { mlirOperationSetLocation(self.raw, location.raw) }
    }

    pub fn operand_count(self) -> usize {
        unsafe { mlirOperationGetNumOperands(self.raw) as usize }
    }

    pub fn get_operand(self, position: usize) -> Option<Value<'m>> {
        (position < self.operand_count())
            .then(|| Value::wrap(unsafe { mlirOperationGetOperand(self.raw, position as isize) }))
    }

    pub fn operand(self, position: usize) -> Value<'m> {
        self.get_operand(position).unwrap_or_else(|| panic!("`{}` has no operand {position}", self.name()))
    }

    pub fn operands(self) -> Vec<Value<'m>> {
        (0..self.operand_count())
            .map(|i| Value::wrap(unsafe { mlirOperationGetOperand(self.raw, i as isize) }))
            .collect()
    }

    pub fn set_operands(self, operands: &[Value<'m>]) {
        // Only an op that was made with operands has storage for any.
        assert!(self.operand_count() > 0 || operands.is_empty(), "`{}` cannot be given operands", self.name());
        let raw: Vec<_> = operands.iter().map(|value| value.raw).collect();
        if self.operand_count() > 0 {
            unsafe { mlirOperationSetOperands(self.raw, raw.len() as isize, raw.as_ptr()) }
        }
    }

    pub fn set_operand(self, position: usize, value: Value<'m>) {
        assert!(position < self.operand_count());
        unsafe { mlirOperationSetOperand(self.raw, position as isize, value.raw) }
    }

    pub fn result_count(self) -> usize {
        unsafe { mlirOperationGetNumResults(self.raw) as usize }
    }

    pub fn result(self, position: usize) -> Value<'m> {
        assert!(position < self.result_count(), "`{}` has no result {position}", self.name());
        Value::wrap(unsafe { mlirOperationGetResult(self.raw, position as isize) })
    }

    pub fn results(self) -> Vec<Value<'m>> {
        (0..self.result_count()).map(|i| Value::wrap(unsafe { mlirOperationGetResult(self.raw, i as isize) })).collect()
    }

    pub fn result_types(self) -> Vec<Type<'m>> {
        (0..self.result_count()).map(|i| self.result(i).ty()).collect()
    }

    pub fn attribute(self, name: &str) -> Option<Attribute<'m>> {
        Attribute::non_null(unsafe { mlirOperationGetAttributeByName(self.raw, text::to_raw(name.as_bytes())) })
    }

    pub fn has(self, attribute: &str) -> bool {
        self.attribute(attribute).is_some()
    }

    /// All attributes, an upstream op's own included.
    pub fn attributes(self) -> Vec<(&'m str, Attribute<'m>)> {
        unsafe {
            let positions = 0..mlirOperationGetNumAttributes(self.raw);
            positions.map(|i| Attribute::named(mlirOperationGetAttribute(self.raw, i))).collect()
        }
    }

    /// The attributes that are no part of an upstream op's definition; all attributes of an `mgpu` op.
    pub fn discardable_attributes(self) -> Vec<(&'m str, Attribute<'m>)> {
        unsafe {
            let positions = 0..mlirOperationGetNumDiscardableAttributes(self.raw);
            positions.map(|i| Attribute::named(mlirOperationGetDiscardableAttribute(self.raw, i))).collect()
        }
    }

    pub fn set_attribute(self, name: &str, attribute: Attribute<'m>) {
        unsafe { mlirOperationSetAttributeByName(self.raw, text::to_raw(name.as_bytes()), attribute.raw) }
    }

    pub fn set_flag(self, name: &str, set: bool) {
        if set { self.set_attribute(name, self.cx().unit()) } else { self.remove_attribute(name) }
    }

    pub fn remove_attribute(self, name: &str) {
        unsafe { mlirOperationRemoveDiscardableAttributeByName(self.raw, text::to_raw(name.as_bytes())) };
    }

    pub fn regions(self) -> Vec<Region<'m>> {
        unsafe {
            (0..mlirOperationGetNumRegions(self.raw))
                .map(|i| Region::wrap(mlirOperationGetRegion(self.raw, i)))
                .collect()
        }
    }

    pub(super) fn has_regions(self) -> bool {
        unsafe { mlirOperationGetNumRegions(self.raw) > 0 }
    }

    /// The blocks of all regions.
    pub fn blocks(self) -> Vec<Block<'m>> {
        if self.has_regions() { self.regions().into_iter().flat_map(Region::blocks).collect() } else { Vec::new() }
    }

    /// The first block of a verified op's first region.
    pub fn body(self) -> Block<'m> {
        let block = self.regions().first().and_then(|region| region.first_block());
        block.unwrap_or_else(|| panic!("`{}` has no body", self.name()))
    }

    /// Every op within, each before the ops of its regions.
    pub fn descendants(self) -> Vec<Self> {
        Block::descendants_of(&self.blocks())
    }

    /// The op itself, and then its [`descendants`](Self::descendants).
    pub fn with_descendants(self) -> impl Iterator<Item = Self> {
        [self].into_iter().chain(self.descendants())
    }

    pub fn successor_count(self) -> usize {
        unsafe { mlirOperationGetNumSuccessors(self.raw) as usize }
    }

    pub fn block(self) -> Option<Block<'m>> {
        Block::non_null(unsafe { mlirOperationGetBlock(self.raw) })
    }

    pub fn parent(self) -> Option<Self> {
        Self::non_null(unsafe { mlirOperationGetParentOperation(self.raw) })
    }

    /// The ops around this one, from the inside out.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.parent(), |op| op.parent())
    }

    pub fn next(self) -> Option<Self> {
        self.block()?;
        Self::non_null(unsafe { mlirOperationGetNextInBlock(self.raw) })
    }

    pub fn move_before(self, other: Self) {
        assert!(self.block().is_some() && other.block().is_some() && !other.ancestors().any(|op| op == self));
        unsafe { mlirOperationMoveBefore(self.raw, other.raw) }
    }

    pub fn move_to_end(self, block: Block<'m>) {
        let holder = block.parent_op().expect("a block in a region");
        assert!(self.block().is_some() && holder != self && !holder.ancestors().any(|op| op == self));
        unsafe {
            mlirOperationRemoveFromParent(self.raw);
            mlirBlockAppendOwnedOperation(block.raw, self.raw);
        }
    }

    /// The op's own source position, or else that of the nearest op around it that has one.
    pub fn source_location(self) -> SourceLocation {
        let located = [self].into_iter().chain(self.ancestors()).find_map(|op| op.location().innermost());
        located.unwrap_or(self.location()).resolve()
    }

    pub fn error(self, message: impl Into<String>) -> Diagnostic {
        self.diagnostic(Severity::Error, message)
    }

    pub fn warning(self, message: impl Into<String>) -> Diagnostic {
        self.diagnostic(Severity::Warning, message)
    }

    pub fn remark(self, message: impl Into<String>) -> Diagnostic {
        self.diagnostic(Severity::Remark, message)
    }

    fn diagnostic(self, severity: Severity, message: impl Into<String>) -> Diagnostic {
        let diagnostic = Diagnostic::new(severity, self.source_location(), message);
        match self.location().caller() {
            Some(caller) => diagnostic.note(caller.resolve(), "called from here"),
            None => diagnostic,
        }
    }
}
