//! Brings the operands of a product to one form: the same leading dimensions, as few as can be, and then a matrix.

use mgpu::artifact::{MAX_RANK, Shape};

use super::operands::{Operands, Role};
use crate::Error;
use crate::error::require;
use crate::outputs::{Extents, Inputs, broadcast};
use crate::view::{UNIT, View, dim, simplify};

/// The shape of the result, by the rules of NumPy's `matmul`.
pub(super) fn result_shape(inputs: &Inputs<'_>) -> Result<Extents, Error> {
    let [mut a, mut b] = [inputs.shape_of_rank(0, 1, MAX_RANK)?, inputs.shape_of_rank(1, 1, MAX_RANK)?];
    a.pop();
    let (rows, columns) = (a.pop(), b.pop().filter(|_| b.pop().is_some()));
    Ok(broadcast([a, b]).into_iter().chain(rows).chain(columns).collect())
}

/// A call's product, as its factors give it.
pub(super) struct Shapes {
    batch: Vec<i64>,
    pub m: i64,
    pub n: i64,
    pub k: i64,
    /// Whether each factor is a vector, whose other dimension the result lacks.
    vectors: [bool; 2],
}

impl Shapes {
    /// It leaves the rows of `b` to [`Self::second`].
    pub fn of(a: &View, b: &View) -> Result<Self, Error> {
        a.require_rank(1, MAX_RANK).and(b.require_rank(1, MAX_RANK))?;
        let (rank, vectors) = (a.rank().max(b.rank()).max(2), [a.rank() == 1, b.rank() == 1]);
        let [left, right] = [*a, as_second(b)].map(|view| view.with_rank_at_least(rank));
        let pairs = || left.extents().iter().zip(right.extents()).take(rank - 2);
        require!(
            pairs().all(|(&x, &y)| x == y || x == 1 || y == 1),
            "`{}` has shape {} and `{}` {}; expected leading dimensions that broadcast",
            a.name,
            Shape(a.extents()),
            b.name,
            Shape(b.extents())
        );
        let batch = pairs().map(|(&x, &y)| if x == 1 { y } else { x }).collect();
        let [m, k, n] = [left.dim(rank - 2).0, left.dim(rank - 1).0, right.dim(rank - 1).0];
        Ok(Self { batch, m, n, k, vectors })
    }

    /// A second factor, which must have this many `rows`, as matrices.
    pub fn second(&self, b: &View, rows: i64) -> Result<View, Error> {
        let mut expected = b.extents().to_vec();
        expected[b.rank().saturating_sub(2)] = rows;
        b.require_shape(&expected).map(|()| as_second(b))
    }

    /// That of `out`.
    pub fn result(&self) -> Vec<i64> {
        let own = [self.m, self.n].into_iter().zip(self.vectors).filter(|&(_, lacks)| !lacks);
        self.batch.iter().copied().chain(own.map(|(extent, _)| extent)).collect()
    }

    /// An array that broadcasts to the result, as matrices.
    pub fn like_result(&self, view: &View) -> Result<View, Error> {
        let whole = view.broadcast(&self.result())?;
        let mut own = whole.dims().skip(self.batch.len());
        let matrix = self.vectors.map(|lacks| if lacks { UNIT } else { own.next().expect("a dimension") });
        Ok(whole.with_dims(whole.dims().take(self.batch.len()).chain(matrix)))
    }

    /// Gives all operands the batch's dimensions, and merges those. With `may_stack`, matrices that share their second
    /// factor become one of more rows, where their strides allow.
    pub fn align(&self, operands: Operands<View>, may_stack: bool) -> Result<Operands<View>, Error> {
        let operands = operands.map(|_, view| view.with_rank_at_least(2));
        let leading = |view: View| view.with_dims(view.dims().take(view.rank() - 2)).broadcast(&self.batch);
        // The first decides the order.
        let all = [operands[Role::Out]].into_iter().chain(operands.iter().map(|(_, view)| view));
        let mut batches = all.map(leading).collect::<Result<Vec<_>, _>>()?;
        simplify(&mut batches);
        let mut batches = batches.into_iter().skip(1);
        let mut operands = operands.map(|_, view| {
            let batch = batches.next().expect("one for each operand");
            batch.with_dims(batch.dims().chain(view.dims().skip(view.rank() - 2)))
        });
        while let Some(stacked) = may_stack.then(|| stacked(&operands)).flatten() {
            operands = stacked;
        }
        Ok(operands)
    }
}

fn as_second(b: &View) -> View {
    if b.rank() == 1 { b.with_dims([b.dim(0), UNIT]) } else { *b }
}

/// With the last dimension of the batch merged into the rows.
fn stacked(operands: &Operands<View>) -> Option<Operands<View>> {
    let last = operands[Role::Out].rank().checked_sub(3)?;
    let ((count, _), (m, _)) = (operands[Role::Out].dim(last), operands[Role::Out].dim(last + 1));
    let continues = |(role, view): (Role, View)| match view.strides()[last..] {
        [outer, inner, _] if role.has_rows() => m == 1 || inner.checked_mul(m) == Some(outer),
        _ => view.strides()[last] == 0,
    };
    operands.iter().all(continues).then(|| {
        operands.map(|role, view| {
            let step = view.strides()[last + usize::from(m != 1)];
            let rows = if role.has_rows() { dim(count * m, step) } else { view.dim(last + 1) };
            view.with_dims(view.dims().take(last).chain([rows, view.dim(last + 2)]))
        })
    })
}
