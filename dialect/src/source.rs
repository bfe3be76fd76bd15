//! An input file, before MLIR sees it.

use std::{
    io::{self, Read},
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Diagnostic, Severity, SourceLocation};

const BYTECODE_MAGIC: &[u8] = b"ML\xefR";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

const MAX_BYTES: usize = 256 << 20;
/// A longer line is slow to lay out, and no help to read.
const MAX_SHOWN_LINE: usize = 4096;
/// MLIR's parser recurses once for each open bracket, and for each operator of an affine expression.
const MAX_NESTING: usize = 256;

/// MLIR text or bytecode, with the name that diagnostics give it.
#[derive(Clone, Debug)]
pub struct Source {
    name: Arc<str>,
    bytes: Arc<[u8]>,
}

impl Source {
    /// What the C API's parser, which takes no file name, calls every file.
    pub(crate) const UNNAMED: &str = "-";

    pub fn new(name: &str, bytes: Vec<u8>) -> Self {
        Self { name: name.into(), bytes: bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes).into() }
    }

    /// Stops just past the limit on size, so that an endless input is refused like any other that is too long.
    pub fn read(name: &str, reader: impl Read) -> io::Result<Self> {
        let mut bytes = Vec::new();
        reader.take((MAX_BYTES + BYTE_ORDER_MARK.len() + 1) as u64).read_to_end(&mut bytes)?;
        Ok(Self::new(name, bytes))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_bytecode(&self) -> bool {
        self.bytes.starts_with(BYTECODE_MAGIC)
    }

    /// The location of a byte of the text.
    pub fn locate(&self, position: usize) -> SourceLocation {
        let before = &self.bytes[..position];
        let line_start = before.iter().rposition(|&b| b == b'\n').map_or(0, |i| i + 1);
        let line = before.iter().filter(|&&b| b == b'\n').count() + 1;
        SourceLocation { file: self.name.to_string(), line: line as u32, column: (position - line_start + 1) as u32 }
    }

    /// Gives diagnostics that point into this source their line of text, and those that point nowhere its name.
    pub fn annotate(&self, diagnostics: &mut [Diagnostic]) {
        let all = diagnostics.iter().flat_map(|diagnostic| [diagnostic].into_iter().chain(&diagnostic.notes));
        let wanted: FxHashSet<_> = all.map(|diagnostic| diagnostic.location.line).collect();
        let last =
            wanted.iter().copied().max().filter(|_| !self.is_bytecode() && self.bytes.len() <= MAX_BYTES).unwrap_or(0);
        let numbered = (1..=last).zip(self.bytes.split(|&b| b == b'\n'));
        let lines: FxHashMap<_, _> =
            numbered.filter(|(number, line)| wanted.contains(number) && line.len() <= MAX_SHOWN_LINE).collect();
        let annotate = |diagnostic: &mut Diagnostic| {
            let location = &mut diagnostic.location;
            if location.file.is_empty() || location.file == Self::UNNAMED {
                location.file = self.name.to_string();
            }
            if location.file == *self.name && location.line == 0 {
                (location.line, location.column) = (1, 1);
            } else if location.file == *self.name {
                let line = lines.get(&location.line);
                diagnostic.source_line = line.map(|line| String::from_utf8_lossy(line).trim_end().into());
            }
        };
        for diagnostic in diagnostics {
            annotate(diagnostic);
            diagnostic.notes.iter_mut().for_each(annotate);
        }
    }

    /// Refuses text that MLIR's parser would crash on, or read only in part.
    pub(crate) fn screen(&self) -> Result<(), Diagnostic> {
        let refuse = |position, message: String| Diagnostic::new(Severity::Error, self.locate(position), message);
        if self.bytes.len() > MAX_BYTES {
            let error = refuse(0, format!("the input is longer than the limit of {} MiB", MAX_BYTES >> 20));
            return Err(error.help("pass large constants as arguments, and split the module"));
        }
        if self.is_bytecode() {
            return Ok(());
        }
        if let Some(position) = self.bytes.iter().position(|&b| b == 0) {
            return Err(refuse(position, "the text holds a NUL byte".into()).help("save the file as UTF-8"));
        }
        match too_deep(&self.bytes) {
            Some(position) => {
                Err(refuse(position, format!("brackets or expressions nest more than {MAX_NESTING} deep")))
            }
            None => Ok(()),
        }
    }
}

/// The first bracket or operator past the nesting limit, outside strings and comments.
fn too_deep(text: &[u8]) -> Option<usize> {
    // Stands for any operator within parentheses, and stays open up to the next comma.
    const OPERATOR: u8 = b'+';
    let mut open = Vec::new();
    let mut position = 0;
    while let Some(&byte) = text.get(position) {
        match byte {
            b'/' if text.get(position + 1) == Some(&b'/') => {
                position += text[position..].iter().position(|&b| b == b'\n' || b == b'\r')?;
            }
            b'"' => loop {
                position += 1;
                match text.get(position)? {
                    b'\\' => position += 1,
                    b'"' | b'\n' => break,
                    _ => {}
                }
            },
            b'(' | b'[' | b'{' | b'<' => open.push(byte),
            // Neither an arrow nor the comparison of an integer set closes anything.
            b'>' if open.last() == Some(&b'<') && text[position - 1] != b'-' => drop(open.pop()),
            b')' | b']' | b'}' => while matches!(open.pop(), Some(b'<' | OPERATOR)) {},
            b',' => while open.pop_if(|last| *last == OPERATOR).is_some() {},
            _ if matches!(open.last(), Some(&(b'(' | OPERATOR))) && is_operator(&text[position..]) => {
                open.push(OPERATOR)
            }
            _ => {}
        }
        if open.len() > MAX_NESTING {
            return Some(position);
        }
        position += 1;
    }
    None
}

fn is_operator(text: &[u8]) -> bool {
    ["+", "-", "*", "mod", "floordiv", "ceildiv"].iter().any(|operator| text.starts_with(operator.as_bytes()))
}
