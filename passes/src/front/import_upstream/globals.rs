//! `memref.global`: a table of constants, or a buffer in workgroup memory.

use std::fmt::Write;

use mgpu_dialect::{
    Diagnostic, Emitter,
    ir::{Constant, Op, RefType, Space, Value},
    ops::{Alloc, Inline, Kind, Table, Upstream, joins},
};
use rustc_hash::FxHashSet;

use super::{Importer, Rewritten, views::ref_type};

impl<'m> Importer<'_, 'm> {
    pub(super) fn get_global(&mut self, op: Op<'m>) -> Rewritten {
        let name = op.attribute("name").and_then(|name| name.as_symbol()).unwrap_or_default();
        let global = *self.globals.get(&*name).ok_or_else(|| op.error(format!("there is no global `@{name}`")))?;
        let (ty, value) = (ref_type(op.result(0)), global.attribute("initial_value").filter(|value| !value.is_unit()));
        let refuse = |problem: &str, help: &str| {
            Err(op.error(format!("`@{name}` {problem}")).help(help).note(global.source_location(), "it is defined here"))
        };
        if !ty.row_major {
            return refuse("has a layout", "leave it out");
        }
        if ty.space == Space::Shared && value.is_none() {
            if op.ancestors().any(|outer| outer.name() == Inline::NAME) {
                return refuse("cannot be named within `mgpu.inline`", "name it outside, and pass it in");
            }
            let top = Emitter::before(self.function.body().first_op().expect("a terminator"));
            top.set_location(global.location());
            let allocate = || Alloc::emit(&top, None, false, None, None, None, None).value(top.cx().memref(&ty));
            let buffer = *self.shared_globals.entry(global).or_insert_with(allocate);
            return self.replace_ref(op, buffer);
        }
        let Some(value) = value.filter(|_| global.has("constant")) else {
            return refuse("is no constant with a value, and kernels keep no state between launches", "pass it as an argument");
        };
        let count = ty.extents.iter().flatten().fold(1, |count: i64, &extent| count.saturating_mul(extent));
        let bits = ty.element.stored_bits() as usize;
        if count as usize > Table::MAX_BYTES * 8 / bits {
            return refuse(&format!("has more than {} MiB", Table::MAX_BYTES >> 20), "pass it as an argument");
        }
        let elements = match if count == 0 { Some(Constant::Splat(0)) } else { value.as_tensor(ty.element, count) } {
            Some(Constant::Splat(element)) => vec![element; count as usize],
            Some(Constant::Elements(elements)) => elements,
            None => return refuse("must be written as `dense<...>`", "write out sparse elements and resources"),
        };
        self.e.set_location(global.location());
        let address = Table::emit(&self.e, hex(&elements, bits)).value(self.e.cx().pointer(Space::Global));
        self.e.set_location(op.location());
        let view = self.whole_memory(address, &RefType { space: Space::Global, ..ty });
        self.replace_ref(op, view)
    }

    /// Follows each table through views and control flow, to see that nothing writes it.
    pub(super) fn check_constants(&self) -> Result<(), Diagnostic> {
        let tables = self.function.0.descendants().into_iter().filter_map(Table::of);
        let (mut pending, mut seen): (Vec<_>, _) = (tables.map(|it| (it.0.result(0), it.0)).collect(), FxHashSet::default());
        while let Some((value, table)) = pending.pop() {
            for (user, position) in value.uses() {
                let effects = Kind::find(user).and_then(Kind::spec).map(|spec| spec.effects(&user.operands()));
                if effects.into_iter().flatten().any(|(through, effect)| through == value && effect.writes) {
                    let error = user.error("this may write to a constant").help("copy it into a buffer first");
                    return Err(error.note(table.source_location(), "the constant is defined here"));
                }
                let is_memory = |it: &Value<'m>| it.ty().is_memref() || it.ty().as_pointer().is_some();
                let made = passed_on(user, position).into_iter().filter(|it| is_memory(it) && seen.insert(*it));
                pending.extend(made.map(|made| (made, table)));
            }
        }
        Ok(())
    }
}

/// The values that may be made of this operand.
fn passed_on(user: Op<'_>, position: usize) -> Vec<Value<'_>> {
    let holder = match Upstream::find(user.name()) {
        Some(Upstream::Terminator) => user.parent().expect("a holder"),
        Some(kind) if kind.is_control_flow() => user,
        _ => return user.results(),
    };
    joins(holder).into_iter().filter(|join| join.sources.contains(&(user, position))).flat_map(|join| join.targets).collect()
}

/// Elements of less than a byte fill it from its low end.
fn hex(elements: &[u64], bits: usize) -> String {
    let pack = |group: &[u64]| group.iter().rev().fold(0u128, |word, &element| word << bits | u128::from(element));
    let bytes = elements.chunks((8 / bits).max(1)).flat_map(|group| pack(group).to_le_bytes().into_iter().take(bits.div_ceil(8)));
    bytes.fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").expect("a string takes any text");
        text
    })
}
