//! The arrays of a product, by their roles: on the host, in a recipe and in a kernel.

use std::ops::{Index, IndexMut};

use mgpu::builder::*;

use crate::view::{ArrayType, View};

/// In the order of a kernel's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    A,
    B,
    Out,
    /// These three have K, cut into blocks or groups, where their factor has it.
    ScaleA,
    ScaleB,
    WeightScales,
    Ends,
    Bias,
    Gate,
    Residual,
}

use self::Role::*;

const ROLES: [Role; 10] = [A, B, Out, ScaleA, ScaleB, WeightScales, Ends, Bias, Gate, Residual];

impl Role {
    /// Whether its rows are those of the result.
    pub fn has_rows(self) -> bool {
        matches!(self, A | Out | ScaleA | Residual)
    }

    /// Whether one of its elements may stand for a whole row or column.
    fn broadcasts(self) -> bool {
        matches!(self, ScaleA | ScaleB | Bias | Residual)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Operands<T>([Option<T>; ROLES.len()]);

impl<T: Copy> Operands<T> {
    pub fn new(a: T, b: T, out: T) -> Self {
        Self([None; ROLES.len()]).with(A, Some(a)).with(B, Some(b)).with(Out, Some(out))
    }

    pub fn with(mut self, role: Role, operand: Option<T>) -> Self {
        self.0[role as usize] = operand;
        self
    }

    pub fn get(&self, role: Role) -> Option<T> {
        self.0[role as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = (Role, T)> {
        ROLES.into_iter().filter_map(|role| Some((role, self.get(role)?)))
    }

    pub fn filter_map<U>(&self, mut change: impl FnMut(Role, T) -> Option<U>) -> Operands<U> {
        Operands(ROLES.map(|role| change(role, self.get(role)?)))
    }

    pub fn map<U>(&self, mut change: impl FnMut(Role, T) -> U) -> Operands<U> {
        self.filter_map(|role, operand| Some(change(role, operand)))
    }
}

impl<T> Index<Role> for Operands<T> {
    type Output = T;

    fn index(&self, role: Role) -> &T {
        self.0[role as usize].as_ref().expect("the product has this operand")
    }
}

impl<T> IndexMut<Role> for Operands<T> {
    fn index_mut(&mut self, role: Role) -> &mut T {
        self.0[role as usize].as_mut().expect("the product has this operand")
    }
}

/// How a kernel gets a batch of matrices. TMA takes no stride of 0, so dimensions that only repeat are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Stored {
    ty: ArrayType,
    /// Bit `i` is set if dimension `i` of the batch is there.
    batch: u8,
    /// Whether the rows are there, and the columns.
    axes: [bool; 2],
    column_major: bool,
}

impl Stored {
    /// With the view to pass. The first `batch` dimensions of `view` are those of the batch.
    pub fn of(role: Role, view: View, batch: usize) -> (Self, View) {
        let rank = view.rank();
        let is_kept = |axis: usize| {
            let may_repeat = if axis < batch { role != Out } else { role.broadcasts() };
            !may_repeat || view.strides()[axis] != 0 || view.extents()[axis] == 0
        };
        let kept = view.with_dims((0..rank).filter(|&axis| is_kept(axis)).map(|axis| view.dim(axis)));
        let axes = [2, 1].map(|back| rank.checked_sub(back).is_some_and(is_kept));
        let column_major = axes == [true; 2] && is_column_major(&view);
        let passed = if column_major { kept.moved(kept.rank() - 1, kept.rank() - 2) } else { kept };
        let batch = (0..batch).map(|axis| u8::from(is_kept(axis)) << axis).sum();
        (Self { ty: passed.ty(), batch, axes, column_major }, passed)
    }

    #[track_caller]
    pub fn declare(self, b: &Builder) -> Matrix<'_> {
        let matrix = Matrix { array: self.ty.declare(b), batch: self.batch, axes: self.axes, is_transposed: false };
        if self.column_major { matrix.transposed() } else { matrix }
    }
}

pub(super) fn is_column_major(view: &View) -> bool {
    matches!(view.strides(), [.., 1, last] if *last != 1)
}

/// A view of rank 2, of any strides.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'b> {
    /// Within the library it may be a batch, and lack dimensions, as [`Stored`] says.
    pub(super) array: Ref<'b>,
    batch: u8,
    pub(super) axes: [bool; 2],
    is_transposed: bool,
}

impl<'b> Matrix<'b> {
    /// The matrix whose rows are those of `view`.
    pub fn row_major(view: Ref<'b>) -> Self {
        Self { array: view, batch: 0, axes: [true; 2], is_transposed: false }
    }

    /// The transpose.
    #[must_use]
    pub fn transposed(self) -> Self {
        let rank = self.array.shape().len().max(2);
        let order: Vec<_> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        Self { array: self.array.transpose(&order), is_transposed: !self.is_transposed, ..self }
    }

    pub(super) fn element(self) -> Element {
        self.array.element()
    }

    pub(super) fn batch_extents(self) -> Vec<Value<'b>> {
        (0..self.batch_rank()).map(|axis| self.array.extent(axis)).collect()
    }

    pub(super) fn batch_rank(self) -> usize {
        self.batch.count_ones() as usize
    }

    /// The count of its rows for 0, and of its columns for 1.
    pub(super) fn extent(self, axis: usize) -> Value<'b> {
        self.array.extent(self.batch_rank() + axis)
    }

    /// `place` in the matrix at position `batch`.
    #[track_caller]
    pub(super) fn view(self, batch: &[Value<'b>], place: [Indexer<'b>; 2]) -> Ref<'b> {
        let position = batch.iter().enumerate().filter(|(axis, _)| self.batch >> axis & 1 == 1).map(|(_, &it)| at(it));
        self.array.view(position.chain(place.into_iter().zip(self.axes).filter_map(|(it, kept)| kept.then_some(it))))
    }

    /// With zeros outside.
    #[track_caller]
    pub(super) fn load(self, batch: &[Value<'b>], place: [Indexer<'b>; 2]) -> Value<'b> {
        if self.array.shape().is_empty() { self.array.load() } else { self.view(batch, place).padded(0).load() }
    }

    #[track_caller]
    pub(super) fn prefetch(self, batch: &[Value<'b>], [rows, columns]: [Indexer<'b>; 2]) {
        if self.is_transposed {
            self.transposed().view(batch, [columns, rows])
        } else {
            self.view(batch, [rows, columns])
        }
        .prefetch();
    }

    /// As [`Self::load`], for a factor. One that the tensor cores do not take is loaded ahead only in the order of its memory.
    #[track_caller]
    pub(super) fn load_factor(self, batch: &[Value<'b>], [rows, columns]: [Indexer<'b>; 2], by_fma: bool) -> Value<'b> {
        match by_fma && self.is_transposed {
            true => self.transposed().load(batch, [columns, rows]).transpose(&[1, 0]),
            false => self.load(batch, [rows, columns]),
        }
    }
}

/// Makes a vector broadcast along rows. Scalars and matrices stay as they are.
pub(super) fn as_column(value: Value<'_>) -> Value<'_> {
    match value.shape()[..] {
        [rows] => value.reshape(&[rows, 1]),
        _ => value,
    }
}
