//! Gathers the arrays of a call, agrees on their device and stream, and runs a kernel there.

use std::mem::{Discriminant, discriminant};
use std::ops::ControlFlow;
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Arc, OnceLock};

use mgpu::{Arg, Gpu, Grid, SimOptions, SimWatch, Specialization, Stream, Tuning};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyInt};
use smallvec::SmallVec;

use crate::array::{Array, Device, Refusal};
use crate::dlpack::{self, LEGACY_STREAM};
use crate::error::{ArgumentError, Raise};
use crate::producer::Producer;
use crate::torch::Tensors;
use crate::{gpus, profile};

/// Holds the arguments of most kernels without allocating.
pub type Few<T> = SmallVec<[T; 8]>;

/// Where a call runs.
pub struct Site {
    device: Device,
    stream: usize,
    /// Whether the caller named the stream.
    is_explicit: bool,
    /// They keep arrays allocated whose library does not know the stream, and so may reuse memory that the kernel still
    /// needs.
    capsules: Vec<Py<PyCapsule>>,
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
    let mut chosen = Choice { device: None, stream: None, asked: None };
    if let Some(stream) = stream {
        chosen.stream = Some(stream_handle(stream)?);
    }
    let is_explicit = chosen.stream.is_some();
    let mut deferred = Vec::new();
    for (index, (position, object)) in objects.enumerate() {
        let mut read = || {
            let new;
            let producer = match Producer::known(&object) {
                Some(known) => known,
                None => {
                    new = Producer::of(&object)?;
                    &new
                }
            };
            let Some(producer) = producer else {
                return Err(Refusal::Because(format!("is of type `{}`, which is no array", object.get_type().name()?)));
            };
            arrays.push(Array::UNREAD);
            let array = &mut arrays[index];
            // SAFETY: it is this object's producer.
            let device = if unsafe { producer.describe(&object, array) }? {
                array.device
            } else {
                deferred.push((index, position, object));
                dlpack::device_of(&object)?
            };
            array.position = position;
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
    let mut site = Site { device, stream, is_explicit, capsules: Vec::new() };
    for (index, position, object) in deferred {
        arrays[index] = site.borrow(&object).map_err(|refusal| refuse(position, refusal))?;
        arrays[index].position = position;
    }
    Ok(site)
}

struct Choice {
    /// With the position of the first array.
    device: Option<(usize, Device)>,
    stream: Option<usize>,
    /// The last library to be asked for its stream.
    asked: Option<Discriminant<Producer>>,
}

impl Choice {
    #[inline]
    fn agree_on_device(&mut self, position: usize, device: Device) -> Result<(), Refusal> {
        let Some((first, chosen)) = self.device else {
            self.device = Some((position, device));
            return Ok(());
        };
        if device == chosen {
            return Ok(());
        }
        Err(Refusal::Because(format!("is on {device}, but argument {first} is on {chosen}: move them to one device")))
    }

    #[inline]
    fn agree_on_stream(&mut self, py: Python<'_>, producer: &Producer, ordinal: u32) -> Result<(), Refusal> {
        let is_repeat = self.asked.replace(discriminant(producer)) == Some(discriminant(producer));
        if is_repeat && !matches!(producer, Producer::Exchange(_)) { Ok(()) } else { self.ask(py, producer, ordinal) }
    }

    #[inline(never)]
    fn ask(&mut self, py: Python<'_>, producer: &Producer, ordinal: u32) -> Result<(), Refusal> {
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
    pub fn device(&self) -> Device {
        self.device
    }

    /// The stream's handle, if the caller named it.
    pub fn explicit_stream(&self) -> Option<usize> {
        self.is_explicit.then_some(self.stream)
    }

    /// The GPU that holds the arrays, unless the host does.
    #[inline]
    pub fn gpu(&self, py: Python<'_>) -> PyResult<Option<&'static Gpu>> {
        if let Device::Gpu(ordinal) = self.device { gpus::open(py, ordinal).map(Some) } else { Ok(None) }
    }

    fn stream(&self) -> Stream {
        // SAFETY: the handle is an array library's current stream, or the one that the caller vouches for.
        unsafe { Stream::from_raw(with_exposed_provenance_mut(self.stream)) }
    }

    fn borrow(&mut self, object: &Bound<'_, PyAny>) -> Result<Array, Refusal> {
        if let Some(gpu) = self.gpu(object.py())?
            && gpu.is_capturing(self.stream()).map_err(|error| error.raise(object.py()))?
        {
            let way_out = "wrap it with PyTorch's or CuPy's `from_dlpack` before the capture";
            return Err(Refusal::Because(format!("comes from a library that knows no CUDA graphs: {way_out}")));
        }
        let (array, capsule) = dlpack::borrow(object, (self.device != Device::Host).then_some(self.stream))?;
        self.capsules.push(capsule);
        Ok(array)
    }

    /// # Safety
    /// The arrays must lie within those that were gathered for this.
    pub unsafe fn tune(self, py: Python<'_>, kernel: &mgpu::Kernel, grid: Grid, args: &[Arg<'_>]) -> PyResult<Tuning> {
        let Some(gpu) = self.gpu(py)? else {
            return Err(ArgumentError::new_err("the simulator cannot time a kernel: tune it with arrays on a GPU"));
        };
        let runner = Runner { gpu: Some(gpu), stream: self.stream(), interruption: OnceLock::new() };
        let poll = || runner.handle_signals().continue_value().ok_or_else(|| mgpu::Error::Tune("interrupted".into()));
        // SAFETY: the caller's objects and this site's capsules keep the arrays alive, and tuning waits for its launches.
        let outcome = py.detach(|| unsafe { kernel.tune_watched(gpu, runner.stream, grid, args, poll) });
        runner.interruption.into_inner().map_or_else(|| outcome.map_err(|error| error.raise(py)), Err)
    }

    /// Does `work`, which runs kernels that write `tensors`, without the GIL: a launch may compile, or wait for room in
    /// the driver's queue.
    #[inline]
    pub fn run<E: Raise + Send>(
        self,
        py: Python<'_>,
        tensors: &Tensors<'_, '_>,
        work: impl FnOnce(&Runner) -> Result<(), E> + Send,
    ) -> PyResult<()> {
        let gpu = self.gpu(py)?;
        let runner = Runner { gpu, stream: self.stream(), interruption: OnceLock::new() };
        let outcome = py.detach(|| work(&runner));
        if outcome.is_ok() && self.capsules.is_empty() && runner.interruption.get().is_none() {
            return tensors.mark_written();
        }
        // Even after an error, since it may have followed a launch.
        let kept = match gpu {
            Some(gpu) if !self.capsules.is_empty() => gpus::keep_until_finished(gpu, runner.stream, self.capsules),
            _ => Ok(()),
        };
        let outcome = runner.interruption.into_inner().map_or_else(|| outcome.map_err(|error| error.raise(py)), Err);
        if !outcome.as_ref().is_err_and(|error| error.is_instance_of::<ArgumentError>(py)) {
            tensors.mark_written()?;
        }
        outcome?;
        kept.map_err(|error| error.raise(py))
    }
}

pub struct Runner {
    /// `None` for the simulator.
    pub gpu: Option<&'static Gpu>,
    stream: Stream,
    /// What a signal's handler raised during a simulation or a search, such as `KeyboardInterrupt`.
    interruption: OnceLock<PyErr>,
}

impl Runner {
    /// The GPU and the stream, unless it simulates.
    pub fn place(&self) -> Option<(&'static Gpu, Stream)> {
        self.gpu.map(|gpu| (gpu, self.stream))
    }

    /// # Safety
    /// The arrays must lie within those that were gathered for this, and none that the kernel writes may be read-only.
    #[inline]
    pub unsafe fn run(&self, kernel: &mgpu::Kernel, grid: Grid, args: &[Arg<'_>]) -> Result<(), mgpu::Error> {
        // SAFETY: the caller's objects keep the arrays alive until the call returns. On a GPU, a library with a current
        // stream frees memory in that stream's order, and `Site::run` keeps the others' allocated.
        unsafe {
            match (self.gpu, profile::current()) {
                (Some(gpu), None) => kernel.launch(gpu, self.stream, grid, args),
                (Some(gpu), Some(profiler)) => profiler.launch(kernel, gpu, self.stream, grid, args),
                (None, profiler) => {
                    let poll = || self.handle_signals();
                    let watch = SimWatch::default().with_poll(&poll);
                    kernel.simulate_watched(grid, args, &SimOptions::default(), profiler.as_deref(), watch)
                }
            }
        }
    }

    fn handle_signals(&self) -> ControlFlow<()> {
        // A daemon thread cannot attach while Python shuts down.
        let Some(Err(raised)) = Python::try_attach(|py| py.check_signals()) else { return ControlFlow::Continue(()) };
        self.interruption.get_or_init(|| raised);
        ControlFlow::Break(())
    }
}

/// Compiles the variant that a call with `args` runs, and loads it if it runs on a GPU.
pub fn load(
    kernel: &mgpu::Kernel,
    gpu: Option<&'static Gpu>,
    grid: Option<Grid>,
    args: &[Arg<'_>],
) -> Result<(), mgpu::Error> {
    match (gpu, grid) {
        (Some(gpu), Some(grid)) => kernel.load_for_grid(gpu, grid, args),
        (Some(gpu), None) => kernel.load(gpu, args),
        (None, _) => specialize(kernel, None, grid, args).map(drop),
    }
}

pub fn specialize(
    kernel: &mgpu::Kernel,
    gpu: Option<&Gpu>,
    grid: Option<Grid>,
    args: &[Arg<'_>],
) -> Result<Arc<Specialization>, mgpu::Error> {
    grid.map_or_else(|| kernel.specialize_for(gpu, args), |grid| kernel.specialize_for_grid(gpu, grid, args))
}
