//! Which products the tensor cores may still be working on.
//!
//! Invariant: a product's age is the number of products started after it, and a wait with `pending = n` ends those of
//! age n and more. Ages are kept as bounds over all paths, so a product or a wait in a branch counts only where it runs.
//!
//! ```mlir
//! %f = mgpu.wgmma ...               // age 0
//! scf.if %p { mgpu.wgmma ... }      // age 0 or 1
//! mgpu.wgmma_wait {pending = 1}     // %f may still be in flight
//! ```

use mgpu_dialect::{
    Function,
    ir::{Op, Value},
    ops::{Kind, Wgmma, Work, joins},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Lattice;

/// Whether the op only starts its accesses. No barrier orders them with later ones: a wait does.
pub fn is_asynchronous(op: Op<'_>) -> bool {
    let limits = || op.ancestors().find(|outer| outer.name() == "func.func").map(|f| Function(f).target().limits());
    match Kind::of(op).starts() {
        Some(Work::Product) => limits().is_some_and(|limits| limits.wgmma),
        work => work.is_some(),
    }
}

/// Whether TMA or the tensor cores make the op's accesses. `cp.async` is in the same proxy as ordinary ones.
pub fn is_in_async_proxy(op: Op<'_>) -> bool {
    is_asynchronous(op) && Kind::of(op).starts() != Some(Work::LaneCopy)
}

/// The results of `mgpu.wgmma` and all that control flow makes of them, each with one product that it may be.
pub fn accumulators(kernel: Function<'_>) -> Vec<(Value<'_>, Wgmma<'_>)> {
    let ops = kernel.0.descendants();
    let mut found: Vec<_> = ops.iter().copied().filter_map(Wgmma::of).map(|start| (start.0.result(0), start)).collect();
    if found.is_empty() {
        return found;
    }
    let carried = join_targets(&ops);
    let (mut seen, mut next) = (FxHashSet::default(), 0);
    while let Some(&(value, start)) = found.get(next) {
        let targets = value.uses().into_iter().filter_map(|used| carried.get(&used)).flatten();
        found.extend(targets.filter(|&&target| seen.insert(target)).map(|&target| (target, start)));
        next += 1;
    }
    found
}

/// The least and the greatest age of a product, over the paths that have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Age {
    pub least: usize,
    pub most: usize,
}

impl Age {
    const ENDED: usize = usize::MAX;
}

/// The state at a point of the kernel.
#[derive(Clone, Default)]
pub struct ProductsInFlight<'m> {
    /// The products that may be in flight, each with its least age.
    products: FxHashMap<Op<'m>, usize>,
    /// The values that hold a product on some path.
    sums: FxHashMap<Value<'m>, Age>,
}

impl Lattice for ProductsInFlight<'_> {
    fn join(&mut self, other: &Self) -> bool {
        let mut changed = false;
        for (&product, &age) in &other.products {
            if self.products.get(&product).is_none_or(|&own| age < own) {
                self.products.insert(product, age);
                changed = true;
            }
        }
        for (&sum, &age) in &other.sums {
            let own = self.sums.get(&sum).copied();
            let both = own.map_or(age, |own| Age { least: own.least.min(age.least), most: own.most.max(age.most) });
            changed |= own != Some(both);
            self.sums.insert(sum, both);
        }
        changed
    }
}

impl<'m> ProductsInFlight<'m> {
    /// The products that may be in flight, each with its least age.
    pub fn products(&self) -> impl Iterator<Item = (Wgmma<'m>, usize)> {
        self.products.iter().map(|(&op, &age)| (Wgmma(op), age))
    }

    /// `None` if on no path it is a product that is in flight.
    pub fn age(&self, sum: Value<'m>) -> Option<Age> {
        self.sums.get(&sum).copied().filter(|age| age.least != Age::ENDED)
    }

    pub fn wait(&mut self, pending: usize) {
        self.products.retain(|_, age| *age < pending);
        let end = |age| if age < pending { age } else { Age::ENDED };
        self.sums.values_mut().for_each(|age| *age = Age { least: end(age.least), most: end(age.most) });
    }
}

/// Follows a [`ProductsInFlight`] through the ops of one kernel.
pub struct Products<'m> {
    /// Every wait ends a product of this age, so there is no need to count further.
    oldest: usize,
    /// For control flow and its terminators, the results and block arguments to which each operand is passed.
    carried: FxHashMap<Op<'m>, Vec<(usize, Value<'m>)>>,
    /// The products that the caller asks about. The others only make these older.
    followed: FxHashSet<Op<'m>>,
}

impl<'m> Products<'m> {
    pub fn of_kernel(kernel: Function<'m>, followed: FxHashSet<Op<'m>>) -> Self {
        let (mut oldest, mut carried) = (0, FxHashMap::<_, Vec<_>>::default());
        for op in kernel.0.descendants() {
            if let Kind::WgmmaWait(wait) = Kind::of(op) {
                oldest = oldest.max(wait.pending());
            }
            for join in joins(op).into_iter().filter(|join| join.targets[0].ty().is_vector()) {
                for (user, position) in join.sources {
                    carried.entry(user).or_default().extend(join.targets.iter().map(|&target| (position, target)));
                }
            }
        }
        Self { oldest, carried, followed }
    }

    pub fn transfer(&self, op: Op<'m>, flight: &mut ProductsInFlight<'m>) {
        let passed = self.carried.get(&op).into_iter().flatten();
        let passed: Vec<_> = passed.map(|&(i, target)| (target, flight.sums.get(&op.operand(i)).copied())).collect();
        // Forgetting a sum at its only use keeps the state small.
        if !flight.sums.is_empty() {
            for operand in op.operands() {
                if flight.sums.contains_key(&operand) && operand.uses().len() == 1 {
                    flight.sums.remove(&operand);
                }
            }
        }
        for (target, age) in passed {
            match age {
                Some(age) => flight.sums.insert(target, age),
                None => flight.sums.remove(&target),
            };
        }
        match Kind::of(op) {
            Kind::Wgmma(_) => {
                let older = |age: usize| if age < self.oldest { age + 1 } else { age };
                flight.products.values_mut().for_each(|age| *age = older(*age));
                flight.sums.values_mut().for_each(|age| *age = Age { least: older(age.least), most: older(age.most) });
                if self.followed.contains(&op) {
                    flight.products.insert(op, 0);
                }
                if op.result(0).is_used() {
                    flight.sums.insert(op.result(0), Age { least: 0, most: 0 });
                }
            }
            Kind::WgmmaWait(wait) => flight.wait(wait.pending()),
            _ => {}
        }
    }
}

/// For each operand that control flow among `ops` passes on, the values in which it arrives.
pub fn join_targets<'m>(ops: &[Op<'m>]) -> FxHashMap<(Op<'m>, usize), Vec<Value<'m>>> {
    let mut targets = FxHashMap::default();
    for join in ops.iter().flat_map(|&op| joins(op)) {
        targets.extend(join.sources.iter().map(|&source| (source, join.targets.clone())));
    }
    targets
}
