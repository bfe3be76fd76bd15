//! Tells from a kernel's text and PTX what it exercises.

use mgpu::Element;

/// Each feature, with what shows it in the text.
const IN_TEXT: [(&str, &[&str]); 23] = [
    ("lane semantics", &["\"lane\""]),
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
    ("shared memory", &["mgpu.alloc"]),
    ("copy", &["mgpu.copy"]),
    ("copy, asynchronous", &["mgpu.async_"]),
    ("atomic", &["mgpu.atomic\""]),
    ("inline region", &["mgpu.inline"]),
    ("product: contract", &["vector.contract"]),
    ("product: wgmma", &["mgpu.wgmma\""]),
    ("redux or shuffle", &["mgpu.redux", "gpu.shuffle"]),
    ("exchange across a barrier", &["gpu.barrier"]),
    ("float arithmetic", &["arith.addf", "arith.subf", "arith.mulf"]),
    ("rearranged tile", &["vector.transpose", "vector.shape_cast", "strided_slice", "mgpu.concat", "mgpu.take"]),
];

const IN_PTX: [(&str, &[&str]); 4] = [
    ("PTX: copy engine or cp.async", &[".bulk.tensor", "cp.async.c"]),
    ("PTX: tensor cores", &["wgmma.mma_async", "mma.sync"]),
    ("PTX: shuffle", &["shfl.sync"]),
    ("PTX: ldmatrix or stmatrix", &["ldmatrix", "stmatrix"]),
];

/// Those that the kernels of the default seeds must all reach.
pub fn required() -> impl Iterator<Item = String> {
    IN_TEXT.iter().chain(&IN_PTX).map(|(name, _)| name.to_string()).chain(Element::ALL.map(of_element))
}

fn of_element(element: Element) -> String {
    format!("tile of {element}")
}

/// A kernel without PTX is one that faulted, as it should.
pub fn used(text: &str, ptx: Option<&str>) -> Vec<String> {
    let shown = |table: &[(&str, &[&str])], text: &str| -> Vec<String> {
        let rows = table.iter().filter(|(_, signs)| signs.iter().any(|sign| text.contains(sign)));
        rows.map(|(name, _)| name.to_string()).collect()
    };
    let vectors = || text.split("vector<").skip(1).filter_map(|rest| rest.split('>').next());
    let is_held = |element: &Element| {
        let end = format!("x{element}");
        vectors().any(|ty| ty.ends_with(&end))
    };
    let elements = Element::ALL.into_iter().filter(is_held).map(of_element).collect();
    [shown(&IN_TEXT, text), elements, ptx.map_or(vec!["fault, as expected".into()], |ptx| shown(&IN_PTX, ptx))].concat()
}
