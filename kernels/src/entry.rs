//! What the registry knows of a kernel, and the checks that all have in common.

use mgpu::artifact::{MAX_RANK, Shape};
use mgpu::{Array, ArrayArg, Device, Gpu, Profiler};

use crate::error::require;
use crate::memo::Call;
use crate::option::{BOUNDS_CHECKS, RESIDENT_BLOCKS, TARGET};
use crate::request::Request;
use crate::{Error, OptionSpec, Plan, Setting};

/// Keeps every product of extents, and every position within a tile past the end, within `i64`.
const MOST_ELEMENTS: i64 = 1 << 60;

/// One operation of the library.
#[derive(Debug)]
pub struct Entry {
    pub(crate) name: &'static str,
    pub(crate) summary: &'static str,
    pub(crate) arrays: &'static [ArraySpec],
    pub(crate) options: &'static [&'static OptionSpec],
    pub(crate) plan: fn(&mut Request<'_>) -> Result<(), Error>,
}

/// An array that an [`Entry`] takes.
#[derive(Debug)]
#[non_exhaustive]
pub struct ArraySpec {
    /// What messages call it.
    pub name: &'static str,
    /// Whether the kernel writes it.
    pub written: bool,
    /// Whether it may be left out. Such arrays come last.
    pub optional: bool,
    /// Whether `out` may be this input, element for element.
    pub(crate) in_place: bool,
}

pub(crate) const fn input(name: &'static str) -> ArraySpec {
    ArraySpec { name, written: false, optional: false, in_place: false }
}

/// An input of which each element is read only before the same element of `out` is written.
pub(crate) const fn replaceable(name: &'static str) -> ArraySpec {
    ArraySpec { in_place: true, ..input(name) }
}

pub(crate) const fn output(name: &'static str) -> ArraySpec {
    ArraySpec { written: true, ..input(name) }
}

impl Entry {
    /// Its name in the registry.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it computes.
    pub fn summary(&self) -> &'static str {
        self.summary
    }

    /// The arrays of a call, in order.
    pub fn arrays(&self) -> &'static [ArraySpec] {
        self.arrays
    }

    /// The options of a call.
    pub fn options(&self) -> impl Iterator<Item = &'static OptionSpec> + use<> {
        self.options.iter().copied().chain([&RESIDENT_BLOCKS, &BOUNDS_CHECKS, &TARGET])
    }

    /// Checks a call, and gives the launches that carry it out. It is cheap enough to do for every call: a kernel is
    /// built only when no earlier call has needed it.
    ///
    /// Grids are sized for `gpu`, or without one for the simulator. They are right on any device.
    pub fn plan(
        &self,
        gpu: Option<&Gpu>,
        arrays: &[ArrayArg<'_>],
        options: &[(&str, Setting<'_>)],
    ) -> Result<Plan, Error> {
        let plan = || {
            self.check_arrays(arrays)?;
            self.check_options(options)?;
            let mut request = Request::new(self, gpu, arrays, options);
            (self.plan)(&mut request)?;
            Ok(request.into_plan())
        };
        Call { entry: self, gpu, arrays, options }.recall_or(plan).map_err(|error| match error {
            Error::Refused(problem) => Error::Refused(format!("{}: {problem}", self.name)),
            other => other,
        })
    }

    /// Runs a call to its end, on arrays in the host's memory.
    pub fn run(&self, device: Device, arrays: &[&Array], options: &[(&str, Setting<'_>)]) -> Result<(), Error> {
        self.run_with(None, device, arrays, options)
    }

    /// As [`run`](Self::run), with the ranges of its kernels timed by `profiler`.
    pub fn profile(
        &self,
        profiler: &Profiler,
        device: Device,
        arrays: &[&Array],
        options: &[(&str, Setting<'_>)],
    ) -> Result<(), Error> {
        self.run_with(Some(profiler), device, arrays, options)
    }

    fn run_with(
        &self,
        profiler: Option<&Profiler>,
        device: Device,
        arrays: &[&Array],
        options: &[(&str, Setting<'_>)],
    ) -> Result<(), Error> {
        let gpu = (device != Device::Sim).then(|| Gpu::open(0).ok()).flatten();
        let plan = self.plan(gpu, &arrays.iter().map(|array| array.as_arg()).collect::<Vec<_>>(), options)?;
        plan.launches().iter().try_for_each(|launch| launch.run(device, arrays, profiler))
    }

    fn check_arrays(&self, arrays: &[ArrayArg<'_>]) -> Result<(), Error> {
        let needed = self.arrays.iter().filter(|spec| !spec.optional).count();
        let name = |spec: &ArraySpec| format!("{}{}", if spec.optional { "optionally " } else { "" }, spec.name);
        require!(
            (needed..=self.arrays.len()).contains(&arrays.len()),
            "expected the arrays {}; found {}",
            self.arrays.iter().map(name).collect::<Vec<_>>().join(", "),
            arrays.len()
        );
        for (array @ ArrayArg { extents, strides, .. }, ArraySpec { name, .. }) in arrays.iter().zip(self.arrays) {
            let count = extents.iter().try_fold(1i64, |count, &extent| count.checked_mul(extent.max(1)));
            require!(
                extents.len() <= MAX_RANK
                    && extents.len() == strides.len()
                    && extents.iter().all(|&extent| extent >= 0)
                    && count.is_some_and(|count| count <= MOST_ELEMENTS)
                    && array.bytes().is_some(),
                "`{name}` has shape {} and strides {strides:?}; expected up to {MAX_RANK} dimensions that fit in memory",
                Shape(extents)
            );
        }
        Ok(())
    }

    fn check_options(&self, options: &[(&str, Setting<'_>)]) -> Result<(), Error> {
        for (position, &(name, setting)) in options.iter().enumerate() {
            let Some(OptionSpec { domain, .. }) = self.options().find(|spec| spec.name == name) else {
                let known = self.options().map(|spec| spec.name).collect::<Vec<_>>().join(", ");
                return Err(Error::Refused(format!("there is no option {name:?}; the options are {known}")));
            };
            require!(domain.contains(setting), "`{name}` is {setting}; expected {domain}");
            require!(options[..position].iter().all(|&(earlier, _)| earlier != name), "`{name}` is given twice");
        }
        Ok(())
    }
}
