//! The shape and element of each output that a call leaves out.
//!
//! A rule sees only the ranks and elements of the inputs, and says which of their extents each extent of the output is.
//! So it also serves a tracer, whose extents are symbols.

use mgpu::artifact::MAX_RANK;
use mgpu::{Arg, Element};
use smallvec::SmallVec;

use crate::error::require;
use crate::option::{DTYPE, Settings};
use crate::{Entry, Error, Setting};

/// All that the rule of an output knows of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Form {
    /// Of its elements. `None` for a number, which adapts to the arrays.
    pub element: Option<Element>,
    /// Its count of dimensions.
    pub rank: usize,
}

impl Form {
    /// That of a number.
    pub const NUMBER: Self = Self { element: None, rank: 0 };

    /// That of an operand.
    #[inline]
    pub fn of(operand: &Arg<'_>) -> Self {
        match operand {
            Arg::Array(array) => Self { element: Some(array.element), rank: array.extents.len() },
            _ => Self::NUMBER,
        }
    }
}

/// An extent of an [`Output`], as that of an input.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// The position of an array, and its axis.
    source: (u8, u8),
    /// What counts where that extent is 1, as in broadcasting.
    or: Option<(u8, u8)>,
}

impl Extent {
    /// Its value, where `extent` gives that of an array's axis, and `is_one` compares one with 1.
    #[inline]
    pub fn resolve<T, E>(
        self,
        extent: impl Fn(usize, usize) -> Result<T, E>,
        is_one: impl Fn(&T) -> Result<bool, E>,
    ) -> Result<T, E> {
        let read = |(array, axis): (u8, u8)| extent(array.into(), axis.into());
        let own = read(self.source)?;
        match self.or {
            Some(other) if is_one(&own)? => read(other),
            _ => Ok(own),
        }
    }
}

pub(crate) type Extents = SmallVec<[Extent; MAX_RANK]>;

/// An array that the caller has to allocate, since the call left it out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// Among the entry's arrays.
    pub position: usize,
    /// The type of its elements.
    pub element: Element,
    /// The option to set to 1, unless the call sets it, so that the entry writes every element.
    pub clear: Option<&'static str>,
    shape: Extents,
}

impl Output {
    /// Its extents, in terms of the inputs'.
    pub fn shape(&self) -> &[Extent] {
        &self.shape
    }

    /// Its extents, for the operands whose forms it came from.
    #[inline]
    pub fn extents(&self, operands: &[Option<Arg<'_>>]) -> SmallVec<[i64; MAX_RANK]> {
        let extent = |array: usize, axis: usize| match operands[array] {
            Some(Arg::Array(array)) => Ok::<_, std::convert::Infallible>(array.extents[axis]),
            _ => panic!("these are not the operands that the output came from"),
        };
        let resolved = self.shape.iter().map(|it| it.resolve(extent, |&extent| Ok(extent == 1)));
        resolved.map(|Ok(extent)| extent).collect()
    }
}

/// Gives an output's usual element, and its extents.
pub(crate) type Rule = fn(&Inputs<'_>) -> Result<(Element, Extents), Error>;

/// The rule of most entries.
pub(crate) fn like_first(inputs: &Inputs<'_>) -> Result<(Element, Extents), Error> {
    like::<0>(inputs)
}

pub(crate) fn like<const ARRAY: usize>(inputs: &Inputs<'_>) -> Result<(Element, Extents), Error> {
    Ok((inputs.element(ARRAY)?, inputs.shape(ARRAY)))
}

/// A call, as a [`Rule`] sees it. No input that the entry needs is missing.
pub(crate) struct Inputs<'a> {
    entry: &'a Entry,
    forms: &'a [Option<Form>],
    pub options: Settings<'a>,
}

impl Inputs<'_> {
    pub fn form(&self, array: usize) -> Form {
        self.forms[array].expect("a rule reads only inputs that are needed")
    }

    pub fn has(&self, array: usize) -> bool {
        self.forms.get(array).is_some_and(Option::is_some)
    }

    pub fn element(&self, array: usize) -> Result<Element, Error> {
        let name = self.entry.arrays[array].name;
        let problem = || format!("`{name}` is a number, which gives no shape; pass an array for it, or pass `out`");
        self.form(array).element.ok_or_else(|| Error::Refused(problem()))
    }

    pub fn shape(&self, array: usize) -> Extents {
        (0..self.form(array).rank).map(|axis| Extent { source: (array as u8, axis as u8), or: None }).collect()
    }

    /// The shape of an array that must have from `least` to `most` dimensions.
    pub fn shape_of_rank(&self, array: usize, least: usize, most: usize) -> Result<Extents, Error> {
        require_rank(self.entry.arrays[array].name, self.form(array).rank, least, most)?;
        Ok(self.shape(array))
    }

    /// By NumPy's rule. The plan refuses shapes that disagree.
    pub fn broadcast(&self, arrays: [usize; 2]) -> Extents {
        broadcast(arrays.map(|array| self.shape(array)))
    }
}

/// Of two shapes of inputs, or parts of them.
pub(crate) fn broadcast([mut long, mut short]: [Extents; 2]) -> Extents {
    if long.len() < short.len() {
        std::mem::swap(&mut long, &mut short);
    }
    long.iter_mut().rev().zip(short.iter().rev()).for_each(|(own, other)| own.or = Some(other.source));
    long
}

pub(crate) fn require_rank(name: &str, rank: usize, least: usize, most: usize) -> Result<(), Error> {
    require!(least < most || rank == most, "`{name}` has {rank} dimensions; expected exactly {most}");
    require!((least..=most).contains(&rank), "`{name}` has {rank} dimensions; expected {least} to {most}");
    Ok(())
}

impl Entry {
    /// The outputs that a call with these operands leaves out, in order. An optional one is among them if an option
    /// such as `return_lse` asks for it. Whether the operands fit each other is left to [`prepare`](Self::prepare).
    pub fn outputs(
        &self,
        forms: &[Option<Form>],
        options: &[(&str, Setting<'_>)],
    ) -> Result<SmallVec<[Output; 2]>, Error> {
        self.missing_outputs(forms, Settings(options)).map_err(|error| self.named(error))
    }

    fn missing_outputs(&self, forms: &[Option<Form>], options: Settings<'_>) -> Result<SmallVec<[Output; 2]>, Error> {
        self.check_forms(forms.len(), |position| forms[position], false)?;
        self.check_options(options.0)?;
        let (inputs, mut outputs) = (Inputs { entry: self, forms, options }, SmallVec::new());
        for (position, spec) in self.arrays.iter().enumerate() {
            let is_given = forms.get(position).is_some_and(Option::is_some);
            let is_wanted = spec.on_request.is_none_or(|option| options.integer(option) == Some(1));
            let Some(rule) = spec.rule.filter(|_| is_wanted && !is_given) else { continue };
            let (usual, shape) = rule(&inputs)?;
            require_rank(spec.name, shape.len(), 0, MAX_RANK)?;
            let element = options.element(&DTYPE).filter(|_| spec.name == "out").unwrap_or(usual);
            let clear = spec.clear.filter(|option| options.get(option).is_none()).map(|option| option.name);
            outputs.push(Output { position, element, clear, shape });
        }
        Ok(outputs)
    }
}
