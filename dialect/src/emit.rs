//! Creates ops at an insertion point, with a location, and without checks. Passes and the builder rest on it.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;

use crate::{
    Element,
    attributes::{Axis, Syntax},
    ir::{Attribute, Block, Cx, Location, Op, OpState, Type, Value},
    ops::{FloatPredicate, IntPredicate},
};

pub struct Emitter<'m> {
    cx: Cx<'m>,
    point: Cell<(Block<'m>, Option<Op<'m>>)>,
    location: Cell<Location<'m>>,
    /// Each constant is made once, at the top of this block.
    constants_home: Block<'m>,
    constants: RefCell<FxHashMap<Attribute<'m>, Value<'m>>>,
}

impl<'m> Emitter<'m> {
    /// A flag on `llvm.inline_asm`: its result depends on its operands alone, and it does nothing else.
    pub const PURE: &'static str = "mgpu.pure";

    /// Appends to `block`. The emitter may later move anywhere within it.
    pub fn at_end(block: Block<'m>, location: Location<'m>) -> Self {
        let cx = block.parent_op().expect("a block in a region").cx();
        let (point, location) = (Cell::new((block, None)), Cell::new(location));
        Self { cx, point, location, constants_home: block, constants: RefCell::default() }
    }

    /// Inserts in front of `op`, with its location.
    pub fn before(op: Op<'m>) -> Self {
        let emitter = Self::at_end(op.block().expect("an op in a block"), op.location());
        emitter.move_before(op);
        emitter
    }

    pub fn cx(&self) -> Cx<'m> {
        self.cx
    }

    pub fn block(&self) -> Block<'m> {
        self.point.get().0
    }

    pub fn location(&self) -> Location<'m> {
        self.location.get()
    }

    pub fn set_location(&self, location: Location<'m>) {
        self.location.set(location);
    }

    /// Moves in front of `op`, and takes its location.
    pub fn move_before(&self, op: Op<'m>) {
        self.point.set((op.block().expect("an op in a block"), Some(op)));
        self.location.set(op.location());
    }

    pub fn move_to_end(&self, block: Block<'m>) {
        self.point.set((block, None));
    }

    /// Appends to `block` while `fill` runs, then returns to the present point and location.
    pub fn within<R>(&self, block: Block<'m>, fill: impl FnOnce() -> R) -> R {
        let (point, location) = (self.point.replace((block, None)), self.location());
        let result = fill();
        self.point.set(point);
        self.location.set(location);
        result
    }

    pub fn op(&self, name: &str) -> OpBuilder<'_, 'm> {
        let (operands, results, attributes, successors) = Default::default();
        let state = OpState { name: self.cx.string(name), operands, results, attributes, successors, regions: 0 };
        OpBuilder { emitter: self, state }
    }

    /// An op with the name and attributes of `op`, and as many regions, all empty.
    pub fn like(&self, op: Op<'m>) -> OpBuilder<'_, 'm> {
        let mut builder = self.op(op.name()).regions(op.regions().len());
        builder.state.attributes = op.attributes();
        builder
    }

    pub fn constant(&self, value: Attribute<'m>) -> Value<'m> {
        *self.constants.borrow_mut().entry(value).or_insert_with(|| {
            let state = self.op("arith.constant").attribute("value", value).result(value.ty()).state;
            state.insert(self.constants_home, self.constants_home.first_op(), self.location()).result(0)
        })
    }

    /// A scalar constant, or a vector full of it.
    pub fn splat(&self, ty: Type<'m>, scalar: Attribute<'m>) -> Value<'m> {
        self.constant(if ty.is_vector() { self.cx.dense(ty, &[scalar]) } else { scalar })
    }

    pub fn integer(&self, element: Element, value: i64) -> Value<'m> {
        self.constant(self.cx.integer(element, value))
    }

    pub fn index(&self, value: i64) -> Value<'m> {
        self.integer(Element::Index, value)
    }

    pub fn i32(&self, value: i64) -> Value<'m> {
        self.integer(Element::I32, value)
    }

    pub fn float(&self, element: Element, value: f64) -> Value<'m> {
        self.constant(self.cx.float(element, value))
    }

    /// An op whose result has the type of its first operand: `arith.addf`, `math.exp`.
    pub fn apply<const N: usize>(&self, name: impl AsRef<str>, operands: [Value<'m>; N]) -> Value<'m> {
        self.op(name.as_ref()).operands(operands).value(operands[0].ty())
    }

    /// A conversion, such as `arith.extsi`, of a scalar or vector; none where it has that element already.
    pub fn cast(&self, name: impl AsRef<str>, value: Value<'m>, to: Element) -> Value<'m> {
        if value.element() == to {
            value
        } else {
            self.op(name.as_ref()).operand(value).value(value.ty().with_element(to))
        }
    }

    pub fn compare(&self, predicate: IntPredicate, a: Value<'m>, b: Value<'m>) -> Value<'m> {
        self.comparison("arith.cmpi", predicate as i64, a, b)
    }

    pub fn compare_floats(&self, predicate: FloatPredicate, a: Value<'m>, b: Value<'m>) -> Value<'m> {
        self.comparison("arith.cmpf", predicate as i64, a, b)
    }

    fn comparison(&self, name: &str, predicate: i64, a: Value<'m>, b: Value<'m>) -> Value<'m> {
        let op = self.op(name).operands([a, b]).attribute("predicate", self.cx.i64(predicate));
        op.value(a.ty().with_element(Element::I1))
    }

    pub fn select(&self, condition: Value<'m>, yes: Value<'m>, no: Value<'m>) -> Value<'m> {
        if yes == no { yes } else { self.op("arith.select").operands([condition, yes, no]).value(yes.ty()) }
    }

    /// The elements of a vector in row-major order, or the scalar itself.
    pub fn unpack(&self, value: Value<'m>) -> Vec<Value<'m>> {
        let ty = value.ty();
        if !ty.is_vector() {
            return vec![value];
        }
        if let Some(packed) = value.defining_op().filter(|op| op.name() == "vector.from_elements") {
            return packed.operands();
        }
        let scalars = std::iter::repeat_n(self.cx.scalar(value.element()), ty.element_count() as usize);
        self.op("vector.to_elements").operand(value).results(scalars).build().results()
    }

    /// A vector of rank 1.
    pub fn pack(&self, elements: &[Value<'m>]) -> Value<'m> {
        self.pack_as(self.cx.vector(&[elements.len() as i64], elements[0].element()), elements)
    }

    /// The reverse of [`Self::unpack`].
    pub fn pack_as(&self, ty: Type<'m>, elements: &[Value<'m>]) -> Value<'m> {
        if !ty.is_vector() {
            return elements[0];
        }
        let unpacked = elements[0].defining_op().filter(|op| op.name() == "vector.to_elements");
        match unpacked.filter(|op| op.operand(0).ty() == ty && op.results() == elements) {
            Some(op) => op.operand(0),
            None => self.op("vector.from_elements").operands(elements.iter().copied()).value(ty),
        }
    }

    /// An op such as `gpu.block_id`.
    pub fn along(&self, name: &str, axis: Axis) -> Value<'m> {
        self.op(name).attribute("dimension", axis.to_attribute(self.cx)).value(self.cx.scalar(Element::Index))
    }

    /// The thread's number in a block of any shape.
    pub fn thread_number(&self) -> Value<'m> {
        [Axis::Y, Axis::X].into_iter().fold(self.along("gpu.thread_id", Axis::Z), |outer, axis| {
            let before = self.apply("arith.muli", [outer, self.along("gpu.block_dim", axis)]);
            self.apply("arith.addi", [before, self.along("gpu.thread_id", axis)])
        })
    }

    /// An `scf.if` whose arms yield what the closures return.
    pub fn branch(
        &self,
        condition: Value<'m>,
        results: &[Type<'m>],
        then: impl FnOnce() -> Vec<Value<'m>>,
        otherwise: impl FnOnce() -> Vec<Value<'m>>,
    ) -> Vec<Value<'m>> {
        let op = self.op("scf.if").operand(condition).results(results.iter().copied()).regions(2).build();
        self.arm(op, 0, then);
        self.arm(op, 1, otherwise);
        op.results()
    }

    /// An `scf.if` without results or a second arm.
    pub fn when(&self, condition: Value<'m>, then: impl FnOnce()) {
        let op = self.op("scf.if").operand(condition).regions(2).build();
        self.arm(op, 0, || {
            then();
            Vec::new()
        });
    }

    fn arm(&self, op: Op<'m>, region: usize, fill: impl FnOnce() -> Vec<Value<'m>>) {
        self.within(op.regions()[region].append_block(&[], self.location()), || {
            let yielded = fill();
            self.op("scf.yield").operands(yielded).build();
        });
    }

    /// Inline PTX without side effects and with one result: `$0` is the result, and `$1` the first operand.
    pub fn pure_asm(&self, ptx: &str, constraints: &str, operands: &[Value<'m>], result: Type<'m>) -> Value<'m> {
        let op = self.op("llvm.inline_asm").operands(operands.iter().copied());
        op.attribute("asm_string", self.cx.string(ptx))
            .attribute("constraints", self.cx.string(constraints))
            .flag(Self::PURE, true)
            .value(result)
    }
}

/// An op in the making.
#[must_use]
pub struct OpBuilder<'e, 'm> {
    emitter: &'e Emitter<'m>,
    state: OpState<'m>,
}

impl<'m> OpBuilder<'_, 'm> {
    pub fn operand(self, operand: Value<'m>) -> Self {
        self.operands([operand])
    }

    pub fn operands(mut self, operands: impl IntoIterator<Item = Value<'m>>) -> Self {
        self.state.operands.extend(operands);
        self
    }

    pub fn result(self, ty: Type<'m>) -> Self {
        self.results([ty])
    }

    pub fn results(mut self, types: impl IntoIterator<Item = Type<'m>>) -> Self {
        self.state.results.extend(types);
        self
    }

    pub fn attribute(self, name: &'m str, attribute: Attribute<'m>) -> Self {
        let mut builder = self.without(name);
        builder.state.attributes.push((name, attribute));
        builder
    }

    /// A unit attribute, if `set`.
    pub fn flag(self, name: &'m str, set: bool) -> Self {
        let unit = self.emitter.cx.unit();
        if set { self.attribute(name, unit) } else { self }
    }

    pub fn without(mut self, attribute: &str) -> Self {
        self.state.attributes.retain(|&(name, _)| name != attribute);
        self
    }

    pub fn successors(mut self, blocks: impl IntoIterator<Item = Block<'m>>) -> Self {
        self.state.successors.extend(blocks);
        self
    }

    pub fn regions(mut self, count: usize) -> Self {
        self.state.regions = count;
        self
    }

    pub fn build(self) -> Op<'m> {
        let (block, before) = self.emitter.point.get();
        self.state.insert(block, before, self.emitter.location())
    }

    /// Builds the op with one result, and returns that.
    pub fn value(self, ty: Type<'m>) -> Value<'m> {
        self.result(ty).build().result(0)
    }
}
