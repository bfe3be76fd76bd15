//! `memref.global`: a table of constants, or a buffer in workgroup memory.

use std::fmt::Write;

use mgpu_dialect::{
    Emitter,
    ir::{Constant, Op, RefType, Space},
    ops::{Alloc, Inline, Kind, Table},
};

use super::{Importer, Rewritten, carried::made_from, views::ref_type};

impl<'m> Importer<'_, 'm> {
    pub(super) fn get_global(&mut self, op: Op<'m>) -> Rewritten {
        let name = op.attribute("name").and_then(|name| name.as_symbol()).unwrap_or_default();
        let global = *self.globals.get(&*name).ok_or_else(|| op.error(format!("there is no global `@{name}`")))?;
        let (ty, value) = (ref_type(op.result(0)), global.attribute("initial_value").filter(|value| !value.is_unit()));
        let refuse = |problem: &str, help: &str| {
            Err(op
                .error(format!("`@{name}` {problem}"))
                .help(help)
                .note(global.source_location(), "it is defined here"))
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
            return refuse(
                "is no constant with a value, and kernels keep no state between launches",
                "pass it as an argument",
            );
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

    pub(super) fn check_constants(&self) -> Rewritten {
        let tables = self.function.0.descendants().into_iter().filter_map(Table::of);
        for (value, table) in made_from(tables.map(|table| table.0.result(0))) {
            let writes = |user: &Op<'m>| {
                let effects = Kind::find(*user).and_then(Kind::spec).map(|spec| spec.effects(&user.operands()));
                effects.into_iter().flatten().any(|(through, effect)| through == value && effect.writes)
            };
            if let Some(user) = value.uses().into_iter().map(|(user, _)| user).find(writes) {
                let error = user.error("this may write to a constant").help("copy it into a buffer first");
                return Err(error.note(table.location().resolve(), "the constant is defined here"));
            }
        }
        Ok(())
    }
}

/// Elements of less than a byte fill it from its low end.
fn hex(elements: &[u64], bits: usize) -> String {
    let pack = |group: &[u64]| group.iter().rev().fold(0u128, |word, &element| word << bits | u128::from(element));
    let bytes = elements
        .chunks((8 / bits).max(1))
        .flat_map(|group| pack(group).to_le_bytes().into_iter().take(bits.div_ceil(8)));
    bytes.fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").expect("a string takes any text");
        text
    })
}
