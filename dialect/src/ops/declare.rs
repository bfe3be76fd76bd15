//! What a declaration in the op table holds, and the macro that expands it.

use crate::ir::{Type, Value};

/// All that is known of an `mgpu` op without looking at an instance.
#[derive(Debug)]
pub struct OpSpec {
    pub name: &'static str,
    /// The lines of the doc comment.
    pub doc: &'static [&'static str],
    pub operands: &'static [OperandSpec],
    pub results: Count,
    pub attributes: &'static [AttributeSpec],
    /// The attributes in which the passes record their decisions. What a frontend puts there is overwritten.
    pub placed: &'static [AttributeSpec],
    pub sync: &'static [Synchronises],
    pub regions: usize,
    pub level: Level,
    /// Whether the op may be removed when its results are unused.
    pub pure: bool,
    /// A whole kernel, which the tests verify and compile.
    pub example: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Zero,
    One,
    /// Zero or one. Optional operands come last, and are left out from the end.
    Optional,
    /// Any number, at the end.
    Many,
}

#[derive(Debug)]
pub struct OperandSpec {
    pub name: &'static str,
    pub count: Count,
    pub kind: OperandKind,
    /// What the op does to the memory behind this operand.
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperandKind {
    Ref,
    Pointer,
    RefOrPointer,
    Scalar,
    Vector,
    /// A scalar or a vector.
    Data,
    Index,
    /// An `index`, or a signed `i32`.
    Offset,
    I1,
    I32,
    Barriers,
    Ring,
    RefOrVector,
    Any,
}

impl OperandKind {
    pub fn admits(self, ty: Type<'_>) -> bool {
        use crate::Element::{I1, I32, Index};
        match self {
            Self::Ref => ty.as_ref().is_some(),
            Self::Pointer => ty.as_pointer().is_some(),
            Self::RefOrPointer => Self::Ref.admits(ty) || Self::Pointer.admits(ty),
            Self::Scalar => ty.as_scalar().is_some(),
            Self::Vector => ty.is_vector() && ty.element().is_some(),
            Self::Data => Self::Scalar.admits(ty) || Self::Vector.admits(ty),
            Self::Index => ty.as_scalar() == Some(Index),
            Self::Offset => matches!(ty.as_scalar(), Some(Index | I32)),
            Self::I1 => ty.as_scalar() == Some(I1),
            Self::I32 => ty.as_scalar() == Some(I32),
            Self::Barriers => ty.as_barriers().is_some(),
            Self::Ring => ty.is_ring(),
            Self::RefOrVector => Self::Ref.admits(ty) || Self::Vector.admits(ty),
            Self::Any => true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effect {
    pub reads: bool,
    pub writes: bool,
}

impl Effect {
    pub const NONE: Self = Self { reads: false, writes: false };
    pub const READS: Self = Self { reads: true, writes: false };
    pub const WRITES: Self = Self { reads: false, writes: true };
    pub const UPDATES: Self = Self { reads: true, writes: true };
}

/// Asynchronous work, which goes on after the op that starts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// Of the tensor cores, through the asynchronous proxy.
    Product,
    /// Of TMA, through the asynchronous proxy. A phase of its barrier completes it.
    Load,
    /// Of TMA, through the asynchronous proxy.
    Store,
    /// Of `cp.async`.
    LaneCopy,
}

/// How an op orders the accesses around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Synchronises {
    Starts(Work),
    /// It waits for work of this kind, but each warp only for itself.
    Completes(Work),
    /// Afterwards, other warpgroups may rely on what this one has done.
    Releases,
    /// Afterwards, this warpgroup may rely on what other blocks have done, in global memory too.
    Acquires,
    /// All lanes of the warpgroup wait for one another.
    Meets,
}

#[derive(Debug)]
pub struct AttributeSpec {
    pub name: &'static str,
    pub required: bool,
    /// Says what is wrong with a value.
    pub check: fn(crate::ir::Attribute<'_>) -> Result<(), crate::attributes::SyntaxError>,
}

/// Under which semantics an op may appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Both,
    /// In a lane kernel, or within `mgpu.inline`.
    Lane,
    /// In a warpgroup kernel, outside `mgpu.inline`.
    Warpgroup,
}

impl OpSpec {
    /// The operands that are refs or pointers, each with what the op does to its memory.
    pub fn effects<'m>(&self, operands: &[Value<'m>]) -> Vec<(Value<'m>, Effect)> {
        let declared = self.operands.iter().chain(self.operands.last().into_iter().cycle());
        let effects = operands.iter().zip(declared).map(|(&operand, spec)| (operand, spec.effect));
        effects.filter(|&(operand, effect)| effect != Effect::NONE && !operand.ty().is_vector()).collect()
    }
}

/// Declares an op: its typed view with an accessor for each operand and attribute, its builder and its [`OpSpec`].
macro_rules! op {
    (
        $(#[doc = $doc:literal])*
        $view:ident = $name:literal {
            operands { $($operand:ident: $count:ident $kind:ident $(=> $effect:ident)?),* $(,)? }
            attributes { $($attribute:ident: $presence:ident $value:ty),* $(,)? }
            $(placed { $($placed:ident: $placed_presence:ident $placed_value:ty),* $(,)? })?
            $(sync { $($sync:ident $(($work:ident))?),* })?
            results: $results:ident,
            regions: $regions:literal,
            level: $level:ident,
            pure: $pure:literal,
            example: $example:literal $(,)?
        }
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $view<'m>(pub $crate::ir::Op<'m>);

        impl<'m> $view<'m> {
            pub const NAME: &'static str = $name;
            pub const SPEC: $crate::ops::OpSpec = $crate::ops::OpSpec {
                name: $name,
                doc: &[$($doc),*],
                operands: &[$($crate::ops::OperandSpec {
                    name: stringify!($operand),
                    count: $crate::ops::Count::$count,
                    kind: $crate::ops::OperandKind::$kind,
                    effect: op!(@effect $($effect)?),
                }),*],
                results: $crate::ops::Count::$results,
                attributes: &[$($crate::ops::AttributeSpec {
                    name: stringify!($attribute),
                    required: op!(@required $presence),
                    check: |attribute| <$value as $crate::attributes::Syntax>::from_attribute(attribute).map(drop),
                }),*],
                placed: &[$($($crate::ops::AttributeSpec {
                    name: stringify!($placed),
                    required: false,
                    check: |attribute| <$placed_value as $crate::attributes::Syntax>::from_attribute(attribute).map(drop),
                }),*)?],
                sync: &[$($($crate::ops::Synchronises::$sync $(($crate::ops::Work::$work))?),*)?],
                regions: $regions,
                level: $crate::ops::Level::$level,
                pure: $pure,
                example: $example,
            };

            pub fn of(op: $crate::ir::Op<'m>) -> Option<Self> {
                (op.name() == $name).then_some(Self(op))
            }

            /// The op with its operands and attributes. Its result types are still to be given.
            #[allow(clippy::too_many_arguments)]
            pub fn emit<'e>(
                emitter: &'e $crate::Emitter<'m>,
                $($operand: op!(@operand_type $count),)*
                $($attribute: op!(@attribute_type $presence $value),)*
            ) -> $crate::OpBuilder<'e, 'm> {
                let op = emitter.op($name).regions($regions);
                $(let op = op.operands(op!(@operand_values $count $operand));)*
                $(let op = op!(@set $presence op emitter $attribute);)*
                op
            }

            op!(@operands 0; $($operand $count)*);
            $(op!(@attribute $presence $attribute $value);)*
            $($(op!(@attribute $placed_presence $placed $placed_value);)*)?
        }
    };

    (@effect) => { $crate::ops::Effect::NONE };
    (@effect $effect:ident) => { $crate::ops::Effect::$effect };
    (@required Required) => { true };
    (@required $other:ident) => { false };

    (@operand_type One) => { $crate::ir::Value<'m> };
    (@operand_type Optional) => { Option<$crate::ir::Value<'m>> };
    (@operand_type Many) => { &[$crate::ir::Value<'m>] };
    (@operand_values One $operand:ident) => { [$operand] };
    (@operand_values Optional $operand:ident) => { $operand };
    (@operand_values Many $operand:ident) => { $operand.iter().copied() };

    (@attribute_type Required $value:ty) => { $value };
    (@attribute_type Optional $value:ty) => { Option<$value> };
    (@attribute_type Flag $value:ty) => { bool };
    (@set Required $op:ident $emitter:ident $attribute:ident) => {
        $op.attribute(stringify!($attribute), $crate::attributes::Syntax::to_attribute(&$attribute, $emitter.cx()))
    };
    (@set Optional $op:ident $emitter:ident $attribute:ident) => {
        match $attribute {
            Some($attribute) => op!(@set Required $op $emitter $attribute),
            None => $op,
        }
    };
    (@set Flag $op:ident $emitter:ident $attribute:ident) => { $op.flag(stringify!($attribute), $attribute) };

    (@operands $position:expr;) => {};
    (@operands $position:expr; $operand:ident One $($rest:tt)*) => {
        pub fn $operand(self) -> $crate::ir::Value<'m> {
            self.0.operand($position)
        }
        op!(@operands $position + 1; $($rest)*);
    };
    (@operands $position:expr; $operand:ident Optional $($rest:tt)*) => {
        pub fn $operand(self) -> Option<$crate::ir::Value<'m>> {
            self.0.get_operand($position)
        }
        op!(@operands $position + 1; $($rest)*);
    };
    (@operands $position:expr; $operand:ident Many) => {
        pub fn $operand(self) -> Vec<$crate::ir::Value<'m>> {
            self.0.operands().split_off($position)
        }
    };

    (@attribute Required $attribute:ident $value:ty) => {
        pub fn $attribute(self) -> $value {
            $crate::attributes::read(self.0, stringify!($attribute)).expect("a verified attribute")
        }
    };
    (@attribute Optional $attribute:ident $value:ty) => {
        pub fn $attribute(self) -> Option<$value> {
            $crate::attributes::read(self.0, stringify!($attribute))
        }
    };
    (@attribute Flag $attribute:ident $value:ty) => {
        pub fn $attribute(self) -> bool {
            self.0.has(stringify!($attribute))
        }
    };
}
