//! The ways to carry out a call, each with scratch space of its own.

use mgpu::{Arg, Array, Device, Gpu, Profiler, SimOptions, Stream, Value};

use crate::{Entry, Error, Form, Setting};

impl Entry {
    /// Runs a call to its end, on arrays in the host's memory, which include its outputs.
    pub fn run(&self, device: Device, arrays: &[&Array], options: &[(&str, Setting<'_>)]) -> Result<(), Error> {
        self.run_with(None, device, &given(arrays), options)
    }

    /// As [`run`](Self::run), with the ranges of its kernels timed by `profiler`.
    pub fn profile(
        &self,
        profiler: &Profiler,
        device: Device,
        arrays: &[&Array],
        options: &[(&str, Setting<'_>)],
    ) -> Result<(), Error> {
        self.run_with(Some(profiler), device, &given(arrays), options)
    }

    /// As [`run`](Self::run), for operands that may be numbers, or left out. It allocates the outputs that are, and
    /// gives all outputs.
    ///
    /// ```
    /// use mgpu::{Array, Device};
    ///
    /// let x = Array::from_slice(&[3], &[1f32, 2., 3.])?;
    /// let operands = [Some((&x).into()), Some(2.into())];
    /// let outputs = mgpu_kernels::entry("binary")?.call(Device::Auto, &operands, &[("op", "mul".into())])?;
    /// assert_eq!(outputs[0].to_vec::<f32>()?, [2., 4., 6.]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn call(
        &self,
        device: Device,
        operands: &[Option<Value>],
        options: &[(&str, Setting<'_>)],
    ) -> Result<Vec<Array>, Error> {
        let (mut operands, mut options) = (operands.to_vec(), options.to_vec());
        self.allocate(&mut operands, &mut options)?;
        self.run_with(None, device, &operands, &options)?;
        let outputs = operands.into_iter().zip(self.arrays).filter_map(|(operand, spec)| match operand {
            Some(Value::Array(array)) if spec.is_output() => Some(array),
            _ => None,
        });
        Ok(outputs.collect())
    }

    /// Adds the outputs that are left out, and the options that those need.
    #[doc(hidden)]
    pub fn allocate(
        &self,
        operands: &mut Vec<Option<Value>>,
        options: &mut Vec<(&str, Setting<'_>)>,
    ) -> Result<(), Error> {
        let forms: Vec<_> = args(operands).iter().map(|operand| operand.as_ref().map(Form::of)).collect();
        let outputs = self.outputs(&forms, options)?;
        operands.resize(self.arrays.len(), None);
        for output in outputs {
            let array = Array::zeros(output.element, &output.extents(&args(operands)))?;
            operands[output.position] = Some(Value::Array(array));
            options.extend(output.clear.map(|option| (option, 1.into())));
        }
        Ok(())
    }

    #[doc(hidden)]
    pub fn run_with(
        &self,
        profiler: Option<&Profiler>,
        device: Device,
        operands: &[Option<Value>],
        options: &[(&str, Setting<'_>)],
    ) -> Result<(), Error> {
        let gpu = (device != Device::Sim).then(|| Gpu::open(0).ok()).flatten();
        let (prepared, mut operands) = (self.prepare(gpu, &args(operands), options)?, operands.to_vec());
        if let Some(scratch) = prepared.scratch() {
            operands.resize(self.arrays.len(), None);
            operands[scratch.position] = Some(Value::Array(Array::zeros(scratch.element, &[scratch.length])?));
        }
        prepared.with_scratch(0).launches().iter().try_for_each(|launch| launch.run(device, &operands, profiler))
    }

    /// Enqueues a call on `stream` without waiting, as [`mgpu::Kernel::launch`] does. The operands include its outputs.
    /// Scratch space comes from the driver's stream-ordered pool, so the call can be captured in a CUDA graph.
    ///
    /// # Safety
    /// The arrays must be memory of `gpu`, and stay allocated until the stream has finished with them.
    #[expect(unsafe_code, reason = "a driver call")]
    pub unsafe fn launch(
        &self,
        gpu: &'static Gpu,
        stream: Stream,
        operands: &[Option<Arg<'_>>],
        options: &[(&str, Setting<'_>)],
    ) -> Result<(), Error> {
        self.prepare(Some(gpu), operands, options)?.run(Some((gpu, stream)), |launch| {
            // SAFETY: a plan's views lie within the caller's arrays and the scratch, which is freed in the stream's order.
            unsafe { launch.kernel().launch(gpu, stream, launch.grid(), &launch.args()) }
        })
    }

    /// Like [`launch`](Self::launch), but runs in the simulator on the host's memory, and returns when it has ended.
    ///
    /// # Safety
    /// As for [`mgpu::Kernel::simulate`].
    #[expect(unsafe_code, reason = "bindings hold their arrays as raw pointers")]
    pub unsafe fn simulate(&self, operands: &[Option<Arg<'_>>], options: &[(&str, Setting<'_>)]) -> Result<(), Error> {
        self.prepare(None, operands, options)?.run(None, |launch| {
            // SAFETY: a plan's views lie within the caller's arrays and the scratch.
            unsafe { launch.kernel().simulate(launch.grid(), &launch.args(), &SimOptions::default()) }
        })
    }
}

fn given(arrays: &[&Array]) -> Vec<Option<Value>> {
    arrays.iter().map(|&array| Some(array.into())).collect()
}

fn args(operands: &[Option<Value>]) -> Vec<Option<Arg<'_>>> {
    operands.iter().map(|operand| operand.as_ref().map(Value::as_arg)).collect()
}
