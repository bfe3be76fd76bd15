//! Runs single ops on columns of bits, a short vector in each lane.

use mgpu::Element::{self, I64};

use crate::harness::{array, compile, run, values, zeros};

/// Four bytes fill a register and two halves a pair, and then one element is left over.
pub const WIDTH: usize = 5;
const THREADS: usize = 64;

/// An op in generic form. Its operands are `%x0`, `%x1`... for the columns, or what `prelude` defines.
#[derive(Clone, Debug)]
pub struct Call {
    pub op: String,
    pub operands: String,
    pub attributes: String,
    pub operand_types: Vec<String>,
    pub results: Vec<Element>,
}

pub fn vector(element: Element) -> String {
    format!("vector<{WIDTH}x{element}>")
}

impl Call {
    /// On the first columns.
    pub fn new(op: &str, operands: &[Element], results: &[Element]) -> Self {
        Self {
            op: op.to_owned(),
            operands: (0..operands.len()).map(|i| format!("%x{i}")).collect::<Vec<_>>().join(", "),
            attributes: String::new(),
            operand_types: operands.iter().copied().map(vector).collect(),
            results: results.to_vec(),
        }
    }

    pub fn with(self, attributes: impl Into<String>) -> Self {
        Self { attributes: attributes.into(), ..self }
    }

    pub fn and_operand(mut self, name: &str, ty: &str) -> Self {
        self.operand_types.push(ty.to_owned());
        Self { operands: format!("{}, {name}", self.operands), ..self }
    }
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { op, operands, attributes, operand_types, results } = self;
        let results: Vec<_> = results.iter().copied().map(vector).collect();
        write!(f, "\"{op}\"({operands}) {{{attributes}}} : ({}) -> ({})", operand_types.join(", "), results.join(", "))
    }
}

/// The ops between `element` and the `i64` that carries its bits, from the carrier on.
fn casts(element: Element) -> Vec<(&'static str, &'static str, String, String)> {
    let integer = format!("vector<{WIDTH}xi{}>", element.bits());
    let retype = if element == Element::Index { "arith.index_cast" } else { "arith.bitcast" };
    let steps =
        [("arith.trunci", "arith.extui", vector(I64), integer.clone()), (retype, retype, integer, vector(element))];
    steps.into_iter().filter(|(_, _, from, to)| from != to).collect()
}

/// A column for each result of each call. Element `i` is in thread `i / WIDTH`, whose number is `%thread`.
pub fn evaluate(columns: &[(Element, &[u64])], prelude: &str, calls: &[Call]) -> Vec<Vec<u64>> {
    let count = columns[0].1.len();
    let blocks = count.div_ceil(THREADS * WIDTH);
    let (rows, results) = (blocks * THREADS, calls.iter().map(|call| call.results.len()).sum::<usize>());
    let (carrier, row) = (vector(I64), format!("memref<{WIDTH}xi64, strided<[1], offset: ?>>"));
    let table = |columns: usize| format!("memref<{columns}x{rows}x{WIDTH}xi64>");
    let mut body = String::new();
    let view = |name: &str, i: usize, columns: usize| {
        format!(
            "%{name}{i}.at = arith.constant {i} : index
            %{name}{i} = \"mgpu.index\"(%{name}, %{name}{i}.at, %thread) {{dims = #mgpu.dims<at, at, all>}}
              : ({}, index, index) -> {row}\n",
            table(columns)
        )
    };
    for (i, &(element, _)) in columns.iter().enumerate() {
        let mut value = format!("\"mgpu.load\"(%in{i}) : ({row}) -> {carrier}");
        body += &view("in", i, columns.len());
        for (step, (cast, _, from, to)) in casts(element).into_iter().enumerate() {
            body += &format!("%x{i}.{step} = {value}\n");
            value = format!("{cast} %x{i}.{step} : {from} to {to}");
        }
        body += &format!("%x{i} = {value}\n");
    }
    body += &format!("{prelude}\n");
    let mut output = 0;
    for (i, call) in calls.iter().enumerate() {
        body += &format!("%y{i}:{} = {call}\n", call.results.len());
        for (j, &element) in call.results.iter().enumerate() {
            let mut value = format!("%y{i}#{j}");
            for (step, (_, cast, to, from)) in casts(element).into_iter().rev().enumerate() {
                body += &format!("%y{i}.{j}.{step} = {cast} {value} : {from} to {to}\n");
                value = format!("%y{i}.{j}.{step}");
            }
            body += &view("out", output, results);
            body += &format!("\"mgpu.store\"({value}, %out{output}) : ({carrier}, {row}) -> ()\n");
            output += 1;
        }
    }
    let kernel = compile(&format!(
        "func.func @evaluate(%in: {}, %out: {}) attributes {{mgpu.semantics = \"lane\", mgpu.threads = {THREADS}}} {{
          %threads = arith.constant {THREADS} : index
          %block = gpu.block_id x
          %in_block = gpu.thread_id x
          %first = arith.muli %block, %threads : index
          %thread = arith.addi %first, %in_block : index
          {body}return
        }}",
        table(columns.len()),
        table(results)
    ));
    let (extents, padded) = (|columns: usize| [columns, rows, WIDTH].map(|n| n as i64), rows * WIDTH);
    let input = array(&extents(columns.len()), |i| columns[i as usize / padded].1[i as usize % padded % count]);
    let output = zeros(I64, &extents(results));
    run(&kernel, &[blocks as u64], args![&input, &output]);
    values::<u64>(&output).chunks(padded).map(|column| column[..count].to_vec()).collect()
}

/// Every value of `a` beside every value of `b`.
pub fn all_pairs(a: &[u64], b: &[u64]) -> (Vec<u64>, Vec<u64>) {
    a.iter().flat_map(|&a| b.iter().map(move |&b| (a, b))).unzip()
}
