//! Tells from a kernel's text and PTX what it exercises.

use mgpu::{Choice, Element, artifact::Variant};

use crate::harness::is_like_hopper;

/// Each feature, with what shows it in the text.
const IN_TEXT: &[(&str, &[&str])] = &[
    ("lane semantics", &["\"lane\""]),
    ("pinned plan", &["mgpu.plan"]),
    ("gather", &["gather"]),
    ("reshaped view", &["mgpu.reshape"]),
    ("transposed view", &["memref.transpose"]),
    ("pinned layout", &["mgpu.pin"]),
    ("control flow: for", &["scf.for"]),
    ("control flow: while", &["scf.while"]),
    ("control flow: if or switch", &["scf.if", "scf.index_switch"]),
    ("helper", &["func.call"]),
    ("reduction", &["vector.reduction", "vector.multi_reduction"]),
    ("reduction with a combiner", &["mgpu.reduce"]),
    ("scan", &["vector.scan"]),
    ("scan with a combiner", &["mgpu.scan"]),
    ("sort", &["mgpu.sort"]),
    ("random numbers", &["mgpu.random"]),
    ("shared memory", &["mgpu.alloc"]),
    ("copy", &["mgpu.copy"]),
    ("copy, asynchronous", &["mgpu.async_"]),
    ("atomic", &["mgpu.atomic\""]),
    ("atomic that acquires or releases", &["#mgpu.order"]),
    ("inline region", &["mgpu.inline"]),
    ("product: contract", &["vector.contract"]),
    ("product: wgmma", &["mgpu.wgmma\""]),
    ("redux or shuffle", &["mgpu.redux", "gpu.shuffle"]),
    ("exchange across a barrier", &["\ngpu.barrier"]),
    ("cluster: barrier", &["mgpu.cluster_barrier"]),
    ("cluster: multicast", &["multicast"]),
    ("ring: ops", &["mgpu.ring"]),
    ("ring: roles", &["mgpu.roles"]),
    ("float arithmetic", &["arith.addf", "arith.subf", "arith.mulf"]),
    ("rearranged tile", &["vector.transpose", "vector.shape_cast", "strided_slice", "mgpu.concat", "mgpu.take"]),
];

const IN_PTX: &[(&str, &[&str])] = &[
    ("PTX: TMA or cp.async", &[".bulk.tensor", "cp.async.c"]),
    ("PTX: tensor cores", &["wgmma.mma_async", "mma.sync"]),
    ("PTX: cluster multicast", &["multicast::cluster"]),
    ("PTX: register budgets of a producer", &["setmaxnreg"]),
    ("PTX: shuffle", &["shfl.sync"]),
    ("PTX: ldmatrix or stmatrix", &["ldmatrix", "stmatrix"]),
];

/// Those that the generator notes itself.
const NOTED: &[&str] = &[
    "block: dequantised factor",
    "block: factor that the block has stored",
    "block: grid of two or three dimensions",
    "block: loop without a product",
    "block: nested loops",
    "block: number read from memory",
    "block: product as a factor",
    "block: reduction spread back over its tile",
    "block: result added atomically",
    "block: semantics",
    "block: result used again",
    "block: tile number that the loop carries",
    "block: semaphore",
    "block: several products in a trip",
    "block: store inside the loop",
    "block: sum loaded and stored in each trip",
    "block: sum rescaled in each trip",
    "block: tile sorted by a recurrence",
    "block: tile through a shared buffer",
    "block: trip in a branch",
    "block: trips that depend on the block",
    "block: while loop",
    "cluster: arrival at a peer",
    "cluster: load from a peer",
    "cluster: store to a peer",
    "floats: arithmetic that rounds",
    "floats: narrowing that rounds",
    "floats: sum of fractions",
    "in flight: `a` computed in the loop",
    "in flight: `a` from before the loop",
    "in flight: `a` in another layout",
    "in flight: factor rewritten after its wait",
    "in flight: one sum used while another flies",
    "in flight: product in a branch",
    "in flight: through a branch",
    "in flight: through a for loop",
    "in flight: through a while loop",
    "in flight: wait in a branch",
    "in flight: wait with products pending",
    "ring: a producer and consumers",
    "ring: by hand",
    "ring: consumers in turn",
    "ring: filled from registers",
    "ring: multicast in a cluster",
    "ring: one warpgroup fills and takes",
    "ring: stage held by a product in flight",
    "ring: stages filled again",
];

/// Each feature, with what shows it in the description of a route.
const IN_ROUTE: &[(&str, &[&str])] = &[
    ("route: variant for the call", &["variant for the call"]),
    ("route: general variant", &["general variant"]),
    ("route: passes in a random order", &["--mgpu-"]),
    ("route: passes that know the facts", &["facts"]),
    ("route: canonicalize or cse", &["--canonicalize", "--cse"]),
    ("route: printed between passes", &["| mgpu-opt --"]),
];

/// Those that the kernels of the default seeds must all reach.
pub fn required() -> impl Iterator<Item = String> {
    let names = [IN_TEXT, IN_PTX, IN_ROUTE].into_iter().flatten().map(|(name, _)| name).chain(NOTED);
    let possible = names.filter(|name| is_like_hopper() || !name.contains("cluster") && !name.contains("budgets"));
    possible.map(|name| name.to_string()).chain(crate::harness::ordinary_elements().into_iter().map(of_element))
}

fn of_plan(choice: Choice, value: u32) -> String {
    format!("plan: {} {}", choice.name(), if value > 4 { "over 4".into() } else { value.to_string() })
}

fn of_element(element: Element) -> String {
    format!("tile of {element}")
}

/// A kernel without a variant is one that faulted, as it should.
pub fn used(text: &str, route: &str, variant: Option<&Variant>) -> Vec<String> {
    let shown = |table: &[(&str, &[&str])], text: &str| -> Vec<String> {
        let rows = table.iter().filter(|(_, signs)| signs.iter().any(|sign| text.contains(sign)));
        rows.map(|(name, _)| name.to_string()).collect()
    };
    let vectors = || text.split("vector<").skip(1).filter_map(|rest| rest.split('>').next());
    let is_held = |element: &Element| {
        let end = format!("x{element}");
        vectors().any(|ty| ty.ends_with(&end))
    };
    let elements = crate::harness::ordinary_elements().into_iter().filter(is_held).map(of_element).collect();
    [
        shown(IN_TEXT, text),
        shown(IN_ROUTE, route),
        elements,
        variant.map_or(vec!["fault, as expected".into()], |variant| shown(IN_PTX, &variant.ptx)),
        variant.iter().flat_map(|variant| variant.plan.iter()).map(|(choice, value)| of_plan(choice, value)).collect(),
    ]
    .concat()
}
