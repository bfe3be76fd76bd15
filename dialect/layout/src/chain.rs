//! Folds a chain of views into one [`Indexer`], a link at a time.

use std::ops::Range;

use mgpu_artifact::FaultDimension;

use crate::{Arithmetic, Dim, Indexer, Misplaced, Witness};

/// A fault message names the innermost view that an element leaves, among this many.
const REMEMBERED_LINKS: usize = 8;

/// What one link does to one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<I> {
    At(I),
    /// A negative length counts as zero.
    Slice {
        start: I,
        step: I,
        length: I,
    },
    Tile {
        number: I,
        extent: i64,
    },
}

impl<I: Copy> Step<I> {
    pub fn map<J>(self, mut convert: impl FnMut(I) -> J) -> Step<J> {
        match self {
            Self::At(position) => Step::At(convert(position)),
            Self::Slice { start, step, length } => {
                Step::Slice { start: convert(start), step: convert(step), length: convert(length) }
            }
            Self::Tile { number, extent } => Step::Tile { number: convert(number), extent },
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Link<I> {
    start: I,
    step: I,
    /// The positions of the source that count as within it.
    source_first: I,
    source_end: I,
}

/// What led to a dimension. Only fault messages need it.
#[derive(Clone, Debug)]
struct History<I> {
    /// The source of the first link.
    origin: FaultDimension,
    /// Outermost first.
    links: Vec<Link<I>>,
}

impl<I> History<I> {
    /// The dimension after this many links.
    fn after(&self, links: usize) -> FaultDimension {
        if links == 0 { self.origin } else { self.origin.sliced() }
    }
}

#[derive(Clone, Debug)]
pub struct Chain<I> {
    pub indexer: Indexer<I>,
    /// One for each dimension.
    histories: Vec<History<I>>,
}

impl<I: Copy + PartialEq + From<i64>> Chain<I> {
    /// All of a root.
    pub fn whole(extents: &[I]) -> Self {
        let dim = |(axis, &extent)| Dim { axis, extent, step: 1.into(), first: 0.into(), end: extent, positions: None };
        let dims = extents.iter().enumerate().map(dim).collect();
        let indexer = Indexer::new(vec![0.into(); extents.len()], dims, I::from);
        let history = |axis| History { origin: FaultDimension::Own(axis), links: Vec::new() };
        Self { indexer, histories: (0..extents.len()).map(history).collect() }
    }

    /// Continues a chain whose links are forgotten: its inside stands in for their extents.
    pub fn resume(indexer: Indexer<I>) -> Self {
        let history = |(d, dim): (usize, &Dim<I>)| History {
            origin: FaultDimension::OfView(d),
            links: vec![Link { start: 0.into(), step: 1.into(), source_first: dim.first, source_end: dim.end }],
        };
        Self { histories: indexer.dims.iter().enumerate().map(history).collect(), indexer }
    }

    /// What a fault calls dimension `d`.
    pub fn dimension(&self, d: usize) -> FaultDimension {
        self.histories[d].after(self.histories[d].links.len())
    }

    /// Makes faults call `d` by that number, and not by the dimension of the root that it came from.
    pub fn renumber(&mut self, d: usize) {
        self.histories[d].origin = FaultDimension::OfView(d);
    }

    /// Indexes dimension `d`, which must not be gathered. [`Step::At`] removes it.
    pub fn step<A: Arithmetic<Int = I>>(&mut self, a: &A, d: usize, step: Step<I>) {
        let dim = self.indexer.dims[d];
        match step {
            Step::At(position) => {
                let inside = a.within(position, dim.first, dim.end);
                if a.constant(inside) != Some(1) {
                    let witness = self.witness(a, d, position, true);
                    self.indexer.outside = either(a, self.indexer.present, witness, self.indexer.outside);
                }
                self.indexer.present = a.and(self.indexer.present, inside);
                self.advance(a, dim, position);
                self.indexer.dims.remove(d);
                self.histories.remove(d);
            }
            Step::Slice { start, step, length } => {
                let extent = a.max(length, 0);
                let (first, end) = inside_of_slice(a, dim, start, step, extent);
                self.advance(a, dim, start);
                self.indexer.dims[d] = Dim { extent, step: a.mul(dim.step, step), first, end, ..dim };
                let History { origin, links } = &mut self.histories[d];
                if links.len() == REMEMBERED_LINKS {
                    links.remove(0);
                    *origin = origin.sliced();
                }
                links.push(Link { start, step, source_first: 0.into(), source_end: dim.extent });
            }
            Step::Tile { number, extent } => {
                // Counting tiles, not elements, so that a huge number cannot wrap into range.
                let tiles = a.max(a.div(a.add(dim.extent, extent - 1), extent), 1);
                let witness = Witness { index: number, extent: dim.extent, dimension: self.dimension(d).code().into() };
                self.misplace(a, Misplaced { is: a.not(a.less_unsigned(number, tiles)), witness, tile: extent.into() });
                self.step(a, d, Step::Slice { start: a.mul(number, extent), step: 1.into(), length: extent.into() });
            }
        }
    }

    fn advance<A: Arithmetic<Int = I>>(&mut self, a: &A, dim: Dim<I>, by: I) {
        self.indexer.start[dim.axis] = a.add(self.indexer.start[dim.axis], a.mul(by, dim.step));
    }

    /// Records a misplaced link, unless an earlier one is.
    pub fn misplace<A: Arithmetic<Int = I>>(&mut self, a: &A, new: Misplaced<I>) {
        let old = self.indexer.misplaced;
        if a.constant(new.is) != Some(0) {
            let (witness, tile) = (either(a, old.is, old.witness, new.witness), a.select(old.is, old.tile, new.tile));
            self.indexer.misplaced = Misplaced { is: a.or(old.is, new.is), witness, tile };
        }
    }

    /// Leaves no element inside unless all are.
    pub fn require_whole<A: Arithmetic<Int = I>>(&mut self, a: &A) {
        self.indexer = self.with_witness(a);
        let plain = self.indexer.dims.iter().filter(|dim| dim.positions.is_none());
        self.indexer.present = a.and(self.indexer.present, a.all(plain.map(|dim| dim.is_whole(a))));
    }

    /// Dimension `d` of the result is dimension `order[d]` of the source.
    pub fn transpose(&mut self, order: &[usize]) {
        self.indexer.dims = order.iter().map(|&d| self.indexer.dims[d]).collect();
        self.histories = order.iter().map(|&d| self.histories[d].clone()).collect();
    }

    /// Takes the root as one dense dimension, given the strides of its axes.
    pub fn flatten<A: Arithmetic<Int = I>>(&mut self, a: &A, strides: &[I]) {
        let terms = self.indexer.start.iter().zip(strides).map(|(&start, &stride)| a.mul(start, stride));
        self.indexer.start = vec![terms.fold(0.into(), |sum, term| a.add(sum, term))];
        for dim in &mut self.indexer.dims {
            (dim.axis, dim.step) = (0, a.mul(dim.step, strides[dim.axis]));
        }
    }

    /// Replaces the dimensions `old`, of static extents `from`, by ones of extents `to`. The caller has seen that
    /// the old ones form one run along one axis, and that the root has an axis.
    pub fn regroup<A: Arithmetic<Int = I>>(&mut self, a: &A, old: Range<usize>, from: &[i64], to: &[i64]) {
        let dims = self.indexer.dims[old.clone()].to_vec();
        let inner = |extents: &[i64]| extents.iter().skip(1).product::<i64>().max(1);
        let (mut first, mut end) = (0.into(), 1.into());
        if let Some(outer) = dims.first() {
            (first, end) = (a.mul(outer.first, inner(from)), a.mul(outer.end, inner(from)));
            let even = |bound| a.equal(a.rem(bound, inner(to)), 0);
            let count = I::from(from.iter().product());
            let whole =
                old.clone().zip(&dims).skip(1).map(|(d, dim)| (d, dim.is_whole(a), dim.first, dim.end, dim.extent));
            for (d, fits, first, end, extent) in
                whole.chain([(old.start, a.and(even(first), even(end)), first, end, count)])
            {
                let dimension = self.dimension(d).code().into();
                let witness = Witness { index: a.max(a.sub(end, first), 0), extent, dimension };
                self.misplace(a, Misplaced { is: a.not(fits), witness, tile: 0.into() });
            }
        }
        let (axis, step) = dims.last().map_or((0, 0.into()), |dim| (dim.axis, dim.step));
        let new = (0..to.len()).map(|d| {
            let (first, end) =
                if d == 0 { (a.div(first, inner(to)), a.div(end, inner(to))) } else { (0.into(), to[d].into()) };
            Dim { axis, extent: to[d].into(), step: a.mul(step, inner(&to[d..])), first, end, positions: None }
        });
        let resumed = Self::resume(Indexer::new(Vec::new(), new.collect(), I::from));
        self.indexer.dims.splice(old.clone(), resumed.indexer.dims);
        self.histories.splice(old, resumed.histories);
    }

    /// Makes one dimension of the first `count`. The caller has seen that the ref is dense, and has flattened it.
    pub fn merge_leading<A: Arithmetic<Int = I>>(&mut self, a: &A, count: usize) {
        let dims = self.indexer.dims.clone();
        for (d, dim) in dims[..count].iter().enumerate() {
            let (index, dimension) = (a.max(a.sub(dim.end, dim.first), 0), self.dimension(d).code().into());
            let witness = Witness { index, extent: dim.extent, dimension };
            self.misplace(a, Misplaced { is: a.not(dim.is_whole(a)), witness, tile: 0.into() });
        }
        let product = |dims: &[Dim<I>]| dims.iter().fold(1.into(), |product, dim| a.mul(product, dim.extent));
        let (extent, step) = (product(&dims[..count]), product(&dims[count..]));
        let merged = Dim { axis: 0, extent, step, first: 0.into(), end: extent, positions: None };
        self.indexer.dims.splice(..count, [merged]);
        self.histories.splice(..count, [History { origin: FaultDimension::OfView(0), links: Vec::new() }]);
    }

    /// The indexer, with a witness for whichever element is outside.
    pub fn with_witness<A: Arithmetic<Int = I>>(&self, a: &A) -> Indexer<I> {
        let mut indexer = self.indexer.clone();
        let mut found = a.not(indexer.present);
        for (d, dim) in self.indexer.dims.iter().enumerate().filter(|(_, dim)| dim.positions.is_none()) {
            let whole = dim.is_whole(a);
            if a.constant(whole) != Some(1) {
                let first_outside = a.select(a.equal(dim.first, 0), dim.end, 0);
                indexer.outside = either(a, found, indexer.outside, self.witness(a, d, first_outside, false));
                found = a.or(found, a.not(whole));
            }
        }
        indexer
    }

    /// Follows a position that is outside towards the root, up to the first view that it leaves.
    fn witness<A: Arithmetic<Int = I>>(&self, a: &A, d: usize, position: I, may_leave_this_view: bool) -> Witness<I> {
        let (history, dimension) = (&self.histories[d], self.dimension(d).code().into());
        let mut trail = vec![Witness { index: position, extent: self.indexer.dims[d].extent, dimension }];
        for (earlier, link) in history.links.iter().enumerate().rev() {
            let index = a.add(link.start, a.mul(trail[trail.len() - 1].index, link.step));
            let [index, extent] = [index, link.source_end].map(|n| a.sub(n, link.source_first));
            trail.push(Witness { index, extent, dimension: history.after(earlier).code().into() });
        }
        let skipped = usize::from(!may_leave_this_view && trail.len() > 1);
        let leaves = |outer, inner: Witness<I>| either(a, a.less_unsigned(inner.index, inner.extent), outer, inner);
        trail.drain(skipped..).rev().reduce(leaves).expect("a trail is never empty")
    }
}

impl<I: Copy + From<i64>> Dim<I> {
    /// Whether every position is inside.
    pub fn is_whole<A: Arithmetic<Int = I>>(&self, a: &A) -> I {
        a.and(a.equal(self.first, 0), a.equal(self.end, self.extent))
    }
}

fn either<A: Arithmetic>(a: &A, condition: A::Int, yes: Witness<A::Int>, no: Witness<A::Int>) -> Witness<A::Int> {
    let pick = |yes, no| a.select(condition, yes, no);
    Witness {
        index: pick(yes.index, no.index),
        extent: pick(yes.extent, no.extent),
        dimension: pick(yes.dimension, no.dimension),
    }
}

/// The `j` below `extent` for which `start + j * step` is inside `source`, exactly, for all 64-bit values.
fn inside_of_slice<A: Arithmetic>(
    a: &A,
    source: Dim<A::Int>,
    start: A::Int,
    step: A::Int,
    extent: A::Int,
) -> (A::Int, A::Int) {
    // Going backwards is going forwards in the mirror `p -> -1 - p`, which cannot overflow.
    let backwards = a.less(step, 0);
    let mirrored = |forwards, from: i64, other| a.select_lazily(backwards, || a.sub(from, other), || forwards);
    let (start, stride) = (mirrored(start, -1, start), mirrored(step, 0, step));
    let (low, high) = (mirrored(source.first, 0, source.end), mirrored(source.end, 0, source.first));
    let count_below = |bound| {
        // Where `start < bound`, the distance is exact as an unsigned number.
        let steps = || match a.constant(stride) {
            Some(1) => a.sub(bound, start),
            _ => a.add(a.div(a.sub(a.sub(bound, start), 1), stride), 1),
        };
        let count = || a.select_lazily(a.equal(stride, 0), || extent, || a.min_unsigned(steps(), extent));
        a.select_lazily(a.less(start, bound), count, || 0.into())
    };
    (count_below(low), count_below(high))
}

/// Pairs runs of source dimensions with runs of result dimensions that hold the same elements, in order. A `?`
/// pairs with a `?`, and an extent of one between runs with nothing. `None` if the shapes do not match so.
pub fn reshape_groups(from: &[Option<i64>], to: &[Option<i64>]) -> Option<Vec<(Range<usize>, Range<usize>)>> {
    let (mut i, mut j, mut groups) = (0, 0, Vec::new());
    while i < from.len() || j < to.len() {
        let (first_i, first_j) = (i, j);
        match (from.get(i), to.get(j)) {
            (Some(a), Some(b)) if a == b => (i, j) = (i + 1, j + 1),
            (Some(Some(1)), _) => i += 1,
            (_, Some(Some(1))) => j += 1,
            (Some(&Some(mut a)), Some(&Some(mut b))) => {
                (i, j) = (i + 1, j + 1);
                while a != b {
                    let (product, extents, next) =
                        if a < b && a != 0 || b == 0 { (&mut a, from, &mut i) } else { (&mut b, to, &mut j) };
                    *product = product.checked_mul((*extents.get(*next)?)?)?;
                    *next += 1;
                }
            }
            _ => return None,
        }
        groups.push((first_i..i, first_j..j));
    }
    Some(groups)
}
