use mlir_sys::*;
use rustc_hash::FxHashSet;

use super::{Attribute, Cx, text};
use crate::{Source, SourceLocation};

handle! { Location(MlirLocation) }
printed_by!(Location, mlirLocationPrint);

impl<'m> Cx<'m> {
    pub fn location(self, file: &str, line: u32, column: u32) -> Location<'m> {
        Location::wrap(unsafe { mlirLocationFileLineColGet(self.raw, text::to_raw(file.as_bytes()), line, column) })
    }
}

impl<'m> Location<'m> {
    /// This location, as reached through a call at `caller`.
    pub fn called_from(self, caller: Self) -> Self {
        Self::wrap(unsafe { mlirLocationCallSiteGet(self.raw, caller.raw) })
    }

    /// This location with metadata attached, as the LLVM dialect wants its debug scopes.
    pub fn with_metadata(self, metadata: Attribute<'m>) -> Self {
        Self::wrap(unsafe { mlirLocationFusedGet(mlirLocationGetContext(self.raw), 1, &self.raw, metadata.raw) })
    }

    /// The innermost file position, or an empty name at line 0 where there is none.
    pub fn resolve(self) -> SourceLocation {
        let Some(Self { raw, .. }) = self.innermost() else {
            return SourceLocation { file: String::new(), line: 0, column: 0 };
        };
        unsafe {
            let file = text::bytes(mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(raw)));
            SourceLocation {
                file: String::from_utf8_lossy(file).into_owned(),
                line: mlirLocationFileLineColRangeGetStartLine(raw) as u32,
                column: mlirLocationFileLineColRangeGetStartColumn(raw) as u32,
            }
        }
    }

    /// The first plain file position within names, call sites and fusions.
    pub fn innermost(self) -> Option<Self> {
        let (mut pending, mut seen) = (vec![self.raw], FxHashSet::default());
        while let Some(raw) = pending.pop() {
            unsafe {
                if mlirLocationIsAFileLineColRange(raw) {
                    return Some(Self::wrap(raw));
                } else if !seen.insert(raw.ptr) {
                    // Parts may be shared, so that the paths through them are exponentially many.
                } else if mlirLocationIsAName(raw) {
                    pending.push(mlirLocationNameGetChildLoc(raw));
                } else if mlirLocationIsACallSite(raw) {
                    pending.extend([mlirLocationCallSiteGetCaller(raw), mlirLocationCallSiteGetCallee(raw)]);
                } else if mlirLocationIsAFused(raw) {
                    let mut parts = vec![raw; mlirLocationFusedGetNumLocations(raw) as usize];
                    mlirLocationFusedGetLocations(raw, parts.as_mut_ptr());
                    pending.extend(parts.into_iter().rev());
                }
            }
        }
        None
    }

    /// Where the helper that holds this location was called.
    pub fn caller(self) -> Option<Self> {
        unsafe { mlirLocationIsACallSite(self.raw).then(|| Self::wrap(mlirLocationCallSiteGetCaller(self.raw))) }
    }

    /// The same position in `file`, if this is a position that the parser left without a file name.
    pub(super) fn named(self, file: &str) -> Option<Self> {
        let position = unsafe { mlirLocationIsAFileLineColRange(self.raw) }.then(|| self.resolve())?;
        let cx = Cx::wrap(unsafe { mlirLocationGetContext(self.raw) });
        (position.file == Source::UNNAMED).then(|| cx.location(file, position.line, position.column))
    }
}
