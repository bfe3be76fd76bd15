//! Writes a kernel as MLIR text and, beside each op, what the dialect says that it does. [`Script::check`] runs both.
//!
//! The evaluator shares no code with the compiler. A view is a table of addresses, and a float is the bits of an `f64`.

mod check;
mod clusters;
mod control;
mod cuts;
mod hardware;
mod memory;
mod numbers;
mod products;
mod rings;
mod routes;
mod tensor;
mod vectors;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use mgpu::{Choice, Element, Plan};

pub use check::Failure;
pub use control::Held;
pub use memory::{Pick, Storage, Typed};
pub use rings::{Ring, RingPlan};
pub use routes::Route;
use tensor::Tensor;

/// The extent `?`.
pub const OPEN: i64 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value(usize);

#[derive(Clone)]
struct Type {
    element: Element,
    shape: Vec<i64>,
    /// Of a ref: what follows the element in its type.
    suffix: Option<String>,
    /// The whole type, of what is neither data nor a ref.
    opaque: Option<String>,
}

impl Type {
    fn data(element: Element, shape: &[i64]) -> Self {
        Self { element, shape: shape.to_vec(), suffix: None, opaque: None }
    }

    fn barriers(count: i64) -> Self {
        Self::opaque(format!("!mgpu.barriers<{count}>"))
    }

    fn opaque(text: String) -> Self {
        Self { opaque: Some(text), ..Self::data(Element::Index, &[]) }
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(text) = &self.opaque {
            return f.write_str(text);
        }
        let shape: String = self.shape.iter().map(|&n| if n == OPEN { "?x".into() } else { format!("{n}x") }).collect();
        match &self.suffix {
            Some(suffix) => write!(f, "memref<{shape}{}{suffix}>", self.element),
            None if shape.is_empty() => write!(f, "{}", self.element),
            None => write!(f, "vector<{shape}{}>", self.element),
        }
    }
}

/// The state of one warpgroup, or of one lane.
#[derive(Default)]
struct Machine {
    values: Vec<Tensor>,
    /// The values of the cluster's other actors.
    peers: Vec<Vec<Tensor>>,
    /// The position in `peers` of the block's first actor.
    first_actor: usize,
    /// The first content of each value, and whether another ever differed.
    seen: Vec<Option<(Tensor, bool)>>,
    memory: Vec<i64>,
    block: i64,
    thread: i64,
    faulted: bool,
    /// A load or a copy has faulted, so that what follows from it may be anything.
    is_unknown: bool,
    /// By block and warpgroup.
    products: BTreeMap<(i64, i64), products::Products>,
    queues: rings::Queues,
    /// The first rule of the dialect that the script breaks, as a cut may make it do.
    broken_rule: Option<&'static str>,
}

impl Machine {
    fn refuse_if(&mut self, holds: bool, reason: &'static str) {
        self.broken_rule = self.broken_rule.or(holds.then_some(reason));
    }
}

impl std::ops::Index<Value> for Machine {
    type Output = Tensor;

    fn index(&self, value: Value) -> &Tensor {
        &self.values[value.0]
    }
}

type Step = Box<dyn Fn(&mut Machine)>;

#[derive(Default)]
struct Code {
    text: String,
    steps: Vec<Step>,
}

#[derive(Default)]
pub struct Script {
    pub per_lane: bool,
    pub per_block: bool,
    /// Whether it keeps to the ops of block semantics. What it leaves in memory is then checked after a store that faults too.
    pub is_plain: bool,
    pub threads: i64,
    pub blocks: i64,
    /// The extents of the grid along y and z, unless it lies along x.
    planes: Option<[i64; 2]>,
    plan: RefCell<Plan>,
    /// What the simulator gives a persistent variant, in place of a whole GPU.
    pub resident_clusters: Option<u32>,
    /// The blocks of a cluster, which lie along x.
    pub cluster: i64,
    /// Whether the noise of floats wider than 8 bits comes in eighths.
    pub fractions: bool,
    types: RefCell<Vec<Type>>,
    constants: RefCell<Vec<(Value, i64)>>,
    params: RefCell<Vec<(Value, memory::Param)>>,
    storages: RefCell<Vec<Storage>>,
    /// What all storages and buffers hold at first.
    memory: RefCell<Vec<i64>>,
    noise_drawn: Cell<i64>,
    code: RefCell<Code>,
    helpers: RefCell<String>,
    /// The results of each statement, in the order of writing.
    statements: RefCell<Vec<Vec<Value>>>,
    /// The statements to leave out, with what stands in for each of their results.
    cuts: BTreeMap<usize, Vec<Option<Tensor>>>,
}

fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "%v{}", self.0)
    }
}

impl Script {
    pub fn new(per_lane: bool, threads: i64, blocks: i64) -> Self {
        Self { per_lane, threads, blocks, cluster: 1, ..Self::default() }
    }

    /// One block of one warpgroup.
    pub fn warpgroup() -> Self {
        Self::new(false, 128, 1)
    }

    /// One block of one warp, under lane semantics.
    pub fn lanes() -> Self {
        Self::new(true, 32, 1)
    }

    pub fn set_grid(&mut self, [x, y, z]: [i64; 3]) {
        (self.blocks, self.planes) = (x * y * z, Some([y, z]));
    }

    /// Blocks are numbered with x fastest.
    pub fn grid(&self) -> [i64; 3] {
        let [y, z] = self.planes.unwrap_or([1, 1]);
        [self.blocks / y / z, y, z]
    }

    /// It counts as a statement, so that shrinking can cut it.
    pub fn pin_choice(&self, choice: Choice, value: u32) {
        if self.next_cut().is_none() {
            self.plan.replace(self.plan.take().with(choice, value).expect("a value in the choice's range"));
        }
        self.statements.borrow_mut().push(Vec::new());
    }

    /// The lanes or warpgroups of a block, each of which runs the whole kernel.
    pub fn actors(&self) -> i64 {
        if self.per_lane { self.threads } else { self.threads / 128 }
    }

    pub fn shape(&self, value: Value) -> Vec<i64> {
        self.ty(value).shape
    }

    pub fn element(&self, value: Value) -> Element {
        self.ty(value).element
    }

    fn ty(&self, value: Value) -> Type {
        self.types.borrow()[value.0].clone()
    }

    fn types(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| self.ty(value)))
    }

    fn declare(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| format!("{value}: {}", self.ty(value))))
    }

    fn fresh(&self, ty: Type) -> Value {
        let mut types = self.types.borrow_mut();
        types.push(ty);
        Value(types.len() - 1)
    }

    fn statement(&self, results: &[Value], text: &str, step: impl Fn(&mut Machine) + 'static) {
        let head = if results.is_empty() { String::new() } else { format!("{} = ", list(results)) };
        self.compound(results, &(head + text), step);
    }

    /// A statement of several ops, whose `text` defines `results`.
    fn compound(&self, results: &[Value], text: &str, step: impl Fn(&mut Machine) + 'static) {
        let (cut, results) = (self.next_cut(), results.to_vec());
        self.statements.borrow_mut().push(results.clone());
        match cut {
            Some(contents) => self.stand_in(&results, contents),
            None => self.append(text, move |m| {
                step(m);
                results.iter().for_each(|&result| m.record(result));
            }),
        }
    }

    /// Unlike a statement, this is never cut.
    fn append(&self, text: &str, step: impl Fn(&mut Machine) + 'static) {
        let mut code = self.code.borrow_mut();
        code.text += text;
        code.text.push('\n');
        code.steps.push(Box::new(step));
    }

    /// An op that is never cut, and that the evaluator passes over.
    fn define(&self, name: &str, operands: &[Value], attributes: &str, results: &[Value]) {
        let head = if results.is_empty() { String::new() } else { format!("{} = ", list(results)) };
        let types: Vec<_> = results.iter().map(|&result| self.ty(result)).collect();
        self.append(&(head + &self.generic(name, operands, attributes, &types.iter().collect::<Vec<_>>())), |_| ());
    }

    /// The same without results, such as an op that only orders others.
    fn effect(&self, name: &str, operands: &[Value], attributes: &str) {
        self.define(name, operands, attributes, &[]);
    }

    /// A step without any text.
    fn evaluate_only(&self, step: impl Fn(&mut Machine) + 'static) {
        self.code.borrow_mut().steps.push(Box::new(step));
    }

    fn op(&self, ty: Type, text: &str, compute: impl Fn(&mut Machine) -> Tensor + 'static) -> Value {
        let result = self.fresh(ty);
        self.statement(&[result], text, move |m| m.values[result.0] = compute(m));
        result
    }

    /// The text of an op in MLIR's generic form. `rest` is its regions and attributes.
    fn generic(&self, name: &str, operands: &[Value], rest: &str, results: &[&Type]) -> String {
        format!("\"{name}\"({}) {rest} : ({}) -> ({})", list(operands), self.types(operands), list(results))
    }

    fn generic_op(
        &self,
        (name, rest): (&str, &str),
        operands: &[Value],
        ty: Type,
        compute: impl Fn(&mut Machine) -> Tensor + 'static,
    ) -> Value {
        self.op(ty.clone(), &self.generic(name, operands, rest, &[&ty]), compute)
    }

    pub fn text(&self) -> String {
        let params: Vec<_> = self.params.borrow().iter().map(|&(value, _)| value).collect();
        let (params, semantics) = (self.declare(&params), if self.per_lane { "lane" } else { "warpgroup" });
        let mut attributes = format!("mgpu.semantics = \"{semantics}\", mgpu.threads = {}", self.threads);
        if self.per_block {
            attributes = "mgpu.semantics = \"block\"".into();
        }
        if !self.plan.borrow().is_empty() {
            attributes += &format!(", mgpu.plan = {{{}}}", self.plan.borrow());
        }
        if self.cluster > 1 {
            attributes += &format!(", mgpu.cluster = array<i32: {}, 1, 1>", self.cluster);
        }
        let (body, helpers) = (&self.code.borrow().text, self.helpers.borrow());
        format!("func.func @script({params}) attributes {{{attributes}}} {{\n{body}return\n}}\n{helpers}")
    }
}
