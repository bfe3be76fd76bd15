//! Plans for moving elements between layouts. A change of layout, a transpose, a broadcast, a reshape and a slice are
//! all one problem: each element of the target is some element of the source.

use crate::{Arithmetic, Host, Layout, flatten, unflatten};

/// The coordinate along one source dimension: `offset`, plus the target's coordinate along `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub from: Option<usize>,
    pub offset: i64,
}

/// Which source element each target element is. One that falls outside the source gets some value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mapping {
    /// One for each source dimension.
    Axes(Vec<Axis>),
    /// The same row-major position.
    Flat,
}

impl Mapping {
    pub fn identity(rank: usize) -> Self {
        Self::Axes((0..rank).map(|dim| Axis { from: Some(dim), offset: 0 }).collect())
    }

    pub fn source<A: Arithmetic>(&self, a: &A, from: &[i64], to: &[i64], target: &[A::Int]) -> Vec<A::Int> {
        match self {
            Self::Axes(axes) => {
                axes.iter().map(|x| a.add(x.from.map_or(0.into(), |dim| target[dim]), x.offset)).collect()
            }
            Self::Flat => unflatten(a, from, flatten(a, to, target)),
        }
    }

    /// Whether the bits alone show that every lane needs only its own registers, the same ones in all lanes.
    fn keeps_lanes(&self, from: &Layout, to: &Layout) -> bool {
        match self {
            Self::Flat => from.reshaped(to.shape()).as_ref() == Some(to),
            Self::Axes(axes) => {
                let needed = to.moved(from.shape(), |dim| axes.iter().position(|axis| axis.from == Some(dim)));
                let aligned =
                    |(dim, axis): (usize, &Axis)| from.weights(dim).last().is_none_or(|w| axis.offset % (2 * w) == 0);
                needed == *from && axes.iter().enumerate().all(aligned)
            }
        }
    }
}

/// For each target register, the source registers that some lane needs for it; none where no lane needs any.
pub type Candidates = Vec<Vec<usize>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Plan {
    /// Each lane has all it needs. With one candidate for each register this costs nothing.
    WithinLanes(Candidates),
    /// Each warp has all it needs, for one shuffle of each candidate.
    Shuffle(Candidates),
    ThroughShared,
}

impl Plan {
    pub fn between(from: &Layout, to: &Layout, mapping: &Mapping) -> Self {
        let lanes = if mapping.keeps_lanes(from, to) { 1 } else { to.lanes() };
        Self::following(from, to, lanes, |target| mapping.source(&Host, from.shape(), to.shape(), target))
    }

    /// For a target whose elements, in row-major order, are those of the source at `positions` along `axis`.
    pub fn taking(from: &Layout, to: &Layout, axis: usize, positions: &[i64]) -> Self {
        Self::following(from, to, to.lanes(), |target| {
            let mut source = target.to_vec();
            source[axis] = positions[flatten(&Host, to.shape(), target) as usize];
            source
        })
    }

    /// Looks at what each of the first `lanes` needs. `source` takes a coordinate within the target.
    fn following(from: &Layout, to: &Layout, lanes: i64, source: impl Fn(&[i64]) -> Vec<i64>) -> Self {
        let origins: Vec<_> = (0..lanes).map(|lane| to.lane_origin(&Host, lane)).collect();
        let (sources, targets, copies) = (from.registers(), to.registers(), from.copy_mask());
        let holds = |shape: &[i64], at: &[i64]| shape.iter().zip(at).all(|(&extent, c)| (0..extent).contains(c));
        let (mut all, mut total, mut foreign) = (Vec::new(), 0, 0);
        for offset in targets.offsets() {
            let mut candidates = Vec::new();
            for (lane, origin) in (0..).zip(&origins) {
                let target: Vec<_> = origin.iter().zip(&offset).map(|(a, b)| a + b).collect();
                let source = holds(to.shape(), &target).then(|| source(&target));
                if let Some(source) = source.filter(|source| holds(from.shape(), source)) {
                    let (owner, offset) = from.locate(&Host, &source);
                    foreign |= (owner ^ lane) & !copies;
                    candidates.extend(sources.find(&offset).filter(|register| !candidates.contains(register)));
                }
            }
            total += candidates.len();
            // A trip through shared memory costs about two shuffles, or eight selects, for each register.
            let affordable = if foreign == 0 { 8 } else { 2 } * targets.count() + 16;
            if foreign >> Layout::WARP_BITS != 0 || total > affordable {
                return Self::ThroughShared;
            }
            all.push(candidates);
        }
        if foreign == 0 { Self::WithinLanes(all) } else { Self::Shuffle(all) }
    }

    /// A quick estimate for a change of layout alone, in the units of [`crate::Geometry::cost`].
    pub fn estimate(from: &Layout, to: &Layout) -> i64 {
        let differs = |(from, to): (&Option<_>, &Option<_>)| from.is_some() && from != to;
        let moving = from.bits().iter().zip(to.bits()).rposition(differs);
        let registers = from.register_count() + to.register_count();
        match moving {
            None if from == to => 0,
            None => from.register_count(),
            Some(bit) if bit < Layout::WARP_BITS => 8 + 5 * registers,
            Some(_) => 60 + 6 * registers,
        }
    }
}
