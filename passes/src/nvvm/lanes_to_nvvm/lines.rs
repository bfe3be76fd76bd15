//! Locations in the form from which LLVM writes `.file` and `.loc`.

use std::fmt::Write;

use mgpu_dialect::{
    Function,
    ir::{Attribute, Cx, Location, Op},
};
use rustc_hash::FxHashMap;

pub(super) struct Lines<'m> {
    cx: Cx<'m>,
    subprogram: Attribute<'m>,
    /// The scope of each file. A frontend's locations may lie in several.
    scopes: FxHashMap<String, Attribute<'m>>,
    known: FxHashMap<Location<'m>, Location<'m>>,
}

/// PTX strings are ASCII and have no escapes, so other bytes are written as in a URL.
fn as_ptx_string(file: &str) -> String {
    file.bytes().fold(String::new(), |mut text, byte| {
        match byte {
            b' '..=b'~' if !b"\"\\%".contains(&byte) => text.push(byte.into()),
            _ => write!(text, "%{byte:02X}").expect("a string takes any text"),
        }
        text
    })
}

impl<'m> Lines<'m> {
    pub(super) fn new(kernel: Function<'m>, entry: &str) -> Self {
        let (cx, position) = (kernel.0.cx(), kernel.0.source_location());
        let subprogram = cx.line_table_subprogram(entry, &as_ptx_string(&position.file), position.line);
        let scopes = FxHashMap::from_iter([(position.file, subprogram)]);
        Self { cx, subprogram, scopes, known: FxHashMap::default() }
    }

    pub(super) fn location(&mut self, op: Op<'m>) -> Location<'m> {
        let own = [op].into_iter().chain(op.ancestors()).find_map(|op| op.location().innermost());
        let own = own.unwrap_or(op.location());
        *self.known.entry(own).or_insert_with(|| {
            let position = own.resolve();
            let scope = self.scopes.entry(position.file.clone());
            let scope = scope.or_insert_with_key(|file| self.cx.file_scope(self.subprogram, &as_ptx_string(file)));
            self.cx.location(&position.file, position.line, position.column).with_metadata(*scope)
        })
    }
}
