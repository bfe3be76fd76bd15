use mlir_sys::*;

use super::{Block, Constant, Location, Op, Type};
use crate::{Element, ops};

handle! { Value(MlirValue) }
printed_by!(Value, mlirValuePrint);

impl<'m> Value<'m> {
    pub fn ty(self) -> Type<'m> {
        Type::wrap(unsafe { mlirValueGetType(self.raw) })
    }

    /// The element of a verified scalar, vector or ref.
    pub fn element(self) -> Element {
        self.ty().element().unwrap_or_else(|| panic!("`{}` has no element type", self.ty()))
    }

    pub fn shape(self) -> Vec<i64> {
        self.ty().shape()
    }

    pub fn location(self) -> Location<'m> {
        Location::wrap(unsafe { mlirValueGetLocation(self.raw) })
    }

    pub fn defining_op(self) -> Option<Op<'m>> {
        unsafe { mlirValueIsAOpResult(self.raw).then(|| Op::wrap(mlirOpResultGetOwner(self.raw))) }
    }

    /// The block that has this value as an argument or holds its op.
    pub fn block(self) -> Option<Block<'m>> {
        match self.defining_op() {
            Some(op) => op.block(),
            None => Some(Block::wrap(unsafe { mlirBlockArgumentGetOwner(self.raw) })),
        }
    }

    /// The position among its op's results, or its block's arguments.
    pub fn position(self) -> usize {
        unsafe {
            match mlirValueIsAOpResult(self.raw) {
                true => mlirOpResultGetResultNumber(self.raw) as usize,
                false => mlirBlockArgumentGetArgNumber(self.raw) as usize,
            }
        }
    }

    /// The value of a scalar integer `arith.constant`, sign-extended.
    pub fn as_integer(self) -> Option<i64> {
        ops::Constant::defining(self)?.0.attribute("value")?.as_integer()
    }

    /// The bits of an `arith.constant`.
    pub fn as_constant(self) -> Option<Constant> {
        ops::Constant::defining(self)?.bits()
    }

    pub fn is_used(self) -> bool {
        unsafe { !mlirOpOperandIsNull(mlirValueGetFirstUse(self.raw)) }
    }

    /// Each op that uses this value, with the operand's position.
    pub fn uses(self) -> Vec<(Op<'m>, usize)> {
        let mut uses = Vec::new();
        unsafe {
            let mut next = mlirValueGetFirstUse(self.raw);
            while !mlirOpOperandIsNull(next) {
                uses.push((Op::wrap(mlirOpOperandGetOwner(next)), mlirOpOperandGetOperandNumber(next) as usize));
                next = mlirOpOperandGetNextUse(next);
            }
        }
        uses
    }

    pub fn replace_uses_with(self, other: Self) {
        if self != other {
            unsafe { mlirValueReplaceAllUsesOfWith(self.raw, other.raw) }
        }
    }

    pub fn set_type(self, ty: Type<'m>) {
        unsafe { mlirValueSetType(self.raw, ty.raw) }
    }

    pub(super) fn set_argument_location(self, location: Location<'m>) {
        assert!(self.defining_op().is_none());
        unsafe { mlirBlockArgumentSetLocation(self.raw, location.raw) }
    }
}
