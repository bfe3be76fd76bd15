//! Refs that pass through `scf` ops and selects, and whose written type says more than is true of them.

use mgpu_dialect::{
    Emitter,
    ir::{Op, RefType, Space, Value},
    ops::{Join, Local, Upstream, joins},
};
use rustc_hash::FxHashSet;

use super::{
    Importer, Rewritten,
    views::{claims_beyond, ref_type, retyped},
};

impl<'m> Importer<'_, 'm> {
    /// `op` is a select, an op with control flow or its terminator. A loop's type follows from what enters it, and
    /// that of any other join from all of its sources.
    pub(super) fn carry_refs(&mut self, op: Op<'m>) -> Rewritten {
        if !op.operands().iter().any(|operand| operand.ty().is_memref()) {
            return Ok(());
        }
        let (holder, joins) = match (Upstream::find(op.name()), op.parent()) {
            (Some(Upstream::Select), _) => (op, vec![Join { targets: op.results(), sources: vec![(op, 1), (op, 2)] }]),
            (Some(Upstream::Terminator), Some(holder)) => (holder, joins(holder)),
            _ => (op, joins(op)),
        };
        for join in joins.into_iter().filter(|join| join.targets[0].ty().as_ref().is_some()) {
            let is_loop = join.targets.iter().any(|target| target.defining_op().is_none());
            let deciding = &join.sources[..if is_loop { 1 } else { join.sources.len() }];
            if deciding[deciding.len() - 1].0 == op {
                self.weaken(
                    &join.targets,
                    deciding.iter().map(|&(user, i)| self.with_proven_type(user.operand(i))).collect(),
                );
            }
            if join.sources[join.sources.len() - 1].0 == op {
                self.conform(holder, &join, is_loop)?;
            }
        }
        Ok(())
    }

    fn weaken(&mut self, targets: &[Value<'m>], sources: Vec<Value<'m>>) {
        let (written, sources): (_, Vec<_>) = (ref_type(targets[0]), sources.into_iter().map(ref_type).collect());
        let space = sources.iter().map(|ty| ty.space).find(|&space| space != written.space).unwrap_or(written.space);
        let is_buffer = written.static_shape().is_some() && written.row_major;
        let weak = match sources.iter().any(|source| claims_beyond(&written, source)) {
            false if space == written.space => return,
            false if is_buffer => RefType { space, ..written },
            _ => RefType::strided(written.element, space, written.extents),
        };
        for &target in targets {
            let (uses, ty) = (target.uses(), target.ty());
            let next = target.defining_op().map_or_else(|| target.block()?.first_op(), Op::next);
            target.set_type(ty.cx().memref(&weak));
            let as_written = retyped(&Emitter::before(next.expect("a terminator")), target, ty);
            uses.into_iter().for_each(|(user, position)| user.set_operand(position, as_written));
            self.proven_refs.insert(as_written, target);
        }
    }

    fn conform(&self, holder: Op<'m>, join: &Join<'m>, is_loop: bool) -> Rewritten {
        let (ty, space) = (join.targets[0].ty(), ref_type(join.targets[0]).space);
        let own_arrays = || made_from(holder.descendants().into_iter().filter_map(Local::of).map(|it| it.0.result(0)));
        if is_loop && space == Space::Local && own_arrays().iter().any(|&(made, _)| made == join.targets[0]) {
            let error = holder.error("a loop cannot carry an array of a thread's own that it makes itself");
            return Err(error.help("all trips get the same memory, so allocate in front of the loop"));
        }
        for &(user, position) in &join.sources {
            let (e, source) = (Emitter::before(user), self.with_proven_type(user.operand(position)));
            let conformed = if source.defining_op().is_some_and(|maker| maker.name() == "ub.poison") {
                e.op("ub.poison").value(ty)
            } else if ref_type(source).space == space {
                retyped(&e, source, ty)
            } else {
                let error =
                    holder.error(format!("`{}` chooses between refs in different kinds of memory", holder.name()));
                return Err(error.help("give both the same memory space, or copy one into the other's"));
            };
            user.set_operand(position, conformed);
        }
        Ok(())
    }
}

/// `roots`, and the refs and pointers that may lie in the memory of one of them, each with that root.
pub(super) fn made_from<'m>(roots: impl Iterator<Item = Value<'m>>) -> Vec<(Value<'m>, Value<'m>)> {
    let (mut found, mut seen): (Vec<_>, _) = (roots.map(|root| (root, root)).collect(), FxHashSet::default());
    let mut next = 0;
    while let Some(&(value, root)) = found.get(next) {
        let made = value.uses().into_iter().flat_map(|(user, position)| passed_on(user, position));
        let is_memory = |made: &Value<'m>| made.ty().is_memref() || made.ty().as_pointer().is_some();
        found.extend(made.filter(|made| is_memory(made) && seen.insert(*made)).map(|made| (made, root)));
        next += 1;
    }
    found
}

/// The values that may be made of this operand.
fn passed_on(user: Op<'_>, position: usize) -> Vec<Value<'_>> {
    let holder = match Upstream::find(user.name()) {
        Some(Upstream::Terminator) => user.parent().expect("a holder"),
        Some(kind) if kind.is_control_flow() => user,
        // Its second operand is only read.
        _ if user.name() == "memref.reshape" && position == 1 => return Vec::new(),
        _ => return user.results(),
    };
    joins(holder)
        .into_iter()
        .filter(|join| join.sources.contains(&(user, position)))
        .flat_map(|join| join.targets)
        .collect()
}
