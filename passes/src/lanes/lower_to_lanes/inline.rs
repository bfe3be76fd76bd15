//! `mgpu.inline`, whose body is lane code already.

use mgpu_dialect::{Semantics, attributes::LayoutName, ir::Value, ops::Inline};
use mgpu_layout::Layout;

use super::{LaneLowering, tile::LaneTile};

fn resolve(name: &LayoutName, shape: &[i64]) -> Layout {
    name.resolve(shape).ok().and_then(|layout| layout.reshaped(shape)).expect("a layout of this shape")
}

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn inline(&self, inline: Inline<'m>) -> Vec<LaneTile<'m>> {
        let (op, body) = (inline.0, inline.0.body());
        let enter = |((outer, inner), name): ((Value<'m>, Value<'m>), LayoutName)| match name {
            LayoutName::Ref => None,
            LayoutName::Uniform => Some((inner, self.scalar(outer))),
            name => {
                let tile = self.tile(outer, &resolve(&name, &outer.shape()));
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
        self.locate_at(op);

        let leave = |((result, value), name): ((Value<'m>, Value<'m>), LayoutName)| {
            if name == LayoutName::Uniform {
                return self.scalar_tile(value);
            }
            let (layout, ordered) = (resolve(&name, &result.shape()), self.e.unpack(value));
            let mut registers = ordered.clone();
            name.register_order(&layout).into_iter().zip(ordered).for_each(|(r, value)| registers[r] = value);
            self.tile_of(&layout, &registers)
        };
        op.results().into_iter().zip(yielded).zip(inline.result_layouts()).map(leave).collect()
    }
}
