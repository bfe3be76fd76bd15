//! The spelling of register layouts and swizzles.

use std::{fmt, str::FromStr};

use mgpu_layout::{LaneBit, Layout, LayoutError, Swizzle};

use super::{Syntax, SyntaxError, term::Term};
use crate::ir::{Attribute, Cx};

/// A layout as it is written, before it meets a shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LayoutName {
    /// `#mgpu.uniform`: a scalar that all lanes hold.
    Uniform,
    /// `#mgpu.ref`: a memref.
    Ref,
    /// `#mgpu.strided<V>`
    Strided(i64),
    /// `#mgpu.wgmma`
    Wgmma,
    /// `#mgpu.lanes<d1<4>, d1<8>, d0<1>, same, ...>`: for each of the seven bits of the lane number, the dimension
    /// that it moves along and how far, or `same` where it only makes copies.
    Lanes(Vec<Option<LaneBit>>),
}

impl LayoutName {
    /// The layout that this names for a vector of `shape`. That of `strided` is over the flattened vector.
    pub fn resolve(&self, shape: &[i64]) -> Result<Layout, LayoutError> {
        match self {
            Self::Uniform | Self::Ref => Err(LayoutError::NotForVectors),
            Self::Strided(run) => Layout::strided(shape.iter().fold(1, |n: i64, &m| n.saturating_mul(m)), *run),
            Self::Wgmma => Layout::wgmma(shape),
            Self::Lanes(bits) => Layout::new(shape, bits),
        }
    }

    /// For each register as the body of an `mgpu.inline` numbers them, that of `layout`, which this resolves to.
    pub fn register_order(&self, layout: &Layout) -> Vec<usize> {
        let registers = layout.registers();
        match (self, layout.shape()) {
            (Self::Wgmma, &[rows, columns]) => {
                Layout::wgmma_order(rows, columns).map(|offset| registers.find(&offset).expect("a register")).collect()
            }
            _ => (0..registers.count()).collect(),
        }
    }

    fn from_term(term: &Term) -> Result<Self, SyntaxError> {
        const NAMES: [&str; 5] = ["uniform", "ref", "strided", "wgmma", "lanes"];
        match term.as_word() {
            Some(("uniform", [])) => Ok(Self::Uniform),
            Some(("ref", [])) => Ok(Self::Ref),
            Some(("wgmma", [])) => Ok(Self::Wgmma),
            Some(("strided", &[Term::Number(run @ 1..)])) => Ok(Self::Strided(run)),
            Some(("strided", _)) => Err(SyntaxError::expected("`strided<V>` with a positive V", term)),
            Some(("lanes", bits)) if bits.len() == Layout::WARPGROUP_BITS => {
                bits.iter().map(read_bit).collect::<Result<_, _>>().map(Self::Lanes)
            }
            Some(("lanes", _)) => Err(SyntaxError::expected("an entry for each of seven lane bits", term)),
            Some((name, _)) if !NAMES.contains(&name) => Err(SyntaxError::unknown("layout", name, NAMES)),
            _ => Err(SyntaxError::expected("a layout", term)),
        }
    }

    fn term(&self) -> Term {
        let bit = |bit: &Option<LaneBit>| match bit {
            Some(bit) => Term::word(&format!("d{}", bit.dim), [Term::Number(bit.weight)]),
            None => Term::word("same", []),
        };
        match self {
            Self::Uniform => Term::word("uniform", []),
            Self::Ref => Term::word("ref", []),
            Self::Strided(run) => Term::word("strided", [Term::Number(*run)]),
            Self::Wgmma => Term::word("wgmma", []),
            Self::Lanes(bits) => Term::word("lanes", bits.iter().map(bit)),
        }
    }
}

fn read_bit(term: &Term) -> Result<Option<LaneBit>, SyntaxError> {
    let bit = match term.as_word() {
        Some(("same", [])) => Some(None),
        Some((name, &[Term::Number(weight)])) => {
            name.strip_prefix('d').and_then(|dim| dim.parse().ok()).map(|dim| Some(LaneBit { dim, weight }))
        }
        _ => None,
    };
    bit.ok_or_else(|| SyntaxError::expected("`same`, or a dimension and a distance such as `d1<4>`", term))
}

impl From<&Layout> for LayoutName {
    fn from(layout: &Layout) -> Self {
        Self::Lanes(layout.bits().to_vec())
    }
}

impl FromStr for LayoutName {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        Self::from_term(&Term::parse(text.strip_prefix("#mgpu.").unwrap_or(text))?)
    }
}

impl fmt::Display for LayoutName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#mgpu.{}", self.term())
    }
}

impl Syntax for LayoutName {
    fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
        Self::from_term(&Term::of(attribute, "a layout such as `#mgpu.strided<4>`")?)
    }

    fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
        self.term().to_attribute(cx)
    }
}

/// `#mgpu.swizzle<unit, period>`, both in bytes.
impl Syntax for Swizzle {
    fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
        let swizzle = match *Term::arguments_of(attribute, "swizzle")? {
            [Term::Number(unit), Term::Number(period)] => Self::new(unit, period),
            _ => None,
        };
        swizzle.ok_or_else(|| {
            SyntaxError::expected("powers of two: a unit of 4 to 64 bytes, a period from 128", attribute)
        })
    }

    fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
        Term::word("swizzle", [self.unit(), self.period()].map(Term::Number)).to_attribute(cx)
    }
}
