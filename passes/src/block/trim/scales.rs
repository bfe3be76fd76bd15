//! The maximum of `x * c` is that of `x`, times `c`, since for a positive `c` rounding keeps the order.

use mgpu_dialect::{
    Element, Emitter,
    attributes::{Combining, read},
    ir::{Constant, Editor, Op, Value},
    ops::{Arith, Kind, Upstream},
};

use crate::analysis::in_block_of;

fn splat(value: Value<'_>) -> Option<f32> {
    match value.as_constant()? {
        Constant::Splat(bits) if value.element() == Element::F32 => Some(f32::from_bits(bits as u32)),
        _ => None,
    }
}

/// The product with a positive constant that `value` is, and the position of its other operand.
fn scaling(value: Value<'_>) -> Option<(Op<'_>, usize)> {
    let (Arith::MulF, product) = Arith::defining(value)? else { return None };
    let is_scale = |side: usize| splat(product.operand(side)).is_some_and(|scale| scale > 0.0 && scale.is_finite());
    (0..2).find(|&side| is_scale(1 - side)).map(|side| (product, side))
}

/// Moves a scale below the select of an infinity, which it leaves as it is.
fn scale_after_mask<'m>(editor: &Editor<'m>, e: &Emitter<'m>, masked: Value<'m>) -> Option<()> {
    let select = masked.defining_op().filter(|&op| Kind::of(op) == Kind::Upstream(Upstream::Select))?;
    let kept = (1..3).find(|&arm| splat(select.operand(3 - arm)).is_some_and(f32::is_infinite))?;
    let (product, side) = scaling(select.operand(kept)).filter(|(product, _)| product.result(0).uses().len() == 1)?;
    e.move_before(select.next()?);
    e.set_location(product.location());
    let scaled = e.like(product).operands(product.operands()).value(masked.ty());
    masked.replace_uses_with(scaled);
    scaled.defining_op()?.set_operand(side, masked);
    select.set_operand(kept, product.operand(side));
    editor.erase(product);
    Some(())
}

pub fn scale_afterwards<'m>(editor: &Editor<'m>, e: &Emitter<'m>, reduction: Op<'m>) -> Option<()> {
    use Combining::*;
    let kind = read(reduction, "kind").filter(|kind| matches!(kind, MaxNumber | MinNumber | Maximum | Minimum))?;
    scale_after_mask(editor, e, reduction.operand(0));
    let (product, side) = scaling(reduction.operand(0))?;
    let (ty, cx) = (reduction.result(0).ty(), e.cx());
    e.move_before(reduction);
    let identity = e.splat(ty, kind.identity(cx, Element::F32));
    let extreme = e.like(reduction).operands([product.operand(side), identity]).value(ty);
    let scale = e.splat(ty, cx.float(Element::F32, splat(product.operand(1 - side))?.into()));
    let scaled = e.apply(Arith::MulF, [extreme, scale]);
    editor.replace(reduction, &[e.apply(kind.op_name(Element::F32)?, [scaled, reduction.operand(1)])]);
    // Beside the tile that is now reduced, the scaled one would take as many registers again.
    let users: Vec<_> =
        product.result(0).uses().into_iter().filter_map(|(user, _)| in_block_of(product, user)).collect();
    product.move_before(std::iter::successors(product.next(), |op| op.next()).find(|op| users.contains(op))?);
    Some(())
}
