//! `ldmatrix` and `stmatrix`. Where four neighbouring lanes hold 16 neighbouring bytes, as in the layouts of the
//! tensor cores, one instruction moves four words of each lane, with each lane giving the address of one such row.

use mgpu_dialect::{Element, ir::Value};
use mgpu_layout::{Arithmetic, Chunk, Layout};

use super::{LaneLowering, address::Addressing};
use crate::{
    analysis::{MATRICES, Matrices},
    ints::Int,
};

fn modifiers(across: Option<usize>) -> String {
    format!(".sync.aligned.m8n8.x4{}.shared.b16", if across.is_some() { ".trans" } else { "" })
}

impl<'m> LaneLowering<'_, 'm> {
    /// Lanes `8 m` to `8 m + 7` give the rows of chunk `m`: where lanes 0, 4, 8 and so on have it, or if transposed, the
    /// eight positions `across` from where lane 0 has it.
    fn row_address(
        &self,
        addressing: &Addressing<'m>,
        layout: &Layout,
        chunks: &[Chunk],
        &Matrices { across, idle_lanes, .. }: &Matrices,
    ) -> Value<'m> {
        let (a, lane) = (&self.narrow, self.lane(layout));
        // An idle warp may load anything, so it takes the rows of another.
        let (warp, row) = (a.and(lane, layout.lanes() - 32 - idle_lanes), a.and(lane, 7));
        let holder = if across.is_some() { warp } else { a.or(warp, a.shl(row, 2)) };
        let (low, high) = (self.has_bit(layout, 3), self.has_bit(layout, 4));
        let first = &chunks[0].offset;
        let along = |(d, origin): (usize, Int<'m>)| {
            let [_, one, two, three] = [0, 1, 2, 3].map(|m| chunks[m].offset[d] - first[d]);
            let origin = if across == Some(d) { a.add(origin, row) } else { origin };
            a.add(origin, a.select(high, a.select(low, three, two), a.select(low, one, 0)))
        };
        let origin: Vec<_> = layout.lane_origin(a, holder).into_iter().enumerate().map(along).collect();
        let place = self.place_from(addressing, &origin, first, 1.into());
        self.e.apply("arith.addi", [self.address_bits(place.base, Element::I32), place.offset])
    }

    /// The elements of the chunks, in their order.
    pub(super) fn load_matrices(
        &self,
        addressing: &Addressing<'m>,
        layout: &Layout,
        matrices @ Matrices { chunks, across, .. }: &Matrices,
        element: Element,
    ) -> Vec<Value<'m>> {
        let text = &format!("ldmatrix{} {{$0, $1, $2, $3}}, [$4];", modifiers(*across));
        let load = |four| {
            self.ptx(text, &[Element::I32; MATRICES], &[self.row_address(addressing, layout, four, matrices)], &[])
        };
        let words: Vec<_> = chunks.chunks(MATRICES).flat_map(load).collect();
        self.e.unpack(self.reinterpret(self.e.pack(&words), element))
    }

    pub(super) fn store_matrices(
        &self,
        addressing: &Addressing<'m>,
        layout: &Layout,
        matrices @ Matrices { chunks, across, .. }: &Matrices,
        registers: &[Value<'m>],
    ) {
        let a = &self.narrow;
        self.when(a.equal(a.and(self.lane(layout), matrices.idle_lanes), 0), || {
            for four in chunks.chunks(MATRICES) {
                let elements: Vec<_> = four.iter().flat_map(|chunk| &chunk.registers).map(|&r| registers[r]).collect();
                let mut operands = self.e.unpack(self.reinterpret(self.e.pack(&elements), Element::I32));
                operands.push(self.row_address(addressing, layout, four, matrices));
                self.instruction(&format!("stmatrix{} [$4], {{$0, $1, $2, $3}};", modifiers(*across)), &operands);
            }
        });
    }
}
