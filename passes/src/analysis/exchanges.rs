//! The ways in which an op of warpgroup code moves elements between lanes.
//!
//! Invariant: lowering makes no exchange through shared memory that is not listed here, so all scratch space is known
//! before it is allocated. Both sides take their layouts and mappings from the functions of this file.
//!
//! ```mlir
//! %t = vector.transpose %v       // none if %t has the transposed layout of %v
//! %s = vector.reduction %v       // one, of each warp's total
//! ```

use mgpu_dialect::{
    Element,
    ir::{Op, Value},
    ops::{Kind, Take, Upstream},
};
use mgpu_layout::{Axis, LaneBit, Layout, Mapping, Plan, Staging};

use super::{BUFFER_ALIGNMENT, Intervals, Relation, Rule, known_elements, network_of, reduced_axes, slice_offsets};

pub enum Exchange<'m> {
    /// A change of layout, which an author may avoid. It takes shuffles, or `bytes` of shared memory.
    Conversion { of: Value<'m>, bytes: Option<i64> },
    /// A read at positions that are not known until run time, as by `mgpu.take`.
    Lookup { bytes: i64 },
    /// An `mgpu.take` whose positions are known, but lead to other warps.
    Permutation { bytes: i64 },
    /// One that the op itself needs, as a reduction does to combine the totals of warps.
    Inherent { bytes: i64 },
    /// Both factors of a product without tensor cores, which cannot be taken in rounds.
    Factors { bytes: i64 },
}

impl Exchange<'_> {
    pub fn bytes(&self) -> Option<i64> {
        match *self {
            Self::Conversion { bytes, .. } => bytes,
            Self::Lookup { bytes }
            | Self::Permutation { bytes }
            | Self::Inherent { bytes }
            | Self::Factors { bytes } => Some(bytes),
        }
    }
}

/// Shared memory holds elements in whole bytes.
pub fn staged_bytes(element: Element) -> i64 {
    element.bits().div_ceil(8).into()
}

pub fn whole_lines(bytes: i64) -> i64 {
    (bytes as u64).next_multiple_of(BUFFER_ALIGNMENT as u64) as i64
}

/// The exchanges that `op` makes when it works in the layout `frame`, in order.
pub fn exchanges<'m>(
    op: Op<'m>,
    rule: &Rule<'m>,
    frame: &Layout,
    layout_of: impl Fn(Value<'m>) -> Layout,
    intervals: &Intervals<'m>,
) -> Vec<Exchange<'m>> {
    let plain = |value: Value<'m>| Staging::plain(&layout_of(value), staged_bytes(value.element())).bytes;
    let moved = |of: Value<'m>, mapping: Mapping| {
        let from = of.ty().is_vector().then(|| layout_of(of))?;
        let bytes = match Plan::between(&from, frame, &mapping) {
            Plan::WithinLanes(_) => return None,
            Plan::Shuffle(_) => None,
            Plan::ThroughShared => Some(Staging::between(&from, frame, &mapping, staged_bytes(of.element())).bytes),
        };
        Some(Exchange::Conversion { of, bytes })
    };
    // Narrow elements may be summed in 32 bits.
    let inherent = |from: &Layout, to: &Layout, mapping: &Mapping, value: Value<'m>| {
        let bytes = || Staging::between(from, to, mapping, staged_bytes(value.element()).max(4)).bytes;
        (Plan::between(from, to, mapping) == Plan::ThroughShared).then(|| Exchange::Inherent { bytes: bytes() })
    };
    let gather = |layout: &Layout, crossed: i64, value: Value<'m>| {
        let (spread, gathered) = across_warps(layout, crossed)?;
        inherent(&spread, &gathered, &Mapping::identity(spread.shape().len()), value)
    };
    let rank = frame.shape().len();
    match Kind::of(op) {
        Kind::Convert(convert) if convert.from_owners() => {
            let crosses_warps = frame.copy_mask() >> Layout::WARP_BITS != 0;
            crosses_warps.then(|| Exchange::Inherent { bytes: plain(convert.value()) }).into_iter().collect()
        }
        Kind::Convert(convert) => Vec::from_iter(moved(convert.value(), Mapping::identity(rank))),
        Kind::Take(take) => match take_plan(take, &layout_of(take.source()), frame) {
            None => vec![Exchange::Lookup { bytes: plain(take.source()) }],
            Some(Plan::ThroughShared) => vec![Exchange::Permutation { bytes: plain(take.source()) }],
            Some(_) => Vec::new(),
        },
        Kind::BitonicSort(sort) => {
            let network = network_of(sort, Layout::WARPGROUP_BITS);
            let bytes = |word: Value<'m>| Staging::plain(&network.columns(), staged_bytes(word.element())).bytes;
            let words = network.stages.iter().filter(|stage| stage.crosses_warps()).flat_map(|_| sort.words());
            words.map(|word| Exchange::Inherent { bytes: bytes(word) }).collect()
        }
        Kind::Concat(concat) => {
            let mut corner = vec![0; rank];
            let part = |part: Value<'m>| {
                let exchange = moved(part, overlay_mapping(&corner, rank));
                corner[concat.axis()] += part.shape()[concat.axis()];
                exchange
            };
            concat.parts().into_iter().filter_map(part).collect()
        }
        Kind::Upstream(Upstream::Insert | Upstream::InsertSlice) => {
            let (part, corner) = (op.operand(0), slice_offsets(op, rank));
            Vec::from_iter(moved(part, overlay_mapping(&corner[rank - part.shape().len()..], rank)))
        }
        Kind::Upstream(
            Upstream::Broadcast
            | Upstream::ShapeCast
            | Upstream::Transpose
            | Upstream::ExtractSlice
            | Upstream::Extract,
        ) => {
            let mut dynamic = op.operands().into_iter().skip(1).map(|at| intervals.get(at).constant());
            let position = op.attribute("static_position").and_then(|position| position.as_integers());
            let known = |at| if at == i64::MIN { dynamic.next().flatten() } else { Some(at) };
            match position.unwrap_or_default().into_iter().map(known).collect::<Option<Vec<_>>>() {
                Some(position) => Vec::from_iter(moved(op.operand(0), extract_mapping(op, rule, &position))),
                None => vec![Exchange::Lookup { bytes: plain(op.operand(0)) }],
            }
        }
        Kind::Upstream(Upstream::Contract) => {
            vec![Exchange::Factors { bytes: whole_lines(plain(op.operand(0))) + plain(op.operand(1)) }]
        }
        kind @ (Kind::Reduce(_) | Kind::Upstream(Upstream::Reduction | Upstream::MultiReduction)) => {
            let (axes, count) =
                (reduced_axes(op), if matches!(kind, Kind::Reduce(_)) { op.operand_count() } else { 1 });
            let result = rule.outputs[0].apply(frame, &op.result(0).shape()).expect("a reduction has a layout");
            let crossed = frame.lane_mask(|bit| bit.is_some_and(|bit| axes.contains(&bit.dim)));
            op.operands().into_iter().take(count).filter_map(|value| gather(&result, crossed, value)).collect()
        }
        kind @ (Kind::Scan(_) | Kind::Upstream(Upstream::Scan)) => {
            let (dim, registers, has_combiner) =
                (reduced_axes(op)[0], frame.registers(), matches!(kind, Kind::Scan(_)));
            let (along, sources) =
                (registers.along(dim), if has_combiner { op.operands() } else { vec![op.operand(0)] });
            let level = |(weight, source): (i64, Value<'m>)| {
                let bit = frame.bits().iter().position(|&bit| bit == Some(LaneBit { dim, weight }))?;
                let totals = along.chunk_by(|a, b| a / weight == b / weight).count() * registers.count() / along.len();
                gather(&scan_totals(frame, dim, weight, totals), 1 << bit, source)
            };
            let last = (!has_combiner && op.result(1).is_used()).then(|| {
                let reduced = rule.outputs[1].apply(frame, &op.result(1).shape()).expect("a scan has a layout");
                inherent(frame, &reduced, &last_along(frame, dim), sources[0])
            });
            let levels = frame.weights(dim).into_iter().flat_map(|weight| sources.iter().map(move |&it| (weight, it)));
            levels.filter_map(level).chain(last.flatten()).collect()
        }
        _ => Vec::new(),
    }
}

/// How `take` moves its elements, if its positions are known.
pub fn take_plan(take: Take<'_>, from: &Layout, to: &Layout) -> Option<Plan> {
    Some(Plan::taking(from, to, take.dim(), &known_elements(take.positions())?))
}

/// Where each element of the result comes from, for an op that only moves or copies the elements of its operand.
/// `position` is that of a `vector.extract`.
pub fn extract_mapping<'m>(op: Op<'m>, rule: &Rule<'m>, position: &[i64]) -> Mapping {
    let mut offsets = slice_offsets(op, op.operand(0).shape().len());
    offsets[..position.len()].copy_from_slice(position);
    match rule.inputs.first() {
        Some((_, Relation::Moved(place))) => {
            let axis = |(dim, &offset)| Axis { from: place.iter().position(|&place| place == Some(dim)), offset };
            Mapping::Axes(offsets.iter().enumerate().map(axis).collect())
        }
        Some(_) => Mapping::Flat,
        None => Mapping::identity(0),
    }
}

/// The mapping that inserts a part at `corner`, in the last dimensions of a tile of this rank.
pub fn overlay_mapping(corner: &[i64], rank: usize) -> Mapping {
    Mapping::Axes((rank - corner.len()..).zip(corner).map(|(dim, at)| Axis { from: Some(dim), offset: -at }).collect())
}

/// The mapping that takes the last elements along `dim`.
pub fn last_along(frame: &Layout, dim: usize) -> Mapping {
    let axis = |d: usize| match d == dim {
        true => Axis { from: None, offset: frame.shape()[dim] - 1 },
        false => Axis { from: Some(d - usize::from(d > dim)), offset: 0 },
    };
    Mapping::Axes((0..frame.shape().len()).map(axis).collect())
}

/// `layout` with one more dimension for the warps that differ in the `crossed` bits: first in the lanes, and then in the
/// registers. `None` if those bits cross no warps.
pub fn across_warps(layout: &Layout, crossed: i64) -> Option<(Layout, Layout)> {
    let warp_bits: Vec<_> = (Layout::WARP_BITS..layout.bits().len()).filter(|bit| crossed >> bit & 1 == 1).collect();
    let (dim, warps) = (layout.shape().len(), Some(1 << warp_bits.len()).filter(|&warps| warps > 1)?);
    let gathered = layout.moved(&[layout.shape(), &[warps]].concat(), Some);
    let mut bits = gathered.bits().to_vec();
    warp_bits.iter().enumerate().for_each(|(i, &bit)| bits[bit] = Some(LaneBit { dim, weight: 1 << i }));
    Some((Layout::new(gathered.shape(), &bits).expect("the new dimension is fresh"), gathered))
}

/// The `count` totals that each lane of a scan has when it comes to the lane bit of this weight. Lanes that differ only
/// in the bits crossed so far have the same totals, and the others are numbered densely.
pub fn scan_totals(frame: &Layout, dim: usize, weight: i64, count: usize) -> Layout {
    let mut distinct = 1;
    let renumber = |old: &Option<LaneBit>| {
        old.filter(|old| old.dim != dim || old.weight > weight).map(|_| {
            distinct *= 2;
            LaneBit { dim: 0, weight: distinct / 2 }
        })
    };
    let bits: Vec<_> = frame.bits().iter().map(renumber).collect();
    Layout::new(&[distinct, count as i64], &bits).expect("dense bits")
}
