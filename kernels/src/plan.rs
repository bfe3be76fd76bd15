//! The launches that carry out one call.

use mgpu::{Arg, Array, ArrayArg, Device, Grid, Kernel, Profiler, Scalar, Source, Value};

use crate::Error;
use crate::recipe::Built;
use crate::view::View;

/// What one call of an [`Entry`](crate::Entry) comes to. It holds the addresses of that call's arrays.
#[derive(Debug)]
pub struct Plan(pub(crate) Vec<Launch>);

impl Plan {
    /// To be run in order, on one stream. There are none where the output is empty.
    pub fn launches(&self) -> &[Launch] {
        &self.0
    }

    /// The same launches, on arrays that differ from this call's only in their addresses.
    pub(crate) fn moved_to(&self, arrays: &[ArrayArg<'_>]) -> Self {
        let mut launches = self.0.clone();
        for view in launches.iter_mut().flat_map(|launch| &mut launch.views) {
            view.array_address = arrays[view.array].address;
        }
        Self(launches)
    }
}

/// A kernel with its grid and arguments, ready for [`Kernel::launch`] or [`Kernel::simulate`].
#[derive(Clone, Debug)]
pub struct Launch {
    pub(crate) built: &'static Built,
    pub(crate) grid: Grid,
    pub(crate) views: Vec<View>,
    pub(crate) scalars: Vec<Scalar>,
}

impl Launch {
    /// The kernel, which all calls of one kind share.
    pub fn kernel(&self) -> &Kernel {
        &self.built.kernel
    }

    /// The kernel as MLIR.
    pub fn source(&self) -> &Source {
        &self.built.source
    }

    /// The blocks to run.
    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// The kernel's arguments: views that lie within the call's arrays, and then scalars.
    pub fn args(&self) -> Vec<Arg<'_>> {
        self.each_arg().collect()
    }

    /// As [`args`](Self::args), for a caller that would rather not allocate.
    #[inline]
    pub fn each_arg(&self) -> impl Iterator<Item = Arg<'_>> {
        let views = self.views.iter().map(|view| Arg::Array(view.as_arg()));
        views.chain(self.scalars.iter().copied().map(Arg::Scalar))
    }

    pub(crate) fn run(&self, device: Device, arrays: &[&Array], profiler: Option<&Profiler>) -> Result<(), Error> {
        let view = |view: &View| arrays[view.array].view(view.offset, view.extents(), view.strides()).map(Value::Array);
        let values = self.views.iter().map(view).chain(self.scalars.iter().map(|&scalar| Ok(Value::Scalar(scalar))));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let grid = self.grid.extents().map(u64::from);
        Ok(match profiler {
            Some(profiler) => profiler.run(self.kernel(), device, &grid, &values),
            None => self.kernel().run(device, &grid, &values),
        }?)
    }
}
