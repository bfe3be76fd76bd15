//! Sorting and top-k.

use super::{Builder, Value, site::Built};
use crate::{Element, ops::Sort};

/// The order of a sort. Equal keys keep their order in each. NaN is greater than every number, and -0 equals 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SortOrder {
    /// The least first, of signed integers or of floats.
    Ascending,
    /// The greatest first, of signed integers or of floats.
    Descending,
    /// The least first, of unsigned integers.
    AscendingUnsigned,
    /// The greatest first, of unsigned integers.
    DescendingUnsigned,
}

impl Builder {
    /// Sorts the first of `values` along `axis`, and moves the elements of the others with it, after broadcasting all to
    /// one shape. With a `count`, only that many are given, which is far cheaper than a whole sort.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// # let b = Builder::new("nearest", Semantics::Block);
    /// let distances = b.array(Element::F32, &[4, 1000]).load();
    /// let labels = b.array(Element::I8, &[1000]).load();
    /// let nearest = b.sort(&[distances, labels], 1, SortOrder::Ascending, Some(5));
    /// assert_eq!(nearest[1].shape(), [4, 5]);
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn sort<'b>(
        &'b self,
        values: &[Value<'b>],
        axis: usize,
        order: SortOrder,
        count: Option<i64>,
    ) -> Vec<Value<'b>> {
        use SortOrder::*;
        let site = self.site();
        let sort = || {
            if values.is_empty() {
                return site.refuse("there is nothing to sort", "give the keys, and then what moves with them");
            }
            let types = values.iter().map(|&value| site.data(value)).collect::<Built<Vec<_>>>()?;
            let mut shape = site.common_shape(types.iter().map(|data| &data.shape))?;
            site.check_axis(axis, shape.len())?;
            let unsigned = matches!(order, AscendingUnsigned | DescendingUnsigned);
            if unsigned && types[0].element.is_float() {
                return site.inapplicable(&format!("SortOrder::{order:?}"), &types[0]);
            }
            let (extent, count) = (shape[axis], count.unwrap_or(shape[axis]));
            if !(1..=extent).contains(&count) {
                let message = format!("{count} elements are asked for, and dimension {axis} has {extent}");
                return site.refuse(message, "ask for at least one, and at most for all");
            }
            let stretched = values.iter().zip(&types).map(|(&value, data)| site.broadcast(value, data, &shape));
            let op = site.op(Sort::NAME, stretched.collect::<Built<Vec<_>>>()?).syntax("axis", axis);
            let op = op.flag("descending", matches!(order, Descending | DescendingUnsigned)).flag("unsigned", unsigned);
            shape[axis] = count;
            Ok(op.results(types.iter().map(|data| data.shaped(&shape))))
        };
        site.outcome(&values.to_vec(), sort())
    }
}

impl Value<'_> {
    /// The elements of each line along `axis`, in order.
    #[track_caller]
    pub fn sort(self, axis: usize, order: SortOrder) -> Self {
        self.builder.sort(&[self], axis, order, None)[0]
    }

    /// Where along `axis` each element of [`Self::sort`] comes from, as `i32`.
    #[track_caller]
    pub fn argsort(self, axis: usize, order: SortOrder) -> Self {
        self.sort_with_positions(axis, order, None).1
    }

    /// The `k` greatest elements along `axis`, the greatest first, and their positions as `i32`. Of equal elements, the one
    /// at the lowest position comes first.
    #[track_caller]
    pub fn top_k(self, k: i64, axis: usize) -> (Self, Self) {
        self.sort_with_positions(axis, SortOrder::Descending, Some(k))
    }

    #[track_caller]
    fn sort_with_positions(self, axis: usize, order: SortOrder, count: Option<i64>) -> (Self, Self) {
        let positions = self.derive(|site, data| site.iota(data.of(Element::I32), axis));
        let sorted = self.builder.sort(&[self, positions], axis, order, count);
        (sorted[0], sorted[1])
    }
}
