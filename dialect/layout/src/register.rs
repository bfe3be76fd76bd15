//! Which lane and register holds each element of a tile.

use crate::Arithmetic;

/// What one bit of the lane number does: setting it moves `weight` elements along `dim`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LaneBit {
    pub dim: usize,
    pub weight: i64,
}

/// A shape, and the meaning of each bit of the lane number. Registers fill the gaps, in row-major order.
///
/// 64x96 floats, four to an access: bits 0 to 2 move 4, 8 and 16 columns, and bits 3 to 6 move 1, 2, 4 and 8 rows.
/// Lane 0 then holds columns 0-3, 32-35 and 64-67 of rows 0, 16, 32 and 48: 48 registers, and no padding.
///
/// A bit that is `None` makes copies; the lane in which all such bits are zero owns the element. A slot whose
/// coordinate lies past the shape is padding, and holds some value. Lane code is the layout without any bits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    shape: Vec<i64>,
    bits: Vec<Option<LaneBit>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayoutError {
    #[error("it is not a layout for vectors")]
    NotForVectors,
    #[error("it needs a multiple of {multiple} elements, and there are {count}")]
    Count { count: i64, multiple: i64 },
    #[error("it needs rank 2, with a multiple of 64 rows and a multiple of 8 columns")]
    NotWgmma,
    #[error("it names dimension {0}, which the vector lacks")]
    NoSuchDim(usize),
    #[error("along dimension {0}, each distance must be positive and an even multiple of the next smaller one")]
    Overlap(usize),
}

/// The row-major position of a coordinate.
pub fn flatten<A: Arithmetic>(a: &A, shape: &[i64], coordinate: &[A::Int]) -> A::Int {
    shape.iter().zip(coordinate).fold(0.into(), |flat, (&extent, &c)| a.add(a.mul(flat, extent), c))
}

/// The coordinate of a row-major position. One past the end shows in the first dimension.
pub fn unflatten<A: Arithmetic>(a: &A, shape: &[i64], mut flat: A::Int) -> Vec<A::Int> {
    let mut coordinate = vec![0.into(); shape.len()];
    for (dim, &extent) in shape.iter().enumerate().rev() {
        coordinate[dim] = if dim == 0 { flat } else { a.rem(flat, extent) };
        flat = if dim == 0 { flat } else { a.div(flat, extent) };
    }
    coordinate
}

impl Layout {
    pub const WARP_BITS: usize = 5;
    pub const WARPGROUP_BITS: usize = 7;
    const MAX_WEIGHT: i64 = 1 << 24;

    pub fn new(shape: &[i64], bits: &[Option<LaneBit>]) -> Result<Self, LayoutError> {
        let layout = Self { shape: shape.to_vec(), bits: bits.to_vec() };
        for &LaneBit { dim, weight } in bits.iter().flatten() {
            if dim >= shape.len() {
                return Err(LayoutError::NoSuchDim(dim));
            }
            if !(1..=Self::MAX_WEIGHT).contains(&weight) {
                return Err(LayoutError::Overlap(dim));
            }
        }
        match (0..shape.len()).find(|&dim| layout.weights(dim).windows(2).any(|w| w[1] % (2 * w[0]) != 0)) {
            Some(dim) => Err(LayoutError::Overlap(dim)),
            None => Ok(layout),
        }
    }

    /// Every lane holds every element.
    pub fn replicated(shape: &[i64], lane_bits: usize) -> Self {
        Self { shape: shape.to_vec(), bits: vec![None; lane_bits] }
    }

    /// `#mgpu.strided<run>`, over a flat vector.
    pub fn strided(count: i64, run: i64) -> Result<Self, LayoutError> {
        let multiple = run.saturating_mul(1 << Self::WARPGROUP_BITS);
        if count % multiple != 0 {
            return Err(LayoutError::Count { count, multiple });
        }
        let bits: Vec<_> = (0..Self::WARPGROUP_BITS).map(|bit| Some(LaneBit { dim: 0, weight: run << bit })).collect();
        Self::new(&[count], &bits)
    }

    /// `#mgpu.wgmma`: the accumulator of the tensor cores.
    pub fn wgmma(shape: &[i64]) -> Result<Self, LayoutError> {
        if !matches!(shape, [rows, columns] if rows % 64 == 0 && columns % 8 == 0) {
            return Err(LayoutError::NotWgmma);
        }
        let bits = [(1, 2), (1, 4), (0, 1), (0, 2), (0, 4), (0, 16), (0, 32)];
        Self::new(shape, &bits.map(|(dim, weight)| Some(LaneBit { dim, weight })))
    }

    /// Of the left operand of the tensor cores, whose lanes hold a word at a time.
    pub fn wgmma_operand(shape: &[i64], element_bits: i64) -> Self {
        let per_word = 32 / element_bits;
        let bits = [(1, per_word), (1, 2 * per_word), (0, 1), (0, 2), (0, 4), (0, 16), (0, 32)];
        Self { shape: shape.to_vec(), bits: bits.map(|(dim, weight)| Some(LaneBit { dim, weight })).to_vec() }
    }

    /// The offsets of `#mgpu.wgmma`'s registers in the hardware's order, which is not row-major.
    pub fn wgmma_order(rows: i64, columns: i64) -> impl Iterator<Item = [i64; 2]> {
        let per_block = columns / 2;
        (0..rows / 64 * per_block).map(move |r| [r / per_block * 64 + r / 2 % 2 * 8, r % per_block / 4 * 8 + r % 2])
    }

    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    pub fn bits(&self) -> &[Option<LaneBit>] {
        &self.bits
    }

    pub fn lanes(&self) -> i64 {
        1 << self.bits.len()
    }

    /// The weights of the lane bits along `dim`, ascending.
    pub fn weights(&self, dim: usize) -> Vec<i64> {
        let mut weights: Vec<_> =
            self.bits.iter().flatten().filter(|bit| bit.dim == dim).map(|bit| bit.weight).collect();
        weights.sort_unstable();
        weights
    }

    /// The lane bits that satisfy `chosen`, as a mask of the lane number.
    pub fn lane_mask(&self, chosen: impl Fn(Option<LaneBit>) -> bool) -> i64 {
        self.bits.iter().enumerate().filter(|&(_, &bit)| chosen(bit)).map(|(i, _)| 1 << i).sum()
    }

    /// The lane bits that only make copies.
    pub fn copy_mask(&self) -> i64 {
        self.lane_mask(|bit| bit.is_none())
    }

    /// The registers of each lane, counted without listing them.
    pub fn register_count(&self) -> i64 {
        let along = |dim: usize| held_below(&self.weights(dim), self.shape[dim]);
        (0..self.shape.len()).map(along).fold(1, i64::saturating_mul)
    }

    pub fn registers(&self) -> Registers {
        let along = |dim: usize| {
            let weights = self.weights(dim);
            (0..self.shape[dim]).filter(|c| weights.iter().all(|w| c / w % 2 == 0)).collect()
        };
        Registers { along: (0..self.shape.len()).map(along).collect() }
    }

    /// How many neighbours along `dim` a lane holds, at least, in runs that start at multiples of that number.
    pub fn run(&self, dim: usize) -> i64 {
        let extent = self.shape[dim];
        self.weights(dim).first().filter(|&&weight| weight < extent).copied().unwrap_or(extent)
    }

    /// The largest offset of any lane along `dim`.
    pub fn lane_span(&self, dim: usize) -> i64 {
        self.weights(dim).into_iter().sum()
    }

    /// The coordinate of register 0 of `lane`. That of another register is this plus the register's offset.
    pub fn lane_origin<A: Arithmetic>(&self, a: &A, lane: A::Int) -> Vec<A::Int> {
        let mut origin = vec![0.into(); self.shape.len()];
        for (first, count, LaneBit { dim, weight }) in self.fields() {
            let field = a.and(a.shr(lane, first), (1 << count) - 1);
            origin[dim] = a.add(origin[dim], a.mul(field, weight));
        }
        origin
    }

    /// The owner of the element at `coordinate`, and the offset of its register there.
    pub fn locate<A: Arithmetic>(&self, a: &A, coordinate: &[A::Int]) -> (A::Int, Vec<A::Int>) {
        let (mut lane, mut offset) = (0.into(), coordinate.to_vec());
        for (first, count, LaneBit { dim, weight }) in self.fields() {
            let field = a.and(a.div(coordinate[dim], weight), (1 << count) - 1);
            lane = a.or(lane, a.shl(field, first));
            offset[dim] = a.sub(offset[dim], a.mul(field, weight));
        }
        (lane, offset)
    }

    /// Runs of lane bits that count along one dimension: the first bit, their number, and what the first does.
    fn fields(&self) -> Vec<(i64, i64, LaneBit)> {
        let mut fields: Vec<(i64, i64, LaneBit)> = Vec::new();
        for (i, bit) in self.bits.iter().enumerate().filter_map(|(i, bit)| Some((i as i64, (*bit)?))) {
            match fields.last_mut() {
                Some((first, n, low)) if *first + *n == i && low.dim == bit.dim && low.weight << *n == bit.weight => {
                    *n += 1
                }
                _ => fields.push((i, 1, bit)),
            }
        }
        fields
    }

    /// The same lane bits over another shape. `place` gives each dimension's new position; where it gives none, the
    /// bits along that dimension make copies.
    pub fn moved(&self, shape: &[i64], place: impl Fn(usize) -> Option<usize>) -> Self {
        let moved = |bit: &Option<LaneBit>| bit.and_then(|bit| Some(LaneBit { dim: place(bit.dim)?, ..bit }));
        Self { shape: shape.to_vec(), bits: self.bits.iter().map(moved).collect() }
    }

    /// The layout over `shape` in which each lane holds the same row-major positions, if there is one.
    pub fn reshaped(&self, shape: &[i64]) -> Option<Self> {
        let inner = |shape: &[i64], dim: usize| shape[dim + 1..].iter().product::<i64>();
        let outermost = |shape: &[i64], dim: usize| shape[..dim].iter().all(|&extent| extent == 1);
        // A dimension that keeps its extent and its place in the order keeps its bits, padded or not.
        let kept = |dim: usize| {
            (0..shape.len()).find(|&d| shape[d] == self.shape[dim] && inner(shape, d) == inner(&self.shape, dim))
        };
        let moved = |LaneBit { dim, weight }: LaneBit| {
            if let Some(dim) = kept(dim) {
                return Some(LaneBit { dim, weight });
            }
            let exact =
                |shape: &[i64], dim: usize, weight: i64| outermost(shape, dim) || shape[dim] % (2 * weight) == 0;
            let flat = weight * inner(&self.shape, dim);
            let to = (0..shape.len()).find(|&d| shape[d] > 1 && inner(shape, d) <= flat)?;
            let to_weight = flat / inner(shape, to);
            (exact(&self.shape, dim, weight) && flat % inner(shape, to) == 0 && exact(shape, to, to_weight))
                .then_some(LaneBit { dim: to, weight: to_weight })
        };
        let bits = self.bits.iter().map(|bit| bit.map_or(Some(None), |bit| moved(bit).map(Some)));
        Self::new(shape, &bits.collect::<Option<Vec<_>>>()?).ok()
    }

    /// Spreads the lanes for accesses along `order[0]`, `run` elements at a time, with the least padding that still
    /// keeps `segment` neighbouring elements together. `order` lists all dimensions, the densest first.
    pub fn coalesced(shape: &[i64], order: &[usize], run: i64, segment: i64) -> Self {
        let Some(&dense) = order.first() else { return Self::replicated(shape, Self::WARPGROUP_BITS) };
        let mut next = vec![1; shape.len()];
        next[dense] = run;
        let mut bits: Vec<LaneBit> = Vec::new();
        let count = |bits: &[LaneBit]| {
            Self { shape: shape.to_vec(), bits: bits.iter().copied().map(Some).collect() }.register_count()
        };
        while bits.len() < Self::WARPGROUP_BITS {
            let bit = |dim: usize| LaneBit { dim, weight: next[dim] };
            let with = |dim: usize| count(&[bits.as_slice(), &[bit(dim)]].concat());
            let useful = |&dim: &usize| next[dim] < shape[dim];
            let exact = |&dim: &usize| shape[dim] % (2 * next[dim]) == 0;
            // Whole warps go to outer dimensions where they can, so that a row's reduction stays within one.
            let turn = usize::from(bits.len() >= Self::WARP_BITS);
            let preferred = || order.iter().cycle().skip(turn).take(order.len()).copied().filter(useful);
            let needed = Some(dense).filter(useful).filter(|_| next[dense] < segment && turn == 0);
            let Some(dim) = needed.or_else(|| preferred().find(exact)).or_else(|| preferred().min_by_key(|&d| with(d)))
            else {
                break;
            };
            bits.push(bit(dim));
            next[dim] *= 2;
        }
        let rank = |bit: &LaneBit| order.iter().position(|&dim| dim == bit.dim);
        bits.sort_by_key(|bit| (rank(bit), bit.weight));
        let mut bits: Vec<_> = bits.into_iter().map(Some).collect();
        bits.resize(Self::WARPGROUP_BITS, None);
        Self { shape: shape.to_vec(), bits }
    }

    /// The layout of a tile that nothing else decides: the longest runs that cost no more registers.
    pub fn default_for(shape: &[i64]) -> Self {
        let order: Vec<_> = (0..shape.len()).rev().collect();
        let runs = [4, 2, 1].into_iter().filter(|&run| shape.last().is_none_or(|extent| extent % run == 0));
        let layouts = runs.map(|run| Self::coalesced(shape, &order, run, 1));
        layouts.min_by_key(Self::register_count).expect("a run of one always fits")
    }
}

/// How many positions below `extent` belong to lane 0, given the ascending weights of the lane bits.
fn held_below(weights: &[i64], extent: i64) -> i64 {
    // Without this, the calls double with each weight.
    if extent == 0 {
        return 0;
    }
    let Some((&top, lower)) = weights.split_last() else { return extent };
    extent / (2 * top) * held_below(lower, top) + held_below(lower, (extent % (2 * top)).min(top))
}

/// The registers of a layout: all combinations of one offset along each dimension, in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registers {
    along: Vec<Vec<i64>>,
}

impl Registers {
    pub fn count(&self) -> usize {
        self.along.iter().map(Vec::len).product()
    }

    /// Ascending.
    pub fn along(&self, dim: usize) -> &[i64] {
        &self.along[dim]
    }

    pub fn offset(&self, mut register: usize) -> Vec<i64> {
        let mut offset = vec![0; self.along.len()];
        for (dim, along) in self.along.iter().enumerate().rev() {
            offset[dim] = along[register % along.len()];
            register /= along.len();
        }
        offset
    }

    pub fn offsets(&self) -> impl Iterator<Item = Vec<i64>> {
        (0..self.count()).map(|register| self.offset(register))
    }

    /// The registers of each line along `dim`, in order.
    pub fn lines(&self, dim: usize) -> Vec<Vec<usize>> {
        let (length, step) = (self.along[dim].len(), self.along[dim + 1..].iter().map(Vec::len).product::<usize>());
        let starts = (0..self.count()).filter(|register| register / step % length == 0);
        starts.map(|start| (0..length).map(|i| start + i * step).collect()).collect()
    }

    /// The register at an offset.
    pub fn find(&self, offset: &[i64]) -> Option<usize> {
        let digit = |register, (along, c): (&Vec<i64>, _)| Some(register * along.len() + along.binary_search(c).ok()?);
        self.along.iter().zip(offset).try_fold(0, digit)
    }
}
