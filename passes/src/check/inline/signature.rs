//! The operands and results of `mgpu.inline`, against their layouts and the types in its body.

use mgpu_dialect::{
    Diagnostic,
    attributes::LayoutName,
    ir::{Op, Type},
    ops::Inline,
};

pub(super) fn check(inline: Inline<'_>) -> Result<(), Diagnostic> {
    let (op, body) = (inline.0, inline.0.body());
    let end = body.last_op().expect("a verified block ends in a terminator");
    let sides = [
        ("operand", op.operands(), "arg_layouts", inline.arg_layouts(), op, "the body takes", body.arguments()),
        ("result", op.results(), "result_layouts", inline.result_layouts(), end, "the body yields", end.operands()),
    ];
    for (role, outside, attribute, layouts, place, verb, inside) in sides {
        let count = format!("`mgpu.inline` has {} {role}{}", outside.len(), if outside.len() == 1 { "" } else { "s" });
        if layouts.len() != outside.len() {
            let error = op.error(format!("{count}, but `{attribute}` lists {}", layouts.len()));
            return Err(error.help(format!("give each {role} one layout")));
        }
        let mut expected = Vec::new();
        for (position, (value, layout)) in outside.iter().zip(&layouts).enumerate() {
            let subject = format!("{role} {position} is `{}` in the layout `{layout}`", value.ty());
            if role == "result" && *layout == LayoutName::Ref {
                return Err(op.error(format!("{subject}, which is for operands only")).help("take the view outside"));
            }
            expected.push((type_in_body(op, &subject, value.ty(), layout)?, subject));
        }
        if inside.len() != outside.len() {
            let types: Vec<_> = expected.iter().map(|(ty, _)| ty.to_string()).collect();
            let error = place.error(format!("{count}, but {verb} {}", inside.len()));
            return Err(error.help(format!("expected ({})", types.join(", "))));
        }
        for ((expected, subject), found) in expected.into_iter().zip(inside.iter().map(|value| value.ty())) {
            if found != expected {
                return Err(op.error(format!("{subject}: expected `{expected}` in the body, but {verb} `{found}`")));
            }
        }
    }
    Ok(())
}

fn type_in_body<'m>(op: Op<'m>, subject: &str, ty: Type<'m>, layout: &LayoutName) -> Result<Type<'m>, Diagnostic> {
    let misfit = |reason: &dyn std::fmt::Display, help: &str| op.error(format!("{subject}, but {reason}")).help(help);
    let help = match ty {
        _ if ty.is_memref() => "a memref takes `#mgpu.ref`",
        _ if ty.is_vector() => "a vector takes `#mgpu.strided<V>`, `#mgpu.wgmma` or `#mgpu.lanes<...>`",
        _ if ty.as_scalar().is_some() => "a scalar takes `#mgpu.uniform`",
        _ => "pass the ref with `#mgpu.ref`, and take its address in the body",
    };
    match (layout, ty.element()) {
        (LayoutName::Uniform, _) => ty.as_scalar().map(|_| ty).ok_or_else(|| misfit(&"that is for scalars", help)),
        (LayoutName::Ref, _) => ty.is_memref().then_some(ty).ok_or_else(|| misfit(&"that is for memrefs", help)),
        (_, Some(element)) if ty.is_vector() => match layout.resolve(&ty.shape()) {
            Ok(layout) => Ok(op.cx().vector(&[layout.register_count()], element)),
            Err(reason) => Err(misfit(&reason, "choose another layout, or pad or reshape the vector")),
        },
        _ => Err(misfit(&"that is for vectors", help)),
    }
}
