//! Which ops of a block are cut, and along which dimensions, once one value is.
//!
//! Invariant: each use of a vector is served. It takes the strip that its maker has, or one that is made again, or the
//! value is small and goes through a buffer, whole into strips or strips into a whole.
//!
//! ```mlir
//! %x = mgpu.load %tile                     // cut by rows, and so is
//! %sums = vector.multi_reduction %x [1]    // this, whose strips are gathered in a buffer
//! %first = vector.extract %sums[0]         // because this cannot be cut
//! ```

use std::collections::VecDeque;

use mgpu_dialect::{
    attributes::Combining,
    ir::{Block, Op, Value},
    ops::{Contract, Join, Kind, Upstream, joins},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Reason, Survey};
use crate::{
    analysis::{Cut, cuts, faults_by_element, is_expression, tile_shape},
    parts::{SMALL_BYTES, bytes, has_room_for_buffers, suits_buffer},
};

/// Values that some op gives or takes in strips, each with the dimension.
type Pending<'m> = VecDeque<(Value<'m>, usize)>;

pub(super) struct Cutting<'m> {
    pub block: Block<'m>,
    pub cuts: FxHashMap<Op<'m>, Cut>,
    /// The ops of the block itself that are cut, or hold one that is.
    pub members: FxHashSet<Op<'m>>,
    /// Every dimension that is cut has a multiple of this many elements.
    pub units: i64,
    /// The values whose strips are put together again.
    pub gathered: FxHashSet<Value<'m>>,
    held: FxHashMap<Value<'m>, usize>,
    /// For the operands of control flow.
    joined: FxHashMap<(Op<'m>, usize), usize>,
}

fn is_control_flow(op: Op<'_>) -> bool {
    matches!(Kind::of(op), Kind::Upstream(upstream) if upstream.is_control_flow())
}

/// A loop can also carry a contraction's sum along its reduced dimensions, if that rounds no more often.
fn cuts_of(op: Op<'_>) -> Vec<Cut> {
    let mut all = cuts(op, 1);
    if let Some((contract, [a, b, sum])) = Contract::of(op).and_then(|contract| Some((contract, contract.maps()?))) {
        let element = contract.accumulator().element();
        let along = |(left, iterator): (usize, &usize)| {
            let right = b.iter().position(|other| other == iterator).filter(|_| !sum.contains(iterator))?;
            Some(Cut { operands: vec![Some(left), Some(right), None], results: vec![None], crosses: true })
        };
        let is_exact = Combining::Add.accumulator(element) == element;
        all.extend(a.iter().enumerate().filter(|_| is_exact).filter_map(along));
    }
    all
}

impl<'m> Cutting<'m> {
    /// `with_others` also cuts the other large values of each loop or branch that is cut, which every strip would else repeat.
    pub fn from(
        survey: &Survey<'m>,
        block: Block<'m>,
        (seed, dim): (Value<'m>, usize),
        with_others: bool,
    ) -> Result<Self, Reason> {
        let (cuts, members, gathered, held, joined) = Default::default();
        let mut cutting = Self { block, cuts, members, units: 0, gathered, held, joined };
        let (mut pending, mut seen) = (VecDeque::from([(seed, dim)]), FxHashSet::default());
        // A value that is made again is not cut itself, and only the seed's users are cut for its sake.
        let mut sources = Vec::from_iter(survey.remade.contains(seed, block).then_some((seed, dim)));
        while let Some((value, dim)) = sources.pop() {
            for (user, position) in value.uses() {
                match user.results().first().filter(|&&result| survey.remade.contains(result, block)) {
                    Some(&result) if seen.insert(result) => {
                        let cut = cuts_of(user).into_iter().find(|cut| cut.operands[position] == Some(dim));
                        sources.extend(cut.and_then(|cut| Some((result, cut.results[0]?))));
                    }
                    Some(_) => {}
                    None => cutting.cut_user((user, position), dim, &mut pending),
                }
            }
        }
        let mut others = FxHashSet::default();
        let mut other = |cutting: &Self| {
            let tops = block.ops().into_iter().filter(|top| with_others && cutting.members.contains(top));
            let is_large = |value: Value<'m>| value.ty().is_vector() && bytes(value) > SMALL_BYTES;
            let mut results = tops.filter(|&top| is_control_flow(top)).flat_map(Op::results);
            let value = results.find(|&it| is_large(it) && cutting.held(it).is_none() && others.insert(it))?;
            Some((value, dim.min(value.shape().len() - 1)))
        };
        while let Some((value, dim)) = pending.pop_front().or_else(|| other(&cutting)) {
            if value.ty().is_vector() && !survey.remade.contains(value, block) {
                cutting.cut_maker(value, dim, &mut pending);
                if cutting.held(value) == Some(dim) && seen.insert(value) {
                    value.uses().into_iter().for_each(|the_use| cutting.cut_user(the_use, dim, &mut pending));
                }
            }
        }
        if cutting.members.is_empty() {
            return Err("an op needs all of it at once");
        }
        cutting.check_regions()?;
        cutting.serve_uses(survey)?;
        if cutting.units < 2 { Err("its dimensions have no common factor") } else { Ok(cutting) }
    }

    pub fn held(&self, value: Value<'m>) -> Option<usize> {
        self.held.get(&value).copied()
    }

    /// The dimension along which `user` takes a strip of an operand.
    pub fn wanted(&self, user: Op<'m>, position: usize) -> Option<usize> {
        self.cuts.get(&user).map_or_else(|| self.joined.get(&(user, position)).copied(), |cut| cut.operands[position])
    }

    /// Whether `user` takes an operand as the initial value of what a loop carries, and so in front of that loop.
    pub fn starts_total(&self, (user, position): (Op<'m>, usize)) -> bool {
        self.cuts.get(&user).is_some_and(|cut| cut.crosses && cut.operands[position].is_none())
    }

    /// All that the cut ops take or give in strips.
    pub fn cut_values(&self) -> impl Iterator<Item = (Value<'m>, usize)> {
        let operands =
            self.cuts.iter().flat_map(|(op, cut)| op.operands().into_iter().zip(cut.operands.iter().copied()));
        operands
            .filter_map(|(value, dim)| Some((value, dim?)))
            .chain(self.held.iter().map(|(&value, &dim)| (value, dim)))
    }

    /// The op of the block that is `op` or holds it.
    pub fn top(&self, op: Op<'m>) -> Option<Op<'m>> {
        [op].into_iter().chain(op.ancestors()).find(|op| op.block() == Some(self.block))
    }

    /// Whether `op` may be cut for the sake of `value`. A whole loop is not, for one that is small.
    fn admit(&mut self, op: Op<'m>, value: Value<'m>) -> bool {
        let is_worth =
            |top: &Op<'m>| !is_control_flow(*top) || self.members.contains(top) || bytes(value) > SMALL_BYTES / 2;
        let top = self.top(op).filter(is_worth);
        self.members.extend(top);
        top.is_some()
    }

    fn cut_maker(&mut self, value: Value<'m>, dim: usize, pending: &mut Pending<'m>) {
        let op = value.defining_op().or_else(|| value.block()?.parent_op()).expect("an op in a kernel");
        if is_control_flow(op) {
            self.cut_join(op, value, dim, &|join| join.targets.contains(&value), pending);
        } else if value.defining_op().is_some() {
            self.cut_op(op, value, &|cut| cut.results[value.position()] == Some(dim), pending);
        }
    }

    fn cut_user(&mut self, (user, position): (Op<'m>, usize), dim: usize, pending: &mut Pending<'m>) {
        let (value, is_end) = (user.operand(position), Kind::of(user) == Kind::Upstream(Upstream::Terminator));
        match user.parent().filter(|_| is_end).unwrap_or(user) {
            op if is_control_flow(op) => {
                self.cut_join(op, value, dim, &|join| join.sources.contains(&(user, position)), pending)
            }
            _ => self.cut_op(user, value, &|cut| cut.operands[position] == Some(dim), pending),
        }
    }

    fn cut_op(&mut self, op: Op<'m>, value: Value<'m>, suits: &dyn Fn(&Cut) -> bool, pending: &mut Pending<'m>) {
        if self.cuts.contains_key(&op) {
            return;
        }
        let Some(cut) = cuts_of(op).into_iter().find(suits).filter(|_| self.admit(op, value)) else { return };
        let along = |values: Vec<Value<'m>>, dims: &[Option<usize>]| {
            Vec::from_iter(values.into_iter().zip(dims).filter_map(|(value, dim)| Some((value, (*dim)?))))
        };
        self.held.extend(along(op.results(), &cut.results));
        pending.extend(along(op.operands(), &cut.operands).into_iter().chain(along(op.results(), &cut.results)));
        self.cuts.insert(op, cut);
    }

    fn cut_join(
        &mut self,
        op: Op<'m>,
        value: Value<'m>,
        dim: usize,
        is_it: &dyn Fn(&Join<'m>) -> bool,
        pending: &mut Pending<'m>,
    ) {
        let open = joins(op).into_iter().find(is_it).filter(|join| self.held(join.targets[0]).is_none());
        let Some(join) = open.filter(|_| self.admit(op, value)) else { return };
        self.held.extend(join.targets.iter().map(|&target| (target, dim)));
        self.joined.extend(join.sources.iter().map(|&source| (source, dim)));
        pending.extend(join.source_values().chain(join.targets.iter().copied()).map(|value| (value, dim)));
    }

    /// A loop or a branch runs once for each strip, with all that it holds.
    fn check_regions(&self) -> Result<(), Reason> {
        for &top in self.members.iter().filter(|&&top| is_control_flow(top)) {
            let may_repeat = |op: Op<'m>| match (self.cuts.get(&op), Kind::of(op)) {
                (Some(cut), _) => !cut.crosses && !faults_by_element(op),
                (_, Kind::Load(_) | Kind::Take(_) | Kind::Reduce(_) | Kind::Yield(_)) => true,
                (_, Kind::Scan(_) | Kind::BitonicSort(_)) => true,
                (
                    _,
                    Kind::BeginRange(_) | Kind::EndRange(_) | Kind::Upstream(Upstream::Terminator | Upstream::Assert),
                ) => true,
                _ => is_control_flow(op) || is_expression(op),
            };
            if !top.descendants().into_iter().all(may_repeat)
                || top.result_types().into_iter().any(|ty| ty.element().is_none() || ty.is_memref())
            {
                return Err("a loop or a branch that uses it cannot run once for each strip");
            }
        }
        Ok(())
    }

    /// Finds the units, and the values that go through buffers.
    fn serve_uses(&mut self, survey: &Survey<'m>) -> Result<(), Reason> {
        let mismatched =
            |value: &Value<'m>| value.uses().into_iter().any(|(user, i)| self.wanted(user, i) != self.held(*value));
        self.gathered = self.held.keys().copied().filter(mismatched).collect();
        let uses = self
            .members
            .iter()
            .flat_map(|&top| top.with_descendants())
            .flat_map(|op| (0..op.operand_count()).map(move |i| (op, i)));
        let mut pending: Vec<_> = uses.filter_map(|(op, i)| Some((op.operand(i), self.wanted(op, i)?))).collect();
        let mut extents: Vec<_> = self.held.iter().map(|(value, &dim)| value.shape()[dim]).collect();
        let mut picked = FxHashSet::default();
        while let Some((value, dim)) = pending.pop() {
            extents.push(tile_shape(value)[dim]);
            if value.ty().is_memref() || self.held(value) == Some(dim) {
                continue;
            }
            match survey.remade.maker(value, dim, self.block) {
                Some((op, cut)) => pending
                    .extend(op.operands().into_iter().zip(cut.operands).filter_map(|(value, dim)| Some((value, dim?)))),
                None => _ = picked.insert(value),
            }
        }
        let divides_all = |units: &i64| extents.iter().all(|extent| extent % units == 0);
        self.units = (1..=extents.iter().copied().min().unwrap_or(1)).rfind(divides_all).unwrap_or(1);
        let buffered = || self.gathered.union(&picked).copied();
        let is_on_top = |value: &Value<'m>| value.block() == Some(self.block);
        if !buffered().all(suits_buffer) || !self.gathered.iter().all(is_on_top) {
            return Err("an op needs all of a large value at once");
        }
        if !has_room_for_buffers(survey.kernel, buffered()) {
            Err("shared memory has no room for the values that strips share")
        } else {
            Ok(())
        }
    }
}
