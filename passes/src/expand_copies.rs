//! `mgpu.copy` as loads and stores.

use mgpu_dialect::{
    Diagnostics, Emitter, Function,
    attributes::{DimKind, Dims},
    ir::{Editor, Pass, RefType, Value},
    ops::{Copy, Index, Load, Store},
};
use mgpu_layout::{Host, unflatten};

pub static PASS: Pass = Pass {
    name: "mgpu-expand-copies",
    summary: "Turn each copy into loads and stores of pieces that fit in registers",
    run,
};

/// 32 elements for each lane of a warpgroup.
const PIECE_ELEMENTS: i64 = 4096;

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    for function in Function::all(editor) {
        for copy in function.0.descendants().into_iter().filter_map(Copy::of) {
            expand(copy);
            editor.erase(copy.0);
        }
    }
    Ok(())
}

fn expand(copy: Copy<'_>) {
    let e = Emitter::before(copy.0);
    let shape = copy.from().ty().as_ref().and_then(|ty| ty.static_shape()).expect("a verified copy");
    let (mut piece, mut room) = (shape.clone(), PIECE_ELEMENTS);
    for extent in piece.iter_mut().rev() {
        *extent = (*extent).min(1 << room.max(1).ilog2()).max(1);
        room /= *extent;
    }
    let counts: Vec<_> = shape.iter().zip(&piece).map(|(extent, piece)| (extent + piece - 1) / piece).collect();
    for number in 0..counts.iter().product() {
        let starts: Vec<_> = unflatten(&Host, &counts, number).iter().zip(&piece).map(|(n, piece)| n * piece).collect();
        let extents: Vec<_> = (0..shape.len()).map(|dim| piece[dim].min(shape[dim] - starts[dim])).collect();
        let part = |whole| if extents == shape { whole } else { slice(&e, whole, &starts, &extents) };
        let value = Load::emit(&e, part(copy.from()), copy.fill()).value(e.cx().tile(&extents, copy.from().element()));
        Store::emit(&e, value, part(copy.to()), copy.clip()).build();
    }
}

fn slice<'m>(e: &Emitter<'m>, whole: Value<'m>, starts: &[i64], extents: &[i64]) -> Value<'m> {
    let RefType { element, space, .. } = whole.ty().as_ref().expect("a ref");
    let operands: Vec<_> = starts.iter().flat_map(|&start| [e.index(start), e.index(1)]).collect();
    let ty = RefType::strided(element, space, extents.iter().copied().map(Some).collect());
    Index::emit(e, whole, &operands, Dims(vec![DimKind::Slice; starts.len()])).value(e.cx().memref(&ty))
}
