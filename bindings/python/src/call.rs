//! Gathers the arrays of a call, agrees on their device and stream, and runs a kernel there.

use std::mem::discriminant;
use std::ptr::with_exposed_provenance_mut;

use mgpu::{Arg, Gpu, Grid, SimOptions, Stream};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyInt};
use smallvec::SmallVec;

use crate::array::{Array, Device, Refusal};
use crate::dlpack::{self, LEGACY_STREAM};
use crate::error::{ArgumentError, Raise};
use crate::producer::Producer;
use crate::{gpus, profile};

/// Holds the arguments of most kernels without allocating.
pub type Few<T> = SmallVec<[T; 8]>;

/// Where a call runs.
pub struct Site {
    device: Device,
    stream: usize,
    /// They keep arrays allocated.
    capsules: Vec<Py<PyCapsule>>,
    /// Whether one of their libraries does not know the stream, and so may reuse memory that the kernel still needs.
    must_outlive_kernel: bool,
}

/// Reads `objects`, each with its position among the arguments, into `arrays`. `refuse` words the errors.
#[inline]
pub fn gather<'a, 'py: 'a>(
    py: Python<'py>,
    objects: impl Iterator<Item = (usize, Borrowed<'a, 'py, PyAny>)>,
    stream: Option<&Bound<'py, PyAny>>,
    arrays: &mut Few<Array>,
    refuse: impl Fn(usize, Refusal) -> PyErr,
) -> PyResult<Site> {
    let mut chosen = Choice { device: None, stream: stream.map(stream_handle).transpose()?, asked: None };
    let is_explicit = chosen.stream.is_some();
    let mut deferred = Vec::new();
    for (index, (position, object)) in objects.enumerate() {
        let mut read = || {
            let Some(producer) = Producer::of(&object)? else {
                return Err(Refusal::Because(format!("is of type `{}`, which is no array", object.get_type().name()?)));
            };
            // SAFETY: it is this object's producer.
            let device = match unsafe { producer.describe(&object) }? {
                Some(array) => {
                    producer.check_sign(&object, &array)?;
                    let device = array.device;
                    arrays.push(array);
                    device
                }
                None => {
                    deferred.push((index, position, object, producer));
                    dlpack::device_of(&object)?
                }
            };
            chosen.agree_on_device(position, device)?;
            match device {
                Device::Gpu(ordinal) if !is_explicit => chosen.agree_on_stream(py, producer, ordinal),
                _ => Ok(()),
            }
        };
        read().map_err(|refusal| refuse(position, refusal))?;
    }

    let device = chosen.device.map_or(Device::Host, |(_, device)| device);
    if device == Device::Host && is_explicit {
        return Err(ArgumentError::new_err("a stream was given, but no array is on a GPU: leave `stream` out"));
    }
    let stream = chosen.stream.unwrap_or(0);
    let mut site = Site { device, stream, capsules: Vec::new(), must_outlive_kernel: false };
    for (index, position, object, producer) in deferred {
        let array = site.borrow(&object, producer).map_err(|refusal| refuse(position, refusal))?;
        arrays.insert(index, array);
    }
    Ok(site)
}

struct Choice {
    /// With the position of the first array.
    device: Option<(usize, Device)>,
    stream: Option<usize>,
    /// The last library to be asked for its stream.
    asked: Option<Producer>,
}

impl Choice {
    #[inline]
    fn agree_on_device(&mut self, position: usize, device: Device) -> Result<(), Refusal> {
        let &mut (first, chosen) = self.device.get_or_insert((position, device));
        if device == chosen {
            return Ok(());
        }
        Err(Refusal::Because(format!("is on {device}, but argument {first} is on {chosen}: move them to one device")))
    }

    #[inline]
    fn agree_on_stream(&mut self, py: Python<'_>, producer: Producer, ordinal: u32) -> Result<(), Refusal> {
        let is_repeat = self.asked.replace(producer).is_some_and(|last| discriminant(&last) == discriminant(&producer));
        if is_repeat && !matches!(producer, Producer::Exchange(_)) {
            return Ok(());
        }
        let Some(stream) = producer.current_stream(py, ordinal)? else { return Ok(()) };
        let chosen = *self.stream.get_or_insert(stream);
        if stream.max(LEGACY_STREAM) == chosen.max(LEGACY_STREAM) {
            return Ok(());
        }
        Err(Refusal::Because(format!(
            "comes from a library whose current stream is {stream:#x}, but an earlier argument's is {chosen:#x}: \
             give both the same stream, or pass `stream`"
        )))
    }
}

fn stream_handle(stream: &Bound<'_, PyAny>) -> PyResult<usize> {
    let py = stream.py();
    let handle = if stream.is_exact_instance_of::<PyInt>() {
        stream.extract()
    } else {
        let described = stream.call_method0(intern!(py, "__cuda_stream__"));
        described.and_then(|described| described.extract::<(u32, usize)>()).map(|(_version, handle)| handle)
    };
    handle.map_err(|_| {
        ArgumentError::new_err(format!(
            "the stream is {stream:?}; expected a handle, or an object with `__cuda_stream__`"
        ))
    })
}

impl Site {
    /// The GPU that holds the arrays, unless the host does.
    pub fn gpu(&self) -> Result<Option<&'static Gpu>, mgpu::GpuError> {
        if let Device::Gpu(ordinal) = self.device { gpus::open(ordinal).map(Some) } else { Ok(None) }
    }

    fn stream(&self) -> Stream {
        // SAFETY: the handle is an array library's current stream, or the one that the caller vouches for.
        unsafe { Stream::from_raw(with_exposed_provenance_mut(self.stream)) }
    }

    fn borrow(&mut self, object: &Bound<'_, PyAny>, producer: Producer) -> Result<Array, Refusal> {
        if let (Device::Gpu(ordinal), Producer::Capsule) = (self.device, producer) {
            let is_capturing = gpus::open(ordinal).and_then(|gpu| gpu.is_capturing(self.stream()));
            if is_capturing.map_err(|error| error.raise(object.py()))? {
                let way_out = "wrap it with PyTorch's or CuPy's `from_dlpack` before the capture";
                return Err(Refusal::Because(format!("comes from a library that knows no CUDA graphs: {way_out}")));
            }
            self.must_outlive_kernel = true;
        }
        let (array, capsule) = dlpack::borrow(object, (self.device != Device::Host).then_some(self.stream))?;
        self.capsules.push(capsule);
        producer.check_sign(object, &array)?;
        Ok(array)
    }

    /// Does `work` without the GIL, since a launch may compile, or wait for room in the driver's queue.
    #[inline]
    pub fn run<E: Raise + Send>(
        self,
        py: Python<'_>,
        work: impl FnOnce(Runner) -> Result<(), E> + Send,
    ) -> PyResult<()> {
        let runner = match self.device {
            Device::Host => Runner::Simulator,
            Device::Gpu(ordinal) => Runner::Gpu(gpus::open(ordinal).map_err(|error| error.raise(py))?, self.stream()),
        };
        let outcome = py.detach(|| work(runner));
        // Even after an error, since it may have followed a launch.
        let kept = match runner {
            Runner::Gpu(gpu, stream) if self.must_outlive_kernel => {
                gpus::keep_until_finished(gpu, stream, self.capsules)
            }
            _ => Ok(()),
        };
        outcome.map_err(|error| error.raise(py))?;
        kept.map_err(|error| error.raise(py))
    }
}

#[derive(Clone, Copy)]
pub enum Runner {
    Simulator,
    Gpu(&'static Gpu, Stream),
}

impl Runner {
    pub fn gpu(self) -> Option<&'static Gpu> {
        match self {
            Self::Simulator => None,
            Self::Gpu(gpu, _) => Some(gpu),
        }
    }

    /// # Safety
    /// The arrays must lie within those that were gathered for this, and none that the kernel writes may be read-only.
    #[inline]
    pub unsafe fn run(self, kernel: &mgpu::Kernel, grid: Grid, args: &[Arg<'_>]) -> Result<(), mgpu::Error> {
        // SAFETY: the caller's objects keep the arrays alive until the call returns. On a GPU, a library with a current
        // stream frees memory in that stream's order, and `Site::run` keeps the others' allocated.
        unsafe {
            match (self, profile::current()) {
                (Self::Simulator, None) => kernel.simulate(grid, args, &SimOptions::default()),
                (Self::Simulator, Some(profiler)) => profiler.simulate(kernel, grid, args, &SimOptions::default()),
                (Self::Gpu(gpu, stream), None) => kernel.launch(gpu, stream, grid, args),
                (Self::Gpu(gpu, stream), Some(profiler)) => profiler.launch(kernel, gpu, stream, grid, args),
            }
        }
    }
}
