//! Errors, warnings and remarks, as data and as text.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::SourceLocation;

/// How much a [`Diagnostic`] matters, the most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Severity {
    /// The input is refused.
    Error,
    /// The input compiles, but may not mean what its author meant.
    Warning,
    /// A choice of the compiler that affects speed.
    Remark,
    /// Adds to another diagnostic.
    Note,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Remark => "remark",
            Self::Note => "note",
        })
    }
}

/// One message about one place. It prints as `file:line:column: severity: message`, then the source line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// How much it matters.
    pub severity: Severity,
    /// The frontend's own, where the op carries one.
    pub location: SourceLocation,
    /// Without the location and the severity.
    pub message: String,
    /// A way out.
    pub help: Option<Box<str>>,
    /// Other places that matter.
    pub notes: Box<[Diagnostic]>,
    /// The text of the line at `location`, where the source is at hand.
    pub source_line: Option<Box<str>>,
}

impl Diagnostic {
    /// A diagnostic with no help, notes or source line.
    pub fn new(severity: Severity, location: SourceLocation, message: impl Into<String>) -> Self {
        Self { severity, location, message: message.into(), help: None, notes: Box::default(), source_line: None }
    }

    /// Adds a way out.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into().into());
        self
    }

    /// Adds another place that matters.
    #[must_use]
    pub fn note(mut self, location: SourceLocation, message: impl Into<String>) -> Self {
        let note = Self::new(Severity::Note, location, message);
        self.notes = self.notes.into_vec().into_iter().chain([note]).collect();
        self
    }

    /// Suggests the known name that is nearest to a misspelt one.
    #[must_use]
    #[doc(hidden)]
    pub fn suggest<'k>(self, found: &str, known: impl IntoIterator<Item = &'k str>) -> Self {
        match nearest(found, known) {
            Some(name) => self.help(format!("the nearest known name is `{name}`")),
            None => self,
        }
    }

    fn snippet(&self) -> Option<String> {
        let line = self.source_line.as_deref()?;
        let start = line.floor_char_boundary(self.location.column.saturating_sub(1) as usize);
        let token = line[start..].find([' ', '(', ',', ':']).unwrap_or(line.len() - start);
        let snippet = Snippet::source(line)
            .line_start(self.location.line as usize)
            .annotation(AnnotationKind::Primary.span(start..start + token));
        Some(Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]))
    }
}

/// Names from the input may hold any character, and a terminal obeys some.
fn printable(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        text.chars().try_for_each(|c| match c {
            _ if c.is_control() && c != '\n' && c != '\t' => write!(f, "{}", c.escape_debug()),
            _ => write!(f, "{c}"),
        })
    })
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", printable(&format!("{}: {}: {}", self.location, self.severity, self.message)))?;
        if let Some(snippet) = self.snippet() {
            write!(f, "\n{snippet}")?;
        }
        if let Some(help) = &self.help {
            write!(f, "\n  help: {}", printable(help))?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

/// Why an input was refused: at least one error, with whatever else was said on the way.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rendered: Vec<_> = self.0.iter().map(Diagnostic::to_string).collect();
        f.write_str(&rendered.join("\n"))
    }
}

impl std::error::Error for Diagnostics {}

/// Keeps only the first of the remarks that have one message and one place, as the copies of a helper or a tile give them.
pub fn merge_remarks(mut said: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let mut seen = FxHashSet::default();
    said.retain(|it| it.severity != Severity::Remark || seen.insert((it.location.clone(), it.message.clone())));
    said
}

/// The known name with the fewest edits from `found`, if it is near: a third of the characters differ, or one starts the other.
pub fn nearest<'k>(found: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let found = &found[..found.floor_char_boundary(64)];
    let distance = |name: &&str| strsim::osa_distance(found, name);
    let is_near = |name: &&str| {
        let (short, long) = if name.len() < found.len() { (*name, found) } else { (found, *name) };
        distance(name) <= (long.len() / 3).max(1) || short.len() >= 3 && long.starts_with(short)
    };
    known.into_iter().filter(is_near).min_by_key(distance)
}

/// The end of a message about the unknown name `found`; empty if no known one is near.
pub fn suggestion<'k>(found: &str, known: impl IntoIterator<Item = &'k str>) -> String {
    nearest(found, known).map(|name| format!("; the nearest known name is `{name}`")).unwrap_or_default()
}
