//! The spelling of one step of indexing, and of a merged chain.

use mgpu_layout::{Dim, Indexer, Misplaced, Witness};

use super::{DimKind, Syntax, SyntaxError, term::Term};
use crate::ir::{Attribute, Cx};

/// `#mgpu.dims<at, tile>`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dims(pub Vec<DimKind>);

impl Syntax for Dims {
    fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
        let words = Term::arguments_of(attribute, "dims")?;
        words.iter().map(|word| DimKind::from_word(&word.to_string())).collect::<Result<_, _>>().map(Self)
    }

    fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
        Term::word("dims", self.0.iter().map(|kind| Term::word(kind.name(), []))).to_attribute(cx)
    }
}

/// An [`Indexer`] whose run-time values are `?`, and take their operands in the order of [`Indexer::map`].
///
/// ```text
/// #mgpu.indexer<start<?, 3>, dim<axis<0>, extent<64>, step<2>, inside<0, ?>>, dim<..., gather<?>>,
///               present<?>, outside<?, 1000, 1>, misplaced<?, ?, 1000, 1, 64>>
/// ```
///
/// The last three are left out where there is nothing to say. The operands of `present` and the first of `misplaced`
/// are `i1`, that of `gather` is a vector of `index`, and all others are `index`. The number after a witness's index and
/// extent is the code of its dimension, and may be left out.
pub type IndexerPattern = Indexer<Option<i64>>;

fn numbers<const N: usize>(term: &Term, name: &str) -> Option<[Option<i64>; N]> {
    term.named(name)?.iter().map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn number(term: &Term) -> Option<Option<i64>> {
    match *term {
        Term::Number(value) => Some(Some(value)),
        Term::Open => Some(None),
        Term::Word(..) => None,
    }
}

fn list(name: &str, values: impl IntoIterator<Item = Option<i64>>) -> Term {
    Term::word(name, values.into_iter().map(|value| value.map_or(Term::Open, Term::Number)))
}

fn read_dim(term: &Term, root_rank: usize) -> Option<Dim<Option<i64>>> {
    let [axis, extent, step, inside, rest @ ..] = term.named("dim")? else { return None };
    let ([axis], [extent], [step]) = (numbers(axis, "axis")?, numbers(extent, "extent")?, numbers(step, "step")?);
    let [first, end] = numbers(inside, "inside")?;
    let positions = match rest {
        [] => None,
        [gather] if numbers(gather, "gather")? == [None] => Some(None),
        _ => return None,
    };
    let axis = usize::try_from(axis?).ok().filter(|&axis| axis < root_rank)?;
    Some(Dim { axis, extent, step, first, end, positions })
}

fn read_witness(terms: &[Term]) -> Option<Witness<Option<i64>>> {
    match terms.iter().map(number).collect::<Option<Vec<_>>>()?[..] {
        [index, extent] => Some(Witness { index, extent, dimension: Some(0) }),
        [index, extent, dimension] => Some(Witness { index, extent, dimension }),
        _ => None,
    }
}

fn witness_numbers(Witness { index, extent, dimension }: Witness<Option<i64>>) -> impl Iterator<Item = Option<i64>> {
    [index, extent].into_iter().chain((dimension != Some(0)).then_some(dimension))
}

fn read_indexer(terms: &[Term]) -> Option<IndexerPattern> {
    let (start, rest) = terms.split_first()?;
    let start: Vec<_> = start.named("start")?.iter().map(number).collect::<Option<_>>()?;
    let mut indexer = Indexer::new(start, Vec::new(), Some);
    for term in rest {
        match term.as_word()?.0 {
            "dim" => indexer.dims.push(read_dim(term, indexer.start.len())?),
            "present" => [indexer.present] = numbers(term, "present")?,
            "outside" => indexer.outside = read_witness(term.named("outside")?)?,
            _ => {
                let [is, witness @ .., tile] = term.named("misplaced")? else { return None };
                indexer.misplaced = Misplaced { is: number(is)?, witness: read_witness(witness)?, tile: number(tile)? };
            }
        }
    }
    Some(indexer)
}

impl Syntax for IndexerPattern {
    fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
        let wanted = "`start<...>`, then `dim<axis<A>, extent<N>, step<S>, inside<FIRST, END>>` for each dimension";
        read_indexer(&Term::arguments_of(attribute, "indexer")?).ok_or_else(|| SyntaxError::expected(wanted, attribute))
    }

    fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
        let mut terms = vec![list("start", self.start.iter().copied())];
        terms.extend(self.dims.iter().map(|dim| {
            let fields = [
                list("axis", [Some(dim.axis as i64)]),
                list("extent", [dim.extent]),
                list("step", [dim.step]),
                list("inside", [dim.first, dim.end]),
            ];
            Term::word("dim", fields.into_iter().chain(dim.positions.map(|open| list("gather", [open]))))
        }));
        let plain = Indexer::new(Vec::new(), Vec::new(), Some);
        if self.present != plain.present {
            terms.push(list("present", [self.present]));
        }
        if self.outside != plain.outside {
            terms.push(list("outside", witness_numbers(self.outside)));
        }
        if self.misplaced != plain.misplaced {
            let Misplaced { is, witness, tile } = self.misplaced;
            terms.push(list("misplaced", [is].into_iter().chain(witness_numbers(witness)).chain([tile])));
        }
        Term::word("indexer", terms).to_attribute(cx)
    }
}
