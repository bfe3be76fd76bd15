//! The layout rule of each op: it works in one layout, its *frame*, and those of its vectors follow from that.
//!
//! Invariant: inference chooses frames, and `insert-conversions` converts operands to suit. So a frame decides only
//! speed, and never a result.
//!
//! ```mlir
//! %s = arith.addf %a, %b              // all three have the frame's layout
//! %t = vector.transpose %s, [1, 0]    // the layouts of %s and %t differ by an exchange of dimensions
//! ```

use mgpu_dialect::{
    Function,
    attributes::{LayoutName, read},
    ir::{Op, Value},
    ops::{BitonicSort, Kind, LAYOUT, Upstream},
};
use mgpu_layout::{LaneBit, Layout, SortingNetwork};
use rustc_hash::FxHashMap;

use super::{MergedView, known_elements};

/// How the layout of one vector follows from the frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Relation {
    Same,
    /// Frame dimension `d` is the vector's dimension `place[d]`, if it has one.
    Moved(Vec<Option<usize>>),
    /// The same row-major positions.
    Reshaped,
    /// Each element of the frame is this many along the last dimension.
    Split(i64),
    /// This layout, whatever the frame. `None` where the layout cannot be put in terms of the vector's shape.
    Fixed(Option<Layout>),
}

impl Relation {
    pub fn apply(&self, frame: &Layout, shape: &[i64]) -> Option<Layout> {
        match self {
            Self::Same => Some(frame.clone()),
            Self::Moved(place) => Some(frame.moved(shape, |dim| place[dim])),
            Self::Reshaped => frame.reshaped(shape),
            Self::Split(parts) => scale_last(frame, shape, |weight| Some(weight * parts)),
            Self::Fixed(layout) => layout.clone(),
        }
    }

    /// As [`Self::invert`], but a layout that uses all lanes also gives a frame with more dimensions, which go to registers.
    pub fn widen(&self, layout: &Layout, frame: &[i64]) -> Option<Layout> {
        match self {
            Self::Moved(place) if layout.copy_mask() == 0 => {
                Some(layout.moved(frame, |dim| place.iter().position(|&place| place == Some(dim))))
            }
            _ => self.invert(layout, frame),
        }
    }

    /// The frame from which `layout` follows, if `layout` determines it.
    pub fn invert(&self, layout: &Layout, frame: &[i64]) -> Option<Layout> {
        match self {
            Self::Same => Some(layout.clone()),
            Self::Moved(place) => {
                let decided = place.iter().zip(frame).all(|(place, &extent)| place.is_some() || extent == 1);
                decided.then(|| layout.moved(frame, |dim| place.iter().position(|&place| place == Some(dim))))
            }
            Self::Reshaped => layout.reshaped(frame),
            Self::Split(parts) => scale_last(layout, frame, |weight| (weight % parts == 0).then_some(weight / parts)),
            Self::Fixed(_) => None,
        }
    }
}

fn scale_last(layout: &Layout, shape: &[i64], scale: impl Fn(i64) -> Option<i64>) -> Option<Layout> {
    let scaled = |bit: &Option<LaneBit>| match *bit {
        Some(bit) if bit.dim + 1 == shape.len() => Some(Some(LaneBit { weight: scale(bit.weight)?, ..bit })),
        other => Some(other),
    };
    Layout::new(shape, &layout.bits().iter().map(scaled).collect::<Option<Vec<_>>>()?).ok()
}

#[derive(Clone, Debug)]
pub struct Rule<'m> {
    /// The shape of the frame.
    pub shape: Vec<i64>,
    pub inputs: Vec<(Value<'m>, Relation)>,
    /// One for each result.
    pub outputs: Vec<Relation>,
}

/// The dimensions that a reduction or scan runs along.
pub fn reduced_axes(op: Op<'_>) -> Vec<usize> {
    let attribute = |name| op.attribute(name).expect("a verified attribute");
    let axes = match Kind::of(op) {
        Kind::Reduce(reduce) => return vec![reduce.axis()],
        Kind::Scan(scan) => return vec![scan.axis()],
        Kind::Upstream(Upstream::Reduction) => (0..op.operand(0).shape().len() as i64).collect(),
        Kind::Upstream(Upstream::MultiReduction) => attribute("reduction_dims").as_integers().unwrap_or_default(),
        Kind::Upstream(Upstream::Scan) => Vec::from_iter(attribute("reduction_dim").as_integer()),
        _ => Vec::new(),
    };
    axes.into_iter().map(|axis| axis as usize).collect()
}

pub fn network_of(sort: BitonicSort<'_>, lane_bits: usize) -> SortingNetwork {
    SortingNetwork::new(&sort.0.operand(0).shape(), sort.axis(), sort.0.result(0).shape()[sort.axis()], lane_bits)
}

/// The `offsets` of a strided slice, one for each of `rank` dimensions.
pub fn slice_offsets(op: Op<'_>, rank: usize) -> Vec<i64> {
    let mut offsets = op.attribute("offsets").and_then(|offsets| offsets.as_integers()).unwrap_or_default();
    offsets.resize(rank, 0);
    offsets
}

/// A vector whose dimensions are the frame's last ones.
fn trailing(frame: &[i64], vector: Value<'_>, broadcasts: bool) -> Relation {
    let shape = vector.shape();
    let place =
        |dim: usize| (dim + shape.len()).checked_sub(frame.len()).filter(|&d| !broadcasts || shape[d] == frame[dim]);
    Relation::Moved((0..frame.len()).map(place).collect())
}

fn without(rank: usize, axes: &[usize]) -> Relation {
    let place = |dim| (!axes.contains(&dim)).then(|| dim - axes.iter().filter(|&&axis| axis < dim).count());
    Relation::Moved((0..rank).map(place).collect())
}

fn fixed(name: &LayoutName, vector: Value<'_>) -> Relation {
    Relation::Fixed(name.resolve(&vector.shape()).ok().and_then(|layout| layout.reshaped(&vector.shape())))
}

impl<'m> Rule<'m> {
    /// The rule of an op without control flow. One on scalars has a frame of rank 0.
    pub fn of(op: Op<'m>) -> Self {
        let (operands, results) = (op.operands(), op.results());
        let shape_of = |values: &[Value<'m>]| values.iter().find(|v| v.ty().is_vector()).map(|v| v.shape());
        let rule = |shape: Vec<i64>, input: &dyn Fn(usize) -> Relation, output: &dyn Fn(usize) -> Relation| {
            let vectors = operands.iter().enumerate().filter(|(_, operand)| operand.ty().is_vector());
            let inputs = vectors.map(|(i, &operand)| (operand, input(i))).collect();
            Self { shape, inputs, outputs: (0..results.len()).map(output).collect() }
        };
        let same = |_| Relation::Same;
        let result_shape = shape_of(&results).unwrap_or_default();
        let into_result = |input: &dyn Fn(usize) -> Relation| rule(result_shape.clone(), input, &same);
        let kind = Kind::of(op);
        match kind {
            Kind::Load(_) | Kind::Store(_) | Kind::Atomic(_) | Kind::LaneCopy(_) => {
                let views: Vec<_> =
                    operands.iter().filter(|v| v.ty().is_memref()).map(|&v| MergedView::of(v)).collect();
                let rank = views[0].shape.len();
                let mut rule = rule(views[0].shape.clone(), &same, &same);
                let along = |(d, positions)| {
                    (positions, Relation::Moved((0..rank).map(|dim| (dim == d).then_some(0)).collect()))
                };
                rule.inputs.extend(views.iter().flat_map(MergedView::gathers).map(along));
                rule
            }
            Kind::Reduce(_) | Kind::Upstream(Upstream::Reduction | Upstream::MultiReduction | Upstream::Scan) => {
                let shape = operands[0].shape();
                let reduced = without(shape.len(), &reduced_axes(op));
                let whole_if = |whole: bool| if whole { Relation::Same } else { reduced.clone() };
                let scans = kind == Kind::Upstream(Upstream::Scan);
                rule(shape, &|i| whole_if(i == 0 || matches!(kind, Kind::Reduce(_))), &|i| whole_if(scans && i == 0))
            }
            Kind::Upstream(Upstream::Broadcast) => into_result(&|_| trailing(&result_shape, operands[0], true)),
            Kind::Upstream(Upstream::ShapeCast) => into_result(&|_| Relation::Reshaped),
            Kind::Upstream(Upstream::Transpose) => {
                let order = op.attribute("permutation").and_then(|order| order.as_integers()).unwrap_or_default();
                into_result(&|_| Relation::Moved(order.iter().map(|&dim| Some(dim as usize)).collect()))
            }
            Kind::Upstream(Upstream::Extract) => {
                let dropped = operands[0].shape().len() - result_shape.len();
                into_result(&|_| Relation::Moved((0..result_shape.len()).map(|dim| Some(dim + dropped)).collect()))
            }
            Kind::Concat(_) | Kind::Upstream(Upstream::ExtractSlice | Upstream::Insert | Upstream::InsertSlice) => {
                into_result(&|i| trailing(&result_shape, operands[i], false))
            }
            Kind::Upstream(Upstream::Bitcast) => {
                let (from, to) = (i64::from(operands[0].element().bits()), i64::from(results[0].element().bits()));
                match from <= to {
                    true => into_result(&|_| Relation::Split(to / from)),
                    false => rule(operands[0].shape(), &same, &|_| Relation::Split(from / to)),
                }
            }
            Kind::Convert(_) => into_result(&|_| Relation::Fixed(None)),
            Kind::Take(take) => {
                // With the lane bits of its source, a permutation within lines stays in the warps that hold them.
                let permutes = result_shape[take.dim()] <= take.source().shape()[take.dim()]
                    && known_elements(take.positions()).is_some();
                let source =
                    if permutes { trailing(&result_shape, take.source(), false) } else { Relation::Fixed(None) };
                into_result(&|i| if i == 0 { source.clone() } else { Relation::Same })
            }
            Kind::BitonicSort(sort) => {
                let SortingNetwork { input, output, .. } = network_of(sort, Layout::WARPGROUP_BITS);
                rule(Vec::new(), &|_| Relation::Fixed(Some(input.clone())), &|_| Relation::Fixed(Some(output.clone())))
            }
            Kind::Upstream(Upstream::Contract) => {
                into_result(&|i| if i < 2 { Relation::Fixed(None) } else { Relation::Same })
            }
            Kind::Upstream(Upstream::ToElements) => into_result(&|_| Relation::Fixed(None)),
            Kind::Pin(pin) => {
                rule(Vec::new(), &|_| fixed(&pin.layout(), pin.value()), &|_| fixed(&pin.layout(), pin.value()))
            }
            Kind::Wgmma(_) | Kind::WgmmaWait(_) => {
                let input = |i: usize| match kind {
                    Kind::Wgmma(_) if i == 0 => Relation::Fixed(Some(Layout::wgmma_operand(
                        &operands[0].shape(),
                        operands[0].element().bits().into(),
                    ))),
                    _ => fixed(&LayoutName::Wgmma, operands[i]),
                };
                rule(Vec::new(), &input, &|i| fixed(&LayoutName::Wgmma, results[i]))
            }
            Kind::Inline(inline) => {
                let (inputs, outputs) = (inline.arg_layouts(), inline.result_layouts());
                rule(Vec::new(), &|i| fixed(&inputs[i], operands[i]), &|i| fixed(&outputs[i], results[i]))
            }
            // A gather's positions take their layout from each access through the view.
            Kind::View(_) => Self { shape: Vec::new(), inputs: Vec::new(), outputs: vec![Relation::Same] },
            _ => rule(shape_of(&results).or(shape_of(&operands)).unwrap_or_default(), &same, &same),
        }
    }
}

/// The frame of an op of warpgroup code: the one that inference chose, or else the default.
pub fn chosen_layout(op: Op<'_>, shape: &[i64]) -> Layout {
    let named = read::<LayoutName>(op, LAYOUT).and_then(|name| name.resolve(shape).ok());
    named.filter(|layout| layout.shape() == shape).unwrap_or_else(|| Layout::default_for(shape))
}

/// The ops of a warpgroup kernel in program order, without the lane code within them.
pub fn warpgroup_ops(kernel: Function<'_>) -> Vec<Op<'_>> {
    let mut ops = kernel.body().descendants();
    ops.retain(|op| !op.ancestors().any(|outer| outer.name().starts_with("mgpu.")));
    ops
}

/// The vectors that follow from coordinates and scalars in a few steps, such as masks. They need no layout of their
/// own, since each user can derive them anew in its own.
pub struct Derived<'m> {
    steps: FxHashMap<Value<'m>, u32>,
}

impl<'m> Derived<'m> {
    const MAX_STEPS: u32 = 12;

    pub fn among(ops: &[Op<'m>]) -> Self {
        use Upstream::*;
        let mut steps = FxHashMap::default();
        for &op in ops.iter().filter(|op| op.result_count() == 1 && op.result(0).ty().is_vector()) {
            let cheap = match Kind::of(op) {
                Kind::Iota(_)
                | Kind::Upstream(Constant | Poison | Step | Broadcast | Transpose | ShapeCast | Select) => true,
                Kind::Upstream(Arith(arith)) => !arith.is_math(),
                _ => false,
            };
            let vectors = op.operands().into_iter().filter(|operand| operand.ty().is_vector());
            let total = vectors.map(|operand| steps.get(&operand)).sum::<Option<u32>>().map(|before| before + 1);
            steps.extend(total.filter(|&total| cheap && total <= Self::MAX_STEPS).map(|total| (op.result(0), total)));
        }
        Self { steps }
    }

    pub fn contains(&self, value: Value<'m>) -> bool {
        self.steps.contains_key(&value)
    }

    pub fn defines(&self, op: Op<'m>) -> bool {
        op.result_count() == 1 && self.contains(op.result(0))
    }
}
