//! The manual's list of upstream's ops, against MLIR's own and against what the compiler does.

use std::{collections::BTreeMap, fs, path::Path};

use mgpu_dialect::{REFUSALS, Refusal, ops::Upstream};
use mgpu_passes::driver::is_imported;

use crate::harness::ok;

tests![the_manual_lists_every_op];

const MANUAL: &str = include_str!("../../../docs/upstream.md");
const HEADERS: [&str; 9] = [
    "Affine/IR/AffineOps",
    "Arith/IR/ArithOps",
    "ControlFlow/IR/ControlFlowOps",
    "GPU/IR/GPUOps",
    "Index/IR/IndexOps",
    "Math/IR/MathOps",
    "MemRef/IR/MemRefOps",
    "SCF/IR/SCFOps",
    "Vector/IR/VectorOps",
];

/// The cells of each row of the first table after `heading`.
fn rows(heading: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let lines = MANUAL.split_once(heading).expect("a heading").1.lines().skip_while(|line| !line.starts_with('|'));
    lines
        .take_while(|line| line.starts_with('|'))
        .skip(2)
        .map(|line| line.trim_matches('|').split('|').map(str::trim).collect())
}

fn quoted(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}

fn the_manual_lists_every_op() {
    let mut listed = BTreeMap::new();
    for row in rows("### Accepted") {
        for (cell, fate) in row[1..].iter().zip(["kept", "imported"]) {
            for name in quoted(cell).map(|op| format!("{}.{op}", row[0].trim_matches('`'))) {
                assert_eq!(listed.insert(name, fate), None, "{cell}");
            }
        }
    }
    assert_eq!(rows("### Refused").count(), REFUSALS.len());
    for (row, refusal) in rows("### Refused").zip(REFUSALS) {
        assert_eq!(
            (&Vec::from_iter(quoted(row[0]))[..], row[1], row[2]),
            (refusal.ops, refusal.reason, refusal.way_out)
        );
        refusal.ops.iter().for_each(|&name| assert_eq!(listed.insert(name.into(), "refused"), None, "{name}"));
    }
    for (name, &fate) in &listed {
        let fates = [
            (Upstream::find(name).is_some(), "kept"),
            (is_imported(name), "imported"),
            (Refusal::of(name).is_some(), "refused"),
        ];
        assert_eq!(
            Vec::from_iter(fates.into_iter().filter_map(|(holds, fate)| holds.then_some(fate))),
            [fate],
            "{name}"
        );
    }
    // A machine that only runs the tests may have no headers.
    let folder = Path::new(env!("MLIR_SYS_220_PREFIX")).join("include/mlir/Dialect");
    if folder.exists() {
        let text: String =
            HEADERS.iter().map(|file| ok(fs::read_to_string(folder.join(format!("{file}.h.inc"))))).collect();
        let mut known = Vec::from_iter(
            text.split("StringLiteral getOperationName").skip(1).filter_map(|rest| rest.split('"').nth(1)),
        );
        known.sort_unstable();
        assert_eq!(Vec::from_iter(listed.keys()), known);
    }
}
