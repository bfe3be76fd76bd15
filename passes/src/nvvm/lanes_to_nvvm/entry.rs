//! The PTX entry of a kernel: its name, its parameters, the globals that it uses, and what a launch must know of it.

use std::{fmt::Write, num::NonZeroU8};

use mgpu_artifact::{FaultKind, FaultSite, Geometry, HIDDEN_PARAMS, RangeSite, SourceLocation, TensorMapRecipe};
use mgpu_dialect::{
    Diagnostic, Element, Emitter, Function, OpBuilder,
    attributes::{FaultName, Syntax},
    ir::{Attribute, Cx, Editor, Op, Space, Type, Value},
    ops::{Address, Alloc, Read, Stride},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    NvvmLowering,
    lines::Lines,
    not_flat,
    profiler::{self, Recorder},
    registers::{Extracted, Piece},
    threads,
};
use crate::analysis::argument_effects;

/// A list of `[kind, message or subject, file, line, column]`, on the `llvm.func`.
const FAULT_SITES: &str = "mgpu.fault_sites";
const THREADS: &str = "nvvm.reqntid";
const CLUSTER: &str = "nvvm.cluster_dim";
const SHARED_MEMORY: &str = "shared_memory";
/// What the widest swizzle needs.
const SHARED_BASE_ALIGNMENT: i64 = 1024;
const VPRINTF: &str = "vprintf";

/// What a launch must know of a lowered kernel.
pub(crate) struct LaunchInfo {
    pub name: String,
    pub geometry: Geometry,
    pub shared_bytes: u32,
    pub resident_blocks: Option<NonZeroU8>,
    pub fault_sites: Vec<FaultSite>,
    pub tensor_maps: Vec<TensorMapRecipe>,
    pub ranges: Option<Vec<RangeSite>>,
}

impl LaunchInfo {
    /// Of the first kernel in a lowered module.
    pub(crate) fn read(editor: &Editor<'_>) -> Option<Self> {
        let function = editor.root().body().ops().into_iter().find(|op| op.has(FAULT_SITES))?;
        let threads = function.attribute(THREADS)?.as_integers()?[0] as u32;
        let cluster = function.attribute(CLUSTER).and_then(|shape| shape.as_integers()?.try_into().ok());
        let cluster = cluster.unwrap_or([1; 3]).map(|blocks: i64| blocks as u32);
        Some(Self {
            geometry: Geometry::new(threads, cluster, Function(function).is_persistent()),
            name: Function(function).name(),
            tensor_maps: super::tensor_map::read_recipes(function)?,
            ranges: profiler::read_sites(function),
            shared_bytes: Function(function).shared_bytes().try_into().ok()?,
            resident_blocks: Function(function).resident_blocks().and_then(|blocks| NonZeroU8::new(blocks as u8)),
            fault_sites: function
                .attribute(FAULT_SITES)?
                .as_array()?
                .into_iter()
                .map(read_site)
                .collect::<Option<_>>()?,
        })
    }
}

fn write_site<'m>(cx: Cx<'m>, FaultSite { location, kind, subject, .. }: &FaultSite) -> Attribute<'m> {
    let subject = subject.as_deref().unwrap_or_default();
    let (name, message) = match kind {
        FaultKind::Element => (FaultName::Element, subject),
        FaultKind::View => (FaultName::View, subject),
        FaultKind::LoopStep => (FaultName::LoopStep, subject),
        FaultKind::Assertion(message) => (FaultName::Assertion, message.as_str()),
        other => unreachable!("no pass checks for {other:?}"),
    };
    let [file, line, column] = write_location(cx, location);
    cx.array(&[name.to_attribute(cx), cx.string(message), file, line, column])
}

pub(super) fn write_location<'m>(cx: Cx<'m>, location: &SourceLocation) -> [Attribute<'m>; 3] {
    [cx.string(&location.file), cx.i64(location.line.into()), cx.i64(location.column.into())]
}

pub(super) fn read_location([file, line, column]: [Attribute<'_>; 3]) -> Option<SourceLocation> {
    let (line, column) = (line.as_integer()? as u32, column.as_integer()? as u32);
    Some(SourceLocation { file: file.as_string()?.into_owned(), line, column })
}

fn read_site(site: Attribute<'_>) -> Option<FaultSite> {
    let [name, message, file, line, column] = site.as_array()?[..] else { return None };
    let location = read_location([file, line, column])?;
    Some(fault_site(location, FaultName::from_attribute(name).ok()?, message.as_string()?.into_owned()))
}

/// `text` is the message of an assertion, and otherwise the subject.
pub(super) fn fault_site(location: SourceLocation, name: FaultName, text: String) -> FaultSite {
    let kind = match name {
        FaultName::Element => FaultKind::Element,
        FaultName::View => FaultKind::View,
        FaultName::LoopStep => FaultKind::LoopStep,
        FaultName::Assertion => return FaultSite::new(location, FaultKind::Assertion(text)),
    };
    let mut site = FaultSite::new(location, kind);
    site.subject = Some(text).filter(|text| !text.is_empty());
    site
}

/// The prefix keeps a name apart from PTX's reserved words and from our globals: `a.b` becomes `mgpu_a$2Eb`.
fn entry_name(kernel: &str) -> String {
    kernel.bytes().fold("mgpu_".to_owned(), |mut name, byte| {
        match byte {
            b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | b'_' => name.push(byte.into()),
            _ => write!(name, "${byte:02X}").expect("a string takes any text"),
        }
        name
    })
}

/// What the kernels of a module have declared in it.
#[derive(Default)]
pub(super) struct Symbols {
    shared_memory: bool,
    vprintf: bool,
    /// The name of each constant, by its bytes and its alignment.
    constants: FxHashMap<(Vec<u8>, Option<i64>), String>,
}

struct Array<'m> {
    address: Value<'m>,
    extents: Vec<Piece<'m>>,
    strides: Vec<Piece<'m>>,
}

/// The parameters of the calling convention in `mgpu_artifact`.
pub(super) struct Parameters<'m> {
    arrays: FxHashMap<Value<'m>, Array<'m>>,
    pub fault_record: Value<'m>,
    pub grid: [Value<'m>; 3],
    /// On y and z.
    pub origin: [Value<'m>; 2],
}

impl<'s, 'm> NvvmLowering<'s, 'm> {
    /// Creates the new function, with its parameters and what has to be computed at its start.
    pub(super) fn begin(kernel: Function<'m>, symbols: &'s mut Symbols) -> Self {
        let (cx, name) = (kernel.0.cx(), entry_name(&kernel.name()));
        let mut lines = Lines::new(kernel, &name);
        let (e, location) = (Emitter::before(kernel.0), lines.location(kernel.0));
        e.set_location(location);
        let function = e.op("llvm.func").attribute("sym_name", cx.string(name)).flag("nvvm.kernel", true);
        let function = function.attribute(THREADS, cx.i32_array(&[kernel.threads() as i32])).regions(1).build();
        let block = function.regions()[0].append_block(&[], location);
        e.move_to_end(block);

        let number = || block.add_argument(cx.scalar(Element::I64), location);
        let pointer = || block.add_argument(cx.pointer(Space::Global), location);
        let open = |sizes: &[Option<i64>]| {
            sizes
                .iter()
                .map(|size| size.map_or_else(|| Piece::Whole(number()), |n| Piece::Constant(n as u64)))
                .collect()
        };
        let (mut arrays, mut scalars) = (FxHashMap::default(), Vec::new());
        for argument in kernel.body().arguments() {
            if let Some(ty) = argument.ty().as_ref() {
                let array = Array { address: pointer(), extents: open(&ty.extents), strides: open(&ty.strides) };
                arrays.insert(argument, array);
            } else {
                scalars.push((argument, number()));
            }
        }
        let [fault_record, x, y, z, origin_y, origin_z] =
            HIDDEN_PARAMS.map(|name| if name == "fault_record" { pointer() } else { number() });
        let recorder = kernel.0.has(Function::PROFILE).then(|| Recorder::new(std::array::from_fn(|_| number())));
        if kernel.cluster_size() > 1 {
            function.set_attribute(CLUSTER, cx.i32_array(&kernel.cluster().map(|blocks| blocks as i32)));
        }
        if let Some(count) = kernel.0.attribute(Function::REGISTERS).and_then(Attribute::as_integer) {
            function.set_attribute("nvvm.maxnreg", cx.integer(Element::I32, count));
        } else if let Some(blocks) = kernel.plan().get(mgpu_artifact::Choice::ResidentBlocks) {
            function.set_attribute("nvvm.minctasm", cx.integer(Element::I32, blocks.into()));
        }

        let ops = kernel.0.descendants();
        let mut lowering = Self {
            kernel,
            function,
            e,
            symbols,
            lines,
            parameters: Parameters { arrays, fault_record, grid: [x, y, z], origin: [origin_y, origin_z] },
            values: FxHashMap::default(),
            extracted: Extracted::default(),
            warpgroup: None,
            logical_block: None,
            barriers_are_aligned: threads::barriers_are_aligned(&ops),
            failure_flag: None,
            fault_sites: Vec::new(),
            site_positions: FxHashMap::default(),
            tensor_maps: Vec::new(),
            recorder,
        };
        lowering.start_recording();
        for (argument, bits) in scalars {
            lowering.define(argument, lowering.low_bits_as(bits, argument.element()));
        }
        lowering.failure_flag = lowering.make_failure_flag(&ops);
        lowering.warpgroup = threads::needs_warpgroup(kernel, &ops).then(|| lowering.read_warpgroup());
        lowering
    }

    /// Tells LLVM which arrays nothing writes, so that a sum in another may stay in a register across their loads. Of an
    /// array that is written, `noalias` would let it do so across barriers too.
    fn mark_unwritten_arrays(&self) {
        let reads = self.kernel.0.descendants().into_iter().filter_map(Read::of).filter(|read| read.invariant());
        let sources = reads.filter_map(|read| Some(Address::of(read.0.operand(0).defining_op()?)?.source()));
        // An author's own `invariant` speaks only of one element.
        let effects = argument_effects(self.kernel);
        let address = |array: Value<'m>| {
            Some(self.parameters.arrays.get(&array).filter(|_| !effects[array.position()].writes)?.address)
        };
        let unwritten: FxHashSet<_> = sources.filter_map(address).collect();
        let cx = self.e.cx();
        let of_parameter = |it| cx.attribute(if unwritten.contains(&it) { "{llvm.noalias}" } else { "{}" });
        let all = Vec::from_iter(self.function.body().arguments().into_iter().map(of_parameter));
        self.function.set_attribute("arg_attrs", cx.array(&all));
    }

    pub(super) fn finish(self) {
        let cx = self.e.cx();
        if self.kernel.block_attribute().is_some() && self.kernel.facts().disjoint {
            self.mark_unwritten_arrays();
        }
        self.finish_recording();
        self.e.op("llvm.return").build();
        let types: Vec<_> = self.function.body().arguments().into_iter().map(Value::ty).collect();
        self.function.set_attribute("function_type", cx.llvm_procedure_type(&types).into());
        self.declare_tensor_maps();
        let sites: Vec<_> = self.fault_sites.iter().map(|site| write_site(cx, site)).collect();
        self.function.set_attribute(FAULT_SITES, cx.array(&sites));
        self.function.set_attribute(Function::SHARED_BYTES, cx.i64(self.kernel.shared_bytes()));
        if let Some(block) = self.kernel.block_attribute() {
            self.function.set_attribute(Function::BLOCK, block);
        }
        if self.kernel.is_persistent() {
            self.function.set_attribute(Function::PERSISTENT, cx.unit());
        }
        if let Some(blocks) = self.kernel.resident_blocks() {
            self.function.set_attribute(Function::RESIDENT_BLOCKS, cx.i64(blocks));
        }
    }

    fn array(&self, op: Op<'m>) -> Result<&Array<'m>, Diagnostic> {
        let found = self.parameters.arrays.get(&op.operand(0));
        found.ok_or_else(|| not_flat(op, format_args!("`{}` of a ref that is no argument of the kernel", op.name())))
    }

    pub(super) fn extent(&mut self, op: Op<'m>) -> Result<(), Diagnostic> {
        let position = self.known(op.operand(1));
        let position = position.ok_or_else(|| not_flat(op, "`memref.dim` at a position that is not constant"))?;
        // Upstream leaves a position past the rank undefined.
        let extent = self.array(op)?.extents.get(position as usize).copied().unwrap_or(Piece::Constant(0));
        self.values.insert(op.result(0), vec![extent]);
        Ok(())
    }

    pub(super) fn stride(&mut self, op: Stride<'m>) -> Result<(), Diagnostic> {
        self.values.insert(op.0.result(0), vec![self.array(op.0)?.strides[op.dim()]]);
        Ok(())
    }

    pub(super) fn address(&mut self, op: Address<'m>) -> Result<(), Diagnostic> {
        let address = match op.source().defining_op().and_then(Alloc::of) {
            Some(alloc) => {
                let offset = alloc.offset().ok_or_else(|| not_flat(alloc.0, "`mgpu.alloc` without an `offset`"))?;
                let base = self.shared_memory();
                self.advance_by(base, offset as i64)
            }
            None => self.array(op.0)?.address,
        };
        self.define(op.0.result(0), address);
        Ok(())
    }

    /// Declares a symbol in front of the function.
    fn declare(&self, op: &str, name: &str, complete: impl for<'e> FnOnce(OpBuilder<'e, 'm>) -> OpBuilder<'e, 'm>) {
        let e = Emitter::before(self.function);
        e.set_location(self.kernel.0.location());
        complete(e.op(op).attribute("sym_name", e.cx().string(name)).regions(1)).build();
    }

    fn address_of(&self, global: &str, space: Space) -> Value<'m> {
        let cx = self.e.cx();
        self.e.op("llvm.mlir.addressof").attribute("global_name", cx.symbol(global)).value(cx.pointer(space))
    }

    fn shared_memory(&mut self) -> Value<'m> {
        let cx = self.e.cx();
        if !std::mem::replace(&mut self.symbols.shared_memory, true) {
            self.declare("llvm.mlir.global", SHARED_MEMORY, |op| {
                byte_array(cx, op, 0, Space::Shared, "external").attribute("alignment", cx.i64(SHARED_BASE_ALIGNMENT))
            });
        }
        self.address_of(SHARED_MEMORY, Space::Shared)
    }

    /// The address of `bytes` in global memory. Without an alignment, they are a string.
    pub(super) fn constant_address(&mut self, bytes: Vec<u8>, alignment: Option<i64>) -> Value<'m> {
        let (cx, key) = (self.e.cx(), (bytes, alignment));
        let name = self.symbols.constants.get(&key).cloned().unwrap_or_else(|| {
            let name =
                format!("{}_{}", if alignment.is_some() { "table" } else { "string" }, self.symbols.constants.len());
            self.declare("llvm.mlir.global", &name, |op| {
                let op = byte_array(cx, op, key.0.len(), Space::Global, "internal");
                let op = op.flag("constant", true).attribute("value", cx.string(&key.0));
                alignment.into_iter().fold(op, |op, bytes| op.attribute("alignment", cx.i64(bytes)))
            });
            self.symbols.constants.insert(key, name.clone());
            name
        });
        self.address_of(&name, Space::Global)
    }

    pub(super) fn vprintf(&mut self) -> &'static str {
        if !std::mem::replace(&mut self.symbols.vprintf, true) {
            let ty: Type<'m> = self.e.cx().ty("!llvm.func<i32 (ptr, ptr)>");
            self.declare("llvm.func", VPRINTF, |op| op.attribute("function_type", ty.into()));
        }
        VPRINTF
    }
}

fn byte_array<'e, 'm>(
    cx: Cx<'m>,
    global: OpBuilder<'e, 'm>,
    length: usize,
    space: Space,
    linkage: &str,
) -> OpBuilder<'e, 'm> {
    global
        .attribute("global_type", cx.ty(&format!("!llvm.array<{length} x i8>")).into())
        .attribute("addr_space", cx.integer(Element::I32, space as i64))
        .attribute("linkage", cx.attribute(&format!("#llvm.linkage<{linkage}>")))
}
