//! The ops that make vectors, and those that move their elements about.

use mgpu_dialect::{
    Element,
    attributes::FaultName,
    ir::{Constant, Op, Value},
    ops::{Concat, Kind, Take, Upstream},
};
use mgpu_layout::{Arithmetic, Host, Layout, flatten};

use super::{LaneLowering, tile::LaneTile};
use crate::{
    analysis::{Relation, Rule, extract_mapping, overlay_mapping, slice_offsets, take_plan},
    ints::Int,
};

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn constant(&self, op: Op<'m>, frame: &Layout) -> LaneTile<'m> {
        let (result, value) = (op.result(0), op.attribute("value").expect("a verified constant"));
        if !result.ty().is_vector() {
            return self.scalar_tile(self.e.constant(value));
        }
        let scalar = |bits| self.e.constant(self.e.cx().bits(result.element(), bits));
        match value.as_constant().expect("a verified constant") {
            Constant::Splat(bits) => self.tile_of(frame, &vec![scalar(bits); frame.register_count() as usize]),
            Constant::Elements(all) => self.distribute(&all.into_iter().map(scalar).collect::<Vec<_>>(), frame),
        }
    }

    pub(super) fn assemble(&self, op: Op<'m>, frame: &Layout) -> LaneTile<'m> {
        self.distribute(&op.operands().into_iter().map(|old| self.scalar(old)).collect::<Vec<_>>(), frame)
    }

    /// Each lane picks its own from all the elements, by a tree of selects on the bits of its number.
    fn distribute(&self, elements: &[Value<'m>], frame: &Layout) -> LaneTile<'m> {
        let origins: Vec<_> = (0..frame.lanes()).map(|lane| frame.lane_origin(&Host, lane)).collect();
        let pick = |offset: Vec<i64>| {
            let element = |origin: &Vec<i64>| {
                let at: Vec<_> = origin.iter().zip(&offset).map(|(a, b)| a + b).collect();
                at.iter()
                    .zip(frame.shape())
                    .all(|(c, extent)| c < extent)
                    .then(|| elements[flatten(&Host, frame.shape(), &at) as usize])
            };
            let mut choices: Vec<_> = origins.iter().map(element).collect();
            for bit in 0..frame.bits().len() {
                let choose = |pair: &[Option<Value<'m>>]| match *pair {
                    [Some(clear), Some(set)] if clear != set => {
                        Some(self.narrow.pick(self.has_bit(frame, bit), set, clear))
                    }
                    _ => pair[0],
                };
                choices = choices.chunks(2).map(choose).collect();
            }
            choices[0].expect("lane 0 has no padding")
        };
        self.tile_of(frame, &frame.registers().offsets().map(pick).collect::<Vec<_>>())
    }

    pub(super) fn has_bit(&self, layout: &Layout, bit: usize) -> Int<'m> {
        self.narrow.equal(self.narrow.and(self.lane(layout), 1 << bit), 1 << bit)
    }

    pub(super) fn disassemble(&self, old: Value<'m>) -> Vec<LaneTile<'m>> {
        let all = self.tile(old, &self.everywhere(&old.shape()));
        self.registers(&all).into_iter().map(|element| self.scalar_tile(element)).collect()
    }

    pub(super) fn iota(&self, result: Value<'m>, dim: usize, frame: &Layout) -> LaneTile<'m> {
        let element = result.element();
        let number = |offset: Vec<i64>| match self.coordinate(frame, &offset)[dim] {
            Int::Constant(c) => self.e.integer(element, c),
            c if element == Element::Index => self.wide.value(self.wide.adopt(c)),
            Int::Value(c) => self.e.cast(if element.bits() > 32 { "arith.extui" } else { "arith.trunci" }, c, element),
        };
        self.tile_of(frame, &frame.registers().offsets().map(number).collect::<Vec<_>>())
    }

    /// An input of an op that moves elements, in whichever layout it has.
    fn moved_input(&self, old: Value<'m>) -> LaneTile<'m> {
        let tile = self.any_tile(old);
        if old.ty().is_vector() { tile } else { LaneTile { layout: self.everywhere(&[]), ..tile } }
    }

    /// The leading coordinates of `vector.extract` or `vector.insert`. Poison, which is -1, gives some value.
    fn position(&self, op: Op<'m>, first_dynamic: usize) -> Vec<Int<'m>> {
        let mut dynamic = op.operands().into_iter().skip(first_dynamic);
        let position = op.attribute("static_position").and_then(|position| position.as_integers()).unwrap_or_default();
        let mut next = || self.narrow.adopt(self.int(Int::Value(dynamic.next().expect("a verified position"))));
        position.into_iter().map(|fixed| if fixed == i64::MIN { next() } else { fixed.into() }).collect()
    }

    /// The ops in which each element of the result is one of the operand.
    pub(super) fn extract(&self, op: Op<'m>, rule: &Rule<'m>, frame: &Layout) -> LaneTile<'m> {
        let (source, position) = (self.moved_input(op.operand(0)), self.position(op, 1));
        match position.iter().map(|&p| self.narrow.constant(p)).collect::<Option<Vec<_>>>() {
            Some(fixed) => self.rearrange(&source, frame, &extract_mapping(op, rule, &fixed)),
            None => self.look_up(&source, frame, &|target, _| [&position, target].concat()),
        }
    }

    pub(super) fn insert(&self, op: Op<'m>, frame: &Layout) -> LaneTile<'m> {
        let (part, rank) = (op.operand(0), frame.shape().len());
        let mut corner = match Kind::of(op) {
            Kind::Upstream(Upstream::Insert) => self.position(op, 2),
            _ => slice_offsets(op, rank).into_iter().map(Int::Constant).collect(),
        };
        corner.resize(rank, 0.into());
        let is_poison = |source: Op<'m>| Kind::of(source) == Kind::Upstream(Upstream::Poison);
        if op.name() == "vector.insert_strided_slice"
            && part.shape().len() == rank
            && op.operand(1).defining_op().is_some_and(is_poison)
        {
            return self.rearrange(&self.moved_input(part), frame, &overlay_mapping(&slice_offsets(op, rank), rank));
        }
        let whole = self.registers(&self.tile(op.operand(1), frame));
        self.tile_of(frame, &self.overlay(&whole, &self.moved_input(part), &corner, frame))
    }

    pub(super) fn concat(&self, concat: Concat<'m>, frame: &Layout) -> LaneTile<'m> {
        let axis = concat.axis();
        let mut registers =
            vec![self.zero(self.scalar_type(concat.0.result(0).element())); frame.register_count() as usize];
        let mut corner = vec![Int::from(0); frame.shape().len()];
        for part in concat.parts() {
            registers = self.overlay(&registers, &self.moved_input(part), &corner, frame);
            corner[axis] = self.narrow.add(corner[axis], part.shape()[axis]);
        }
        self.tile_of(frame, &registers)
    }

    /// `whole`, with `part` laid over its last dimensions from `corner`, which is constant in those dimensions.
    fn overlay(&self, whole: &[Value<'m>], part: &LaneTile<'m>, corner: &[Int<'m>], frame: &Layout) -> Vec<Value<'m>> {
        let (a, shape) = (&self.narrow, part.layout.shape());
        let leading = corner.len() - shape.len();
        let fixed: Vec<_> = corner[leading..].iter().map(|&at| a.constant(at).expect("a static offset")).collect();
        let moved = self.registers(&self.rearrange(part, frame, &overlay_mapping(&fixed, corner.len())));
        let extents = [&vec![1; leading], shape].concat();
        let pick = |(r, offset): (usize, Vec<i64>)| {
            let within: Vec<_> =
                self.coordinate(frame, &offset).into_iter().zip(corner).map(|(c, &corner)| a.sub(c, corner)).collect();
            a.pick(self.holds(&extents, &within), moved[r], whole[r])
        };
        frame.registers().offsets().enumerate().map(pick).collect()
    }

    pub(super) fn take(&self, take: Take<'m>, frame: &Layout) -> LaneTile<'m> {
        let (a, extent) = (&self.wide, take.source().shape()[take.dim()]);
        let positions = self.registers(&self.tile(take.positions(), frame));
        let (source, lookup) = (self.any_tile(take.source()), |target: &[Int<'m>], r: usize| {
            let mut at = target.to_vec();
            at[take.dim()] = self.narrow.adopt(Int::Value(positions[r]));
            at
        });
        let taken = take_plan(take, &source.layout, frame)
            .and_then(|plan| self.within_warps(&source, frame, &plan, &lookup))
            .unwrap_or_else(|| self.look_up(&source, frame, &lookup));
        let inside: Vec<_> = positions.iter().map(|&position| a.less_unsigned(Int::Value(position), extent)).collect();
        if take.fill().is_none() && self.kernel.checks_bounds() {
            // Each lane reports one position that is outside. Those in the layout's padding may be anything.
            let witness = frame.registers().offsets().enumerate().fold(0.into(), |witness, (r, offset)| {
                let is_real = self.holds(frame.shape(), &self.coordinate(frame, &offset));
                a.select(a.and(is_real, a.not(inside[r])), Int::Value(positions[r]), witness)
            });
            self.when(a.not(a.less_unsigned(witness, extent)), || {
                self.fault_in(
                    "the source of `mgpu.take`".into(),
                    0.into(),
                    FaultName::Element,
                    [witness, extent.into(), 0.into()],
                );
            });
        }
        let zero = || self.zero(self.scalar_type(take.source().element()));
        let fill = take.fill().map_or_else(zero, |fill| self.scalar(fill));
        let pick = |(element, inside)| a.pick(inside, element, fill);
        self.tile_of(frame, &self.registers(&taken).into_iter().zip(inside).map(pick).collect::<Vec<_>>())
    }

    pub(super) fn bitcast(&self, op: Op<'m>, rule: &Rule<'m>, frame: &Layout) -> LaneTile<'m> {
        let layout = |relation: &Relation, value: Value<'m>| {
            relation.apply(frame, &value.shape()).expect("splitting always works")
        };
        let source = self.tile(op.operand(0), &layout(&rule.inputs[0].1, op.operand(0)));
        LaneTile {
            layout: layout(&rule.outputs[0], op.result(0)),
            value: self.reinterpret(source.value, op.result(0).element()),
        }
    }
}
