//! The shared buffer through which a tile changes lanes.

use crate::{Arithmetic, Host, Known, Layout, Mapping, Swizzle, Width, WidthLimit, wavefronts};

/// Holds the source's elements, but only one position of the dimensions that the mapping fixes.
#[derive(Clone, Debug)]
pub struct Staging {
    /// In bytes, for each source dimension; zero for a fixed one.
    strides: Vec<i64>,
    pub bytes: i64,
    /// The second is for where writers and readers need different periods.
    swizzles: [Option<Swizzle>; 2],
    /// Over the source layout.
    pub write: Width,
    /// Over the target layout.
    pub read: Width,
}

impl Staging {
    /// Row-major, for readers whose coordinates are not known until run time.
    pub fn plain(from: &Layout, element_bytes: i64) -> Self {
        Self::with_innermost(from, from.shape().len().checked_sub(1), &vec![false; from.shape().len()], element_bytes)
    }

    /// With `dim` innermost, for readers of this many `elements` along it. `first` has where the lanes of a warp start.
    pub fn along(from: &Layout, dim: usize, element_bytes: i64, (elements, first): (i64, &[Vec<i64>])) -> Self {
        let mut staging = Self::with_innermost(from, Some(dim), &vec![false; from.shape().len()], element_bytes);
        staging.read = Width { dim, elements, reversed: false, limit: WidthLimit::Layout };
        let offsets: Vec<_> = first.iter().map(|at| staging.unswizzled(&Host, at)).collect();
        let passes = |swizzle| {
            let offsets = offsets.iter().map(|&at| swizzled(&Host, [swizzle, None], at));
            wavefronts(&Vec::from_iter(offsets), elements * element_bytes)
        };
        staging.swizzles[0] =
            Swizzle::cheapest(elements.max(staging.write.elements) * element_bytes, staging.bytes, passes);
        staging
    }

    /// The order and swizzle that take the fewest passes through the banks.
    pub fn between(from: &Layout, to: &Layout, mapping: &Mapping, element_bytes: i64) -> Self {
        let rank = from.shape().len();
        let fixed: Vec<_> =
            (0..rank).map(|dim| matches!(mapping, Mapping::Axes(axes) if axes[dim].from.is_none())).collect();
        let candidate = |innermost: Option<usize>| {
            let mut staging = Self::with_innermost(from, innermost, &fixed, element_bytes);
            let along = innermost.and_then(|dim| match mapping {
                Mapping::Axes(axes) => Some((axes[dim].from?, Known::from(axes[dim].offset).divisor())),
                Mapping::Flat => Some((to.shape().len().checked_sub(1).filter(|_| dim + 1 == rank)?, 16)),
            });
            if let (Some((dim, alignment)), Some(innermost)) = (along, innermost) {
                let width = run_width(to, dim, element_bytes).within(alignment, WidthLimit::Alignment);
                staging.read = width.within(from.shape()[innermost], WidthLimit::Extent);
            }
            let offsets = |layout: &Layout, source: &dyn Fn(Vec<i64>) -> Vec<i64>| -> Vec<i64> {
                (0..32).map(|lane| staging.unswizzled(&Host, &source(layout.lane_origin(&Host, lane)))).collect()
            };
            let sides = [
                (offsets(from, &|at| at), from.register_count()),
                (offsets(to, &|at| mapping.source(&Host, from.shape(), to.shape(), &at)), to.register_count()),
            ];
            staging.with_fewest_conflicts(&sides, element_bytes)
        };
        let innermost = (0..rank).rev().filter(|&dim| !fixed[dim] && from.shape()[dim] > 1).map(Some);
        innermost.map(candidate).min_by_key(|&(cost, _)| cost).unwrap_or_else(|| candidate(None)).1
    }

    /// Swizzles the buffer, and narrows its accesses where only a finer swizzle can clear the conflicts. `sides` has
    /// the offsets of the first warp and the number of registers, for the writers and for the readers.
    fn with_fewest_conflicts(mut self, sides: &[(Vec<i64>, i64); 2], element_bytes: i64) -> (i64, Self) {
        let mut tried = Vec::new();
        loop {
            let widths = [self.write.elements, self.read.elements];
            let cost = |passes: &dyn Fn(&[i64], i64) -> i64| -> i64 {
                sides
                    .iter()
                    .zip(widths)
                    .map(|((at, registers), n)| registers / n * (1 + passes(at, n * element_bytes)))
                    .sum()
            };
            let cost_with = |swizzles| {
                cost(&|offsets, width| {
                    wavefronts(&offsets.iter().map(|&at| swizzled(&Host, swizzles, at)).collect::<Vec<_>>(), width)
                })
            };
            let (least, widest) = (cost(&|_, width| (width / 4).max(1)), widths[0].max(widths[1]) * element_bytes);
            self.swizzles = [None; 2];
            for i in 0..2 {
                let first = self.swizzles[0];
                if cost_with(self.swizzles) > least {
                    self.swizzles[i] = Swizzle::cheapest(widest, self.bytes, |swizzle| cost_with([first, swizzle]));
                }
            }
            tried.push((cost_with(self.swizzles), self.clone()));
            if cost_with(self.swizzles) <= least || widest <= element_bytes.max(4) {
                return tried.into_iter().min_by_key(|&(cost, _)| cost).expect("one was tried");
            }
            [self.write, self.read] =
                [self.write, self.read].map(|w| w.within(widest / 2 / element_bytes, WidthLimit::Layout));
        }
    }

    fn with_innermost(from: &Layout, innermost: Option<usize>, fixed: &[bool], element_bytes: i64) -> Self {
        let shape = from.shape();
        let others = (0..shape.len()).rev().filter(|&dim| Some(dim) != innermost && !fixed[dim]);
        let (mut strides, mut bytes) = (vec![0; shape.len()], element_bytes);
        for dim in innermost.into_iter().chain(others) {
            strides[dim] = bytes;
            bytes *= shape[dim];
        }
        let write = innermost.map_or(Width::SINGLE, |dim| run_width(from, dim, element_bytes));
        Self { strides, bytes, swizzles: [None; 2], write, read: Width::SINGLE }
    }

    /// The byte offset of a coordinate before the swizzle.
    pub fn unswizzled<A: Arithmetic>(&self, a: &A, source: &[A::Int]) -> A::Int {
        source.iter().zip(&self.strides).fold(0.into(), |sum, (&c, &stride)| a.add(sum, a.mul(c, stride)))
    }

    /// The byte offset of the source element at a coordinate.
    pub fn offset<A: Arithmetic>(&self, a: &A, source: &[A::Int]) -> A::Int {
        swizzled(a, self.swizzles, self.unswizzled(a, source))
    }

    /// The [offset](Self::offset) of `first + rest`, as a sum of two. `bits` has all that may be set in the
    /// [unswizzled](Self::unswizzled) offset of `first`. A swizzle distributes over bits that do not overlap, so that
    /// many accesses then share the first term, and the second is an immediate.
    pub fn offset_from<A: Arithmetic>(&self, a: &A, (first, bits): (&[A::Int], i64), rest: &[i64]) -> (A::Int, i64) {
        let (start, further) = (self.unswizzled(a, first), self.unswizzled(&Host, rest));
        if further & bits != 0 {
            return (swizzled(a, self.swizzles, a.add(start, further)), 0);
        }
        let changed = self.swizzles.into_iter().flatten().fold(0, |mask, swizzle| mask | swizzle.mask());
        let further = swizzled(&Host, self.swizzles, further);
        (a.xor(swizzled(a, self.swizzles, start), further & changed), further & !changed)
    }
}

fn swizzled<A: Arithmetic>(a: &A, swizzles: [Option<Swizzle>; 2], offset: A::Int) -> A::Int {
    swizzles.into_iter().flatten().fold(offset, |offset, swizzle| swizzle.apply(a, offset))
}

fn run_width(layout: &Layout, dim: usize, element_bytes: i64) -> Width {
    let widest = Width { dim, elements: 16 / element_bytes, reversed: false, limit: WidthLimit::Hardware };
    widest.within(layout.run(dim), WidthLimit::Layout).within(layout.shape()[dim], WidthLimit::Extent)
}
