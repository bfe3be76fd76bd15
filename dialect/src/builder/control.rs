//! Loops and branches. Each closure runs once, while the kernel is built.

use super::{
    Builder, Carried, Operand, Ref, TileNumber, Value,
    carried::{flatten, joined, rebuild},
    site::{Built, Reported, Site},
    types::{Data, Type},
};
use crate::{Element, ops::For};

/// What a loop counts through: `index` values from [`steps`], or tile numbers from [`Builder::tiles`] and
/// [`Ref::tiles`].
#[derive(Clone, Copy, Debug)]
pub struct Steps<'b, Counter = Value<'b>> {
    bounds: [Operand<'b>; 3],
    counter: fn(Value<'b>) -> Counter,
    independent: bool,
}

impl<Counter> Steps<'_, Counter> {
    /// Vouches that no two trips of the loop touch the same element, unless both only read it, as is true of the tiles
    /// of a result. The compiler may then start a trip's loads before an earlier trip has stored, even where arguments
    /// may overlap.
    #[must_use]
    pub fn independent(self) -> Self {
        Self { independent: true, ..self }
    }
}

/// `start`, `start + step` and so on, while below `end`. A step that is not positive is refused, or a fault.
pub fn steps<'b>(
    start: impl Into<Operand<'b>>,
    end: impl Into<Operand<'b>>,
    step: impl Into<Operand<'b>>,
) -> Steps<'b> {
    Steps { bounds: [start.into(), end.into(), step.into()], counter: |value| value, independent: false }
}

impl<'b> Ref<'b> {
    /// The numbers of the tiles of `extent` elements that cover dimension `dim`. The last tile may overhang.
    #[track_caller]
    pub fn tiles(self, dim: usize, extent: i64) -> Steps<'b, TileNumber<'b>> {
        self.builder().tiles(self.extent(dim), extent)
    }
}

impl Builder {
    /// The numbers of the tiles of `extent` elements that cover `length` elements. The last tile may overhang.
    #[track_caller]
    pub fn tiles<'b>(&'b self, length: impl Into<Operand<'b>>, extent: i64) -> Steps<'b, TileNumber<'b>> {
        let [length, extent] = self.length_and_tile(length.into(), extent);
        Steps { bounds: [0.into(), length.div_ceil(extent).into(), 1.into()], counter: TileNumber, independent: false }
    }

    /// Both as an `index`.
    #[track_caller]
    fn length_and_tile<'b>(&'b self, length: Operand<'b>, extent: i64) -> [Value<'b>; 2] {
        let index = || Data::scalar(Element::Index);
        [
            self.make(index(), |site| site.index(length)),
            self.make(index(), |site| site.check_tile(extent).and_then(|()| site.index(extent.into()))),
        ]
    }
}

impl<'b> TileNumber<'b> {
    /// Which of this tile's `extent` elements lie among the first `length` of their dimension, as a vector of `i1`.
    ///
    /// A fill keeps an overhang out of a reduction only until something is computed from it. A mask does so after:
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// # let b = Builder::new("total", Semantics::Warpgroup);
    /// # let x = b.array(Element::F32, &[DYNAMIC]);
    /// let partial = b.fold(x.tiles(0, 512), b.identity(Combine::Add, Element::F32, &[512]), |number, partial| {
    ///     let cosines = x.view([tile(number, 512)]).padded(0).load().cos();
    ///     number.mask(x.extent(0), 512).select(partial + cosines, partial)
    /// });
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn mask(self, length: impl Into<Operand<'b>>, extent: i64) -> Value<'b> {
        let b = self.0.builder;
        let [length, whole] = b.length_and_tile(length.into(), extent);
        // Clamping first lets each element be compared in 32 bits.
        let inside = (length - self.0 * whole).clamp(0, whole).cast(Element::I32);
        b.iota(Element::I32, &[extent.max(1)], 0).lt(inside)
    }
}

/// The values that enter a loop.
struct Entering<'b> {
    values: Built<Vec<Value<'b>>>,
    types: Vec<Type>,
}

impl Entering<'_> {
    fn arguments(&self) -> Vec<Result<Type, Type>> {
        self.types.iter().cloned().map(if self.values.is_ok() { Ok } else { Err }).collect()
    }
}

impl<'b> Site<'b> {
    fn enter(&self, group: &impl Carried<'b>) -> Entering<'b> {
        let given = flatten(group);
        let types: Vec<_> = given.iter().map(|value| joined(value.ty())).collect();
        Entering { values: self.conform(&given, &types), types }
    }

    /// Ends a region with values of the types that `first` had.
    fn leave(&self, group: &impl Carried<'b>, first: &Entering<'b>) -> Built<()> {
        first.values.as_ref().map_err(|_| Reported)?;
        self.op("scf.yield", self.conform(&flatten(group), &first.types)?).effect();
        Ok(())
    }

    fn scalar_condition(&self, condition: Value<'b>) -> Built<Value<'b>> {
        match self.condition(condition)?.as_slice() {
            [] => Ok(condition),
            shape => self.refuse(
                format!("a branch or loop needs a scalar condition, found one of shape {shape:?}"),
                "use `select` for a choice in each element, or `reduce(Combine::Or, ..)`",
            ),
        }
    }
}

impl Builder {
    /// A loop without carried values.
    #[track_caller]
    pub fn for_each<'b, Counter>(&'b self, steps: Steps<'b, Counter>, body: impl FnOnce(Counter)) {
        self.fold(steps, (), |counter, ()| body(counter));
    }

    /// A loop that passes values from each round to the next, and gives those of the last.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// # let b = Builder::new("total", Semantics::Warpgroup);
    /// # let x = b.array(Element::F32, &[DYNAMIC]);
    /// let partial = b.fold(x.tiles(0, 512), b.full(Element::F32, &[512], 0), |number, partial| {
    ///     partial + x.view([tile(number, 512)]).padded(0).load()
    /// });
    /// let total = partial.sum(0);
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn fold<'b, Counter, C: Carried<'b>>(
        &'b self,
        steps: Steps<'b, Counter>,
        initial: C,
        body: impl FnOnce(Counter, C) -> C,
    ) -> C {
        let site = self.site();
        let bounds = steps.bounds.into_iter().map(|bound| site.index(bound)).collect::<Built<Vec<_>>>();
        let entering = site.enter(&initial);
        let arguments = [vec![Ok(Data::scalar(Element::Index).into())], entering.arguments()].concat();
        let (block, ended) = site.region(&arguments, |mut arguments| {
            let counter = (steps.counter)(arguments.remove(0));
            site.leave(&body(counter, rebuild(&initial, arguments)), &entering)
        });
        let results = ended.and_then(|()| {
            let op = site.op("scf.for", [bounds?, entering.values?].concat());
            Ok(op.flag(For::INDEPENDENT, steps.independent).regions([block])?.results(entering.types))
        });
        site.outcome(&initial, results)
    }

    /// Runs `body` for as long as `condition` holds of the carried values, and gives the last of them.
    #[track_caller]
    pub fn while_loop<'b, C: Carried<'b>>(
        &'b self,
        initial: C,
        condition: impl FnOnce(C) -> Value<'b>,
        body: impl FnOnce(C) -> C,
    ) -> C {
        let site = self.site();
        let entering = site.enter(&initial);
        let (before, tested) = site.region(&entering.arguments(), |arguments| {
            let holds = site.scalar_condition(condition(rebuild(&initial, arguments.clone())));
            holds.map(|holds| site.op("scf.condition", [holds].into_iter().chain(arguments)).effect())
        });
        let (after, ended) =
            site.region(&entering.arguments(), |arguments| site.leave(&body(rebuild(&initial, arguments)), &entering));
        let results = tested.and(ended).and_then(|()| {
            Ok(site.op("scf.while", entering.values?).regions([before, after])?.results(entering.types))
        });
        site.outcome(&initial, results)
    }

    /// Runs `then` where the scalar `condition` holds.
    #[track_caller]
    pub fn when<'b>(&'b self, condition: Value<'b>, then: impl FnOnce()) {
        self.if_else(condition, then, || ());
    }

    /// Runs one of two arms, by a scalar `condition`, and gives its values. Both give the same types.
    #[track_caller]
    pub fn if_else<'b, C: Carried<'b>>(
        &'b self,
        condition: Value<'b>,
        then: impl FnOnce() -> C,
        otherwise: impl FnOnce() -> C,
    ) -> C {
        let site = self.site();
        let condition = site.scalar_condition(condition);
        let (first, (given, leaving)) = site.region(&[], |_| {
            let given = then();
            let leaving = site.enter(&given);
            if let Ok(values) = leaving.values.clone() {
                site.op("scf.yield", values).effect();
            }
            (given, leaving)
        });
        let (second, ended) = site.region(&[], |_| site.leave(&otherwise(), &leaving));
        let results =
            ended.and_then(|()| Ok(site.op("scf.if", [condition?]).regions([first, second])?.results(leaving.types)));
        site.outcome(&given, results)
    }
}
