//! `docs/ops.md` is written from the op table.

use std::{env, fs};

use mgpu_dialect::ops::{Count, Effect, Level, OpSpec, OperandKind, OperandSpec, TABLE};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/ops.md");
const PREFACE: &str = "\
# Ops

Every `mgpu` op, each with a kernel that compiles. [The dialect](dialect.md) gives the rules that they share.
This page is written from the op table in `dialect/src/ops`, by `MGPU_UPDATE_DOCS=1 cargo test --workspace op_reference`.
";

fn operand(spec: &OperandSpec) -> String {
    let kind = match spec.kind {
        OperandKind::Ref => "ref",
        OperandKind::Pointer => "pointer",
        OperandKind::RefOrPointer => "ref or pointer",
        OperandKind::Scalar => "scalar",
        OperandKind::Vector => "vector",
        OperandKind::Data => "scalar or vector",
        OperandKind::Index => "index",
        OperandKind::Offset => "index or i32",
        OperandKind::I1 => "i1",
        OperandKind::I32 => "i32",
        OperandKind::Barriers => "barriers",
        OperandKind::RefOrVector => "ref or vector",
        OperandKind::Any => "any type",
    };
    let count = match spec.count {
        Count::Optional => ", optional",
        Count::Many => ", any number",
        Count::Zero | Count::One => "",
    };
    let effect = match spec.effect {
        Effect::NONE => "",
        Effect::READS => ", read",
        Effect::WRITES => ", written",
        Effect::UPDATES => ", read and written",
    };
    format!("`{}` ({kind}{count}{effect})", spec.name)
}

fn entry(spec: &OpSpec) -> String {
    let doc: Vec<_> = spec.doc.iter().map(|line| line.strip_prefix(' ').unwrap_or(line)).collect();
    let attributes = spec
        .attributes
        .iter()
        .map(|attribute| format!("`{}`{}", attribute.name, if attribute.required { "" } else { " (optional)" }));
    let results = match spec.results {
        Count::Zero => "",
        Count::One => "one",
        Count::Optional => "one or none",
        Count::Many => "any number",
    };
    let level = match spec.level {
        Level::Both => "warpgroup and lane",
        Level::Lane => "lane",
        Level::Warpgroup => "warpgroup",
    };
    let facts = [
        ("Operands", spec.operands.iter().map(operand).collect::<Vec<_>>().join(", ")),
        ("Attributes", attributes.collect::<Vec<_>>().join(", ")),
        ("Results", results.into()),
        ("Level", level.into()),
    ];
    let facts = facts.iter().filter(|(_, text)| !text.is_empty()).map(|(title, text)| format!("- {title}: {text}\n"));
    let (facts, example) = (facts.collect::<String>(), spec.example.trim());
    format!("\n## `{}`\n\n{}\n\n{facts}\n```mlir\n{example}\n```\n", spec.name, doc.join("\n"))
}

#[test]
fn the_op_reference_is_up_to_date() {
    let page = TABLE.iter().fold(PREFACE.to_owned(), |page, spec| page + &entry(spec));
    if env::var_os("MGPU_UPDATE_DOCS").is_some() {
        fs::write(PATH, &page).unwrap();
    }
    assert!(fs::read_to_string(PATH).unwrap() == page, "docs/ops.md is stale; run this test with MGPU_UPDATE_DOCS=1");
}
