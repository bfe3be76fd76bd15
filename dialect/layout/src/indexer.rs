//! A view of a root, in the root's own coordinates.

/// Element `j` of the view is element `start + sum(j[d] * dims[d].step along dims[d].axis)` of the root.
///
/// `x[1::2][2::3]` of 1000 elements has start 5, step 6 and extent 166. Starts and steps wrap at 64 bits, which is
/// exact for every element inside; whether an element is inside is computed without wrapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Indexer<I> {
    /// One for each axis of the root.
    pub start: Vec<I>,
    pub dims: Vec<Dim<I>>,
    /// Whether the positions of the dropped dimensions are inside. If not, no element is.
    pub present: I,
    /// For the message of a fault: an element that is outside, if any is.
    pub outside: Witness<I>,
    pub misplaced: Misplaced<I>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim<I> {
    /// Several dimensions may run along one axis of the root.
    pub axis: usize,
    pub extent: I,
    pub step: I,
    /// Positions from `first` up to `end` are inside. Neither is negative, nor above the extent unless gathered.
    pub first: I,
    pub end: I,
    /// In a gathered dimension, a vector: `positions[j]` stands in for `j`, in the address and in the range.
    pub positions: Option<I>,
}

/// A position, and the extent that it exceeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Witness<I> {
    pub index: I,
    pub extent: I,
    /// The [code](mgpu_artifact::FaultDimension::code) of the dimension that has this extent.
    pub dimension: I,
}

/// A link of the chain that makes every access out of bounds, even with `fill` or `clip`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Misplaced<I> {
    pub is: I,
    pub witness: Witness<I>,
    /// The extent of the tile that starts past its ref; zero for a reshape whose inside is no box.
    pub tile: I,
}

impl<I: Copy> Indexer<I> {
    /// An indexer that has dropped nothing and misplaced nothing.
    pub fn new(start: Vec<I>, dims: Vec<Dim<I>>, constant: impl Fn(i64) -> I) -> Self {
        let (zero, one) = (constant(0), constant(1));
        let witness = Witness { index: zero, extent: zero, dimension: zero };
        Self { start, dims, present: one, outside: witness, misplaced: Misplaced { is: zero, witness, tile: zero } }
    }

    /// Replaces every value, in a fixed order. `convert` is told which values are conditions.
    pub fn map<J>(&self, mut convert: impl FnMut(I, bool) -> J) -> Indexer<J> {
        let witness = |w: Witness<I>, convert: &mut dyn FnMut(I, bool) -> J| Witness {
            index: convert(w.index, false),
            extent: convert(w.extent, false),
            dimension: convert(w.dimension, false),
        };
        let start = self.start.iter().map(|&start| convert(start, false)).collect();
        let dims = self.dims.iter().map(|dim| Dim {
            axis: dim.axis,
            extent: convert(dim.extent, false),
            step: convert(dim.step, false),
            first: convert(dim.first, false),
            end: convert(dim.end, false),
            positions: dim.positions.map(|positions| convert(positions, false)),
        });
        let dims = dims.collect();
        let present = convert(self.present, true);
        let outside = witness(self.outside, &mut convert);
        let misplaced = Misplaced {
            is: convert(self.misplaced.is, true),
            witness: witness(self.misplaced.witness, &mut convert),
            tile: convert(self.misplaced.tile, false),
        };
        Indexer { start, dims, present, outside, misplaced }
    }
}
