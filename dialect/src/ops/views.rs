//! Typed views of the upstream ops whose operands, regions and attributes the passes take apart.
//!
//! Their accessors expect an op that MLIR's verifier has accepted.

use super::{FAST_ACCUMULATION, FP8, TF32, is_on};
use crate::{
    Emitter,
    attributes::{Combining, read},
    ir::{self, Block, Op, Value},
};

macro_rules! views {
    ($($view:ident = $name:literal,)*) => {$(
        #[doc = concat!("`", $name, "`.")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $view<'m>(pub Op<'m>);

        impl<'m> $view<'m> {
            pub const NAME: &'static str = $name;

            pub fn of(op: Op<'m>) -> Option<Self> {
                (op.name() == $name).then_some(Self(op))
            }
        }
    )*};
}

views! {
    For = "scf.for",
    If = "scf.if",
    While = "scf.while",
    IndexSwitch = "scf.index_switch",
    Contract = "vector.contract",
    Constant = "arith.constant",
}

impl<'m> For<'m> {
    /// A flag: no two trips touch the same element, unless both only read it.
    pub const INDEPENDENT: &'static str = "mgpu.independent";
    /// The number of operands in front of the initial values.
    pub(super) const BOUNDS: usize = 3;

    /// A loop whose body has its arguments and no op yet.
    pub fn emit(e: &Emitter<'m>, bounds: [Value<'m>; 3], initial: &[Value<'m>]) -> Self {
        let op = e.op(Self::NAME).regions(1).operands(bounds).operands(initial.iter().copied());
        Self::with_empty_body(op.results(initial.iter().map(|value| value.ty())).build())
    }

    /// The same with this loop's bounds and attributes.
    pub fn emit_like(self, e: &Emitter<'m>, initial: &[Value<'m>]) -> Self {
        let op = e.like(self.0).operands(self.bounds()).operands(initial.iter().copied());
        Self::with_empty_body(op.results(initial.iter().map(|value| value.ty())).build())
    }

    fn with_empty_body(op: Op<'m>) -> Self {
        let types = [vec![Self(op).lower().ty()], op.result_types()].concat();
        op.regions()[0].append_block(&types, op.location());
        Self(op)
    }

    pub fn lower(self) -> Value<'m> {
        self.0.operand(0)
    }

    pub fn upper(self) -> Value<'m> {
        self.0.operand(1)
    }

    pub fn step(self) -> Value<'m> {
        self.0.operand(2)
    }

    /// The lower bound, the upper bound and the step.
    pub fn bounds(self) -> [Value<'m>; 3] {
        [self.lower(), self.upper(), self.step()]
    }

    /// Whether the counter is compared with the upper bound as an unsigned number.
    pub fn is_unsigned(self) -> bool {
        self.0.has("unsignedCmp")
    }

    pub fn body(self) -> Block<'m> {
        self.0.body()
    }

    pub fn counter(self) -> Value<'m> {
        self.body().arguments()[0]
    }

    /// The carried values as they enter the loop.
    pub fn initial(self) -> Vec<Value<'m>> {
        self.0.operands().split_off(Self::BOUNDS)
    }

    /// The carried values within the body.
    pub fn carried(self) -> Vec<Value<'m>> {
        self.body().arguments().split_off(1)
    }

    /// The carried values as the body passes them on.
    pub fn yielded(self) -> Vec<Value<'m>> {
        self.body().last_op().expect("a terminator").operands()
    }
}

impl<'m> If<'m> {
    /// A flag: the first arm is a copy of the second without some of its bounds checks.
    pub const JOINED_CHECKS: &'static str = "mgpu.joined_checks";

    pub fn condition(self) -> Value<'m> {
        self.0.operand(0)
    }

    pub fn then_block(self) -> Block<'m> {
        self.0.body()
    }

    pub fn else_block(self) -> Option<Block<'m>> {
        self.0.regions()[1].first_block()
    }
}

impl<'m> While<'m> {
    pub fn initial(self) -> Vec<Value<'m>> {
        self.0.operands()
    }

    /// It runs at least once, and ends in `scf.condition`.
    pub fn before(self) -> Block<'m> {
        self.0.body()
    }

    /// It runs while the condition holds, and yields to [`Self::before`].
    pub fn after(self) -> Block<'m> {
        self.0.blocks()[1]
    }

    pub fn condition(self) -> Value<'m> {
        self.before().last_op().expect("a terminator").operand(0)
    }

    /// What goes to [`Self::after`] if the condition holds, and otherwise to the results.
    pub fn forwarded(self) -> Vec<Value<'m>> {
        self.before().last_op().expect("a terminator").operands().split_off(1)
    }
}

impl<'m> IndexSwitch<'m> {
    pub fn selector(self) -> Value<'m> {
        self.0.operand(0)
    }

    pub fn default_block(self) -> Block<'m> {
        self.0.body()
    }

    /// Each value of the selector that has a block, with that block.
    pub fn cases(self) -> Vec<(i64, Block<'m>)> {
        let values = self.0.attribute("cases").and_then(|cases| cases.as_integers()).unwrap_or_default();
        values.into_iter().zip(self.0.blocks().split_off(1)).collect()
    }
}

impl<'m> Contract<'m> {
    pub fn factors(self) -> [Value<'m>; 2] {
        [self.0.operand(0), self.0.operand(1)]
    }

    pub fn accumulator(self) -> Value<'m> {
        self.0.operand(2)
    }

    /// For both factors and the accumulator, the iterator that runs along each dimension.
    pub fn maps(self) -> Option<[Vec<usize>; 3]> {
        let maps = self.0.attribute("indexing_maps")?.as_array()?;
        maps.into_iter().map(|map| map.as_projection()).collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    pub fn kind(self) -> Combining {
        read(self.0, "kind").unwrap_or(Combining::Add)
    }

    /// Whether [`TF32`] is on.
    pub fn is_tf32(self) -> bool {
        is_on(self.0, TF32)
    }

    /// Whether [`FP8`] is on.
    pub fn is_fp8(self) -> bool {
        is_on(self.0, FP8)
    }

    /// Whether [`FAST_ACCUMULATION`] is on.
    pub fn has_fast_accumulation(self) -> bool {
        is_on(self.0, FAST_ACCUMULATION)
    }
}

impl<'m> Constant<'m> {
    pub fn defining(value: Value<'m>) -> Option<Self> {
        Self::of(value.defining_op()?)
    }

    /// `None` for a form that our verifier refuses, such as sparse elements.
    pub fn bits(self) -> Option<ir::Constant> {
        self.0.attribute("value")?.as_constant()
    }
}
