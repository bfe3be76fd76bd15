//! Takes work off each element of the tiles between products, where the result stays the same bit for bit.
//!
//! ```mlir
//! %t = arith.mulf %s, %scale               // the maxima of %s are scaled instead
//! %m = vector.multi_reduction <maxnumf> %t
//! %v = arith.select %row_sees_column, ...  // skipped in a trip whose mask hides nothing
//! ```

mod masks;
mod scales;

use mgpu_artifact::Choice;
use mgpu_dialect::{
    Emitter, Function,
    ir::{Op, Pass},
    ops::{Kind, Upstream},
};

use super::chosen;
use crate::analysis::{Product, registers, repeats};

pub static PASS: Pass = Pass {
    name: "mgpu-trim-arithmetic",
    summary: "In loops with products, scale maxima in place of their tiles, and skip masks that hide nothing",
    run: |editor| {
        for kernel in Function::kernels(editor).into_iter().filter(|&kernel| chosen(kernel, Choice::Stages).is_some()) {
            let e = Emitter::before(kernel.body().first_op().expect("a terminator"));
            let products = kernel.0.descendants().into_iter().filter(|&op| Product::of(op).is_some());
            let mut loops: Vec<_> = products.filter_map(|op| op.parent()).filter(|&outer| repeats(outer)).collect();
            loops.dedup();
            for block in loops.into_iter().flat_map(|the_loop| the_loop.blocks()) {
                let of_kind = |wanted| {
                    let is_large = |op: &Op<'_>| {
                        op.operands().into_iter().any(|it| it.ty().is_vector() && registers(it) >= LEAST_REGISTERS)
                    };
                    block.ops().into_iter().filter(move |&op| Kind::of(op) == Kind::Upstream(wanted)).filter(is_large)
                };
                of_kind(Upstream::MultiReduction).for_each(|op| _ = scales::scale_afterwards(editor, &e, op));
                of_kind(Upstream::Select).for_each(|op| _ = masks::skip_if_idle(editor, &e, op));
            }
        }
        Ok(())
    },
};

/// On a smaller tile, neither saves what it costs.
const LEAST_REGISTERS: i64 = 16;
