//! An input file, before MLIR sees it.

use std::sync::{Arc, OnceLock};

use crate::{Diagnostic, Diagnostics, Severity, SourceLocation, bug, ir, screen::screen};

const BYTECODE_MAGIC: &[u8] = b"ML\xefR";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A longer line is slow to lay out, and no help to read.
const MAX_SHOWN_LINE: usize = 4096;

/// MLIR text or bytecode, with the name that diagnostics give it.
#[derive(Clone, Debug)]
pub struct Source {
    name: Arc<str>,
    bytes: Arc<[u8]>,
    /// Found when a diagnostic first needs them.
    line_starts: Arc<OnceLock<Vec<u32>>>,
    /// Whether MLIR wrote these bytes in this process, and so may read them as they are.
    is_own: bool,
    /// What MLIR gets in the place of other bytecode, from when it is first needed.
    decoded: Arc<OnceLock<String>>,
}

impl Source {
    /// What the C API's parser, which takes no file name, calls every file.
    pub(crate) const UNNAMED: &str = "-";

    /// Of a source, and of any file that may be one.
    #[doc(hidden)]
    pub const MAX_BYTES: u64 = 256 << 20;

    /// Refuses a file of this name and length if it is past the limit.
    #[doc(hidden)]
    pub fn check_length(name: &str, length: u64) -> Result<(), Diagnostics> {
        if length <= Self::MAX_BYTES {
            return Ok(());
        }
        let message = format!("the input is longer than the limit of {} MiB", Self::MAX_BYTES >> 20);
        let error = Diagnostic::new(Severity::Error, SourceLocation { file: name.into(), line: 1, column: 1 }, message);
        Err(error.help("pass large constants as arguments, and split the module").into())
    }

    /// Nothing is parsed yet.
    pub fn new(name: &str, mut bytes: Vec<u8>) -> Self {
        // MLIR reads lines that end in CR alone, but does not count them.
        if !bytes.starts_with(BYTECODE_MAGIC) && !bytes.contains(&b'\n') {
            bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        let mut bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
        if bytes.starts_with(BYTECODE_MAGIC) {
            // Bytecode has no comments, so those of a reproducer are left out.
            let marker = bug::END_OF_INPUT.as_bytes();
            bytes = &bytes[..bytes.windows(marker.len()).position(|window| window == marker).unwrap_or(bytes.len())];
        }
        let (line_starts, decoded) = Default::default();
        Self { name: name.into(), bytes: bytes.into(), line_starts, is_own: false, decoded }
    }

    pub(crate) fn own_bytecode(name: &str, bytes: Vec<u8>) -> Self {
        Self { is_own: true, ..Self::new(name, bytes) }
    }

    /// What diagnostics call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text or the bytecode.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether it is bytecode and not text.
    pub fn is_bytecode(&self) -> bool {
        self.bytes.starts_with(BYTECODE_MAGIC)
    }

    /// The location of a byte of the text.
    #[doc(hidden)]
    pub fn locate(&self, position: usize) -> SourceLocation {
        let before = &self.bytes[..position];
        let line_start = before.iter().rposition(|&b| b == b'\n').map_or(0, |i| i + 1);
        let line = before.iter().filter(|&&b| b == b'\n').count() + 1;
        SourceLocation { file: self.name.to_string(), line: line as u32, column: (position - line_start + 1) as u32 }
    }

    /// The text of a line, if it is fit to be shown.
    fn line(&self, number: u32) -> Option<&[u8]> {
        if self.is_bytecode() || self.bytes.len() as u64 > Self::MAX_BYTES {
            return None;
        }
        let breaks = (1..).zip(self.bytes.iter()).filter(|&(_, &b)| b == b'\n').map(|(after, _)| after);
        let starts = self.line_starts.get_or_init(|| [0].into_iter().chain(breaks).collect());
        let start = *starts.get(number as usize - 1)? as usize;
        let end = starts.get(number as usize).map_or(self.bytes.len(), |&next| next as usize - 1);
        Some(&self.bytes[start..end]).filter(|line| line.len() <= MAX_SHOWN_LINE)
    }

    /// The character at a location in the text; none where the bytes there are not UTF-8.
    pub(crate) fn character_at(&self, location: &SourceLocation) -> Option<char> {
        let line = self.line(location.line.max(1))?;
        line.get(location.column.checked_sub(1)? as usize..)?.utf8_chunks().next()?.valid().chars().next()
    }

    /// Gives diagnostics that point into this source their line of text, and those that point nowhere its name.
    #[doc(hidden)]
    pub fn annotate(&self, diagnostics: &mut [Diagnostic]) {
        let annotate = |diagnostic: &mut Diagnostic| {
            let location = &mut diagnostic.location;
            if location.file.is_empty() || location.file == Self::UNNAMED {
                location.file = self.name.to_string();
            }
            if location.file == *self.name && location.line == 0 {
                (location.line, location.column) = (1, 1);
            } else if location.file == *self.name {
                let line = self.line(location.line);
                diagnostic.source_line = line.map(|line| shown(line).trim_end().into());
            }
        };
        for diagnostic in diagnostics {
            annotate(diagnostic);
            diagnostic.notes.iter_mut().for_each(annotate);
        }
    }

    pub(crate) fn refusal(&self, mut diagnostics: Vec<Diagnostic>) -> Diagnostics {
        self.annotate(&mut diagnostics);
        Diagnostics(diagnostics)
    }

    /// What MLIR's parser can safely be given.
    pub(crate) fn screened(&self) -> Result<&[u8], Diagnostics> {
        Self::check_length(&self.name, self.bytes.len() as u64)?;
        if self.is_own {
            return Ok(&self.bytes);
        }
        if !self.is_bytecode() {
            return self.screen_text().map(|()| &*self.bytes).map_err(|error| self.refusal(vec![error]));
        }
        if let Some(text) = self.decoded.get() {
            return Ok(text.as_bytes());
        }
        let text = ir::bytecode::to_text(self)?;
        screen(text.as_bytes()).map_err(|(_, problem)| Diagnostic::new(Severity::Error, self.locate(0), problem))?;
        Ok(self.decoded.get_or_init(|| text).as_bytes())
    }

    /// Refuses text that MLIR's parser would crash on, or read only in part.
    fn screen_text(&self) -> Result<(), Diagnostic> {
        let refuse = |position, message: String| Diagnostic::new(Severity::Error, self.locate(position), message);
        if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = *self.bytes {
            return Err(refuse(0, "the text is UTF-16".into()).help("save the file as UTF-8"));
        }
        if let Some(position) = self.bytes.iter().position(|&b| b == 0) {
            return Err(refuse(position, "the text holds a NUL byte".into()).help("save the file as UTF-8"));
        }
        screen(&self.bytes).map_err(|(position, problem)| refuse(position, problem))
    }
}

/// Columns count bytes, so each byte that is not UTF-8 must stay one.
fn shown(line: &[u8]) -> String {
    line.utf8_chunks().map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len())).collect()
}
