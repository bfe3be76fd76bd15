//! Writes a kernel as MLIR text, spelling out the types, and collects its arguments.

use std::{
    cell::{Cell, RefCell},
    fmt::{self, Write},
};

use mgpu::{Array, Element, Error, Fault, Grid, Kernel, Module, Options, Scalar, Target, Value};

use crate::harness::{DEVICE, TARGET, compile, ok};

pub const TMA: &str = "cp.async.bulk.tensor";
const SHARED: &str = ", #gpu.address_space<workgroup>";

/// A value of the kernel.
#[derive(Clone, Copy)]
pub struct Id(usize);

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%v{}", self.0)
    }
}

#[derive(Clone)]
pub struct Type {
    text: String,
    element: Element,
    /// Negative for `?`.
    shape: Vec<i64>,
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn shaped(element: Element, shape: &[i64]) -> String {
    let extent = |&extent: &i64| if extent < 0 { "?x".into() } else { format!("{extent}x") };
    shape.iter().map(extent).collect::<String>() + element.name()
}

impl Type {
    /// A scalar, for an empty shape.
    pub fn tile(element: Element, shape: &[i64]) -> Self {
        let inner = shaped(element, shape);
        Self { text: if shape.is_empty() { inner } else { format!("vector<{inner}>") }, element, shape: shape.into() }
    }

    fn dense(element: Element, shape: &[i64], space: &str) -> Self {
        Self { text: format!("memref<{}{space}>", shaped(element, shape)), element, shape: shape.into() }
    }

    fn strided(element: Element, shape: &[i64], space: &str) -> Self {
        let strides = joined(shape.iter().map(|_| "?"));
        Self::dense(element, shape, &format!(", strided<[{strides}], offset: ?>{space}"))
    }

    fn view(&self, shape: &[i64]) -> Self {
        Self::strided(self.element, shape, if self.text.contains(SHARED) { SHARED } else { "" })
    }
}

/// An entry of `mgpu.index`.
#[derive(Clone, Copy)]
pub enum Key {
    All,
    At(Id),
    /// Start, step and extent.
    Slice(Id, Id, i64),
    /// Start, step and length.
    Open(Id, Id, Id),
    Tile(Id, i64),
}

#[derive(Default)]
pub struct Text {
    attributes: String,
    types: RefCell<Vec<Type>>,
    params: RefCell<Vec<(Id, Value)>>,
    body: RefCell<String>,
    grid: Cell<Option<[u64; 3]>>,
}

/// What a kernel was compiled to, and how it ended.
pub struct Outcome {
    pub target: Target,
    pub ptx: String,
    pub remarks: String,
    pub shared_bytes: u32,
    pub fault: Option<Fault>,
}

impl Text {
    pub fn with(attributes: &str) -> Self {
        Self { attributes: format!(", {attributes}"), ..Self::default() }
    }

    pub fn grid(&self, grid: [u64; 3]) {
        self.grid.set(Some(grid));
    }

    pub fn line(&self, line: impl fmt::Display) {
        writeln!(self.body.borrow_mut(), "  {line}").expect("a string");
    }

    fn fresh(&self, ty: Type) -> Id {
        self.types.borrow_mut().push(ty);
        Id(self.types.borrow().len() - 1)
    }

    pub fn ty(&self, id: Id) -> Type {
        self.types.borrow()[id.0].clone()
    }

    fn types(&self, ids: &[Id]) -> String {
        joined(ids.iter().map(|&id| self.ty(id).text))
    }

    fn param(&self, ty: Type, value: Value) -> Id {
        let id = self.fresh(ty);
        self.params.borrow_mut().push((id, value));
        id
    }

    /// An argument of which the type fixes only the rank.
    pub fn open(&self, array: &Array) -> Id {
        self.param(Type::strided(array.element(), &vec![-1; array.extents().len()], ""), array.into())
    }

    /// A dense argument of static shape.
    pub fn array(&self, array: &Array) -> Id {
        self.param(Type::dense(array.element(), array.extents(), ""), array.into())
    }

    /// An `index` argument.
    pub fn given(&self, value: i64) -> Id {
        self.param(Type::tile(Element::Index, &[]), Scalar::index(value).into())
    }

    /// An `index` that a launch cannot compute, for a grid of one block along z.
    pub fn varying(&self, value: i64) -> Id {
        self.apply("addi", self.given(value), self.apply("muli", self.block("z"), self.index(1024)))
    }

    /// The op that `text` spells.
    pub fn define(&self, ty: Type, text: impl fmt::Display) -> Id {
        let id = self.fresh(ty);
        self.line(format_args!("{id} = {text}"));
        id
    }

    pub fn index(&self, value: i64) -> Id {
        self.splat(Element::Index, &[], value)
    }

    pub fn splat(&self, element: Element, shape: &[i64], value: i64) -> Id {
        let (ty, number) =
            (Type::tile(element, shape), format!("{value}{}", if element.is_float() { ".0" } else { "" }));
        let number = if shape.is_empty() { number } else { format!("dense<{number}>") };
        self.define(ty.clone(), format_args!("arith.constant {number} : {}", ty.text))
    }

    pub fn block(&self, axis: &str) -> Id {
        self.define(Type::tile(Element::Index, &[]), format_args!("gpu.block_id {axis}"))
    }

    pub fn warpgroup(&self) -> Id {
        self.value("mgpu.warpgroup_id", &[], "", Type::tile(Element::Index, &[]))
    }

    /// An op in generic form.
    pub fn value(&self, name: &str, operands: &[Id], attributes: &str, ty: Type) -> Id {
        let text =
            format!("\"{name}\"({}) {{{attributes}}} : ({}) -> {}", joined(operands), self.types(operands), ty.text);
        self.define(ty, text)
    }

    /// An `mgpu` op without results.
    pub fn op(&self, name: &str, operands: &[Id], attributes: &str) {
        self.line(format!("\"mgpu.{name}\"({}) {{{attributes}}} : ({}) -> ()", joined(operands), self.types(operands)));
    }

    pub fn apply(&self, name: &str, a: Id, b: Id) -> Id {
        self.value(&format!("arith.{name}"), &[a, b], "", self.ty(a))
    }

    pub fn cast(&self, name: &str, a: Id, element: Element) -> Id {
        self.value(&format!("arith.{name}"), &[a], "", Type::tile(element, &self.ty(a).shape))
    }

    pub fn compare(&self, predicate: &str, a: Id, b: Id) -> Id {
        self.define(Type::tile(Element::I1, &[]), format!("arith.cmpi {predicate}, {a}, {b} : {}", self.ty(a).text))
    }

    pub fn dim(&self, view: Id, dim: i64) -> Id {
        self.value("memref.dim", &[view, self.index(dim)], "", Type::tile(Element::Index, &[]))
    }

    pub fn alloc(&self, element: Element, shape: &[i64], tiling: Option<i64>) -> Id {
        let tiling = tiling.map(|panel| format!("tiling = {panel}")).unwrap_or_default();
        self.value("mgpu.alloc", &[], &tiling, Type::dense(element, shape, SHARED))
    }

    pub fn overlay(&self, under: Id, element: Element, shape: &[i64]) -> Id {
        self.value("mgpu.alloc", &[under], "", Type::dense(element, shape, SHARED))
    }

    pub fn barriers(&self, count: i64, attributes: &str) -> Id {
        let ty = Type { text: format!("!mgpu.barriers<{count}>"), ..Type::tile(Element::I64, &[]) };
        self.value("mgpu.barriers", &[], attributes, ty)
    }

    pub fn span(&self, start: i64, extent: i64) -> Key {
        Key::Slice(self.index(start), self.index(1), extent)
    }

    /// Dimensions past the keys are taken whole.
    pub fn view(&self, source: Id, keys: &[Key]) -> Id {
        let (ty, mut operands, mut shape) = (self.ty(source), vec![source], Vec::new());
        let entry = |(d, &whole): (usize, &i64)| {
            let (name, more, extent) = match keys.get(d).copied().unwrap_or(Key::All) {
                Key::All => ("all", vec![], Some(whole)),
                Key::At(position) => ("at", vec![position], None),
                Key::Slice(start, step, extent) => ("slice", vec![start, step], Some(extent)),
                Key::Open(start, step, length) => ("slice", vec![start, step, length], Some(-1)),
                Key::Tile(number, extent) => ("tile", vec![number], Some(extent)),
            };
            operands.extend(more);
            shape.extend(extent);
            name
        };
        let dims = format!("dims = #mgpu.dims<{}>", joined(ty.shape.iter().enumerate().map(entry)));
        self.value("mgpu.index", &operands, &dims, ty.view(&shape))
    }

    pub fn at(&self, source: Id, position: Id) -> Id {
        self.view(source, &[Key::At(position)])
    }

    pub fn permute(&self, source: Id, order: &[usize]) -> Id {
        let (ty, names) = (self.ty(source), |order: &[usize]| joined(order.iter().map(|d| format!("d{d}"))));
        let source = self.value("memref.cast", &[source], "", ty.view(&ty.shape));
        let map =
            format!("permutation = affine_map<({}) -> ({})>", names(&Vec::from_iter(0..order.len())), names(order));
        self.value("memref.transpose", &[source], &map, ty.view(&Vec::from_iter(order.iter().map(|&d| ty.shape[d]))))
    }

    pub fn load(&self, view: Id) -> Id {
        let ty = self.ty(view);
        self.value("mgpu.load", &[view], "", Type::tile(ty.element, &ty.shape))
    }

    pub fn store(&self, value: Id, view: Id) {
        self.op("store", &[value, view], "");
    }

    pub fn copy(&self, from: Id, to: Id) {
        self.op("copy", &[from, to], "");
    }

    /// A new buffer with a copy of `view`.
    pub fn staged(&self, view: Id, tiling: Option<i64>) -> Id {
        let buffer = self.alloc(self.ty(view).element, &self.ty(view).shape, tiling);
        self.copy(view, buffer);
        buffer
    }

    pub fn wgmma(&self, a: Id, b: Id, accumulator: Id, attributes: &str) -> Id {
        self.value("mgpu.wgmma", &[a, b, accumulator], attributes, self.ty(accumulator))
    }

    pub fn awaited(&self, flying: Id) -> Id {
        self.value("mgpu.wgmma_wait", &[flying], "pending = 0", self.ty(flying))
    }

    pub fn repeat(&self, trips: Id, body: impl FnOnce(Id)) {
        self.fold(trips, self.index(0), |trip, unused| {
            body(trip);
            unused
        });
    }

    pub fn fold(&self, trips: Id, start: Id, body: impl FnOnce(Id, Id) -> Id) -> Id {
        let (zero, one, ty) = (self.index(0), self.index(1), self.ty(start));
        let (trip, carried) = (self.fresh(self.ty(zero)), self.fresh(ty.clone()));
        let head = format!("scf.for {trip} = {zero} to {trips} step {one} iter_args({carried} = {start})");
        let result = self.define(ty.clone(), format!("{head} -> {} {{", ty.text));
        self.line(format!("scf.yield {} : {} }}", body(trip, carried), ty.text));
        result
    }

    /// As [`Self::repeat`], with `scf.while`. `test` runs once more than `body`.
    pub fn repeat_while(&self, trips: Id, test: impl FnOnce(), body: impl FnOnce(Id)) {
        let zero = self.index(0);
        let (next, trip) = (self.fresh(self.ty(zero)), self.fresh(self.ty(zero)));
        self.line(format!("scf.while ({next} = {zero}) : (index) -> index {{"));
        test();
        self.line(format!("scf.condition({}) {next} : index", self.compare("slt", next, trips)));
        self.line(format!("}} do {{ ^body({trip}: index):"));
        body(trip);
        self.line(format!("scf.yield {} : index }}", self.apply("addi", trip, self.index(1))));
    }

    pub fn when(&self, condition: Id, then: impl FnOnce()) {
        self.line(format!("scf.if {condition} {{"));
        then();
        self.line("}");
    }

    pub fn in_warpgroup(&self, number: i64, then: impl FnOnce()) {
        self.when(self.compare("eq", self.warpgroup(), self.index(number)), then);
    }

    /// `mgpu.inline` on one ref. The body gets that, and the thread's number.
    pub fn in_lanes(&self, view: Id, body: impl FnOnce(Id, Id)) {
        let ty = self.ty(view);
        let inner = self.fresh(ty.clone());
        self.line(format!("\"mgpu.inline\"({view}) ({{ ^lanes({inner}: {}):", ty.text));
        body(inner, self.define(Type::tile(Element::Index, &[]), "gpu.thread_id x"));
        self.op("yield", &[], "");
        self.line(format!("}}) {{arg_layouts = [#mgpu.ref], result_layouts = []}} : ({}) -> ()", ty.text));
    }

    pub fn source(&self) -> String {
        let params = joined(self.params.borrow().iter().map(|&(id, _)| format!("{id}: {}", self.ty(id).text)));
        let attributes = format!("mgpu.semantics = \"warpgroup\"{}", self.attributes);
        format!("func.func @test({params}) attributes {{{attributes}}} {{\n{}  return\n}}\n", self.body.borrow())
    }

    /// Runs a kernel that was compiled from [`Self::source`]. It may fault.
    #[track_caller]
    pub fn run_as(&self, kernel: &Kernel) -> Outcome {
        let args: Vec<_> = self.params.borrow().iter().map(|(_, value)| value.clone()).collect();
        let job = ok(kernel.prepare(*DEVICE, &args));
        let fault = match job.run(ok(Grid::new(&self.grid.get().unwrap_or([1; 3])))) {
            Ok(()) => None,
            Err(Error::Fault(fault)) => Some(*fault),
            Err(other) => panic!("{other}\n{}", self.source()),
        };
        let (variant, remarks) = (job.specialization().variant(), job.specialization().remarks());
        let remarks = joined(remarks.iter().map(|remark| &remark.message));
        Outcome { target: *TARGET, ptx: variant.ptx.clone(), remarks, shared_bytes: variant.shared_bytes, fault }
    }

    #[track_caller]
    pub fn try_run(&self) -> Outcome {
        self.run_as(&compile(&self.source()))
    }

    #[track_caller]
    pub fn run(&self) -> Outcome {
        self.run_on(*TARGET)
    }

    #[track_caller]
    pub fn run_on(&self, target: Target) -> Outcome {
        let module = ok(Module::load("test.mlir", self.source(), &Options::default().with_target(target)));
        let outcome = Outcome { target, ..self.run_as(&ok(module.only_kernel())) };
        assert!(outcome.fault.is_none(), "{:?}\n{}", outcome.fault, self.source());
        outcome
    }

    /// Runs a kernel of which every copy is made by TMA, and every operand of `wgmma` is read in place.
    #[track_caller]
    pub fn run_fast(&self) -> Outcome {
        let outcome = self.run();
        let is_fast = !outcome.falls_back() && !outcome.remarks.contains("waits for the product");
        assert!(is_fast, "{}\n{}", outcome.remarks, self.source());
        outcome
    }
}

impl Outcome {
    /// Whether it uses the tensor cores, in the way of its target.
    pub fn multiplies(&self) -> bool {
        self.ptx.contains(if self.has_wgmma() { "wgmma.mma_async" } else { "mma.sync.aligned.m16n8" })
    }

    pub fn has_wgmma(&self) -> bool {
        self.target.limits().wgmma
    }

    /// Whether it loads into shared memory past the registers, in the way of its target.
    pub fn copies(&self) -> bool {
        self.ptx.contains(if self.target.limits().tma { TMA } else { "cp.async.c" })
    }

    pub fn falls_back(&self) -> bool {
        self.remarks.contains("cannot make this copy")
    }
}
