//! The launches that carry out one call.

use mgpu::{Arg, Device, Element, Gpu, Grid, Kernel, Profiler, Scalar, Source, Stream, Value};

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
}

/// The scratch space that a call needs: a dense vector, whose contents do not matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scratch {
    /// That of the workspace among the entry's arrays.
    pub position: usize,
    /// The type of its elements.
    pub element: Element,
    /// Its count of elements.
    pub length: i64,
}

impl Scratch {
    /// Its size.
    pub fn bytes(self) -> usize {
        self.length as usize * self.element.stored_bytes() as usize
    }
}

/// A [`Plan`] that still lacks the address of its scratch space.
#[derive(Clone, Debug)]
pub struct Prepared {
    pub(crate) launches: Vec<Launch>,
    pub(crate) scratch: Option<Scratch>,
}

impl Prepared {
    /// What it needs, if anything.
    pub fn scratch(&self) -> Option<Scratch> {
        self.scratch
    }

    /// The plan with its scratch space at `address`, which is a multiple of 16, and is ignored if it needs none.
    #[inline]
    pub fn with_scratch(mut self, address: u64) -> Plan {
        self.place_scratch(address);
        Plan(self.launches)
    }

    /// Afterwards it needs no more.
    #[inline]
    #[doc(hidden)]
    pub fn place_scratch(&mut self, address: u64) {
        if let Some(Scratch { position, .. }) = self.scratch.take() {
            self.views().filter(|view| view.array == position).for_each(|view| view.array_address = address);
        }
    }

    /// Gives `enqueue` each launch, with scratch space from the driver's pool for a stream, or else from the host.
    #[inline]
    #[doc(hidden)]
    pub fn run(
        self,
        place: Option<(&'static Gpu, Stream)>,
        enqueue: impl FnMut(&Launch) -> Result<(), mgpu::Error>,
    ) -> Result<(), Error> {
        let (pooled, host);
        let address = match (self.scratch, place) {
            (None, _) => 0,
            (Some(scratch), Some((gpu, stream))) => {
                pooled = gpu.scratch(stream, scratch.bytes()).map_err(mgpu::Error::from)?;
                pooled.address()
            }
            (Some(scratch), None) => {
                host = vec![std::cell::Cell::new(0u128); scratch.bytes().div_ceil(16)];
                host.as_ptr().expose_provenance() as u64
            }
        };
        Ok(self.with_scratch(address).launches().iter().try_for_each(enqueue)?)
    }

    /// The same launches, on arrays that differ from this call's only in their addresses.
    pub(crate) fn moved_to(&self, operands: &[Option<Arg<'_>>]) -> Self {
        let mut moved = self.clone();
        for view in moved.views() {
            if let Some(Some(Arg::Array(array))) = operands.get(view.array) {
                view.array_address = array.address;
            }
        }
        moved
    }

    fn views(&mut self) -> impl Iterator<Item = &mut View> {
        self.launches.iter_mut().flat_map(|launch| &mut launch.views)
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

    pub(crate) fn run(
        &self,
        device: Device,
        operands: &[Option<Value>],
        profiler: Option<&Profiler>,
    ) -> Result<(), Error> {
        let view = |view: &View| {
            let Some(Value::Array(array)) = &operands[view.array] else { unreachable!("a view is of an array") };
            let element = if array.element() == Element::Index { Element::Index } else { view.element };
            array.view_as(element, view.offset, view.extents(), view.strides()).map(Value::Array)
        };
        let values = self.views.iter().map(view).chain(self.scalars.iter().map(|&scalar| Ok(Value::Scalar(scalar))));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let grid = self.grid.extents().map(u64::from);
        Ok(match profiler {
            Some(profiler) => profiler.run(self.kernel(), device, &grid, &values),
            None => self.kernel().run(device, &grid, &values),
        }?)
    }
}
