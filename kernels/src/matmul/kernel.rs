//! The kernel: each block goes through its tiles of the result, and for each through K. The compiler pipelines that.

use mgpu::builder::*;

use super::Config;
use super::config::Footprint;
use super::groups::for_each_group;
use super::operands::{Matrix, Operands, Role};
use super::order::{Member, Order, Tile};
use super::split::Parts;
use super::step::Kind;

/// `out = epilogue(a @ b)`, summed in `f32`, for factors of `f16`, `bf16`, `f32` or fp8. Those of `i8` are summed in `i32`.
#[derive(Clone, Copy, Debug)]
pub struct Matmul<'b> {
    pub(super) operands: Operands<Matrix<'b>>,
    pub(super) kind: Kind,
}

impl<'b> Matmul<'b> {
    /// For `a` of M x K, `b` of K x N and `out` of M x N. Sums of fp8 products move into `f32` after each step.
    pub fn new(a: Matrix<'b>, b: Matrix<'b>, out: Matrix<'b>) -> Self {
        Self { operands: Operands::new(a, b, out), kind: Kind::Plain }
    }

    /// Sums of fp8 products stay in the tensor cores, with about 14 bits, for all of K.
    #[must_use]
    pub fn with_fast_accumulation(self) -> Self {
        Self { kind: Kind::Fp8 { fast_accumulation: true, blocked: [false; 2] }, ..self }
    }

    /// Writes the kernel's body, in a builder from [`Config::builder`].
    ///
    /// `epilogue` gets the place in `out` of a tile, which may overhang, and gives the function that finishes the
    /// tile's sums. What it loads before it gives that function arrives while the tensor cores work. It is block
    /// code, and what it writes for one tile it must not touch for another.
    ///
    /// # Errors
    /// If `config` does not suit the elements.
    pub fn build<F: FnOnce(Value<'b>) -> Value<'b>>(
        self,
        config: &Config,
        epilogue: impl Fn([Indexer<'b>; 2]) -> F,
    ) -> Result<(), crate::Error> {
        config.check(self.footprint())?;
        self.write(config, None, |tile| {
            let finish = epilogue(tile.place());
            move |sums: Vec<Value<'b>>| finish(sums[0])
        });
        Ok(())
    }

    fn footprint(self) -> Footprint {
        self.kind.footprint(&self.operands.map(|_, matrix| (matrix.element(), matrix.axes)))
    }

    /// As [`Self::build`], for a configuration that has been checked. With `parts`, some tiles or all are split along K.
    pub(super) fn write<F: FnOnce(Vec<Value<'b>>) -> Value<'b>>(
        self,
        config: &Config,
        parts: Option<Parts<'b>>,
        epilogue: impl Fn(&Tile<'b>) -> F,
    ) {
        let (a, out) = (self.operands[Role::A], self.operands[Role::Out]);
        let (b, footprint) = (a.array.builder(), self.footprint());
        let member = Member::of(b, config);
        let early = |tile: &Tile<'b>| config.has_spare_registers(footprint).then(|| epilogue(tile));
        let depth = || a.extent(1).div_ceil(config.tile_k);
        let multiply = |product: &Self, tile: &Tile<'b>, range: Steps<'b>| {
            let zeros = vec![b.full(footprint.sum(), &tile.shape, 0); footprint.sums() as usize];
            let step = |step, sums| self.kind.step(&product.operands, tile, (step, config.tile_k), sums);
            b.range("multiply", || b.fold(range, zeros, step))
        };
        let finish = |product: &Self, tile: &Tile<'b>, early: Option<F>, sums| {
            b.range("epilogue", || {
                tile.store(product.operands[Role::Out], early.unwrap_or_else(|| epilogue(tile))(sums));
            });
        };
        let visit = |product: Self, order: &Order<'b>, first| {
            b.for_each(steps(first, order.count(), member.clusters).independent(), |number| {
                let tile = order.tile(number, member.rank);
                let early = early(&tile);
                finish(&product, &tile, early, multiply(&product, &tile, steps(0, depth(), 1)));
            });
        };
        if let Some(ends) = self.operands.get(Role::Ends) {
            let extents = [out.extent(0), out.extent(1)];
            return for_each_group(ends.array, extents, (config, member), |[group, end], order, first| {
                let mut product = self;
                product.operands[Role::B].array = self.operands[Role::B].array.view([at(group)]);
                product.operands[Role::Out].array = out.array.view([slice(0, 1, end)]);
                visit(product, order, first);
            });
        }
        let order = Order::of(out, config);
        let Some(parts) = parts else {
            self.prefetch(config, || {
                (order.tile(member.cluster, member.rank), [b.constant(Element::Index, 0), depth()])
            });
            return visit(self, &order, member.cluster);
        };
        let (count, work) = parts.works(member, order.count(), depth());
        self.prefetch(config, || {
            let first = work(b.constant(Element::Index, 0));
            (order.tile(first.tile, member.rank), first.steps)
        });
        b.for_each(steps(0, count, 1).independent(), |round| {
            let work = work(round);
            let tile = order.tile(work.tile, member.rank);
            let early = work.is_whole.and_then(|_| early(&tile));
            let sums = multiply(&self, &tile, steps(work.steps[0], work.steps[1], 1));
            let save = || parts.store(work.part * config.cluster + member.rank, &sums);
            match work.is_whole {
                Some(is_whole) => b.if_else(is_whole, || finish(&self, &tile, early, sums.clone()), save),
                None => save(),
            }
        });
    }

    /// Brings the first weights of a block's `first` tile and steps into L2, while the kernel before still runs.
    fn prefetch(self, config: &Config, first: impl FnOnce() -> (Tile<'b>, [Value<'b>; 2])) {
        if config.prefetched == 0 {
            return;
        }
        let (tile, [start, end]) = first();
        let (b, depth) = (start.builder(), config.tile_k / if self.footprint().is_packed() { 2 } else { 1 });
        b.for_each(steps(start, end.min(start + config.prefetched), 1), |step| {
            for weights in [Role::B, Role::Gate].into_iter().filter_map(|role| self.operands.get(role)) {
                weights.prefetch(&tile.batch, [slice(step * depth, 1, depth), tile.place()[1]]);
            }
        });
        b.await_previous_kernel();
        b.admit_next_kernel();
    }
}
