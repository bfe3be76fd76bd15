//! `docs/ops.md` is written from the op table.

mod attributes;

use std::{env, fs};

use mgpu_dialect::ops::{self, Count, Effect, Level, OpSpec, OperandKind, OperandSpec, Synchronises, TABLE, Work};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/ops.md");
const PREFACE: &str = "\
# Ops

Every `mgpu` op, each with a kernel that compiles. [The dialect](dialect.md) gives the rules that they share, and the
[glossary](glossary.md) the terms. A frontend needs only the first group. The others are what the [passes](passes.md) make
of it: you meet them in printed IR, and they are valid input too.
This page is written from the op table in `dialect/src/ops`, by `MGPU_UPDATE_DOCS=1 cargo test --workspace op_reference`.
";

struct Group {
    title: &'static str,
    preface: &'static str,
    ops: &'static [&'static str],
}

/// An op that no group names belongs to the first.
const GROUPS: [Group; 4] = [
    Group {
        title: "Ops that a frontend writes",
        preface: "An op's level says under which [semantics](dialect.md#kernels) it may stand. The body of an \
                  `mgpu.inline` is lane code. Copies and rings synchronise as the ops that they become.",
        ops: &[],
    },
    Group {
        title: "Ops of selected code",
        preface: "At the stage `selected`, these stand in place of copies and of chains of views.",
        ops: &[
            ops::View::NAME,
            ops::IsAligned::NAME,
            ops::TensorMap::NAME,
            ops::TmaLoad::NAME,
            ops::TmaStore::NAME,
            ops::TmaPrefetch::NAME,
            ops::LaneCopy::NAME,
            ops::EndCopies::NAME,
            ops::BeginFallback::NAME,
            ops::EndFallback::NAME,
        ],
    },
    Group {
        title: "Ops of placed code",
        preface: "At the stage `placed`, the passes have added these to warpgroup code. In a kernel with lane \
                  semantics, the [barriers and proxy fences](ordering.md) are the author's to write.",
        ops: &[
            ops::Convert::NAME,
            ops::KeepFactor::NAME,
            ops::UseScratch::NAME,
            ops::WarpgroupBarrier::NAME,
            ops::ConsumerBarrier::NAME,
            ops::ProxyFence::NAME,
        ],
    },
    Group {
        title: "Ops of lowered code",
        preface: "At the stage `flat`, each access is one of these, and each bounds check a branch to a fault.",
        ops: &[ops::Read::NAME, ops::Write::NAME, ops::Update::NAME, ops::Fault::NAME],
    },
];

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
        OperandKind::Ring => "ring",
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

fn synchronisation(sync: &Synchronises) -> String {
    let name = |work| match work {
        Work::Product => "tensor-core products",
        Work::Load => "TMA loads",
        Work::Store => "TMA stores",
        Work::LaneCopy => "`cp.async` copies",
    };
    match *sync {
        Synchronises::Starts(work) => format!("starts {}, which go on after the op", name(work)),
        Synchronises::Completes(work) => format!("waits for {}, each warp for itself", name(work)),
        Synchronises::Releases => "releases this warpgroup's earlier accesses to others".into(),
        Synchronises::Acquires => "acquires what other blocks have released, in global memory too".into(),
        Synchronises::Meets => "all lanes of the warpgroup wait for one another".into(),
    }
}

fn entry(spec: &OpSpec) -> String {
    let doc: Vec<_> = spec.doc.iter().map(|line| line.strip_prefix(' ').unwrap_or(line)).collect();
    let attributes = spec
        .attributes
        .iter()
        .map(|attribute| format!("`{}`{}", attribute.name, if attribute.required { "" } else { " (optional)" }));
    let placed = spec.placed.iter().map(|attribute| format!("[`{}`](#attributes-that-passes-set)", attribute.name));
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
        ("Set by passes", placed.collect::<Vec<_>>().join(", ")),
        ("Results", results.into()),
        ("Synchronisation", spec.sync.iter().map(synchronisation).collect::<Vec<_>>().join("; ")),
        ("Level", level.into()),
    ];
    let facts = facts.iter().filter(|(_, text)| !text.is_empty()).map(|(title, text)| format!("- {title}: {text}\n"));
    let (facts, example) = (facts.collect::<String>(), spec.example.trim());
    format!("\n### `{}`\n\n{}\n\n{facts}\n```mlir\n{example}\n```\n", spec.name, doc.join("\n"))
}

fn members(group: usize) -> impl Iterator<Item = &'static OpSpec> {
    let home = |spec: &OpSpec| GROUPS.iter().position(|group| group.ops.contains(&spec.name)).unwrap_or(0);
    TABLE.iter().copied().filter(move |spec| home(spec) == group)
}

/// A link to the heading that reads `title`.
fn link(title: &str) -> String {
    let anchor = title.to_lowercase().replace(['`', '.'], "").replace(' ', "-");
    format!("[{title}](#{anchor})")
}

fn page() -> String {
    let (mut index, mut body) = (String::from("\n| group | members |\n|---|---|\n"), String::new());
    for (number, Group { title, preface, .. }) in GROUPS.iter().enumerate() {
        let mut links: Vec<_> = members(number).map(|spec| link(&format!("`{}`", spec.name))).collect();
        links.sort();
        index += &format!("| {} | {} |\n", link(title), links.join(", "));
        body += &format!("\n## {title}\n\n{preface}\n{}", members(number).map(entry).collect::<String>());
    }
    let sections = attributes::sections();
    let links: Vec<_> = sections.iter().map(|(title, _)| link(title)).collect();
    index += &format!("| {} | {} |\n", link("Attributes"), links.join(", "));
    body += "\n## Attributes\n";
    body.extend(sections.iter().map(|(title, text)| format!("\n### {title}\n\n{text}")));
    format!("{PREFACE}{index}{body}")
}

#[test]
fn the_op_reference_is_up_to_date() {
    let page = page();
    if env::var_os("MGPU_UPDATE_DOCS").is_some() {
        fs::write(PATH, &page).unwrap();
    }
    assert!(fs::read_to_string(PATH).unwrap() == page, "docs/ops.md is stale; run this test with MGPU_UPDATE_DOCS=1");
}
