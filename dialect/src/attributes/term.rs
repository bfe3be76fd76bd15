//! The one grammar of all `#mgpu` attributes: a term is a number, `?`, or a word with optional `<term, ...>`.

use std::fmt;

use super::SyntaxError;
use crate::ir::{Attribute, Cx};

const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Term {
    Number(i64),
    Open,
    Word(String, Vec<Term>),
}

impl Term {
    pub fn word(name: &str, arguments: impl IntoIterator<Item = Term>) -> Self {
        Self::Word(name.into(), arguments.into_iter().collect())
    }

    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        // MLIR hands over the text between the brackets as it was written.
        let bare = text.contains('/').then(|| {
            text.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code)).collect::<Vec<_>>().join(" ")
        });
        let mut rest = bare.as_deref().unwrap_or(text);
        match Self::take(&mut rest, 0) {
            Some(term) if rest.trim().is_empty() => Ok(term),
            _ => Err(SyntaxError::expected("words and numbers in the form `name<a, b>`", text)),
        }
    }

    fn take(rest: &mut &str, depth: usize) -> Option<Self> {
        let eat = |rest: &mut &str, symbol| rest.trim_start().strip_prefix(symbol).map(|after| *rest = after).is_some();
        if eat(rest, '?') {
            return Some(Self::Open);
        }
        let text = rest.trim_start();
        let length = text.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '-').unwrap_or(text.len());
        let token;
        (token, *rest) = text.split_at(length);
        if !token.starts_with(char::is_alphabetic) {
            return token.parse().ok().map(Self::Number);
        }
        let mut arguments = Vec::new();
        if eat(rest, '<') {
            while !eat(rest, '>') {
                if depth == MAX_DEPTH || !(arguments.is_empty() || eat(rest, ',')) {
                    return None;
                }
                arguments.push(Self::take(rest, depth + 1)?);
            }
        }
        Some(Self::Word(token.into(), arguments))
    }

    /// The term of `#mgpu.term`; `wanted` describes it to someone who wrote something else.
    pub fn of(attribute: Attribute<'_>, wanted: &str) -> Result<Self, SyntaxError> {
        Self::parse(attribute.as_mgpu().ok_or_else(|| SyntaxError::expected(wanted, attribute))?)
    }

    /// The arguments of `#mgpu.name<...>`.
    pub fn arguments_of(attribute: Attribute<'_>, name: &str) -> Result<Vec<Self>, SyntaxError> {
        match attribute.as_mgpu().map(Self::parse).transpose()? {
            Some(Self::Word(found, arguments)) if found == name => Ok(arguments),
            _ => Err(SyntaxError::expected(&format!("`#mgpu.{name}<...>`"), attribute)),
        }
    }

    pub fn as_word(&self) -> Option<(&str, &[Self])> {
        match self {
            Self::Word(name, arguments) => Some((name, arguments)),
            _ => None,
        }
    }

    /// The arguments of the word `name`.
    pub fn named(&self, name: &str) -> Option<&[Self]> {
        self.as_word().filter(|&(found, _)| found == name).map(|(_, arguments)| arguments)
    }

    pub fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
        cx.mgpu_attribute(&self.to_string())
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(value) => write!(f, "{value}"),
            Self::Open => f.write_str("?"),
            Self::Word(name, arguments) if arguments.is_empty() => f.write_str(name),
            Self::Word(name, arguments) => {
                write!(f, "{name}<{}>", arguments.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}
