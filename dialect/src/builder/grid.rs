//! Working with other blocks and other kernels.

use super::{Axis, Builder, Operand, Ref, Steps, TileNumber, Value, operand::Sign, steps, types::Data};
use crate::{Element, ops};

impl Builder {
    /// The shape that [`Self::with_cluster`] gave. One that the verifier will refuse still divides.
    pub(super) fn cluster_shape(&self) -> [i64; 3] {
        self.cluster.unwrap_or([1; 3]).map(|blocks| i64::from(blocks).clamp(1, mgpu_layout::MAX_CLUSTER_SIZE))
    }

    /// This block's position within its cluster, as an `index`.
    #[track_caller]
    pub fn cluster_position(&self, axis: Axis) -> Value<'_> {
        self.block_id(axis).unsigned() % self.cluster_shape()[axis as usize]
    }

    /// This block's number within its cluster, as an `index`. X counts fastest.
    #[track_caller]
    pub fn cluster_rank(&self) -> Value<'_> {
        let [x, y, _] = self.cluster_shape();
        self.cluster_position(Axis::X) + (self.cluster_position(Axis::Y) + self.cluster_position(Axis::Z) * y) * x
    }

    /// Waits for all threads of the cluster, and orders their memory accesses.
    #[track_caller]
    pub fn cluster_barrier(&self) {
        self.site().op(ops::ClusterBarrier::NAME, []).effect();
    }

    /// Waits until the kernel before this one in the stream has ended. A kernel that does so may start earlier than
    /// that, and run up to here. An access to global memory that could come first waits too.
    #[track_caller]
    pub fn await_previous_kernel(&self) {
        self.site().op(ops::AwaitPreviousKernel::NAME, []).effect();
    }

    /// As [`Self::await_previous_kernel`], but earlier reads of arguments that this kernel does not write stay early.
    /// The previous kernel must not write those either.
    #[track_caller]
    pub fn await_previous_kernel_after_reads(&self) {
        self.site().op(ops::AwaitPreviousKernel::NAME, []).flag("early_reads", true).effect();
    }

    /// Lets the next kernel in the stream start once every block has got here, if it calls
    /// [`Self::await_previous_kernel`].
    #[track_caller]
    pub fn admit_next_kernel(&self) {
        self.site().op(ops::AdmitNextKernel::NAME, []).effect();
    }

    /// This block's share of the numbers below `count`, which are dealt out to the clusters along X in turn. All
    /// blocks of a cluster get the same ones.
    #[track_caller]
    pub fn persistent<'b>(&'b self, count: impl Into<Operand<'b>>) -> Steps<'b> {
        let blocks = self.cluster_shape()[0];
        steps(self.block_id(Axis::X).unsigned() / blocks, count, (self.grid_dim(Axis::X).unsigned() / blocks).max(1))
    }

    /// The row and column of tile `number`, in an order that keeps the operands of a product in the L2 cache: through
    /// bands of `band` rows a column at a time, and through every other band backwards.
    ///
    /// `number` is below `rows * columns`, which is below 2^31.
    #[track_caller]
    pub fn banded_tile<'b>(
        &'b self,
        number: Value<'b>,
        [rows, columns]: [Value<'b>; 2],
        band: u16,
    ) -> [TileNumber<'b>; 2] {
        let band = self.make(Data::scalar(Element::I32), |site| match band {
            0 => site.refuse("a band has 0 rows; expected at least 1", "1 gives row-major order"),
            _ => site.integer_scalar(band.into(), Element::I32, Sign::Signed),
        });
        // A division of 64 bits takes several times as long.
        let (narrow_rows, narrow_columns) = (rows.cast(Element::I32), columns.cast(Element::I32));
        let (number, band) = (number.cast(Element::I32), band.min(narrow_rows));
        let which = number.unsigned() / (band * narrow_columns);
        let (within, height) = (number - which * band * narrow_columns, band.min(narrow_rows - which * band));
        let across = within.unsigned() / height;
        let row = which * band + within - across * height;
        let column = (which & 1).eq(0).select(across, narrow_columns - 1 - across);
        // The limit changes no result, and tells the compiler how far the numbers reach.
        let (row, column) = (row.unsigned().cast(Element::Index), column.unsigned().cast(Element::Index));
        [TileNumber(row.min((rows - 1).max(0))), TileNumber(column.min((columns - 1).max(0)))]
    }
}

impl<'b> Ref<'b> {
    /// The same shared buffer in the block of the cluster with the given [rank](Builder::cluster_rank). Its views can
    /// be loaded, stored and updated atomically.
    #[track_caller]
    pub fn peer(self, rank: impl Into<Operand<'b>>) -> Self {
        Self(self.builder().make(self.0.ty(), |site| {
            let ty = site.ref_type(self)?;
            Ok(site.op(ops::Peer::NAME, [self.0, site.index(rank.into())?]).value(ty))
        }))
    }

    /// Adds `amount` to this semaphore: one `i32` in global memory. Whoever awaits the sum sees all that this warpgroup
    /// did before.
    #[track_caller]
    pub fn signal(self, amount: impl Into<Operand<'b>>) {
        self.use_semaphore(ops::Signal::NAME, amount.into());
    }

    /// Waits until this semaphore holds `least` or more. The blocks that signal it must be able to run meanwhile: they
    /// have lower numbers, or the whole grid fits on the GPU at once.
    #[track_caller]
    pub fn await_at_least(self, least: impl Into<Operand<'b>>) {
        self.use_semaphore(ops::Await::NAME, least.into());
    }

    #[track_caller]
    fn use_semaphore(self, name: &'static str, number: Operand<'b>) {
        self.builder().act(|site| {
            site.ref_type(self)?;
            site.op(name, [self.0, site.integer_scalar(number, Element::I32, Sign::Signed)?]).effect();
            Ok(())
        });
    }
}
