//! Writes a kernel as MLIR text and, beside each op, what the dialect says that it does. [`Script::check`] runs both.
//!
//! The evaluator shares no code with the compiler. A view is a table of addresses, and a float is a whole number.

mod check;
mod control;
mod cuts;
mod hardware;
mod memory;
mod numbers;
mod tensor;
mod vectors;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use mgpu::Element;

pub use check::{Failure, Route};
pub use control::Held;
pub use memory::{Pick, Storage, Typed};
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
}

impl Type {
    fn data(element: Element, shape: &[i64]) -> Self {
        Self { element, shape: shape.to_vec(), suffix: None }
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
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
    /// The values of the block's other actors.
    peers: Vec<Vec<Tensor>>,
    /// The first content of each value, and whether another ever differed.
    seen: Vec<Option<(Tensor, bool)>>,
    memory: Vec<i64>,
    block: i64,
    thread: i64,
    faulted: bool,
    read_unwritten: bool,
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
    pub threads: i64,
    pub blocks: i64,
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
        Self { per_lane, threads, blocks, ..Self::default() }
    }

    /// One block of one warpgroup.
    pub fn warpgroup() -> Self {
        Self::new(false, 128, 1)
    }

    /// One block of one warp, under lane semantics.
    pub fn lanes() -> Self {
        Self::new(true, 32, 1)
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
        let attributes = format!("mgpu.semantics = \"{semantics}\", mgpu.threads = {}", self.threads);
        let (body, helpers) = (&self.code.borrow().text, self.helpers.borrow());
        format!("func.func @script({params}) attributes {{{attributes}}} {{\n{body}return\n}}\n{helpers}")
    }
}
