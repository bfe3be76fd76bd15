use serde::{Deserialize, Serialize};

use crate::{ArrayParam, Grid, Param, Signature};

/// What a variant assumes of its arguments and its grid. The default assumes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Facts {
    /// One for each parameter, or empty where nothing is assumed of any.
    pub params: Vec<ParamFacts>,
    /// No written array shares a byte with another array.
    pub disjoint: bool,
    /// In every array the extents, the strides' magnitudes and the distance in elements between any two elements
    /// are below 2^31.
    pub small: bool,
    /// In every array that is not empty, the open strides of dimensions longer than 1 are positive.
    #[serde(default)]
    pub forward: bool,
    /// In every array the extents and the strides' magnitudes are below 2^31. [`Self::small`] implies it, and the facts
    /// of a call state it only where they lack that.
    #[serde(default)]
    pub bounded: bool,
    /// With a value, the logical grid has fewer than 2^31 blocks in all. A call states it only for a kernel with
    /// [`Signature::grid_facts`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grid: Option<GridFacts>,
}

/// What a variant assumes of a logical grid that has fewer than 2^31 blocks. The default assumes no more than that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GridFacts {
    /// Its extent on x, and on y, is even.
    pub even: [bool; 2],
    /// It has at most [`FEW`](Self::FEW) blocks.
    pub few: bool,
}

impl GridFacts {
    /// The multiprocessors of the largest GPU. A grid within this gains nothing from being persistent.
    pub const FEW: u64 = 144;

    /// Takes the fields in their order.
    pub const fn new(even: [bool; 2], few: bool) -> Self {
        Self { even, few }
    }

    /// The strongest facts of `grid`.
    #[inline]
    pub fn of(grid: Grid) -> Option<Self> {
        let ([x, y, _], blocks) = (grid.extents(), grid.blocks());
        (blocks < 1 << 31).then_some(Self { even: [x % 2 == 0, y % 2 == 0], few: blocks <= Self::FEW })
    }

    /// A grid for each value that [`of`](Self::of) can give.
    #[doc(hidden)]
    pub fn samples() -> impl Iterator<Item = Grid> {
        let planes = [[1, 1], [2, 1], [1, 2], [2, 2]].into_iter();
        planes.flat_map(|[x, y]| [1, Self::FEW + 1].map(|z| Grid::new(&[x, y, z]).expect("a small grid")))
    }

    /// Whether these are true of every grid that `known` is true of.
    #[inline]
    pub(crate) fn follow_from(self, known: Option<Self>) -> bool {
        known.is_some_and(|known| known.and(self) == known)
    }

    #[inline]
    pub(crate) fn and(self, other: Self) -> Self {
        Self { even: [0, 1].map(|axis| self.even[axis] || other.even[axis]), few: self.few || other.few }
    }
}

impl std::fmt::Display for GridFacts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.few { write!(f, "at most {} blocks", Self::FEW) } else { f.write_str("fewer than 2^31 blocks") }?;
        match self.even {
            [true, true] => f.write_str(", with even extents on x and y"),
            [true, false] => f.write_str(", with an even extent on x"),
            [false, true] => f.write_str(", with an even extent on y"),
            [false, false] => Ok(()),
        }
    }
}

/// What a variant assumes of one argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ParamFacts {
    /// Only `index` scalars have a fact other than [`IntFact::ANY`].
    Scalar(IntFact),
    /// Of a `memref` parameter.
    Array(ArrayFacts),
}

/// What a variant assumes of an array.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ArrayFacts {
    /// The address of element `(0, ..., 0)` is `phase` modulo `alignment`, in bytes. The alignment is a power of two
    /// up to 16. A phase other than zero describes a reversed run, whose first element ends an aligned unit.
    pub alignment: u32,
    /// See [`alignment`](Self::alignment).
    pub phase: u32,
    /// One for each dimension; [`IntFact::ANY`] where the type fixes the value.
    pub extents: Vec<IntFact>,
    /// As the extents, in elements.
    pub strides: Vec<IntFact>,
}

/// What a variant assumes of an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum IntFact {
    /// It has this value.
    Equals(i64),
    /// A multiple of this power of two.
    MultipleOf(u32),
}

impl IntFact {
    /// True of every integer.
    pub const ANY: Self = Self::MultipleOf(1);

    /// Whether it is true of `value`.
    #[inline]
    pub fn holds(self, value: i64) -> bool {
        match self {
            Self::Equals(expected) => value == expected,
            Self::MultipleOf(divisor) => value as u32 & divisor.wrapping_sub(1) == 0,
        }
    }

    /// Both facts, or `required` alone where they contradict each other.
    pub(crate) fn and(self, required: Self) -> Self {
        match (self, required) {
            (Self::MultipleOf(a), Self::MultipleOf(b)) => Self::MultipleOf(a.max(b)),
            (Self::Equals(value), _) if required.holds(value) => self,
            _ => required,
        }
    }

    fn is_well_formed(&self) -> bool {
        !matches!(self, Self::MultipleOf(divisor) if !divisor.is_power_of_two())
    }
}

impl std::fmt::Display for IntFact {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Equals(value) => write!(f, "{value}"),
            Self::MultipleOf(divisor) => write!(f, "a multiple of {divisor}"),
        }
    }
}

impl Facts {
    /// The facts of a usual call, with those that the kernel requires.
    ///
    /// Arrays are disjoint, small, forward and aligned to 16 bytes. Their open extents and strides are multiples of
    /// the elements in 16 bytes, except that an open last stride is 1 unless the type makes another dimension the
    /// contiguous one. For a kernel with [`Signature::grid_facts`], the grid has fewer than 2^31 blocks.
    pub fn typical(signature: &Signature) -> Self {
        let params = signature.params.iter().map(|param| match param {
            Param::Scalar(_) => ParamFacts::Scalar(IntFact::ANY),
            Param::Array(array) => ParamFacts::Array(ArrayFacts::typical(array)),
        });
        let grid = signature.grid_facts.then(GridFacts::default);
        Self { params: params.collect(), disjoint: true, small: true, forward: true, bounded: false, grid }
            .and(&signature.required)
    }

    /// These facts, with those that a launch of the kernel on `grid` has in place of what they say of the grid.
    #[must_use]
    pub fn on_grid(self, signature: &Signature, grid: Grid) -> Self {
        Self { grid: GridFacts::of(grid).filter(|_| signature.grid_facts), ..self }.and(&signature.required)
    }

    /// Adds `required`, which prevails where the two contradict each other.
    pub(crate) fn and(mut self, required: &Self) -> Self {
        self.disjoint |= required.disjoint;
        self.small |= required.small;
        self.bounded |= required.bounded;
        self.grid = self.grid.into_iter().chain(required.grid).reduce(GridFacts::and);
        let goes_back = |param: &ParamFacts| match param {
            ParamFacts::Array(array) => array.strides.iter().any(|stride| matches!(stride, IntFact::Equals(..=0))),
            ParamFacts::Scalar(_) => false,
        };
        self.forward = required.forward || self.forward && !required.params.iter().any(goes_back);
        for pair in self.params.iter_mut().zip(&required.params) {
            match pair {
                (ParamFacts::Scalar(own), ParamFacts::Scalar(required)) => *own = own.and(*required),
                (ParamFacts::Array(own), ParamFacts::Array(required)) => own.add(required),
                _ => {}
            }
        }
        self
    }

    /// Whether these are well-formed facts about the parameters of `signature`.
    pub fn describes(&self, signature: &Signature) -> bool {
        let describes = |pair| match pair {
            (&ParamFacts::Scalar(fact), &Param::Scalar(_)) => fact.is_well_formed(),
            (ParamFacts::Array(facts), Param::Array(array)) => {
                matches!(facts.alignment, 1 | 2 | 4 | 8 | 16)
                    && facts.phase < facts.alignment
                    && facts.extents.len() == array.extents.len()
                    && facts.strides.len() == array.strides.len()
                    && facts.extents.iter().chain(&facts.strides).all(IntFact::is_well_formed)
            }
            _ => false,
        };
        self.params.is_empty()
            || self.params.len() == signature.params.len() && self.params.iter().zip(&signature.params).all(describes)
    }
}

impl ArrayFacts {
    /// Takes the fields in their order.
    pub fn new(alignment: u32, phase: u32, extents: Vec<IntFact>, strides: Vec<IntFact>) -> Self {
        Self { alignment, phase, extents, strides }
    }

    fn typical(array: &ArrayParam) -> Self {
        let divisible = IntFact::MultipleOf(array.element.per_16_bytes());
        let of_open = |fixed: &Option<i64>| if fixed.is_some() { IntFact::ANY } else { divisible };
        let mut strides: Vec<_> = array.strides.iter().map(of_open).collect();
        let reversed = array.strides.contains(&Some(-1));
        if array.strides.last() == Some(&None) && !reversed && !array.strides.contains(&Some(1)) {
            strides[array.strides.len() - 1] = IntFact::Equals(1);
        }
        // A reversed view of an aligned array begins with the last element of a unit.
        let phase = if reversed && !array.element.is_packed() { 16 - array.element.stored_bytes() } else { 0 };
        Self { alignment: 16, phase, extents: array.extents.iter().map(of_open).collect(), strides }
    }

    fn add(&mut self, required: &Self) {
        if self.alignment < required.alignment || self.phase & required.alignment.wrapping_sub(1) != required.phase {
            (self.alignment, self.phase) = (required.alignment, required.phase);
        }
        let extents = self.extents.iter_mut().zip(&required.extents);
        for (own, &required) in extents.chain(self.strides.iter_mut().zip(&required.strides)) {
            *own = own.and(required);
        }
    }
}
