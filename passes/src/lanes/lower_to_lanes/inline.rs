//! The ops that name their layouts: `mgpu.pin` and `mgpu.inline`.

use mgpu_dialect::{
    Semantics,
    attributes::LayoutName,
    ir::Value,
    ops::{Inline, Pin},
};
use mgpu_layout::Layout;

use super::{Lowering, tile::Tile};

/// A named layout, over the vector's own shape where it can be put so, and else over the flattened vector.
fn resolve(name: &LayoutName, shape: &[i64]) -> Layout {
    let layout = name.resolve(shape).expect("a validated layout");
    layout.reshaped(shape).unwrap_or(layout)
}

impl<'m> Lowering<'_, 'm> {
    fn tile_in_named_layout(&self, old: Value<'m>, name: &LayoutName) -> Tile<'m> {
        match resolve(name, &old.shape()) {
            layout if layout.shape() == old.shape() => self.tile(old, &layout),
            flat => self.convert(&self.any_tile(old, None), &flat),
        }
    }

    /// Gives a flattened tile its shape back.
    fn unflattened(&self, tile: Tile<'m>, shape: &[i64]) -> Tile<'m> {
        if tile.layout.shape() == shape { tile } else { self.convert(&tile, &Layout::default_for(shape)) }
    }

    pub(super) fn pin(&self, pin: Pin<'m>) -> Tile<'m> {
        self.unflattened(self.tile_in_named_layout(pin.value(), &pin.layout()), &pin.value().shape())
    }

    pub(super) fn inline(&self, inline: Inline<'m>) -> Vec<Tile<'m>> {
        let (op, body) = (inline.0, inline.0.body());
        let enter = |((outer, inner), name): ((Value<'m>, Value<'m>), LayoutName)| match name {
            LayoutName::Ref => None,
            LayoutName::Uniform => Some((inner, self.scalar(outer))),
            name => {
                let tile = self.tile_in_named_layout(outer, &name);
                let registers = self.registers(&tile);
                let ordered: Vec<_> = name.register_order(&tile.layout).into_iter().map(|r| registers[r]).collect();
                Some((inner, self.e.pack(&ordered)))
            }
        };
        let entering: Vec<_> =
            op.operands().into_iter().zip(body.arguments()).zip(inline.arg_layouts()).filter_map(enter).collect();

        self.semantics.set(Semantics::Lane);
        entering.into_iter().for_each(|(inner, value)| self.bind(inner, value));
        let yielded = self.lower_body(body).operands();
        let yielded: Vec<_> =
            yielded.into_iter().map(|old| self.tile(old, &self.everywhere(&old.shape())).value).collect();
        self.semantics.set(Semantics::Warpgroup);
        self.attend(op);

        let leave = |((result, value), name): ((Value<'m>, Value<'m>), LayoutName)| {
            if name == LayoutName::Uniform {
                return self.scalar_tile(value);
            }
            let (layout, ordered) = (resolve(&name, &result.shape()), self.e.unpack(value));
            let mut registers = ordered.clone();
            name.register_order(&layout).into_iter().zip(ordered).for_each(|(r, value)| registers[r] = value);
            self.unflattened(self.tile_of(&layout, &registers), &result.shape())
        };
        op.results().into_iter().zip(yielded).zip(inline.result_layouts()).map(leave).collect()
    }
}
