//! `#mgpu.facts<disjoint, small, grid<even_x, few>, scalar<times<4>>, array<align<16, 0>, extents<times<4>>, strides<1>>>`
//!
//! There is one `scalar` or `array` for each argument, or none at all. A bare number is an exact value.

use mgpu_artifact::{ArrayFacts, Facts, GridFacts, IntFact, ParamFacts};

use super::{Syntax, SyntaxError, term::Term};
use crate::ir::{Attribute, Cx};

impl Syntax for Facts {
    fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
        let mut facts = Self::default();
        for term in Term::arguments_of(attribute, "facts")? {
            match term.as_word() {
                Some(("disjoint", [])) => facts.disjoint = true,
                Some(("small", [])) => facts.small = true,
                Some(("bounded", [])) => facts.bounded = true,
                Some(("forward", [])) => facts.forward = true,
                Some(("grid", terms)) => facts.grid = Some(read_grid(terms)?),
                _ => facts.params.push(read_param(&term).ok_or_else(|| {
                    SyntaxError::expected(
                        "`disjoint`, `small`, `bounded`, `forward`, `grid<...>`, `scalar<...>` or `array<...>`",
                        &term,
                    )
                })?),
            }
        }
        Ok(facts)
    }

    fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
        let flags =
            [("disjoint", self.disjoint), ("small", self.small), ("bounded", self.bounded), ("forward", self.forward)];
        let grid = self.grid.map(|GridFacts { even: [x, y], few, .. }| {
            Term::word("grid", write_flags([("even_x", x), ("even_y", y), ("few", few)]))
        });
        Term::word("facts", write_flags(flags).chain(grid).chain(self.params.iter().map(write_param))).to_attribute(cx)
    }
}

fn write_flags(flags: impl IntoIterator<Item = (&'static str, bool)>) -> impl Iterator<Item = Term> {
    flags.into_iter().filter(|&(_, set)| set).map(|(name, _)| Term::word(name, []))
}

fn read_grid(terms: &[Term]) -> Result<GridFacts, SyntaxError> {
    let mut grid = GridFacts::default();
    for term in terms {
        match term.as_word() {
            Some(("even_x", [])) => grid.even[0] = true,
            Some(("even_y", [])) => grid.even[1] = true,
            Some(("few", [])) => grid.few = true,
            _ => return Err(SyntaxError::expected("`even_x`, `even_y` or `few`", term)),
        }
    }
    Ok(grid)
}

fn read_param(term: &Term) -> Option<ParamFacts> {
    match term.as_word()? {
        ("scalar", [fact]) => read_int(fact).map(ParamFacts::Scalar),
        ("array", [align, extents, strides]) => {
            let &[Term::Number(alignment @ (1 | 2 | 4 | 8 | 16)), Term::Number(phase)] = align.named("align")? else {
                return None;
            };
            Some(ParamFacts::Array(ArrayFacts::new(
                alignment as u32,
                (0..alignment).contains(&phase).then_some(phase as u32)?,
                extents.named("extents")?.iter().map(read_int).collect::<Option<_>>()?,
                strides.named("strides")?.iter().map(read_int).collect::<Option<_>>()?,
            )))
        }
        _ => None,
    }
}

fn read_int(term: &Term) -> Option<IntFact> {
    match (term, term.named("times")) {
        (&Term::Number(value), _) => Some(IntFact::Equals(value)),
        (Term::Open, _) => Some(IntFact::ANY),
        (_, Some(&[Term::Number(n)])) => u32::try_from(n).ok().filter(|n| n.is_power_of_two()).map(IntFact::MultipleOf),
        _ => None,
    }
}

fn write_param(param: &ParamFacts) -> Term {
    match param {
        ParamFacts::Scalar(fact) => Term::word("scalar", [write_int(fact)]),
        ParamFacts::Array(array) => {
            let align = Term::word("align", [array.alignment, array.phase].map(|n| Term::Number(n.into())));
            let list = |name, facts: &[IntFact]| Term::word(name, facts.iter().map(write_int));
            Term::word("array", [align, list("extents", &array.extents), list("strides", &array.strides)])
        }
        _ => unreachable!("facts are of a scalar or an array"),
    }
}

fn write_int(fact: &IntFact) -> Term {
    match *fact {
        IntFact::Equals(value) => Term::Number(value),
        IntFact::MultipleOf(n @ 2..) => Term::word("times", [Term::Number(n.into())]),
        _ => Term::Open,
    }
}
