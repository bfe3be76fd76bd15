//! One call, as an entry sees it while it plans.

use std::cell::Cell;

use mgpu::artifact::Shape;
use mgpu::{Arg, ArrayArg, Element, Gpu, Grid, Options, Scalar, Target};

use crate::error::require;
use crate::memo::Call;
use crate::number::bytes;
use crate::option::{BOUNDS_CHECKS, DETERMINISTIC, RESIDENT_BLOCKS, Settings, TARGET};
use crate::outputs::require_rank;
use crate::recipe::{Recipe, built};
use crate::view::View;
use crate::{Domain, Entry, Error, Launch, OptionSpec, Prepared, Scratch, Setting};

/// Few, so that even a small problem sends a persistent block round its loop.
const SIMULATED_MULTIPROCESSORS: u32 = 4;
/// The length of a workspace that is still to be allocated. Only what the launches use of it then is.
const AMPLE: i64 = 1 << 40;

/// Its operands and its options have been checked against the entry.
pub(crate) struct Request<'a> {
    call: &'a Call<'a>,
    gpu: Option<&'a Gpu>,
    pub options: Settings<'a>,
    launches: Vec<Launch>,
    /// What the entry has asked its workspace to hold. Its views may be of other types.
    scratch_element: Cell<Option<Element>>,
    /// The least length of scratch space in bytes, whatever the launches touch.
    reserved_bytes: i64,
    overlaps_checked: bool,
}

impl<'a> Request<'a> {
    pub fn new(call: &'a Call<'a>) -> Self {
        Self {
            call,
            gpu: call.gpu,
            options: Settings(call.options),
            launches: Vec::new(),
            scratch_element: Cell::new(None),
            reserved_bytes: 0,
            overlaps_checked: false,
        }
    }

    pub fn finish(self) -> Prepared {
        let unplaced = self.launches.iter().flat_map(|launch| &launch.views).filter(|it| self.view(it.array).is_none());
        let used = unplaced.filter_map(|view| {
            let element = self.scratch_element.get()?;
            // Even an empty view needs an array to lie in.
            let end = (view.offset + view.as_arg().reach().map_or(0, |reach| reach.1) + 1) * bytes(view.element);
            Some(Scratch {
                position: view.array,
                element,
                length: (end.max(self.reserved_bytes) + bytes(element) - 1) / bytes(element),
            })
        });
        Prepared { scratch: used.max_by_key(|scratch| scratch.length), launches: self.launches }
    }

    pub fn multiprocessors(&self) -> u32 {
        self.gpu.map_or(SIMULATED_MULTIPROCESSORS, Gpu::multiprocessors)
    }

    /// Limits on the requests in flight are tuned to its memory. A faster one needs more.
    pub fn is_h100(&self) -> bool {
        self.gpu.is_some_and(|gpu| gpu.name().contains("H100"))
    }

    pub fn is_deterministic(&self) -> bool {
        self.integer(&DETERMINISTIC) == Some(1)
    }

    pub fn target(&self) -> Target {
        let named = if let Some(Setting::Name(name)) = self.setting(&TARGET) { name.parse().ok() } else { None };
        named.or_else(|| Target::for_capability(self.gpu?.capability())).unwrap_or_default()
    }

    /// The first `N` operands, none of which is optional or may be a number.
    #[inline]
    pub fn views<const N: usize>(&self) -> [View; N] {
        std::array::from_fn(|position| self.array(position))
    }

    /// An operand that is not optional, and may not be a number.
    pub fn array(&self, position: usize) -> View {
        self.view(position).expect("the operands have been checked")
    }

    /// An operand, if it is there and is an array.
    pub fn view(&self, position: usize) -> Option<View> {
        let Some(Arg::Array(array)) = self.call.operands.get(position)? else { return None };
        Some(View::of(position, self.call.entry.arrays[position].name, array))
    }

    /// That of the entry's array of this name, or one past its last.
    pub fn position(&self, name: &str) -> usize {
        self.call.entry.arrays.iter().take_while(|spec| spec.name != name).count()
    }

    /// As [`view`](Self::view), by the array's name, which the entry need not have.
    pub fn named(&self, name: &str) -> Option<View> {
        self.view(self.position(name))
    }

    /// An operand that is a number, as a value of `element`. An integer must fit as a signed one.
    pub fn number(&self, position: usize, element: Element) -> Result<Option<Scalar>, Error> {
        let Some(&Some(Arg::Scalar(given))) = self.call.operands.get(position) else { return Ok(None) };
        let name = self.call.entry.arrays[position].name;
        let converted = if given.element().is_float() {
            require!(element.is_float(), "`{name}` is {:?}; expected an integer, for {element}", given.to_f64());
            Scalar::from_float(element, given.to_f64())
        } else {
            let value = if given.element().bits() == 64 { given.bits().cast_signed() } else { given.to_f64() as i64 };
            let most = if element == Element::I1 { 1 } else { i64::MAX >> (64 - element.bits()) };
            let least = if element == Element::I1 { 0 } else { -most - 1 };
            let fits = element.is_float() || (least..=most).contains(&value);
            require!(fits, "`{name}` is {value}; expected {least} to {most}, for {element}");
            Scalar::from_int(element, value.into())
        };
        converted.map(Some).map_err(|error| Error::Refused(format!("`{name}` is out of range: {error}")))
    }

    /// A vector of `element`: the call's own workspace, or else one of any length if its caller finds scratch space.
    pub fn workspace(&self, element: Element) -> Result<Option<View>, Error> {
        let position = self.call.entry.arrays.iter().position(|spec| spec.is_scratch).expect("the entry has one");
        self.scratch_element.set(Some(element));
        let Some(given) = self.view(position) else {
            let ample = ArrayArg { element, address: 0, extents: &[AMPLE], strides: &[1] };
            return Ok(self.call.has_scratch.then(|| View::of(position, "workspace", &ample)));
        };
        given.require_rank(1, 1).and(given.require_element(&[element])).map(|()| Some(given))
    }

    /// Counts padding in the scratch space, so that a workspace of that length gives the same plan.
    pub fn reserve_scratch(&mut self, bytes: i64) {
        self.reserved_bytes = bytes;
    }

    fn setting(&self, option: &OptionSpec) -> Option<Setting<'a>> {
        self.options.get(option)
    }

    pub fn integer(&self, option: &OptionSpec) -> Option<i64> {
        self.options.integer(option)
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
        if !self.overlaps_checked {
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

    /// Adds the launches of another entry, which get no scratch space. Call [`Self::check_overlaps`] first.
    pub fn delegate(&mut self, entry: &Entry, views: &[View]) -> Result<(), Error> {
        let operands: Vec<_> = views.iter().map(|view| Some(Arg::Array(view.as_arg()))).collect();
        let is_common = |(name, _): &(&str, Setting<'_>)| [TARGET.name, BOUNDS_CHECKS.name].contains(name);
        let options: Vec<_> = self.options.0.iter().copied().filter(is_common).collect();
        let call = Call { entry, gpu: self.gpu, operands: &operands, options: &options, has_scratch: false };
        let mut inner = Request { overlaps_checked: true, ..Request::new(&call) };
        (entry.plan)(&mut inner)?;
        for view in inner.launches.iter_mut().flat_map(|launch| &mut launch.views) {
            let View { array, offset, array_address, .. } = views[view.array];
            (view.array, view.offset, view.array_address) = (array, offset + view.offset, array_address);
        }
        self.launches.append(&mut inner.launches);
        Ok(())
    }

    /// Blocks run in any order, so what one writes no other may touch. In `views`, an input that is used in place lines
    /// up with `out`. Unless the entry calls this, they are those of its first launch.
    pub fn check_overlaps(&mut self, views: &[View]) -> Result<(), Error> {
        self.overlaps_checked = true;
        let view = |position| views.iter().find(|view| view.array == position);
        for (position, written, array) in self.call.arrays().filter(|(_, spec, _)| spec.written) {
            for (other_position, other, other_array) in self.call.arrays().filter(|&(other, ..)| other != position) {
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
        require_rank(self.name, self.rank(), least, most)
    }
}
