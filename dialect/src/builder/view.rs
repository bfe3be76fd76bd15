//! Views of refs.

use super::{
    DYNAMIC, Operand, Ref, TileNumber, Value,
    reduce::projection,
    site::{Built, Draft, Shape, Site},
    types::{Data, known},
};
use crate::{
    Element,
    attributes::{DimKind, Dims},
    ir::RefType,
    ops::{Index, Reinterpret, Reshape, Stride},
};

/// What a view takes from one dimension: [`all`], [`at`], [`slice()`], [`tile`] or [`gather`].
///
/// Positions are integers of any width, read as signed. Negative ones do not wrap.
#[derive(Clone, Copy, Debug)]
pub struct Indexer<'b>(IndexerKind<'b>);

#[derive(Clone, Copy, Debug)]
enum IndexerKind<'b> {
    All,
    At(Operand<'b>),
    Slice { start: Operand<'b>, step: Operand<'b>, length: Operand<'b> },
    Tile(TileNumber<'b>, i64),
    Gather(Value<'b>),
}

/// The whole dimension.
pub fn all<'b>() -> Indexer<'b> {
    Indexer(IndexerKind::All)
}

/// One position. The dimension is dropped.
pub fn at<'b>(position: impl Into<Operand<'b>>) -> Indexer<'b> {
    Indexer(IndexerKind::At(position.into()))
}

/// `length` elements, of which number `j` is at `start + j * step`. The step may be negative or zero. The extent is
/// static where `length` is a Rust number.
pub fn slice<'b>(
    start: impl Into<Operand<'b>>,
    step: impl Into<Operand<'b>>,
    length: impl Into<Operand<'b>>,
) -> Indexer<'b> {
    Indexer(IndexerKind::Slice { start: start.into(), step: step.into(), length: length.into() })
}

/// The `extent` elements from `number * extent`. Any tile but the first must start within its ref, even in an access
/// that is padded or clipped.
pub fn tile(number: TileNumber<'_>, extent: i64) -> Indexer<'_> {
    Indexer(IndexerKind::Tile(number, extent))
}

/// The elements at `positions`, an integer vector of rank 1.
pub fn gather(positions: Value<'_>) -> Indexer<'_> {
    Indexer(IndexerKind::Gather(positions))
}

/// The extent and stride of a dimension, where they are static.
type Dimension = (Option<i64>, Option<i64>);

impl<'b> Site<'b> {
    pub fn check_tile(&self, extent: i64) -> Built<()> {
        if extent <= 0 {
            let message = format!("a tile has the shape {}; expected a static, positive extent", Shape(&[extent]));
            return self.refuse(message, "use `slice` for a length that is known only at run time");
        }
        Ok(())
    }

    /// Appends the operands of `entry`, and gives what it leaves of a dimension.
    fn entry(
        &self,
        entry: IndexerKind<'b>,
        (extent, stride): Dimension,
        operands: &mut Vec<Value<'b>>,
    ) -> Built<(DimKind, Option<Dimension>)> {
        Ok(match entry {
            IndexerKind::All => (DimKind::All, Some((extent, stride))),
            IndexerKind::At(position) => {
                operands.push(self.index(position)?);
                (DimKind::At, None)
            }
            IndexerKind::Slice { start, step, length } => {
                operands.extend([self.index(start)?, self.index(step)?]);
                match length.as_integer() {
                    None => operands.push(self.index(length)?),
                    Some(0..) => {}
                    Some(length) => {
                        let help = "go backwards with a negative step; `Ref::extent` gives a run-time length";
                        return self.refuse(format!("a slice's length is negative: {length}"), help);
                    }
                }
                let stride = stride.zip(step.as_integer()).and_then(|(stride, step)| stride.checked_mul(step));
                (DimKind::Slice, Some((length.as_integer(), stride.filter(|&stride| stride != DYNAMIC))))
            }
            IndexerKind::Tile(number, extent) => {
                self.check_tile(extent)?;
                operands.push(self.index(number.0.into())?);
                (DimKind::Tile, Some((Some(extent), stride)))
            }
            IndexerKind::Gather(positions) => {
                let count = self.positions(positions)?.count();
                operands.push(positions);
                (DimKind::Gather, Some((Some(count), None)))
            }
        })
    }
}

impl<'b> Ref<'b> {
    #[track_caller]
    fn derive(self, make: impl FnOnce(&Site<'b>, RefType) -> Built<Value<'b>>) -> Self {
        Self(self.builder().make(self.0.ty(), |site| make(site, site.ref_type(self)?)))
    }

    /// A view, by one indexer for each leading dimension; the rest are taken whole.
    ///
    /// A view may overhang. An element is inside if it lies within every view of its chain.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// # let b = Builder::new("k", Semantics::Warpgroup);
    /// let x = b.array(Element::F32, &[DYNAMIC, DYNAMIC, 8]);
    /// let reversed = slice(x.extent(1) - 1, -1, x.extent(1));
    /// let part = x.view([at(3), reversed]).view([tile(b.block_tile(Axis::X), 64)]);
    /// assert_eq!(part.shape(), [64, 8]);
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn view(self, indexers: impl IntoIterator<Item = Indexer<'b>>) -> Self {
        let mut indexers: Vec<_> = indexers.into_iter().collect();
        self.derive(|site, ty| {
            if indexers.len() > ty.rank() {
                let message =
                    format!("{} indexers are given for `{}`, of rank {}", indexers.len(), self.0.ty(), ty.rank());
                return site.refuse(message, "give at most one for each dimension");
            }
            indexers.resize(ty.rank(), all());
            let (mut operands, mut kinds, mut left) = (vec![self.0], Vec::new(), Vec::new());
            for (dim, Indexer(entry)) in indexers.into_iter().enumerate() {
                let (kind, dimension) = site.entry(entry, (ty.extents[dim], ty.strides[dim]), &mut operands)?;
                kinds.push(kind);
                left.extend(dimension);
            }
            let (extents, strides) = left.into_iter().unzip();
            let result = RefType { strides, ..RefType::strided(ty.element, ty.space, extents) };
            Ok(site.op(Index::NAME, operands).syntax("dims", Dims(kinds)).value(result))
        })
    }

    /// Permutes the dimensions: dimension `i` of the view is dimension `order[i]` of this ref.
    #[track_caller]
    pub fn transpose(self, order: &[usize]) -> Self {
        self.derive(|site, ty| {
            site.check_permutation(order, ty.rank())?;
            if order.is_sorted() {
                return Ok(self.0);
            }
            let (extents, strides) = order.iter().map(|&dim| (ty.extents[dim], ty.strides[dim])).unzip();
            let op = site.op("memref.transpose", [self.0]).spelt("permutation", projection(ty.rank(), order.to_vec()));
            Ok(op.value(RefType { extents, strides, row_major: false, ..ty }))
        })
    }

    /// The same elements, in row-major order, under another shape. [`DYNAMIC`] dimensions stay as they are and in
    /// order; between them static ones are split, and merged where the strides provably make them one run.
    #[track_caller]
    pub fn reshape(self, shape: &[i64]) -> Self {
        self.derive(|site, ty| {
            site.check_extents(shape)?;
            let result = if ty.row_major { RefType::dense } else { RefType::strided };
            Ok(site.op(Reshape::NAME, [self.0]).value(result(ty.element, ty.space, known(shape))))
        })
    }

    /// Makes one dimension of the first `count`, whose extents may be [`DYNAMIC`]. The ref's type is dense.
    #[track_caller]
    pub fn merge_leading(self, count: usize) -> Self {
        self.derive(|site, ty| {
            if !ty.row_major || !(1..=ty.rank()).contains(&count) {
                let message = format!("`{}` is no dense array with {count} leading dimensions to merge", self.0.ty());
                return site.refuse(message, "merge one or more dimensions of an argument that has no strides");
            }
            let (leading, rest) = ty.extents.split_at(count);
            let merged = leading.iter().try_fold(1i64, |product, &extent| product.checked_mul(extent?));
            let result = RefType::dense(ty.element, ty.space, [&[merged], rest].concat());
            Ok(site.op(Reshape::NAME, [self.0]).value(result))
        })
    }

    /// The same bytes as elements of another type. If their size differs, the last dimension is rescaled, and must have
    /// stride 1. Larger elements must be aligned to their size. What types do not settle is a fault if it fails.
    #[track_caller]
    pub fn reinterpret(self, element: Element) -> Self {
        self.derive(|site, ty| match ty.reinterpreted(element) {
            _ if ty.element == element => Ok(self.0),
            Ok(result) => Ok(site.op(Reinterpret::NAME, [self.0]).value(result)),
            Err(reason) => {
                let message = format!("`{}` cannot be viewed as {element}, because {reason}", self.0.ty());
                site.refuse(message, "view a part with contiguous rows, or load it and convert the value")
            }
        })
    }

    /// The extent of dimension `dim`, as an `index`.
    #[track_caller]
    pub fn extent(self, dim: usize) -> Value<'b> {
        self.measure(dim, |site| Ok(site.op("memref.dim", [self.0, site.index(dim.into())?])))
    }

    /// The stride of dimension `dim` in elements, as an `index`.
    #[track_caller]
    pub fn stride(self, dim: usize) -> Value<'b> {
        self.measure(dim, |site| Ok(site.op(Stride::NAME, [self.0]).syntax("dim", dim)))
    }

    #[track_caller]
    fn measure(self, dim: usize, op: impl for<'s> FnOnce(&'s Site<'b>) -> Built<Draft<'s, 'b>>) -> Value<'b> {
        self.builder().make(Data::scalar(Element::Index), |site| {
            site.check_axis(dim, site.ref_type(self)?.rank())?;
            Ok(op(site)?.value(Data::scalar(Element::Index)))
        })
    }
}
