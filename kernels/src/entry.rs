//! What the registry knows of a kernel, and the checks that all have in common.

use mgpu::artifact::{MAX_RANK, Shape};
use mgpu::{Arg, ArrayArg, Gpu};
use smallvec::SmallVec;

use crate::error::require;
use crate::memo::Call;
use crate::option::{BOUNDS_CHECKS, DETERMINISTIC, DTYPE, RESIDENT_BLOCKS, RETURN_LSE, Settings, TARGET};
use crate::outputs::Rule;
use crate::request::Request;
use crate::{Error, Form, OptionSpec, Plan, Prepared, Setting};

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
    /// Whether the entry can do without it.
    pub optional: bool,
    /// Whether a number may stand in its place.
    pub takes_number: bool,
    /// Whether it is scratch space, which the library finds for itself where a call leaves it out.
    pub is_scratch: bool,
    /// Whether `out` may be this input, element for element.
    pub(crate) in_place: bool,
    /// For an output, what it is where a call leaves it out.
    pub(crate) rule: Option<Rule>,
    /// For an optional output, the option that asks for it.
    pub(crate) on_request: Option<&'static OptionSpec>,
    /// For an output that the entry may write only in part, the option that has it fill the rest.
    pub(crate) clear: Option<&'static OptionSpec>,
}

impl ArraySpec {
    /// Whether it holds a result.
    pub fn is_output(&self) -> bool {
        self.rule.is_some()
    }

    pub(crate) const fn or_nothing(self) -> Self {
        Self { optional: true, ..self }
    }

    pub(crate) const fn or_number(self) -> Self {
        Self { takes_number: true, ..self }
    }

    pub(crate) const fn cleared_by(self, option: &'static OptionSpec) -> Self {
        Self { clear: Some(option), ..self }
    }
}

pub(crate) const fn input(name: &'static str) -> ArraySpec {
    ArraySpec {
        name,
        written: false,
        optional: false,
        takes_number: false,
        is_scratch: false,
        in_place: false,
        rule: None,
        on_request: None,
        clear: None,
    }
}

/// An input of which each element is read only before the same element of `out` is written.
pub(crate) const fn replaceable(name: &'static str) -> ArraySpec {
    ArraySpec { in_place: true, ..input(name) }
}

pub(crate) const fn output(name: &'static str, rule: Rule) -> ArraySpec {
    ArraySpec { written: true, rule: Some(rule), ..input(name) }
}

/// The log-sum-exp of attention.
pub(crate) const fn lse(rule: Rule) -> ArraySpec {
    ArraySpec { on_request: Some(&RETURN_LSE), ..output("lse", rule).or_nothing() }
}

pub(crate) const WORKSPACE: ArraySpec =
    ArraySpec { written: true, is_scratch: true, ..input("workspace").or_nothing() };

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
        self.options.iter().copied().chain([&DETERMINISTIC, &RESIDENT_BLOCKS, &BOUNDS_CHECKS, &TARGET])
    }

    /// Checks a call, and plans it. It is cheap enough to do for every call: a kernel is built only when no earlier
    /// call has needed it.
    ///
    /// The operands stand in the order of [`arrays`](Self::arrays), with `None` for one that is left out. They include
    /// the [`outputs`](Self::outputs). Grids are sized for `gpu`, or without one for the simulator. They are right on
    /// any device.
    #[inline]
    pub fn prepare(
        &self,
        gpu: Option<&Gpu>,
        operands: &[Option<Arg<'_>>],
        options: &[(&str, Setting<'_>)],
    ) -> Result<Prepared, Error> {
        self.plan_call(&Call { entry: self, gpu, operands, options, has_scratch: true })
    }

    /// As [`prepare`](Self::prepare), for a caller who has no memory but that of `arrays`. Without a workspace among
    /// them, the launches use none.
    pub fn plan(
        &self,
        gpu: Option<&Gpu>,
        arrays: &[ArrayArg<'_>],
        options: &[(&str, Setting<'_>)],
    ) -> Result<Plan, Error> {
        let operands: SmallVec<[_; 8]> = arrays.iter().map(|&array| Some(array.into())).collect();
        Ok(self
            .plan_call(&Call { entry: self, gpu, operands: &operands, options, has_scratch: false })?
            .with_scratch(0))
    }

    fn plan_call(&self, call: &Call<'_>) -> Result<Prepared, Error> {
        let plan = || {
            self.check_forms(call.operands.len(), |position| call.operands[position].as_ref().map(Form::of), true)?;
            self.check_options(call.options)?;
            self.check_arrays(call)?;
            let mut request = Request::new(call);
            (self.plan)(&mut request)?;
            Ok(request.finish())
        };
        call.recall_or(plan).map_err(|error| self.named(error))
    }

    pub(crate) fn named(&self, error: Error) -> Error {
        match error {
            Error::Refused(problem) => Error::Refused(format!("{}: {problem}", self.name)),
            other => other,
        }
    }

    /// Checks that `count` operands are those that the entry takes.
    #[inline]
    pub(crate) fn check_forms(
        &self,
        count: usize,
        form: impl Fn(usize) -> Option<Form>,
        needs_outputs: bool,
    ) -> Result<(), Error> {
        let expected = || {
            let name = |spec: &ArraySpec| format!("{}{}", if spec.optional { "optionally " } else { "" }, spec.name);
            format!("expected the arrays {}", self.arrays.iter().map(name).collect::<Vec<_>>().join(", "))
        };
        require!(count <= self.arrays.len(), "{}; found {count}", expected());
        for (position, spec @ ArraySpec { name, .. }) in self.arrays.iter().enumerate() {
            match (position < count).then(|| form(position)).flatten() {
                Some(Form::NUMBER) => require!(spec.takes_number, "`{name}` is a number; expected an array"),
                Some(Form { rank, .. }) => {
                    require!(rank <= MAX_RANK, "`{name}` has {rank} dimensions; expected up to {MAX_RANK}");
                }
                None if spec.optional || spec.written && !needs_outputs => {}
                None => return Err(Error::Refused(format!("{}; found {count}, without `{name}`", expected()))),
            }
        }
        Ok(())
    }

    fn check_arrays(&self, call: &Call<'_>) -> Result<(), Error> {
        for (_, ArraySpec { name, .. }, array @ ArrayArg { element, extents, strides, .. }) in call.arrays() {
            let count = extents.iter().try_fold(1i64, |count, &extent| count.checked_mul(extent.max(1)));
            require!(
                extents.len() == strides.len()
                    && extents.iter().all(|&extent| extent >= 0)
                    && count.is_some_and(|count| count <= MOST_ELEMENTS)
                    && array.bytes().is_some(),
                "`{name}` has shape {} and strides {strides:?}; expected up to {MAX_RANK} dimensions that fit in memory",
                Shape(extents)
            );
            if let Some(asked) = Settings(call.options).element(&DTYPE).filter(|_| *name == "out") {
                require!(asked == *element, "`dtype` is {asked}, but `out` holds {element}; leave one of them out");
            }
        }
        Ok(())
    }

    pub(crate) fn check_options(&self, options: &[(&str, Setting<'_>)]) -> Result<(), Error> {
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
