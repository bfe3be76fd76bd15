//! A kernel: its arguments, its place in the grid, and its completion.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    fmt,
};

use mgpu_artifact::Plan;

use super::{
    DYNAMIC, Operand, Ref, TileNumber, Value,
    operand::Sign,
    paste,
    site::{Built, Shape, Site},
    tape::{BODY, Tape, locate},
    types::{Data, Type, known},
};
use crate::{
    Diagnostic, Diagnostics, Element, Emitter, Function, Phase, Semantics, Source, SourceLocation,
    attributes::Syntax,
    ir::{Context, Editor, Module, PrintOptions, RefType, Space},
    ops::WarpgroupId,
};

/// A dimension of the grid of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    /// The first.
    X,
    /// The second.
    Y,
    /// The third.
    Z,
}

/// One kernel in the making. It holds the insertion point, the location and the mistakes so far.
pub struct Builder {
    pub(super) name: String,
    pub(super) semantics: Semantics,
    pub(super) threads: Option<u32>,
    pub(super) cluster: Option<[u8; 3]>,
    resident_blocks: Option<u8>,
    plan: Plan,
    location: SourceLocation,
    /// A frontend's location, which stands in for the Rust caller's.
    pub(super) located: RefCell<Option<SourceLocation>>,
    pub(super) approximating: Cell<bool>,
    pub(super) fusing: Cell<bool>,
    /// The flags that each `vector.contract` gets.
    pub(super) product_flags: RefCell<BTreeSet<&'static str>>,
    pub(super) tape: RefCell<Tape>,
}

#[track_caller]
fn caller() -> SourceLocation {
    let caller = std::panic::Location::caller();
    SourceLocation { file: caller.file().into(), line: caller.line(), column: caller.column() }
}

impl Builder {
    /// An empty kernel. Its arguments follow in the order in which they are declared.
    ///
    /// Under [`Semantics::Block`] the compiler chooses its threads, and under the others it has 128 by default.
    #[track_caller]
    pub fn new(name: &str, semantics: Semantics) -> Self {
        Self {
            name: name.into(),
            semantics,
            threads: None,
            cluster: None,
            resident_blocks: None,
            plan: Plan::default(),
            location: caller(),
            located: RefCell::default(),
            approximating: Cell::default(),
            fusing: Cell::default(),
            product_flags: RefCell::default(),
            tape: RefCell::new(Tape::new()),
        }
    }

    /// Sets the threads of a block: a multiple of 128 up to 512, or under lane semantics of 32 up to 1024. Under block
    /// semantics, pin [`Choice::Warpgroups`](super::Choice) with [`Self::with_plan`] instead.
    #[must_use]
    pub fn with_threads(self, threads: u32) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Groups the blocks into clusters of this shape along X, Y and Z: at most 16 blocks. The grid is a multiple of it.
    /// Under block semantics the compiler forms the clusters.
    #[must_use]
    pub fn with_cluster(self, blocks: [u8; 3]) -> Self {
        Self { cluster: Some(blocks), ..self }
    }

    /// Lets at most this many blocks, 1 to 32, run on a multiprocessor at once. Memory serves a kernel that streams
    /// best with no more requests in flight than hide its latency.
    #[must_use]
    pub fn with_resident_blocks(self, blocks: u8) -> Self {
        Self { resident_blocks: Some(blocks), ..self }
    }

    /// Pins some of the compiler's choices, which decide the kernel's speed and never its meaning.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// let plan = Plan::default().with(Choice::Warpgroups, 2)?.with(Choice::Stages, 3)?;
    /// let b = Builder::new("product", Semantics::Block).with_plan(plan);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn with_plan(self, plan: Plan) -> Self {
        Self { plan, ..self }
    }

    /// Sets where the kernel itself is reported to be, in place of the call of [`Self::new`].
    #[must_use]
    pub fn with_location(self, location: SourceLocation) -> Self {
        Self { location, ..self }
    }

    /// Gives all that `build` makes a frontend's own location in place of the Rust caller's, for errors, faults and
    /// line tables. Calls nest, and the innermost wins.
    pub fn located<R>(&self, location: SourceLocation, build: impl FnOnce() -> R) -> R {
        let outer = self.located.replace(Some(location));
        let result = build();
        self.located.replace(outer);
        result
    }

    #[track_caller]
    pub(super) fn site(&self) -> Site<'_> {
        Site { builder: self, location: self.located.borrow().clone().unwrap_or(caller()) }
    }

    /// A mistake within a Rust loop is said once.
    pub(super) fn report(&self, mistake: Diagnostic) {
        let mistakes = &mut self.tape.borrow_mut().mistakes;
        if !mistakes.iter().rev().take(64).any(|said| *said == mistake) {
            mistakes.push(mistake);
        }
    }

    /// The mistakes so far, for a frontend that raises each at once. [`Self::finish`] then no longer reports them, and
    /// the kernel lacks the ops that they spoilt.
    pub fn take_mistakes(&self) -> Vec<Diagnostic> {
        std::mem::take(&mut self.tape.borrow_mut().mistakes)
    }

    #[track_caller]
    pub(super) fn make<'b>(
        &'b self,
        guess: impl Into<Type>,
        make: impl FnOnce(&Site<'b>) -> Built<Value<'b>>,
    ) -> Value<'b> {
        let site = self.site();
        make(&site).unwrap_or_else(|_| site.broken(guess))
    }

    /// Runs a call that has no result; a mistake in it is on the tape already.
    #[track_caller]
    pub(super) fn act<'b>(&'b self, act: impl FnOnce(&Site<'b>) -> Built<()>) {
        act(&self.site()).ok();
    }

    /// Declares the next argument: a scalar.
    #[track_caller]
    pub fn scalar(&self, element: Element) -> Value<'_> {
        self.site().kernel_argument(Data::scalar(element))
    }

    /// Declares the next argument: a dense, row-major array. An extent may be [`DYNAMIC`].
    #[track_caller]
    pub fn array(&self, element: Element, shape: &[i64]) -> Ref<'_> {
        let ty = RefType::dense(element, Space::Global, known(shape));
        Ref(self.make(ty.clone(), |site| site.check_extents(shape).map(|()| site.kernel_argument(ty))))
    }

    /// Declares the next argument: an array with a stride, in elements, for each dimension. A stride may be negative,
    /// zero or [`DYNAMIC`].
    #[track_caller]
    pub fn strided_array(&self, element: Element, shape: &[i64], strides: &[i64]) -> Ref<'_> {
        let ty = RefType::strided(element, Space::Global, known(shape));
        Ref(self.make(ty.clone(), |site| {
            site.check_extents(shape)?;
            if strides.len() != shape.len() {
                let message = format!("the strides {} do not match the shape {}", Shape(strides), Shape(shape));
                return site.refuse(message, "give one stride for each dimension");
            }
            Ok(site.kernel_argument(RefType { strides: known(strides), ..ty }))
        }))
    }

    /// A scalar that holds `number`.
    #[track_caller]
    pub fn constant<'b>(&'b self, element: Element, number: impl Into<Operand<'b>>) -> Value<'b> {
        self.full(element, &[], number)
    }

    /// A vector in which every element is `value`; a scalar for an empty shape.
    #[track_caller]
    pub fn full<'b>(&'b self, element: Element, shape: &[i64], value: impl Into<Operand<'b>>) -> Value<'b> {
        let data = Data::new(element, shape);
        self.make(data.clone(), |site| {
            site.check_shape(shape)?;
            site.fit(value.into(), &data, Sign::Either)
        })
    }

    /// This block's position in the grid, as an `index`.
    #[track_caller]
    pub fn block_id(&self, axis: Axis) -> Value<'_> {
        self.site().along("gpu.block_id", axis)
    }

    /// This block's position in the grid, as the number of the tile that it works on.
    #[track_caller]
    pub fn block_tile(&self, axis: Axis) -> TileNumber<'_> {
        TileNumber(self.block_id(axis))
    }

    /// The number of blocks along `axis`, as an `index`.
    #[track_caller]
    pub fn grid_dim(&self, axis: Axis) -> Value<'_> {
        self.site().along("gpu.grid_dim", axis)
    }

    /// The number of this warpgroup within its block, as an `index`.
    #[track_caller]
    pub fn warpgroup_id(&self) -> Value<'_> {
        self.site().op(WarpgroupId::NAME, []).value(Data::scalar(Element::Index))
    }

    /// Vouches that an integer counts tiles and not elements.
    #[track_caller]
    pub fn tile_number<'b>(&'b self, number: impl Into<Operand<'b>>) -> TileNumber<'b> {
        TileNumber(self.make(Data::scalar(Element::Index), |site| site.index(number.into())))
    }

    /// The kernel as MLIR text, with each op's location.
    ///
    /// # Errors
    /// Every mistake that the calls met, and then all that the verifier finds in the rest of the kernel.
    pub fn finish(self) -> Result<Source, Diagnostics> {
        Context::lend(Phase::Builder, |context| Phase::Builder.time(|| self.into_source(context)))
    }

    fn into_source(self, context: &Context) -> Result<Source, Diagnostics> {
        let mut module = Module::empty(context);
        module.edit(|editor| self.emit(editor));
        let Tape { mut mistakes, pasted, .. } = self.tape.into_inner();
        let texts = module.edit(|editor| paste::find(editor, &pasted));
        if !module.satisfies_mlir() {
            mistakes.extend(context.take_diagnostics());
        } else if let Err(Diagnostics(found)) = module.edit(crate::verify) {
            mistakes.extend(found);
        }
        if !texts.is_empty() {
            mistakes.extend(paste::paste(&mut module, &texts));
        }
        if !mistakes.is_empty() {
            return Err(Diagnostics(mistakes));
        }
        let text = module.print(PrintOptions { locations: true, local_scope: true, generic: false });
        Ok(Source::new(&format!("<{}>", self.name), text.into_bytes()))
    }

    fn emit<'m>(&self, editor: &Editor<'m>) {
        let (cx, tape) = (editor.cx(), self.tape.borrow());
        let emitter = Emitter::at_end(editor.root().body(), locate(cx, &self.location));
        let signature = cx.function_type(&tape.types(cx, &tape.blocks[BODY].arguments), &[]);
        let function = emitter
            .op("func.func")
            .attribute("sym_name", cx.string(&self.name))
            .attribute("function_type", signature.into())
            .attribute(Function::SEMANTICS, cx.string(self.semantics.name()))
            .regions(1)
            .build();
        if let Some(threads) = self.threads {
            function.set_attribute(Function::THREADS, cx.i64(threads.into()));
        }
        if let Some(blocks) = self.resident_blocks {
            function.set_attribute(Function::RESIDENT_BLOCKS, cx.i64(blocks.into()));
        }
        if !self.plan.is_empty() {
            function.set_attribute(Function::PLAN, self.plan.to_attribute(cx));
        }
        if let Some([x, y, z]) = self.cluster {
            function.set_attribute(Function::CLUSTER, cx.attribute(&format!("array<i32: {x}, {y}, {z}>")));
        }
        emitter.move_to_end(tape.replay(&emitter, function.regions()[0]));
        emitter.op("func.return").build();
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("name", &self.name).field("semantics", &self.semantics).finish_non_exhaustive()
    }
}

impl<'b> Site<'b> {
    pub fn along(&self, name: &'static str, axis: Axis) -> Value<'b> {
        let spelling = ["#gpu<dim x>", "#gpu<dim y>", "#gpu<dim z>"][axis as usize];
        self.op(name, []).spelt("dimension", spelling).value(Data::scalar(Element::Index))
    }

    /// Refuses `what` under block semantics. The verifier would refuse each of the many ops that it is made of.
    pub fn check_own_schedule(&self, what: &str) -> Built<()> {
        if self.builder.semantics == Semantics::Block {
            let help = "write plain loads in a loop, which the compiler pipelines, or use `Semantics::Warpgroup`";
            return self.refuse(format!("{what} is a schedule of your own, and this kernel has block semantics"), help);
        }
        Ok(())
    }

    /// Checks the shape of a ref.
    pub fn check_extents(&self, shape: &[i64]) -> Built<()> {
        self.check_rank(shape.len())?;
        if shape.iter().any(|&extent| extent < 0 && extent != DYNAMIC) {
            let message = format!("the shape {} has a negative extent", Shape(shape));
            return self.refuse(message, "write `DYNAMIC` for an extent that is known only at run time");
        }
        Ok(())
    }
}
