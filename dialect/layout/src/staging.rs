//! The shared buffer through which a tile changes lanes.

use crate::{Arithmetic, Host, Known, Layout, Mapping, Swizzle, Width, WidthLimit, wavefronts};

/// Holds the source's elements, but only one position of the dimensions that the mapping fixes.
#[derive(Clone, Debug)]
pub struct Staging {
    /// In bytes, for each source dimension; zero for a fixed one.
    strides: Vec<i64>,
    pub bytes: i64,
    pub swizzle: Option<Swizzle>,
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
                (offsets(from, &|at| at), staging.write.elements, from.register_count()),
                (
                    offsets(to, &|at| mapping.source(&Host, from.shape(), to.shape(), &at)),
                    staging.read.elements,
                    to.register_count(),
                ),
            ];
            let cost = |swizzle: Option<Swizzle>| -> i64 {
                let side = |(offsets, elements, registers): &(Vec<i64>, i64, i64)| {
                    let moved: Vec<_> = offsets.iter().map(|&at| swizzle.map_or(at, |s| s.apply(&Host, at))).collect();
                    registers / elements * (1 + wavefronts(&moved, elements * element_bytes))
                };
                sides.iter().map(side).sum()
            };
            let widest = staging.write.elements.max(staging.read.elements) * element_bytes;
            staging.swizzle = Swizzle::cheapest(widest, staging.bytes, cost);
            (cost(staging.swizzle), staging)
        };
        let innermost = (0..rank).rev().filter(|&dim| !fixed[dim] && from.shape()[dim] > 1).map(Some);
        innermost.map(candidate).min_by_key(|&(cost, _)| cost).unwrap_or_else(|| candidate(None)).1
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
        Self { strides, bytes, swizzle: None, write, read: Width::SINGLE }
    }

    fn unswizzled<A: Arithmetic>(&self, a: &A, source: &[A::Int]) -> A::Int {
        source.iter().zip(&self.strides).fold(0.into(), |sum, (&c, &stride)| a.add(sum, a.mul(c, stride)))
    }

    /// The byte offset of the source element at a coordinate.
    pub fn offset<A: Arithmetic>(&self, a: &A, source: &[A::Int]) -> A::Int {
        let offset = self.unswizzled(a, source);
        self.swizzle.map_or(offset, |swizzle| swizzle.apply(a, offset))
    }
}

fn run_width(layout: &Layout, dim: usize, element_bytes: i64) -> Width {
    let widest = Width { dim, elements: 16 / element_bytes, reversed: false, limit: WidthLimit::Hardware };
    widest.within(layout.run(dim), WidthLimit::Layout).within(layout.shape()[dim], WidthLimit::Extent)
}
