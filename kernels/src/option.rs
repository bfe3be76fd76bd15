//! Named options, and the values that each takes.

use std::fmt;

use mgpu::{Element, Target};

/// The value given for an option.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Setting<'a> {
    /// Also a truth value, as 0 or 1.
    Integer(i64),
    /// A real number.
    Float(f64),
    /// One of the names of a [`Domain::Names`].
    Name(&'a str),
}

impl<'a> Setting<'a> {
    /// An integer if the text is one, or else a real number, or else a name.
    pub fn parse(text: &'a str) -> Self {
        text.parse().map(Self::Integer).or(text.parse().map(Self::Float)).unwrap_or(Self::Name(text))
    }
}

impl From<i64> for Setting<'_> {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<f64> for Setting<'_> {
    fn from(number: f64) -> Self {
        Self::Float(number)
    }
}

impl<'a> From<&'a str> for Setting<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

impl fmt::Display for Setting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => write!(f, "{number}"),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Name(name) => write!(f, "{name:?}"),
        }
    }
}

/// The values that an option takes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Domain {
    /// The integers from the first to the second.
    Integers(i64, i64),
    /// The finite numbers that are not negative.
    NonNegative,
    /// The finite numbers.
    Finite,
    /// These names.
    Names(&'static [&'static str]),
    /// The names of element types, such as `bf16`.
    Elements,
    /// An expression, as text.
    Formula,
}

impl Domain {
    pub(crate) fn contains(self, setting: Setting<'_>) -> bool {
        match (self, setting) {
            (Self::Integers(least, most), Setting::Integer(number)) => (least..=most).contains(&number),
            (Self::NonNegative, Setting::Integer(number)) => number >= 0,
            (Self::NonNegative, Setting::Float(number)) => number.is_finite() && number >= 0.0,
            (Self::Finite, Setting::Integer(_)) | (Self::Formula, Setting::Name(_)) => true,
            (Self::Finite, Setting::Float(number)) => number.is_finite(),
            (Self::Names(names), Setting::Name(name)) => {
                names.contains(&name) || self == TARGET.domain && name.parse::<Target>().is_ok()
            }
            (Self::Elements, Setting::Name(name)) => element_named(name).is_some(),
            _ => false,
        }
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integers(least, most) => write!(f, "an integer from {least} to {most}"),
            Self::NonNegative => f.write_str("a finite number from 0"),
            Self::Finite => f.write_str("a finite number"),
            Self::Names(names) => write!(f, "one of {}", names.join(", ")),
            Self::Formula => f.write_str("a formula"),
            Self::Elements => f.write_str("an element type"),
        }
    }
}

fn element_named(name: &str) -> Option<Element> {
    Element::ALL.into_iter().find(|element| element.name() == name)
}

/// The options of a call, which have been checked against their domains.
#[derive(Clone, Copy)]
pub(crate) struct Settings<'a>(pub &'a [(&'a str, Setting<'a>)]);

impl<'a> Settings<'a> {
    pub fn get(self, option: &OptionSpec) -> Option<Setting<'a>> {
        self.0.iter().find(|(name, _)| *name == option.name).map(|&(_, setting)| setting)
    }

    pub fn integer(self, option: &OptionSpec) -> Option<i64> {
        if let Setting::Integer(number) = self.get(option)? { Some(number) } else { None }
    }

    pub fn element(self, option: &OptionSpec) -> Option<Element> {
        if let Setting::Name(name) = self.get(option)? { element_named(name) } else { None }
    }
}

/// An option of an [`Entry`](crate::Entry).
#[derive(Debug)]
#[non_exhaustive]
pub struct OptionSpec {
    /// As it is written in a call.
    pub name: &'static str,
    /// What it does, and what holds without it.
    pub summary: &'static str,
    /// The values that it takes.
    pub domain: Domain,
}

/// The entries have it whose `out` may hold another type than the usual one.
pub(crate) static DTYPE: OptionSpec =
    OptionSpec { name: "dtype", summary: "the type of out, where that is left out", domain: Domain::Elements };

/// The entries have it that have an optional `lse`.
pub(crate) static RETURN_LSE: OptionSpec = OptionSpec {
    name: "return_lse",
    summary: "1 allocates and returns lse, where that is left out",
    domain: Domain::Integers(0, 1),
};

/// Every entry has it.
pub(crate) static BOUNDS_CHECKS: OptionSpec =
    OptionSpec { name: "bounds_checks", summary: "0 compiles without bounds checks", domain: Domain::Integers(0, 1) };

/// Every entry has it, so that a caller can pass it to all.
pub(crate) static DETERMINISTIC: OptionSpec = OptionSpec {
    name: "deterministic",
    summary: "1 gives each row or sequence the same bits in every call, whatever else is in its batch; it may be slower",
    domain: Domain::Integers(0, 1),
};

/// Every entry has it.
pub(crate) static RESIDENT_BLOCKS: OptionSpec = OptionSpec {
    name: "resident_blocks",
    summary: "tuning: the most blocks on a multiprocessor at once; 0 for no limit",
    domain: Domain::Integers(0, 32),
};

/// Every entry has it. It lists [`mgpu::Target::ALL`], and takes the stand-ins for tests too.
pub(crate) static TARGET: OptionSpec = OptionSpec {
    name: "target",
    summary: "the architecture to plan and compile for; without it, that of the GPU",
    domain: Domain::Names(&["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"]),
};

/// Declares [`Domain::Names`] and an enum together, so that they cannot disagree.
macro_rules! choices {
    ($choice:ident { $($variant:ident = $name:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        enum $choice {
            $($variant),*
        }

        impl $choice {
            const ALL: &[Self] = &[$(Self::$variant),*];
            const DOMAIN: $crate::Domain = $crate::Domain::Names(&[$($name),*]);
        }
    };
}

pub(crate) use choices;
