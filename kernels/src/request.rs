//! One call, as an entry sees it while it plans.

use mgpu::artifact::Shape;
use mgpu::{ArrayArg, Element, Gpu, Grid, Options, Scalar, Target};

use crate::error::require;
use crate::option::{BOUNDS_CHECKS, RESIDENT_BLOCKS, TARGET};
use crate::recipe::{Recipe, built};
use crate::view::View;
use crate::{Domain, Entry, Error, Launch, OptionSpec, Plan, Setting};

/// Few, so that even a small problem sends a persistent block round its loop.
const SIMULATED_MULTIPROCESSORS: u32 = 4;

/// Its count of arrays and its options have been checked against the entry.
pub(crate) struct Request<'a> {
    entry: &'a Entry,
    gpu: Option<&'a Gpu>,
    arrays: &'a [ArrayArg<'a>],
    options: &'a [(&'a str, Setting<'a>)],
    launches: Vec<Launch>,
}

impl<'a> Request<'a> {
    pub fn new(
        entry: &'a Entry,
        gpu: Option<&'a Gpu>,
        arrays: &'a [ArrayArg<'a>],
        options: &'a [(&'a str, Setting<'a>)],
    ) -> Self {
        Self { entry, gpu, arrays, options, launches: Vec::new() }
    }

    pub fn into_plan(self) -> Plan {
        Plan(self.launches)
    }

    pub fn multiprocessors(&self) -> u32 {
        self.gpu.map_or(SIMULATED_MULTIPROCESSORS, Gpu::multiprocessors)
    }

    /// Limits on the requests in flight are tuned to its memory. A faster one needs more.
    pub fn is_h100(&self) -> bool {
        self.gpu.is_some_and(|gpu| gpu.name().contains("H100"))
    }

    pub fn target(&self) -> Target {
        let named = self.setting(&TARGET).and_then(|_| self.choice(&TARGET, &Target::ALL).ok());
        named.or_else(|| Target::for_capability(self.gpu?.capability())).unwrap_or(Target::Sm90a)
    }

    /// The first `N` arrays, none of which is optional.
    #[inline]
    pub fn views<const N: usize>(&self) -> [View; N] {
        std::array::from_fn(|position| View::of(position, self.entry.arrays[position].name, &self.arrays[position]))
    }

    pub fn view(&self, position: usize) -> Option<View> {
        Some(View::of(position, self.entry.arrays[position].name, self.arrays.get(position)?))
    }

    fn setting(&self, option: &OptionSpec) -> Option<Setting<'a>> {
        self.options.iter().find(|(name, _)| *name == option.name).map(|&(_, setting)| setting)
    }

    pub fn integer(&self, option: &OptionSpec) -> Option<i64> {
        match self.setting(option)? {
            Setting::Integer(number) => Some(number),
            _ => None,
        }
    }

    pub fn float(&self, option: &OptionSpec) -> Option<f64> {
        match self.setting(option)? {
            Setting::Integer(number) => Some(number as f64),
            Setting::Float(number) => Some(number),
            Setting::Name(_) => None,
        }
    }

    /// The member of `all` that stands where the option's value stands among its names.
    pub fn choice<T: Copy>(&self, option: &OptionSpec, all: &[T]) -> Result<T, Error> {
        let position = match (option.domain, self.setting(option)) {
            (Domain::Names(names), Some(Setting::Name(name))) => names.iter().position(|&known| known == name),
            _ => None,
        };
        let missing = || Error::Refused(format!("`{}` is missing; expected {}", option.name, option.domain));
        position.map(|position| all[position]).ok_or_else(missing)
    }

    /// Adds a launch, unless its grid is empty.
    pub fn launch(
        &mut self,
        recipe: impl Recipe,
        grid: [i64; 3],
        views: impl Into<Vec<View>>,
        scalars: &[Scalar],
    ) -> Result<(), Error> {
        let (grid, views) = (Grid::new(&grid.map(i64::cast_unsigned)).map_err(mgpu::Error::from)?, views.into());
        if grid.is_empty() {
            return Ok(());
        }
        if self.launches.is_empty() {
            self.check_overlaps(&views)?;
        }
        let bounds_checks = self.integer(&BOUNDS_CHECKS) != Some(0);
        let options = Options::default().with_target(self.target()).with_bounds_checks(bounds_checks);
        let resident_blocks = match self.integer(&RESIDENT_BLOCKS) {
            Some(blocks) => Some(blocks as u8).filter(|&blocks| blocks > 0),
            None => recipe.resident_blocks().filter(|_| self.is_h100()),
        };
        let built = built(recipe, options, resident_blocks)?;
        self.launches.push(Launch { built, grid, views, scalars: scalars.to_vec() });
        Ok(())
    }

    /// Blocks run in any order, so what one writes no other may touch. `views` are those of the first launch, in which
    /// an input that is used in place lines up with `out`.
    fn check_overlaps(&self, views: &[View]) -> Result<(), Error> {
        let arrays = || self.entry.arrays.iter().zip(self.arrays).enumerate();
        let view = |position| views.iter().find(|view| view.array == position);
        for (position, (written, array)) in arrays().filter(|(_, (spec, _))| spec.written) {
            for (other_position, (other, other_array)) in arrays().filter(|&(other, _)| other != position) {
                let verb = match array.overlaps(other_array) {
                    Some(false) => continue,
                    Some(true) => "overlaps",
                    None => "may overlap",
                };
                let may_replace = other.in_place && written.name == "out";
                require!(
                    may_replace && view(position).zip(view(other_position)).is_some_and(|(out, x)| out.coincides(x)),
                    "`{}` {verb} `{}`{}; give it memory of its own",
                    written.name,
                    other.name,
                    if may_replace { " but not element for element" } else { "" }
                );
            }
        }
        Ok(())
    }
}

impl View {
    pub fn require_shape(&self, shape: &[i64]) -> Result<(), Error> {
        let name = self.name;
        require!(self.extents() == shape, "`{name}` has shape {}; expected {}", Shape(self.extents()), Shape(shape));
        Ok(())
    }

    pub fn require_element(&self, allowed: &[Element]) -> Result<(), Error> {
        require!(
            allowed.contains(&self.element),
            "`{}` holds {}; expected {}",
            self.name,
            self.element,
            allowed.iter().map(|element| element.name()).collect::<Vec<_>>().join(" or ")
        );
        Ok(())
    }

    pub fn require_rank(&self, least: usize, most: usize) -> Result<(), Error> {
        let (name, rank) = (self.name, self.rank());
        require!(least < most || rank == most, "`{name}` has {rank} dimensions; expected exactly {most}");
        require!((least..=most).contains(&rank), "`{name}` has {rank} dimensions; expected {least} to {most}");
        Ok(())
    }
}
