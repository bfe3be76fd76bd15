//! Resolves names, and gives a row of the register file to each register, literal and special register in use.

use rustc_hash::FxHashMap;

use crate::isa::Special;
use crate::registers::Reg;
use crate::space::Space;
use crate::syntax::{Module, Symbol, Variable};
use crate::types::Type;

/// What a name stands for.
pub(super) enum Named<'m, 'a> {
    Register(Reg, Type),
    Variable(Variable),
    Label(u32),
    BranchTargets(&'m [&'a str]),
}

#[derive(Default)]
pub(super) struct Rows<'a> {
    pub count: u32,
    /// By scope and name. Names that PTX cannot spell are the simulator's own registers.
    registers: FxHashMap<(usize, &'a str), Reg>,
    pub literals: FxHashMap<u64, Reg>,
    pub specials: FxHashMap<Special, Reg>,
}

fn allocate(count: &mut u32, rows: u32) -> Reg {
    *count += rows;
    Reg(*count - rows)
}

impl<'a> Rows<'a> {
    /// A 128-bit register takes two rows, low half first.
    pub fn register(&mut self, scope: usize, name: &'a str, ty: Type) -> Reg {
        *self.registers.entry((scope, name)).or_insert_with(|| allocate(&mut self.count, ty.width().div_ceil(64)))
    }

    pub fn literal(&mut self, bits: u64) -> Reg {
        *self.literals.entry(bits).or_insert_with(|| allocate(&mut self.count, 1))
    }

    pub fn special(&mut self, special: Special) -> Reg {
        *self.specials.entry(special).or_insert_with(|| allocate(&mut self.count, 1))
    }

    pub fn resolve<'m>(&mut self, module: &'m Module<'a>, scope: usize, name: &'a str) -> Option<Named<'m, 'a>> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        std::iter::successors(Some(scope), |&scope| module.scopes[scope].parent).find_map(|number| {
            let scope = &module.scopes[number];
            let ty = match scope.names.get(name) {
                Some(Symbol::Register(ty)) => *ty,
                Some(Symbol::Variable(variable)) => return Some(Named::Variable(*variable)),
                Some(Symbol::DynamicShared) => {
                    let address = module.storage.dynamic_shared_address();
                    return Some(Named::Variable(Variable { space: Space::Shared, address, bytes: 0 }));
                }
                Some(Symbol::Label(pc)) => return Some(Named::Label(*pc)),
                Some(Symbol::BranchTargets(labels)) => return Some(Named::BranchTargets(labels)),
                None => (stem..name.len()).rev().take(10).find_map(|split| {
                    let &(ty, count) = scope.register_ranges.get(&name[..split])?;
                    (name[split..].parse::<u64>().ok()? < count).then_some(ty)
                })?,
            };
            Some(Named::Register(self.register(number, name, ty), ty))
        })
    }
}
