//! Applies a formula at each position of an op's operands: one by one, or to neighbours that share a register.

use mgpu_dialect::Element;

use super::expr::Expr;

/// The elements of one operand or result.
pub type Column<'e, 'm> = Vec<Expr<'e, 'm>>;

/// `formula` takes one element of each operand.
pub fn each<'e, 'm, R>(operands: &[Column<'e, 'm>], formula: impl Fn(&[Expr<'e, 'm>]) -> R) -> Vec<R> {
    (0..operands[0].len()).map(|i| formula(&operands.iter().map(|column| column[i]).collect::<Vec<_>>())).collect()
}

/// As [`each`], but neighbouring 16-bit elements go in as vectors of two. `formula` may hold no literal.
pub fn paired<'e, 'm>(
    operands: &[Column<'e, 'm>],
    formula: impl Fn(&[Expr<'e, 'm>]) -> Expr<'e, 'm>,
) -> Column<'e, 'm> {
    let count = if operands[0][0].element.bits() == 16 { 2 } else { 1 };
    grouped(operands, count, Expr::pack, |vectors| formula(vectors).unpack(), &formula)
}

/// As [`each`], for a formula that treats all bits alike: narrow elements go in a 32-bit word at a time.
pub fn by_words<'e, 'm>(
    operands: &[Column<'e, 'm>],
    formula: impl Fn(&[Expr<'e, 'm>]) -> Expr<'e, 'm>,
) -> Column<'e, 'm> {
    let element = operands[0][0].element;
    let count = if matches!(element.bits(), 8 | 16) { 32 / element.bits() as usize } else { 1 };
    grouped(operands, count, |group| Expr::join(group, Element::I32), |words| formula(words).split(element), &formula)
}

/// Gives `whole` what `gather` makes of `count` neighbours, and `single` the elements that are left.
fn grouped<'e, 'm>(
    operands: &[Column<'e, 'm>],
    count: usize,
    gather: fn(&[Expr<'e, 'm>]) -> Expr<'e, 'm>,
    whole: impl Fn(&[Expr<'e, 'm>]) -> Column<'e, 'm>,
    single: impl Fn(&[Expr<'e, 'm>]) -> Expr<'e, 'm>,
) -> Column<'e, 'm> {
    let packed = if count == 1 { 0 } else { operands[0].len() / count * count };
    let (vectors, rest): (Vec<_>, Vec<_>) = operands
        .iter()
        .map(|column| (column[..packed].chunks(count).map(gather).collect(), column[packed..].to_vec()))
        .unzip();
    [each(&vectors, whole).concat(), each(&rest, single)].concat()
}
