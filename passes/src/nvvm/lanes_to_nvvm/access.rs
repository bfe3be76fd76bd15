//! Loads, stores and atomics.
//!
//! LLVM has no predicated access, and a branch round each would make the warp wait for one load before it issues
//! the next. So those with a predicate are inline PTX.

use mgpu_dialect::{
    Element,
    attributes::AtomicKind,
    ir::{Space, Type, Value},
    ops::{Arith, Read, Update, Write},
};

use super::{NvvmLowering, instructions::integer_of_width, registers::Piece};

/// The value of LLVM's `monotonic` ordering, which PTX calls relaxed.
const RELAXED: i64 = 2;

/// ptxas adds the constant part of a peer's address in 64 bits, which is wrong where the rest has wrapped below 0.
/// It cannot see through this mask, and no address has the highest bit.
const PEER_MASK: u32 = 0x7fff_ffff;

/// An address in the form that an instruction takes.
struct Location<'m> {
    pointer: Value<'m>,
    displacement: i32,
    space: Space,
    peer: bool,
}

impl Location<'_> {
    /// The state space in PTX, and the constraint of a pointer into it.
    fn spelling(&self) -> (&'static str, &'static str) {
        match self.space {
            Space::Global => ("global", "l"),
            Space::Shared if self.peer => ("shared::cluster", "r"),
            Space::Shared => ("shared", "r"),
            Space::Local => ("local", "r"),
        }
    }

    /// That of an atomic, in LLVM and in PTX.
    fn scope(&self) -> (&'static str, &'static str) {
        match self.space {
            Space::Global => ("device", "gpu"),
            Space::Shared if self.peer => ("cluster", "cluster"),
            Space::Shared | Space::Local => ("block", "cta"),
        }
    }

    /// The PTX of `instruction` on this location, whose pointer is the operand of this number.
    fn access(&self, operand: usize, instruction: impl Fn(&str) -> String) -> String {
        let displacement = self.displacement;
        if !self.peer {
            return instruction(&format!("${operand}+{displacement}"));
        }
        let address = format!(".reg .b32 at; add.s32 at, ${operand}, {displacement}; and.b32 at, at, {PEER_MASK:#x};");
        format!("{{ {address} {} }}", instruction("at"))
    }
}

fn size_in_bytes(ty: Type<'_>) -> i64 {
    ty.element_count() * i64::from(ty.element().expect("a verified access").bits() / 8)
}

/// The type suffix of an access in PTX, and its data: the first operands of the assembly.
fn data_spelling(ty: Type<'_>) -> (&'static str, &'static str) {
    match size_in_bytes(ty) {
        1 => ("u8", "$0"),
        2 => ("b16", "$0"),
        4 => ("b32", "$0"),
        8 => ("v2.b32", "{$0, $1}"),
        _ => ("v4.b32", "{$0, $1, $2, $3}"),
    }
}

/// An offset as the sum of a value and a constant. ptxas does not find the constant within a 64-bit address, and
/// would then keep two registers for each access of a tile.
fn split_constant(offset: Value<'_>, space: Space) -> (Option<Value<'_>>, i32) {
    let constant = |value: Value<'_>| i32::try_from(value.as_integer()?).ok();
    if let Some(displacement) = constant(offset) {
        return (None, displacement);
    }
    let split = offset.defining_op().filter(|&op| Arith::of(op) == Some(Arith::AddI)).and_then(|sum| {
        // An `i32` sum that wraps differs from the sum in a wider address.
        let exact = offset.element() == Element::Index
            || space == Space::Shared
            || sum.attribute("overflowFlags").is_some_and(|flags| flags.to_string().contains("nsw"));
        let (a, b) = (sum.operand(0), sum.operand(1));
        [(a, b), (b, a)].into_iter().filter(|_| exact).find_map(|(rest, other)| Some((Some(rest), constant(other)?)))
    });
    split.unwrap_or((Some(offset), 0))
}

impl<'m> NvvmLowering<'_, 'm> {
    fn location_of(&mut self, base: Value<'m>, offset: Value<'m>) -> Location<'m> {
        let space = base.ty().as_pointer().expect("a verified pointer");
        let (variable, displacement) = split_constant(offset, space);
        let (base, variable) = (self.scalar(base), variable.map(|variable| self.scalar(variable)));
        Location { pointer: variable.map_or(base, |bytes| self.advance(base, bytes)), displacement, space, peer: false }
    }

    fn pointer_to(&self, location: &Location<'m>) -> Value<'m> {
        self.advance_by(location.pointer, location.displacement.into())
    }

    /// The same address, in LLVM's space for the shared memory of the whole cluster.
    fn in_cluster(&self, pointer: Value<'m>) -> Value<'m> {
        let ty = self.e.cx().cluster_pointer();
        self.e.pure_asm(&format!("and.b32 $0, $1, {PEER_MASK:#x};"), "=r,r", &[pointer], ty)
    }

    /// The data of an access in PTX registers, of which the narrowest has 16 bits.
    fn data_registers(&mut self, data: Value<'m>) -> (Vec<Value<'m>>, &'static str) {
        let scalars = self.scalars(data);
        match size_in_bytes(data.ty()) {
            1 | 2 => (vec![self.resize(scalars[0], Element::I16)], "h"),
            _ => (scalars, "r"),
        }
    }

    pub(super) fn read(&mut self, op: Read<'m>) {
        let (result, location) =
            (op.0.result(0), Location { peer: op.peer(), ..self.location_of(op.base(), op.offset()) });
        let invariant = op.invariant() && location.space == Space::Global;
        let predicated =
            op.predicate().zip(op.otherwise()).filter(|&(predicate, _)| op.peer() || self.known(predicate) != Some(1));
        let scalars = match predicated {
            Some((predicate, otherwise)) => self.predicated_read(&location, predicate, otherwise, invariant),
            None => {
                let alignment = self.e.cx().i64(size_in_bytes(result.ty()));
                let load = self.e.op("llvm.load").operand(self.pointer_to(&location)).attribute("alignment", alignment);
                let loaded = load.flag("invariant", invariant).value(result.ty());
                if result.ty().is_vector() { self.vector_elements(loaded) } else { vec![loaded] }
            }
        };
        self.values.insert(result, scalars.into_iter().map(Piece::Whole).collect());
    }

    /// The destination starts out as `otherwise`, so that no `selp` has to wait for the load. Even an invariant load has
    /// side effects here, or LLVM could hoist it out of a branch that guards its address.
    fn predicated_read(
        &mut self,
        location: &Location<'m>,
        predicate: Value<'m>,
        otherwise: Value<'m>,
        invariant: bool,
    ) -> Vec<Value<'m>> {
        let ((registers, class), predicate) = (self.data_registers(otherwise), self.scalar(predicate));
        let (count, register) = (registers.len(), registers[0].ty());
        let ((space, pointer_class), (suffix, data)) = (location.spelling(), data_spelling(otherwise.ty()));
        let cache = if invariant { ".nc" } else { "" };
        let text = location.access(count + 1, |at| format!("@${count} ld.{space}{cache}.{suffix} {data}, [{at}];"));
        let output = format!("={class}");
        let constraints = [&vec![output.as_str(); count][..], &["b", pointer_class], &["0", "1", "2", "3"][..count]];
        let operands = [&[predicate, location.pointer], &registers[..]].concat();
        let load = self.ptx(&text, &constraints.concat(), &operands);
        if count == 1 {
            return vec![self.resize(load.value(register), otherwise.element())];
        }
        let loaded = load.value(self.e.cx().llvm_struct(&vec![register; count]));
        (0..count as i64).map(|position| self.member(loaded, position, register)).collect()
    }

    pub(super) fn write(&mut self, op: Write<'m>) {
        let (ty, location) =
            (op.value().ty(), Location { peer: op.peer(), ..self.location_of(op.base(), op.offset()) });
        let Some(predicate) = op.predicate().filter(|&predicate| op.peer() || self.known(predicate) != Some(1)) else {
            let scalars = self.scalars(op.value());
            let value = if ty.is_vector() { self.build_vector(&scalars) } else { scalars[0] };
            return self.store(value, self.pointer_to(&location), size_in_bytes(ty));
        };
        let ((registers, class), predicate) = (self.data_registers(op.value()), self.scalar(predicate));
        let count = registers.len();
        let ((space, pointer_class), (suffix, data)) = (location.spelling(), data_spelling(ty));
        let text = location.access(count + 1, |at| format!("@${count} st.{space}.{suffix} [{at}], {data};"));
        let constraints = [&vec![class; count][..], &["b", pointer_class]].concat();
        self.ptx(&text, &constraints, &[&registers[..], &[predicate, location.pointer]].concat()).build();
    }

    /// LLVM turns what the hardware lacks into a compare-and-swap loop, on the enclosing word for a byte.
    pub(super) fn update(&mut self, op: Update<'m>) {
        let (cx, element) = (self.e.cx(), op.value().element());
        let location = Location { peer: op.peer(), ..self.location_of(op.base(), op.offset()) };
        let (pointer, value) = (self.pointer_to(&location), self.scalar(op.value()));
        let pointer = if op.peer() { self.in_cluster(pointer) } else { pointer };
        let expected = op.expected().map(|expected| self.scalar(expected));
        let adds = element == Element::F16 || element.is_float() && self.kernel.target().limits().sm90_instructions;
        if element.bits() == 16 && !(adds && op.kind() == AtomicKind::Add) {
            let old = self.update_half(op.kind(), pointer, &location, value, expected);
            return self.define(op.0.result(0), old);
        }
        if (op.kind(), element, location.space) == (AtomicKind::Add, Element::F32, Space::Global) {
            let old = self.ptx(ADD_WITH_DENORMALS, &["=&f", "l", "f"], &[pointer, value]).value(value.ty());
            return self.define(op.0.result(0), old);
        }
        let atomic = |name| {
            let (scope, _) = location.scope();
            let op = self.e.op(name).operand(pointer).attribute("syncscope", cx.string(scope));
            op.attribute("alignment", cx.i64(size_in_bytes(value.ty())))
        };
        let old = match (operation(op.kind(), element), expected) {
            (Some(operation), _) => {
                let value = if op.kind() == AtomicKind::Exchange { self.as_bits(value) } else { value };
                let update = atomic("llvm.atomicrmw").operand(value).attribute("bin_op", cx.i64(operation));
                update.attribute("ordering", cx.i64(RELAXED)).value(value.ty())
            }
            (None, expected) => {
                let bits = self.ty(integer_of_width(element.bits()));
                let operands = [expected.expect("a verified `cas`"), value].map(|operand| self.as_bits(operand));
                let swap = atomic("llvm.cmpxchg").operands(operands).attribute("success_ordering", cx.i64(RELAXED));
                let swap = swap.attribute("failure_ordering", cx.i64(RELAXED));
                self.member(swap.value(cx.llvm_struct(&[bits, self.ty(Element::I1)])), 0, bits)
            }
        };
        self.define(op.0.result(0), self.reinterpret(old, value.ty()));
    }

    /// The hardware can swap 16 bits, where LLVM would swap the enclosing word and so touch the neighbour.
    fn update_half(
        &self,
        kind: AtomicKind,
        pointer: Value<'m>,
        location: &Location<'m>,
        value: Value<'m>,
        expected: Option<Value<'m>>,
    ) -> Value<'m> {
        let ((name, pointer_class), (_, scope)) = (location.spelling(), location.scope());
        let order = format!("relaxed.{scope}.{name}");
        let combine = |instruction: &str| {
            let sources = match kind {
                AtomicKind::Exchange => "$2",
                AtomicKind::Add if value.element().is_float() => "seen, one, $2",
                _ => "seen, $2",
            };
            format!(
                "{{ .reg .pred lost; .reg .b16 seen; .reg .b16 new; ld.{order}.b16 $0, [$1];\n\
                 again: mov.b16 seen, $0; {instruction} new, {sources};\n\t\
                 atom.{order}.cas.b16 $0, [$1], seen, new; setp.ne.b16 lost, $0, seen; @lost bra again; }}"
            )
        };
        let text = match kind {
            AtomicKind::Add if value.element().is_float() => {
                format!("{{ .reg .b16 one; mov.b16 one, 0x3f80; {} }}", combine("fma.rn.bf16"))
            }
            AtomicKind::Add => combine("add.s16"),
            AtomicKind::MinSigned => combine("min.s16"),
            AtomicKind::MinUnsigned => combine("min.u16"),
            AtomicKind::MaxSigned => combine("max.s16"),
            AtomicKind::MaxUnsigned => combine("max.u16"),
            AtomicKind::MinFloat => combine(&format!("min.NaN.{}", value.element())),
            AtomicKind::MaxFloat => combine(&format!("max.NaN.{}", value.element())),
            AtomicKind::And => combine("and.b16"),
            AtomicKind::Or => combine("or.b16"),
            AtomicKind::Xor => combine("xor.b16"),
            AtomicKind::Exchange => combine("mov.b16"),
            AtomicKind::CompareAndSwap => format!("atom.{order}.cas.b16 $0, [$1], $3, $2;"),
        };
        let operands: Vec<_> = [pointer, value].into_iter().chain(expected).collect();
        self.ptx(&text, &["=&h", pointer_class, "h", "h"][..=operands.len()], &operands).value(value.ty())
    }
}

/// In global memory, the hardware's sum of f32 flushes denormals. That changes nothing for an operand of 2^-100 or more,
/// so only smaller ones take a loop. A zero can change only -0, and needs one swap.
const ADD_WITH_DENORMALS: &str = "{ .reg .pred tiny, ends; .reg .f32 size, new; .reg .b32 seen;
\tabs.f32 size, $2; setp.lt.f32 tiny, size, 0f0D800000; @tiny bra exact;
\tatom.relaxed.gpu.global.add.f32 $0, [$1], $2; bra done;
exact: atom.relaxed.gpu.global.cas.b32 $0, [$1], 0x80000000, $2; setp.eq.f32 ends, size, 0f00000000; @ends bra done;
\tmov.b32 seen, 0x80000000;
again: setp.eq.b32 ends, $0, seen; @ends bra done; mov.b32 seen, $0; add.rn.f32 new, $0, $2;
\tatom.relaxed.gpu.global.cas.b32 $0, [$1], seen, new; bra again;
done: }";

/// The `bin_op` of `llvm.atomicrmw`.
fn operation(kind: AtomicKind, element: Element) -> Option<i64> {
    Some(match kind {
        AtomicKind::Exchange => 0,
        AtomicKind::Add if element.is_float() => 11,
        AtomicKind::Add => 1,
        AtomicKind::And => 3,
        AtomicKind::Or => 5,
        AtomicKind::Xor => 6,
        AtomicKind::MaxSigned => 7,
        AtomicKind::MinSigned => 8,
        AtomicKind::MaxUnsigned => 9,
        AtomicKind::MinUnsigned => 10,
        AtomicKind::MaxFloat => 19,
        AtomicKind::MinFloat => 20,
        AtomicKind::CompareAndSwap => return None,
    })
}
