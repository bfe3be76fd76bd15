//! How far a kernel has come on its way to PTX.

use crate::{
    attributes::{Syntax, SyntaxError},
    ir::{Attribute, Cx},
};

/// A point on the way to PTX. From `Inlined` to `Flat`, a kernel states it as `mgpu.stage`, and the verifier checks
/// what it may hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Stage {
    /// What a frontend writes.
    #[default]
    Input,
    /// One function for each kernel, without the ops that are imported from upstream.
    Inlined,
    /// Copies and products have their hardware, and each access has one view of its array or buffer.
    Selected,
    /// Every layout, conversion, buffer, wait and fence is in the IR.
    Placed,
    /// What each lane runs: scalars, rank-1 vectors and raw accesses.
    Flat,
    /// MLIR in the `llvm` and `nvvm` dialects.
    Nvvm,
    /// LLVM IR, as the code generator gets it.
    Llvm,
}

#[warn(missing_docs)]
impl Stage {
    /// Those that a kernel can state.
    const STATED: [Self; 5] = [Self::Input, Self::Inlined, Self::Selected, Self::Placed, Self::Flat];

    /// As in `mgpu.stage`, and after `--emit`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Inlined => "inlined",
            Self::Selected => "selected",
            Self::Placed => "placed",
            Self::Flat => "flat",
            Self::Nvvm => "nvvm",
            Self::Llvm => "llvm",
        }
    }
}

impl Syntax for Stage {
    fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
        let name = String::from_attribute(attribute)?;
        let found = Self::STATED.into_iter().find(|stage| stage.name() == name);
        found.ok_or_else(|| SyntaxError::unknown("stage", &name, Self::STATED.map(Self::name)))
    }

    fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
        cx.string(self.name())
    }
}
