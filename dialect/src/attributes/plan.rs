//! `{stages = 3, persistent = false}`

use mgpu_artifact::{Choice, Plan};

use super::{Syntax, SyntaxError};
use crate::ir::{Attribute, Cx};

impl Syntax for Plan {
    fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
        let entries = attribute.as_dictionary();
        let entries = entries.ok_or_else(|| SyntaxError::expected("a dictionary such as `{stages = 3}`", attribute))?;
        entries.into_iter().try_fold(Self::default(), |plan, (name, value)| {
            let names = Choice::ALL.iter().map(|choice| choice.name());
            let choice = name.parse().map_err(|_| SyntaxError::unknown("choice", name, names))?;
            let number = value.as_integer().ok_or_else(|| SyntaxError::expected("an integer", value))?;
            // `true` is an `i1`, and so reads as -1.
            let number = if value.to_string() == "true" { 1 } else { number };
            plan.with(choice, number).map_err(|error| SyntaxError(error.to_string()))
        })
    }

    fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
        cx.attribute(&format!("{{{self}}}"))
    }
}
