//! The sections of `docs/ops.md` on attributes. Spellings and types come from the code that reads them.

use mgpu_artifact::{Facts, GridFacts};
use mgpu_dialect::{
    Element,
    attributes::{AtomicKind, Syntax},
    ir::{Context, Module},
    ops::TABLE,
};

/// Each with its title.
pub fn sections() -> [(&'static str, String); 3] {
    [("Atomic kinds", atomics()), ("Facts", facts()), ("Attributes that passes set", placed())]
}

fn atomics() -> String {
    let row = |&kind: &AtomicKind| {
        let meaning = match kind {
            AtomicKind::Add => "the sum",
            AtomicKind::MinSigned => "the smaller, as signed numbers",
            AtomicKind::MinUnsigned => "the smaller, as unsigned numbers",
            AtomicKind::MaxSigned => "the larger, as signed numbers",
            AtomicKind::MaxUnsigned => "the larger, as unsigned numbers",
            AtomicKind::MinFloat => "the smaller, as by `arith.minimumf`",
            AtomicKind::MaxFloat => "the larger, as by `arith.maximumf`",
            AtomicKind::And => "the bitwise and",
            AtomicKind::Or => "the bitwise or",
            AtomicKind::Xor => "the bitwise exclusive or",
            AtomicKind::Exchange => "the value",
            AtomicKind::CompareAndSwap => "the value, if it had the bits of `expected`",
        };
        let elements = |test: fn(AtomicKind, Element) -> bool| {
            let taken = Element::ALL.into_iter().filter(|&element| test(kind, element));
            taken.map(|element| format!("`{element}`")).collect::<Vec<_>>().join(", ")
        };
        let (any, by_tma) = (elements(AtomicKind::applies_to), elements(AtomicKind::suits_tma));
        format!("| `{}` | {meaning} | {any} | {by_tma} |\n", kind.name())
    };
    let head = "\
`#mgpu.atomic<KIND>` is the `kind` of `mgpu.atomic` and `mgpu.update`, and the `reduce` of `mgpu.async_store`. A reducing store
that TMA cannot make falls back to atomics, with a remark.

| kind | the element becomes | elements | of which TMA reduces |
|---|---|---|---|
";
    AtomicKind::ALL.iter().map(row).fold(head.to_owned(), |table, row| table + &row)
}

/// As `#mgpu.facts` spells the flag that `set` turns on.
fn flag(set: fn(&mut Facts)) -> String {
    let mut facts = Facts::default();
    set(&mut facts);
    let text = Module::empty(&Context::new()).edit(|editor| facts.to_attribute(editor.cx()).to_string());
    text.trim_start_matches("#mgpu.facts<").trim_end_matches('>').to_owned()
}

fn facts() -> String {
    let (disjoint, small) = (flag(|facts| facts.disjoint = true), flag(|facts| facts.small = true));
    let (bounded, forward) = (flag(|facts| facts.bounded = true), flag(|facts| facts.forward = true));
    let few = GridFacts::FEW;
    format!(
        r##"A kernel's `mgpu.facts` says what every launch must satisfy. The passes rely on it, and a launch that breaks it is
refused. Kernels seldom need it, since each [variant](runtime.md#variants) is compiled for the facts of its call.

```text
facts    = "#mgpu.facts<" [ item {{ "," item }} ] ">"
item     = "{disjoint}" | "{small}" | "{bounded}" | "{forward}" | grid | argument
grid     = "grid" [ "<" shape {{ "," shape }} ">" ]
shape    = "even_x" | "even_y" | "few"
argument = "scalar<" fact ">"
         | "array<align<" ALIGNMENT "," PHASE ">, extents<" list ">, strides<" list ">>"
list     = [ fact {{ "," fact }} ]
fact     = "?" | INTEGER | "times<" POWER_OF_TWO ">"
```

| term | meaning |
|---|---|
| `{disjoint}` | No written array shares a byte with another array. |
| `{small}` | In every array, the extents, the strides' magnitudes and the distance between any two elements are below 2^31 elements. |
| `{bounded}` | The same for the extents and strides alone. `{small}` implies it. |
| `{forward}` | In every array that is not empty, each `?` stride of a dimension longer than 1 is positive. |
| `grid` | The logical grid has fewer than 2^31 blocks in all. |
| `even_x`, `even_y`, `few` | Its extent on that axis is even; it has at most {few} blocks. |
| `scalar`, `array` | There is one for each argument, in order, or none at all. Only an `index` scalar has a fact other than `?`. |
| `align<A, P>` | The address of element `(0, ..., 0)` is P modulo A, in bytes. A is 1, 2, 4, 8 or 16. |
| `extents`, `strides` | A fact for each dimension, in elements. It is `?` where the type fixes the value. |
| `?`, `N`, `times<N>` | Any value; exactly N; a multiple of N. |

```mlir
#aligned = #mgpu.facts<{disjoint}, scalar<times<4>>, array<align<16, 0>, extents<?, times<8>>, strides<times<8>, 1>>>
func.func @rows(%n: index, %x: memref<?x?xf16, strided<[?, ?]>>) attributes {{mgpu.semantics = "warpgroup", mgpu.facts = #aligned}} {{
  return
}}
```
"##
    )
}

fn placed() -> String {
    let mut table = String::from(
        "\
The passes record their decisions in these, and overwrite what a frontend puts there. They also put an `mgpu.layout` on
the ops of warpgroup code, and an `offset` on each buffer.

| op | attribute | meaning |
|---|---|---|
",
    );
    for (op, attribute) in TABLE.iter().flat_map(|spec| spec.placed.iter().map(|placed| (spec.name, placed.name))) {
        let meaning = match attribute {
            "warp" => "The warp of the warpgroup that starts the load.",
            "implied" => "An earlier wait has ended these products already, so this one needs no instruction.",
            "overlapped" => "Arithmetic before it overlaps the products, and ptxas must not move the wait above that.",
            "staged" => "The [plan](blocks.md) sends this tile through a ring in shared memory.",
            "each_lane" => "Each lane arrives for itself, and not one lane for its warp.",
            "converged" => "One lane arrives for its warp, with no `bar.warp.sync` first.",
            "cluster_scope" => "It orders memory at the [scope of the cluster](ordering.md), and not of the block.",
            _ => panic!("say here what `{attribute}` of `{op}` means"),
        };
        table += &format!("| `{op}` | `{attribute}` | {meaning} |\n");
    }
    table
}
