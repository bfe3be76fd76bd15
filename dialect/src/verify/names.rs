//! Names that are not known, and the nearest ones that are.

use super::{BUFFERIZE, Refusal, Verdict, function};
use crate::{
    Diagnostic, Emitter, Source,
    attributes::{LayoutName, Syntax, SyntaxError},
    ir::Op,
    nearest,
    ops::{FAST_ACCUMULATION, FP8, For, If, Kind, LAYOUT, TABLE, TF32, Upstream},
    suggestion,
};

/// Attributes of upstream's own, for suggestions. MLIR keeps a misspelt one without a word.
const UPSTREAM_ATTRIBUTES: &[&str] =
    &["fastmath", "overflowFlags", "roundingmode", "isExact", "unsignedCmp", "has_side_effects", "upper_bound", "kind"];

pub(super) fn unknown_op(op: Op<'_>) -> Diagnostic {
    let name = op.name();
    Refusal::check(op).err().unwrap_or_else(|| match op.cx().is_registered(name) {
        true if name.starts_with("llvm.") => op
            .error(format!("a kernel cannot hold `{name}`: of `llvm`, it takes only assembly and what feeds that"))
            .help("take the IR from before its conversion to LLVM"),
        true if name == "builtin.unrealized_conversion_cast" => op
            .error(format!("a kernel cannot hold `{name}`: it is left from a conversion that is not finished"))
            .help("run `mlir-opt --reconcile-unrealized-casts`, or take the IR from before that conversion"),
        true if advice_for_dialect(name).is_none() => op.error(format!("`{name}` cannot stand here")),
        _ => op.error(unknown_name(name)),
    })
}

/// For the dialects of which a kernel may hold no op.
fn advice_for_dialect(name: &str) -> Option<String> {
    Some(match name.split('.').next()? {
        "linalg" => "; tile, vectorize and bufferize it with `mlir-opt` first".into(),
        "tensor" | "bufferization" => format!("; {BUFFERIZE}"),
        "complex" => "; compute with the real and imaginary parts, as `mlir-opt --convert-complex-to-standard \
            --canonicalize` does, and keep them in memrefs of floats"
            .into(),
        "transform" => "; leave the schedule out of the output of `mlir-opt`".into(),
        "nvgpu" => "; copies and products are ops of `mgpu`, or `vector.contract` in block semantics".into(),
        _ => return None,
    })
}

fn unknown_name(name: &str) -> String {
    let known = TABLE.iter().map(|spec| spec.name).chain(Upstream::names()).chain(["func.func"]);
    format!("unknown op `{name}`{}", advice_for_dialect(name).unwrap_or_else(|| suggestion(name, known)))
}

pub(super) fn malformed(op: Op<'_>, attribute: &str, error: &SyntaxError) -> Diagnostic {
    op.error(format!("attribute `{attribute}` of `{}`: {}", op.name(), error.0))
}

/// The value of an attribute that may be absent.
pub(super) fn read<T: Syntax>(op: Op<'_>, attribute: &str) -> Result<Option<T>, Diagnostic> {
    op.attribute(attribute).map(T::from_attribute).transpose().map_err(|error| malformed(op, attribute, &error))
}

/// Our ops have only the attributes that they declare. Others may also carry those of a frontend, under its prefix.
pub(super) fn check_attributes(op: Op<'_>) -> Verdict {
    let attributes = op.discardable_attributes();
    if attributes.is_empty() {
        return Ok(());
    }
    let kind = Kind::find(op);
    let spec = kind.and_then(Kind::spec);
    let mut known = match kind {
        Some(Kind::Upstream(Upstream::Assembly)) => vec![LAYOUT, Emitter::PURE],
        Some(Kind::Upstream(Upstream::Contract)) => vec![LAYOUT, TF32, FP8, FAST_ACCUMULATION],
        Some(Kind::Upstream(Upstream::For)) => vec![LAYOUT, For::INDEPENDENT],
        Some(Kind::Upstream(Upstream::If)) => vec![LAYOUT, If::JOINED_CHECKS],
        Some(_) => vec![LAYOUT],
        None if op.name() == "func.func" => function::ATTRIBUTES.to_vec(),
        None => Vec::new(),
    };
    known
        .extend(spec.iter().flat_map(|spec| spec.attributes.iter().chain(spec.placed)).map(|attribute| attribute.name));
    for (name, _) in attributes {
        if known.contains(&name) || (spec.is_none() && is_foreign(name)) {
            continue;
        }
        let message = format!("unknown attribute `{name}` on `{}`", op.name());
        let upstream = UPSTREAM_ATTRIBUTES.iter().filter(|_| kind.is_some() && spec.is_none());
        // `threads` is nearer to `mgpu.threads` than its count of edits says.
        let unprefixed = known.iter().copied().find(|known| known.strip_prefix("mgpu.") == Some(name));
        let declared = known.iter().filter(|known| spec.is_none() || known.contains('.') == name.contains('.'));
        let error = match unprefixed.or_else(|| nearest(name, declared.chain(upstream).copied())) {
            _ if function::ATTRIBUTES.contains(&name) => op.error(format!("{message}; it belongs on a kernel")),
            Some(nearest) => op.error(format!("{message}; the nearest known name is `{nearest}`")),
            None => op.error(message),
        };
        return Err(match spec {
            None if !name.contains('.') => error.help("a frontend's own attributes need a prefix, as in `my.note`"),
            _ => error,
        });
    }
    for flag in [TF32, FP8, FAST_ACCUMULATION] {
        if let Some(value) = op.attribute(flag).filter(|value| !value.is_unit() && value.as_integer().is_none()) {
            return Err(
                op.error(format!("attribute `{flag}` must be `true`, `false` or without a value, found `{value}`"))
            );
        }
    }
    read::<LayoutName>(op, LAYOUT)?;
    read::<()>(op, For::INDEPENDENT)?;
    read::<()>(op, If::JOINED_CHECKS)?;
    read::<()>(op, Emitter::PURE).map(drop)
}

/// Whether the name has a prefix that is neither ours nor a slip of ours.
pub(super) fn is_foreign(name: &str) -> bool {
    name.split_once('.').is_some_and(|(prefix, rest)| {
        let ours = function::ATTRIBUTES.iter().any(|known| known.strip_prefix("mgpu.") == Some(rest));
        prefix != "mgpu" && !(ours && prefix.len() < 8 && strsim::osa_distance(prefix, "mgpu") <= 1)
    })
}

/// Puts into the terms of mgpu what MLIR refuses while it parses, before [`super::verify`] can look.
pub(crate) fn explain_parse_error(error: &mut Diagnostic, source: &Source) {
    let said = error.message.clone();
    let quoted_after = |head: &str| said.split_once(head)?.1.split('\'').next();
    if let Some(name) = quoted_after("custom op '").or_else(|| quoted_after("unregistered operation '"))
        && ["is unknown", "not found for custom op", "does not allow unknown"].iter().any(|s| said.contains(s))
    {
        error.message = match TABLE.iter().any(|spec| spec.name == name) {
            true => format!("`{name}` is written in the generic form: `\"{name}\"(operands) : (types) -> type`"),
            false => unknown_name(name),
        };
        error.notes = Box::default();
    } else if let Some(callee) = quoted_after("'func.call' op '")
        && said.ends_with("does not reference a valid function")
    {
        if defines(source, callee) {
            error.message = call_in_region(callee);
            error.help = Some(CALL_IN_REGION_HELP.into());
        } else {
            error.message = format!("call to `@{callee}`, which is not a function of this module");
            error.help = source.is_bytecode().then(|| format!("if it is: {}", call_in_region(callee)).into());
        }
    } else if said == "unexpected character"
        && let Some(character) = source.character_at(&error.location)
    {
        // Those that come with pasted text are invisible, or look like the right ones.
        error.message = format!("{said} U+{:04X}", u32::from(character));
        error.help = Some("outside comments and strings, MLIR is printable ASCII".into());
    }
}

pub(super) const CALL_IN_REGION_HELP: &str = "write the helper's ops into the region, or call it outside";

pub(super) fn call_in_region(callee: &str) -> String {
    format!("the call to `@{callee}` is not allowed: MLIR cannot resolve a call inside the region of an `mgpu` op")
}

/// MLIR has discarded the module by now, so only the text can tell.
fn defines(source: &Source, function: &str) -> bool {
    let text: String = String::from_utf8_lossy(source.bytes()).split_whitespace().collect();
    let declared = |head| text.contains(&format!("{head}@{function}("));
    ["func.func", "private", "public", "nested"].into_iter().any(declared)
        || text.contains(&format!("sym_name=\"{function}\""))
}
