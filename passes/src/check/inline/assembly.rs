//! The constraints of `llvm.inline_asm`. Where they are wrong, LLVM ends the process or truncates a value.

use std::borrow::Cow;

use mgpu_dialect::{
    Diagnostic, Element, Function,
    ir::{Op, Space, Type, Value},
    ops::ElementwisePtx,
};

pub(super) const INLINE_ASM: &str = "llvm.inline_asm";

/// Each constraint with what it takes. Where that is a number of bits, any type of that width will do.
const REGISTERS: [(&str, &str); 9] = [
    ("b", "`i1`"),
    ("c", "8 bits"),
    ("h", "8 or 16 bits"),
    ("f", "`f32`"),
    ("d", "`f64`"),
    ("r", "32 bits"),
    ("l", "64 bits"),
    ("N", "64 bits"),
    ("q", "128 bits"),
];

pub(super) fn text<'m>(op: Op<'m>, attribute: &str) -> Cow<'m, str> {
    op.attribute(attribute).and_then(|text| text.as_string()).unwrap_or_default()
}

/// Accepts any op that is not inline assembly.
pub(super) fn check(op: Op<'_>) -> Result<(), Diagnostic> {
    if let Some(ptx) = ElementwisePtx::of(op) {
        return check_references(op, ptx.constraints().split(',').count());
    }
    if op.name() != INLINE_ASM {
        return Ok(());
    }
    let constraints = text(op, "constraints");
    let all: Vec<_> = if constraints.is_empty() { Vec::new() } else { constraints.split(',').collect() };
    let is_clobber = |constraint: &&str| constraint.starts_with("~{") && constraint.ends_with('}');
    let (outputs, rest) = all.split_at(all.iter().take_while(|constraint| constraint.starts_with('=')).count());
    let inputs = &rest[..rest.len() - rest.iter().copied().rev().take_while(is_clobber).count()];
    if let Some(found) = inputs.iter().find(|constraint| constraint.starts_with(['=', '+', '~'])) {
        let error = op.error(format!("the constraint `{found}` is out of place"));
        return Err(error.help("outputs come first, then inputs, then clobbers; for `+r` write `=r` and the input `0`"));
    }
    let results = output_types(op, outputs.len())?;
    if inputs.len() != op.operand_count() {
        let counts = format!("name {} inputs, but the assembly has {} operands", inputs.len(), op.operand_count());
        return Err(op.error(format!("the constraints \"{constraints}\" {counts}")));
    }
    for (position, (output, &ty)) in outputs.iter().zip(&results).enumerate() {
        let register = output.strip_prefix("=&").unwrap_or(&output[1..]);
        check_register(op, &format!("output {position}"), register, ty)?;
    }
    for (position, (&input, operand)) in inputs.iter().zip(op.operands()).enumerate() {
        let (subject, ty) = (format!("operand {position}"), operand.ty());
        let error = |problem: &str| Err(op.error(format!("{subject} has the constraint `{input}`, {problem}")));
        match input.parse::<usize>().map(|output| results.get(output)) {
            Ok(None) => return error("which ties it to an output that does not exist"),
            Ok(Some(&output)) if output != ty => return error(&format!("which ties it to `{output}`, but is `{ty}`")),
            Ok(Some(_)) if inputs[..position].contains(&input) => return error("as an earlier operand has"),
            Ok(Some(_)) => {}
            Err(_) if matches!(input, "n" | "i") && may_be_immediate(operand) => {}
            Err(_) if matches!(input, "n" | "i") => return error("but is not an integer constant"),
            Err(_) => check_register(op, &subject, input, ty)?,
        }
    }
    if op.attribute("asm_dialect").is_some_and(|dialect| dialect.as_integer() != Some(0)) {
        return Err(op.error("PTX has no assembly dialects").help("remove `asm_dialect`"));
    }
    check_references(op, outputs.len() + inputs.len())
}

fn output_types(op: Op<'_>, outputs: usize) -> Result<Vec<Type<'_>>, Diagnostic> {
    let types = match op.result_types()[..] {
        [ty] => ty.as_llvm_struct().filter(|fields| fields.len() > 1).unwrap_or_else(|| vec![ty]),
        _ => Vec::new(),
    };
    if types.len() != outputs {
        let constraints = text(op, "constraints");
        let counts = format!("name {outputs} outputs, but the assembly gives {} values", types.len());
        let error = op.error(format!("the constraints \"{constraints}\" {counts}"));
        return Err(error.help("an output starts with `=`; two or more are returned as one `!llvm.struct`"));
    }
    Ok(types)
}

fn check_register(op: Op<'_>, subject: &str, constraint: &str, ty: Type<'_>) -> Result<(), Diagnostic> {
    let help = match REGISTERS.iter().find(|(letter, _)| fits(letter, ty)) {
        Some((letter, _)) => format!("`{ty}` takes `{letter}`"),
        None => format!("no register holds `{ty}`; pass its elements one by one, or packed into `i32`"),
    };
    let problem = match REGISTERS.iter().find(|&&(letter, _)| letter == constraint) {
        Some(_) if fits(constraint, ty) => return Ok(()),
        Some((_, holds)) => format!("the constraint `{constraint}`, which holds {holds}, but is `{ty}`"),
        None => format!("the unknown constraint `{constraint}`"),
    };
    Err(op.error(format!("{subject} has {problem}")).help(help))
}

fn fits(letter: &str, ty: Type<'_>) -> bool {
    let element = ty.element().filter(|element| element.bits() >= 8);
    let bits = element.map(|element| i64::from(element.bits()).saturating_mul(ty.element_count()));
    match letter {
        "b" => ty.as_scalar() == Some(Element::I1),
        "c" => ty.as_scalar() == Some(Element::I8),
        "h" => ty.as_scalar() == Some(Element::I8) || bits == Some(16),
        "f" => ty.as_scalar() == Some(Element::F32),
        "d" => ty.as_scalar() == Some(Element::F64),
        // Only generic and global pointers have 64 bits.
        "r" => bits == Some(32) || ty.address_space().is_some_and(|space| space > Space::Global as u32),
        "l" | "N" => bits == Some(64) || ty.address_space().is_some(),
        _ => bits == Some(128),
    }
}

/// The argument of a helper is looked at again once the helper is inlined.
fn may_be_immediate(value: Value<'_>) -> bool {
    let of_helper = |op: Op<'_>| op.name() == "func.func" && !Function(op).is_kernel();
    value.ty().as_scalar().is_some_and(|element| !element.is_float())
        && match value.defining_op() {
            Some(op) => matches!(op.name(), "arith.constant" | "llvm.mlir.constant" | "func.call"),
            None => value.block().and_then(|block| block.parent_op()).is_some_and(of_helper),
        }
}

/// Each `$` is `$$`, `${:uid}`, `$N` or `${N}`.
fn check_references(op: Op<'_>, count: usize) -> Result<(), Diagnostic> {
    let assembly = text(op, "asm_string");
    let mut rest = &*assembly;
    while let Some((_, after)) = rest.split_once('$') {
        if let Some(after) = after.strip_prefix('$').or_else(|| after.strip_prefix("{:uid}")) {
            rest = after;
            continue;
        }
        let digits = after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len());
        let number;
        (number, rest) =
            after.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or(after.split_at(digits));
        if number.is_empty() || !number.bytes().all(|byte| byte.is_ascii_digit()) {
            let error = op.error("the assembly has a `$` that names no operand");
            return Err(error.help("write `$N` or `${N}` for an operand, and `$$` for a dollar sign"));
        }
        if !number.parse::<usize>().is_ok_and(|number| number < count) {
            let error = op.error(format!("the assembly names `${number}`, but has {count} outputs and inputs"));
            return Err(error.help("they count from `$0`, outputs first"));
        }
    }
    Ok(())
}
