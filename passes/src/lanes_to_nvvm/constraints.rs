//! The checks of inline assembly that LLVM leaves out. It crashes on a wrong count of constraints, and drops the upper
//! half of a value that is too wide for its register.

use mgpu_dialect::{
    Diagnostic,
    ir::{Op, Space, Type},
};

const REGISTERS: &str = "the constraints are `b` for `i1`, `h` for 16 bits, `r` or `f` for 32, `l` or `d` for 64, `q` \
    for 128 and `n` for a constant; results come first and start with `=`; an operand that is also result 0 is `0`";

fn register_bits(letter: &str) -> Option<i64> {
    Some(match letter {
        "b" => 1,
        "c" | "h" => 16,
        "r" | "f" => 32,
        "l" | "d" | "N" => 64,
        "q" => 128,
        _ => return None,
    })
}

fn bits(ty: Type<'_>) -> Option<i64> {
    match (ty.element(), ty.to_string().as_str()) {
        (Some(element), _) => Some(i64::from(element.bits()) * ty.element_count()),
        _ if ty.as_pointer() == Some(Space::Shared) => Some(32),
        (_, "!llvm.ptr<4>" | "!llvm.ptr<5>" | "!llvm.ptr<7>") => Some(32),
        (_, "!llvm.ptr" | "!llvm.ptr<1>") => Some(64),
        (_, "i128") => Some(128),
        _ => None,
    }
}

/// An integer or a pointer may be narrower than its register. Nothing else may differ from it.
fn fits(ty: Type<'_>, register: i64) -> bool {
    let may_widen = !ty.is_vector() && ty.element().is_none_or(|element| !element.is_float());
    bits(ty).is_some_and(|bits| bits == register || (bits < register && may_widen))
}

pub(super) fn check(op: Op<'_>) -> Result<(), Diagnostic> {
    let text = |name| op.attribute(name).and_then(|text| text.as_string()).unwrap_or_default();
    let constraints = text("constraints");
    let is_clobber = |constraint: &&str| constraint.starts_with("~{") && constraint.ends_with('}');
    let all: Vec<_> = constraints.split(',').filter(|_| !constraints.is_empty()).collect();
    let named = &all[..all.len() - all.iter().copied().rev().take_while(is_clobber).count()];
    let (outputs, inputs) = named.split_at(named.iter().take_while(|constraint| constraint.starts_with('=')).count());

    let results = op.result_types().into_iter().flat_map(|ty| match ty.as_llvm_struct() {
        Some(members) if members.len() > 1 => members,
        _ => vec![ty],
    });
    let (results, operands) = (Vec::from_iter(results), op.operands());
    if (outputs.len(), inputs.len()) != (results.len(), operands.len()) {
        let message = format!(
            "the constraints name {} results and {} operands, but the assembly has {} and {}",
            outputs.len(),
            inputs.len(),
            results.len(),
            operands.len()
        );
        return Err(op.error(message).help(REGISTERS));
    }
    let misfit = |what: &str, position, ty: Type<'_>, constraint: &str| {
        op.error(format!("{what} {position} of type `{ty}` does not fit the constraint `{constraint}`")).help(REGISTERS)
    };
    for (position, (&constraint, &ty)) in outputs.iter().zip(&results).enumerate() {
        let letter = constraint.strip_prefix("=&").unwrap_or(&constraint[1..]);
        if !register_bits(letter).is_some_and(|register| fits(ty, register)) {
            return Err(misfit("result", position, ty, constraint));
        }
    }
    for (position, (&constraint, operand)) in inputs.iter().zip(operands).enumerate() {
        let ty = operand.ty();
        let fits = match (constraint, constraint.parse::<usize>()) {
            ("n" | "i", _) => ty.as_scalar().is_some_and(|element| !element.is_float()),
            (_, Ok(tied)) => results.get(tied) == Some(&ty) && !inputs[..position].contains(&constraint),
            (letter, _) => register_bits(letter).is_some_and(|register| fits(ty, register)),
        };
        if !fits {
            return Err(misfit("operand", position, ty, constraint));
        }
    }
    check_references(op, &text("asm_string"), named.len())
}

fn check_references(op: Op<'_>, mut text: &str, count: usize) -> Result<(), Diagnostic> {
    while let Some((_, rest)) = text.split_once('$') {
        if let Some(rest) = rest.strip_prefix('$').or_else(|| rest.strip_prefix("{:uid}")) {
            text = rest;
            continue;
        }
        let number = match rest.strip_prefix('{') {
            Some(braced) => braced.split_once('}').map_or("", |(number, _)| number),
            None => &rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len())],
        };
        if !number.parse::<usize>().is_ok_and(|number| number < count) {
            let message = format!("`${number}` is none of the assembly's {count} results and operands");
            return Err(op.error(message).help("they count from `$0`, results first; write `$$` for a dollar sign"));
        }
        text = rest;
    }
    Ok(())
}
