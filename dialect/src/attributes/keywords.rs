//! Attributes that are one word from a fixed list.

use super::{Syntax, SyntaxError, term::Term};
use crate::{
    Element,
    ir::{Attribute, Cx, Op},
};

macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($variant:ident = $word:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($variant),*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),*
                }
            }

            pub fn from_word(word: &str) -> Result<Self, SyntaxError> {
                let found = Self::ALL.iter().copied().find(|known| known.name() == word);
                found.ok_or_else(|| SyntaxError::unknown($what, word, [$($word),*]))
            }
        }
    };
}

/// Spells a keyword as `#mgpu.head<word>`.
macro_rules! spelt_within {
    ($name:ident, $head:literal) => {
        impl Syntax for $name {
            fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
                match Term::arguments_of(attribute, $head)?.as_slice() {
                    [word] => Self::from_word(&word.to_string()),
                    _ => Err(SyntaxError::expected("one kind", attribute)),
                }
            }

            fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
                Term::word($head, [Term::word(self.name(), [])]).to_attribute(cx)
            }
        }
    };
}

/// Spells a keyword as `$prefix`, the word and `>`. MLIR's C API cannot take these apart, but equal ones are identical.
macro_rules! spelt_by_upstream {
    ($name:ident, $prefix:literal) => {
        impl Syntax for $name {
            fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
                let found = Self::ALL.iter().copied().find(|known| known.to_attribute(attribute.cx()) == attribute);
                found.ok_or_else(|| SyntaxError::expected(concat!("`", $prefix, "...>`"), attribute))
            }

            fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
                cx.attribute(&format!(concat!($prefix, "{}>"), self.name()))
            }
        }
    };
}

keywords! {
    /// An entry of `#mgpu.dims<...>`.
    DimKind, "indexer" { All = "all", At = "at", Slice = "slice", Tile = "tile", Gather = "gather" }
}

keywords! {
    /// `#mgpu.atomic<...>`. `minf` and `maxf` follow `arith.minimumf` and `arith.maximumf`.
    AtomicKind, "atomic" {
        Add = "add", MinSigned = "minsi", MinUnsigned = "minui", MaxSigned = "maxsi", MaxUnsigned = "maxui",
        MinFloat = "minf", MaxFloat = "maxf", And = "and", Or = "or", Xor = "xor", Exchange = "exchange",
        CompareAndSwap = "cas",
    }
}
spelt_within!(AtomicKind, "atomic");

impl AtomicKind {
    /// Whether a store by TMA can reduce `element` so.
    pub fn suits_tma(self, element: Element) -> bool {
        match self {
            Self::Add => matches!(element, Element::F16 | Element::BF16 | Element::F32 | Element::I32),
            Self::And | Self::Or | Self::Xor => element == Element::I32,
            _ => false,
        }
    }

    pub fn applies_to(self, element: Element) -> bool {
        let wide_enough = element.bits() >= if element.is_float() { 16 } else { 8 };
        wide_enough
            && match self {
                Self::Add | Self::Exchange | Self::CompareAndSwap => true,
                Self::MinFloat | Self::MaxFloat => element.is_float(),
                _ => !element.is_float(),
            }
    }
}

keywords! {
    /// `#mgpu.order<...>`: how an atomic orders the accesses around it.
    Ordering, "order" { Relaxed = "relaxed", Acquire = "acquire", Release = "release", AcquireRelease = "acq_rel" }
}
spelt_within!(Ordering, "order");

keywords! {
    /// `#mgpu.fault<...>`: the kinds of `mgpu_artifact::FaultKind`.
    FaultName, "fault" { Element = "element", View = "view", LoopStep = "loop_step", Assertion = "assertion" }
}
spelt_within!(FaultName, "fault");

keywords! {
    /// Upstream's `#vector.kind<...>`.
    Combining, "kind" {
        Add = "add", Mul = "mul", MinUnsigned = "minui", MinSigned = "minsi", MaxUnsigned = "maxui",
        MaxSigned = "maxsi", And = "and", Or = "or", Xor = "xor", MinNumber = "minnumf", MaxNumber = "maxnumf",
        Minimum = "minimumf", Maximum = "maximumf",
    }
}
spelt_by_upstream!(Combining, "#vector.kind<");

impl Combining {
    /// The type in which elements are combined. Narrow floats add and multiply in `f32`, and are rounded once at the end.
    pub fn accumulator(self, element: Element) -> Element {
        let rounds = matches!(self, Self::Add | Self::Mul) || element.bits() == 8;
        if element.is_float() && element.bits() < 32 && rounds { Element::F32 } else { element }
    }

    /// The `arith` op that combines two values of `element`, if the kind applies to it.
    pub fn op_name(self, element: Element) -> Option<&'static str> {
        Some(match (self, element.is_float()) {
            (Self::Add, false) => "arith.addi",
            (Self::Add, true) => "arith.addf",
            (Self::Mul, false) => "arith.muli",
            (Self::Mul, true) => "arith.mulf",
            (Self::MinUnsigned, false) => "arith.minui",
            (Self::MinSigned, false) => "arith.minsi",
            (Self::MaxUnsigned, false) => "arith.maxui",
            (Self::MaxSigned, false) => "arith.maxsi",
            (Self::And, false) => "arith.andi",
            (Self::Or, false) => "arith.ori",
            (Self::Xor, false) => "arith.xori",
            (Self::MinNumber, true) => "arith.minnumf",
            (Self::MaxNumber, true) => "arith.maxnumf",
            (Self::Minimum, true) => "arith.minimumf",
            (Self::Maximum, true) => "arith.maximumf",
            _ => return None,
        })
    }

    /// The value that changes nothing when combined with another.
    pub fn identity<'m>(self, cx: Cx<'m>, element: Element) -> Attribute<'m> {
        // The one type without an infinity ends at 448.
        let largest = if element == Element::F8E4M3 { 448.0 } else { f64::INFINITY };
        let most = i64::MAX >> (64 - element.bits());
        match self {
            Self::Add if element.is_float() => cx.float(element, -0.0),
            Self::Mul if element.is_float() => cx.float(element, 1.0),
            Self::MinNumber | Self::MaxNumber => cx.float(element, f64::NAN),
            Self::Minimum => cx.float(element, largest),
            Self::Maximum => cx.float(element, -largest),
            Self::Add | Self::Or | Self::Xor | Self::MaxUnsigned => cx.integer(element, 0),
            Self::Mul => cx.integer(element, 1),
            Self::And | Self::MinUnsigned => cx.integer(element, -1),
            Self::MinSigned => cx.integer(element, most),
            Self::MaxSigned => cx.integer(element, !most),
        }
    }
}

keywords! {
    /// Upstream's `#gpu<dim ...>`.
    Axis, "dimension" { X = "x", Y = "y", Z = "z" }
}
spelt_by_upstream!(Axis, "#gpu<dim ");

impl Axis {
    /// Of a verified `gpu.block_id`, `gpu.grid_dim`, `gpu.block_dim` or `gpu.thread_id`.
    pub fn of(op: Op<'_>) -> Self {
        super::read(op, "dimension").expect("a verified dimension")
    }
}

keywords! {
    /// Upstream's `#gpu<shuffle_mode ...>`.
    ShuffleMode, "mode" { Xor = "xor", Up = "up", Down = "down", Index = "idx" }
}
spelt_by_upstream!(ShuffleMode, "#gpu<shuffle_mode ");
