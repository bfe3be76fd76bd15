//! Tells what a file holds, so that no output replaces a file of another format.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use mgpu_artifact::Artifact;

use crate::Source;

/// Enough to get past a licence and other comments.
const HEAD_BYTES: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Mlir,
    Bytecode,
    Artifact,
    /// MLIR that has been lowered to the `llvm` and `nvvm` dialects.
    Nvvm,
    Llvm,
    Ptx,
    /// Text for people, such as that of `--emit resources`.
    Report,
    Npy,
    Safetensors,
    Trace,
    Svg,
    /// These two are never written. They are known so that their extension cannot make them pass for ours.
    Json,
    Zip,
}

use Format::*;

impl Format {
    fn description(self) -> &'static str {
        match self {
            Mlir => "MLIR source",
            Bytecode => "MLIR bytecode",
            Artifact => "an artefact",
            Nvvm => "lowered MLIR",
            Llvm => "LLVM IR",
            Ptx => "PTX",
            Report => "a report",
            Npy => "a .npy array",
            Safetensors => "a safetensors file",
            Trace => "a trace",
            Svg => "an SVG picture",
            Json => "a JSON file",
            Zip => "a zip archive, as .npz and .pt are",
        }
    }

    /// The one that the extension promises.
    pub(super) fn named(name: &Path) -> Option<Self> {
        Some(match &*name.extension()?.to_str()?.to_ascii_lowercase() {
            "mlir" => Mlir,
            "mlirbc" => Bytecode,
            "mgpu" => Artifact,
            "ll" => Llvm,
            "ptx" => Ptx,
            "npy" => Npy,
            "safetensors" => Safetensors,
            "json" => Trace,
            "svg" => Svg,
            _ => return None,
        })
    }

    /// The one that begins so.
    fn of(head: &[u8]) -> Option<Self> {
        let source = Source::new("", head.into());
        match head {
            _ if Artifact::has_magic(head) => Some(Artifact),
            _ if source.is_bytecode() => Some(Bytecode),
            _ if head.starts_with(super::npy::MAGIC) => Some(Npy),
            [b'P', b'K', 3 | 5, ..] => Some(Zip),
            // The length of the header, and then its JSON.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Some(Safetensors),
            _ => Self::of_text(&String::from_utf8_lossy(source.bytes())),
        }
    }

    fn of_text(text: &str) -> Option<Self> {
        let is_code = |line: &&str| !line.is_empty() && !line.starts_with("//");
        let Some(first) = text.lines().map(str::trim).find(is_code) else {
            // What `mgpu-opt --split-input-file` leaves of parts that are all refused.
            return text.contains("// -----").then_some(Mlir);
        };
        let begins = |starts: &[&str]| starts.iter().any(|start| first.starts_with(start));
        let is_alias = first.split_once('=').is_some_and(|(name, _)| {
            let name = name.trim_end().strip_prefix(['#', '!']);
            name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "_$.-".contains(c)))
        });
        Some(match first {
            _ if is_alias
                || begins(&["module {", "module @", "module attributes", "func.", "\"builtin.", "\"func."]) =>
            {
                let is_lowered = ["llvm.func", "llvm.mlir.global"].iter().any(|op| text.contains(op));
                if is_lowered && !text.contains("func.func") { Nvvm } else { Mlir }
            }
            _ if begins(&["; ModuleID"]) => Llvm,
            _ if begins(&[".version "]) => Ptx,
            _ if begins(&["`"]) && first.contains(", assembled for ") => Report,
            _ if begins(&["{\"displayTimeUnit\""]) => Trace,
            _ if begins(&["{", "["]) => Json,
            _ if begins(&["<svg"]) => Svg,
            _ => return None,
        })
    }

    /// Whether one command makes both, by its flags.
    fn is_akin_to(self, old: Self) -> bool {
        let is_compiled = |format| matches!(format, Artifact | Nvvm | Llvm | Ptx | Report);
        is_compiled(self) && is_compiled(old) || matches!((self, old), (Mlir | Bytecode, Mlir | Bytecode))
    }

    /// Says what would be lost if this replaced `old`. Contents that tell nothing are taken for what their name promises.
    pub(crate) fn check_replacing(self, name: &Path, old: &File) -> io::Result<Result<(), String>> {
        let mut head = Vec::new();
        old.take(HEAD_BYTES).read_to_end(&mut head)?;
        let named = Self::named(name);
        let lost = match Self::of(&head).or(named) {
            _ if head.is_empty() => return Ok(Ok(())),
            Some(Npy) if self == Npy && super::npy::holds_several(old, head.clone())? => "several .npy arrays",
            Some(old) if old == self || (self, old) == (Mlir, Nvvm) => return Ok(Ok(())),
            Some(old) if self.is_akin_to(old) && named.is_none_or(|named| named == self) => return Ok(Ok(())),
            Some(old) => old.description(),
            None => "a file of another format",
        };
        Ok(Err(format!("{} would replace {lost}", self.description())))
    }
}
