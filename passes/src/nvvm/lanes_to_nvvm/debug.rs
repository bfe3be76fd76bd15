//! Faults and printing.

use std::{mem::offset_of, sync::LazyLock};

use mgpu_artifact::FaultRecord;
use mgpu_dialect::{
    Diagnostic, Element,
    ir::{Op, Value},
    ops::{self, Fault, FormatPiece, Print},
};

use super::{NvvmLowering, arithmetic, entry::fault_site, not_flat};

/// A call would cost every kernel a stack frame, and LLVM instructions would cost compile time at each check. The operands are
/// the record, the site, the block's y and z, the index, the extent, the detail, the thread and the claim. A second read
/// of `%tid.x` here would make ptxas take the loops around it to diverge, and keep their scalars in each lane.
///
/// `coordinates` puts each of the logical block's into the register `word`.
fn record_fault(coordinates: [&str; 3]) -> String {
    let block = offset_of!(FaultRecord, block);
    let store = |ty: &str, offset: usize, value: &str| format!("st.global.{ty} [$0+{offset}], {value};");
    [
        "{ .reg .pred late; .reg .b32 word; .reg .b32 origin;".to_owned(),
        format!("atom.relaxed.gpu.global.cas.b32 word, [$0+{}], 0, $8;", offset_of!(FaultRecord, claimed)),
        "setp.ne.u32 late, word, 0; @late bra done;".to_owned(),
        format!("{} {}", coordinates[0], store("b32", block, "word")),
        coordinates[1].to_owned(),
        store("b32", block + 4, "word"),
        coordinates[2].to_owned(),
        store("b32", block + 8, "word"),
        store("b32", offset_of!(FaultRecord, thread), "$7"),
        store("b64", offset_of!(FaultRecord, index), "$4"),
        store("b64", offset_of!(FaultRecord, extent), "$5"),
        store("b64", offset_of!(FaultRecord, detail), "$6"),
        format!("st.release.sys.global.b32 [$0+{}], $1; done: }}", offset_of!(FaultRecord, site)),
    ]
    .join("\n\t")
}

/// In a kernel that has a block for each logical one. Its y and z are counted from the origins of the launch.
static FAULT_IN_OWN_BLOCK: LazyLock<String> = LazyLock::new(|| {
    record_fault([
        "mov.u32 word, %ctaid.x;",
        "mov.u32 word, %ctaid.y; cvt.u32.u64 origin, $2; add.u32 word, word, origin;",
        "mov.u32 word, %ctaid.z; cvt.u32.u64 origin, $3; add.u32 word, word, origin;",
    ])
});

/// In a kernel that names its logical blocks. The block's x is one more operand.
static FAULT_IN_ENTERED_BLOCK: LazyLock<String> =
    LazyLock::new(|| record_fault(["mov.u32 word, $9;", "mov.u32 word, $2;", "mov.u32 word, $3;"]));

/// The format of a line of scalars, in the language of `printf`.
fn printf_format(print: Print<'_>, elements: impl IntoIterator<Item = Element>) -> String {
    let mut conversions = elements.into_iter().map(|element| match element {
        // Enough digits to tell any two values apart.
        Element::F64 => "%.17g",
        Element::F32 => "%.9g",
        _ if element.is_float() => "%g",
        _ => "%lld",
    });
    let mut text = String::new();
    for piece in print.pieces().expect("a verified format") {
        match piece {
            FormatPiece::Character('%') => text += "%%",
            FormatPiece::Character('\0') => text += "\\0",
            FormatPiece::Character(character) => text.push(character),
            FormatPiece::Value => text.extend(conversions.next()),
            FormatPiece::Coordinates => {}
        }
    }
    text + "\n"
}

impl<'m> NvvmLowering<'_, 'm> {
    pub(super) fn fault(&mut self, op: Fault<'m>) {
        self.note_failure(op.0);
        let site = fault_site(op.0.source_location(), op.kind(), op.message().or(op.subject()).unwrap_or_default());
        let position = *self.site_positions.entry(site).or_insert_with_key(|site| {
            self.fault_sites.push(site.clone());
            self.fault_sites.len() - 1
        });
        let [index, extent, detail] = [op.index(), op.extent(), op.detail()].map(|value| self.scalar(value));
        let claim = match op.dimension().map(|code| self.scalar(code)) {
            Some(code) => self.e.apply("llvm.add", [self.resize(code, Element::I32), self.i32(1)]),
            None => self.i32(1),
        };
        let (text, x, [y, z]) = if self.kernel.is_persistent() || self.logical_block.is_some() {
            // What stands outside all logical blocks is done for the first, as for any other.
            let [x, y, z] = self.logical_block.unwrap_or_else(|| [self.i32(0); 3]);
            (&FAULT_IN_ENTERED_BLOCK, Some(x), [y, z])
        } else {
            (&FAULT_IN_OWN_BLOCK, None, self.parameters.origin)
        };
        let (record, site) = (self.parameters.fault_record, self.i32(position as i64 + 1));
        let operands: Vec<_> =
            [record, site, y, z, index, extent, detail, self.thread(), claim].into_iter().chain(x).collect();
        let constraint = |operand: &Value<'m>| if operand.ty() == claim.ty() { "r" } else { "l" };
        self.ptx(text, &operands.iter().map(constraint).collect::<Vec<_>>(), &operands).build();
    }

    pub(super) fn print(&mut self, op: Print<'m>) -> Result<(), Diagnostic> {
        let values = op.values();
        if values.iter().any(|value| value.ty().is_vector()) {
            return Err(not_flat(op.0, "`mgpu.print` of a vector"));
        }
        self.call_vprintf(&printf_format(op, values.iter().map(|value| value.element())), &values, Element::I64);
        Ok(())
    }

    pub(super) fn printf(&mut self, op: Op<'m>) {
        self.call_vprintf(&ops::printf_format(op).expect("a verified format"), &op.operands(), Element::I32);
    }

    /// Floats are passed as `f64`, and integers as `narrowest` if they fit. Each is aligned to its size.
    fn call_vprintf(&mut self, format: &str, values: &[Value<'m>], narrowest: Element) {
        let (buffer, mut end) = (self.stack_memory(values.len(), Element::I64), 0u64);
        for &value in values {
            let (scalar, element) = (self.scalar(value), value.element());
            let integer = if element.bits() > 32 { Element::I64 } else { narrowest };
            let widened = self.widen_argument(scalar, element, integer);
            let bytes = u64::from(widened.element().bits() / 8);
            end = end.next_multiple_of(bytes) + bytes;
            self.store(widened, self.advance_by(buffer, (end - bytes) as i64), bytes as i64);
        }
        let format = self.constant_address([format.as_bytes(), &[0]].concat(), None);
        let format = self.e.op("llvm.addrspacecast").operand(format).value(buffer.ty());
        let vprintf = self.e.cx().symbol(self.vprintf());
        self.call("llvm.call", &[format, buffer]).attribute("callee", vprintf).value(self.ty(Element::I32));
    }

    fn widen_argument(&self, scalar: Value<'m>, element: Element, integer: Element) -> Value<'m> {
        match element {
            Element::I1 => self.resize(scalar, integer),
            _ if element.is_float() => self.e.cast(
                "llvm.fpext",
                arithmetic::widen_float(&self.e, self.kernel.target(), element, scalar),
                Element::F64,
            ),
            _ => self.resize_signed(scalar, integer),
        }
    }
}
