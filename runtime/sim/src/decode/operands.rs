//! The cursor with which a family of instructions takes modifiers and operands. What it leaves is refused.

use super::names::{Named, Rows};
use crate::isa::Special;
use crate::program::Uses;
use crate::registers::{Predicate, Reg};
use crate::space::Space;
use crate::syntax::{Function, Literal, Module, Operand, Statement, Variable};
use crate::types::{Class, Type};

/// `[base + offset]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    /// None for a generic address.
    pub space: Option<Space>,
    pub base: Reg,
    pub offset: i64,
}

impl Address {
    /// The space and the address within it, given the value of the base.
    #[inline]
    pub fn resolve(self, base: u64) -> (Space, u64) {
        let address = base.wrapping_add_signed(self.offset);
        match self.space {
            Some(space) => (space, space.truncate(address)),
            None => Space::of_generic(address),
        }
    }
}

pub(crate) struct Decoder<'m, 'a> {
    module: &'m Module<'a>,
    rows: &'m mut Rows<'a>,
    function: usize,
    statement: &'m Statement<'a>,
    modifiers: Vec<&'a str>,
    operands: &'m [Operand<'a>],
    uses: Uses,
}

impl<'m, 'a> Decoder<'m, 'a> {
    pub(super) fn new(
        module: &'m Module<'a>,
        rows: &'m mut Rows<'a>,
        function: usize,
        statement: &'m Statement<'a>,
    ) -> Self {
        Self {
            module,
            rows,
            function,
            statement,
            modifiers: statement.modifiers.clone(),
            operands: &statement.operands,
            uses: Uses { is_move: statement.opcode == "mov", ..Uses::default() },
        }
    }

    pub(super) fn finish(self) -> Result<Uses, String> {
        match (self.modifiers.first(), self.operands.len()) {
            (Some(modifier), _) => Err(format!("`.{modifier}` is unknown or out of place")),
            (None, 0) => Ok(self.uses),
            (None, extra) => {
                let found = self.statement.operands.len();
                Err(format!("expected {} operands, found {found}", found - extra))
            }
        }
    }

    pub fn opcode(&self) -> &'a str {
        self.statement.opcode
    }

    pub fn used_bytes(&self) -> Option<u32> {
        self.statement.used_bytes
    }

    pub fn function(&self) -> &'m Function<'a> {
        &self.module.functions[self.function]
    }

    pub fn function_named(&self, name: &str) -> Option<&'m Function<'a>> {
        self.module.functions.iter().find(|function| function.name == name && !function.is_entry)
    }

    /// Takes the first modifier of which `read` makes something.
    pub fn modifier<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (position, value) = self.modifiers.iter().enumerate().find_map(|(at, word)| Some((at, read(word)?)))?;
        self.modifiers.remove(position);
        Some(value)
    }

    pub fn has_modifier(&self, name: &str) -> bool {
        self.modifiers.contains(&name)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.choice(&[(name, ())]).is_some()
    }

    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.modifier(|word| choices.iter().find(|(name, _)| *name == word).map(|&(_, value)| value))
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T, String> {
        self.choice(choices).ok_or_else(|| needs_one_of(choices.iter().map(|&(name, _)| name)))
    }

    pub fn require(&mut self, name: &str) -> Result<(), String> {
        self.one_of(&[(name, ())])
    }

    /// Takes the next type, which must be among the `allowed` names, given with spaces between.
    pub fn ty(&mut self, allowed: &str) -> Result<Type, String> {
        self.modifier(|word| Some((word, Type::named(word)?)))
            .filter(|(word, _)| allowed.split(' ').any(|name| name == *word))
            .map(|(_, ty)| ty)
            .ok_or_else(|| needs_one_of(allowed.split(' ')))
    }

    pub fn has_float_type(&self) -> bool {
        self.modifiers.iter().find_map(|word| Type::named(word)).is_some_and(|ty| ty.format().is_some())
    }

    /// The operands not yet taken.
    pub fn remaining(&self) -> &'m [Operand<'a>] {
        self.operands
    }

    pub fn is_vector_next(&self) -> bool {
        matches!(self.operands, [Operand::Vector(_), ..])
    }

    pub fn operand(&mut self) -> Result<&'m Operand<'a>, String> {
        self.operands.split_off_first().ok_or_else(|| format!("{} operands are too few", self.statement.operands.len()))
    }

    pub fn literal(&mut self, bits: u64) -> Reg {
        self.rows.literal(bits)
    }

    pub fn special(&mut self, special: Special) -> Reg {
        self.rows.special(special)
    }

    /// A row that holds the address of `variable`, which for shared memory depends on the block.
    fn address_row(&mut self, variable: Variable, offset: i64) -> Reg {
        let address = variable.address.wrapping_add_signed(offset);
        if variable.space == Space::Shared {
            self.special(Special::SharedAddress(address as u32))
        } else {
            self.literal(address)
        }
    }

    /// The register for results that nothing reads.
    pub fn sink(&mut self) -> Reg {
        self.rows.register(0, "<sink>", Type::scalar(Class::Bits, 128))
    }

    pub fn carry(&mut self) -> Reg {
        self.rows.register(0, "<carry>", Type::PRED)
    }

    /// The register that holds the position of the call of `function`.
    pub fn link(&mut self, function: &Function<'a>) -> Reg {
        self.rows.register(usize::MAX, function.name, Type::B32)
    }

    fn resolve(&mut self, name: &'a str) -> Result<Named<'m, 'a>, String> {
        self.rows.resolve(self.module, self.statement.scope, name).ok_or_else(|| format!("`{name}` is not declared"))
    }

    fn register(&mut self, name: &'a str, ty: Type) -> Result<Reg, String> {
        self.declared(name, ty).inspect(|&reg| self.uses.reads.push(reg))
    }

    fn declared(&mut self, name: &'a str, ty: Type) -> Result<Reg, String> {
        let describe = |ty: Type| if ty == Type::PRED { "a predicate".into() } else { format!("{} bits", ty.width()) };
        match self.resolve(name)? {
            Named::Register(reg, found)
                if found.width() >= ty.width() && (found == Type::PRED) == (ty == Type::PRED) =>
            {
                Ok(reg)
            }
            Named::Register(_, found) => Err(format!("`{name}` holds {}; expected {}", describe(found), describe(ty))),
            _ => Err(format!("`{name}` is no register")),
        }
    }

    fn written(&mut self, name: &'a str, ty: Type) -> Result<Reg, String> {
        if name == "_" { Ok(self.sink()) } else { self.declared(name, ty).inspect(|&reg| self.uses.writes.push(reg)) }
    }

    pub fn destination_of(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Reg, String> {
        self.written(plain_name(operand)?, ty)
    }

    pub fn destination(&mut self, ty: Type) -> Result<Reg, String> {
        let operand = self.operand()?;
        self.destination_of(operand, ty)
    }

    /// `d|p`, or `d` alone.
    pub fn destination_pair(&mut self, ty: Type) -> Result<[Reg; 2], String> {
        match *self.operand()? {
            Operand::Pair(first, second) => Ok([self.written(first, ty)?, self.written(second, Type::PRED)?]),
            ref operand => Ok([self.destination_of(operand, ty)?, self.sink()]),
        }
    }

    pub fn source_of(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Reg, String> {
        match *operand {
            _ if ty.bits > 64 => self.register(plain_name(operand)?, ty),
            Operand::Literal(literal) => Ok(self.literal(literal.bits(ty)?)),
            Operand::Name { name, component, offset } => match (self.resolve(name), Special::named(name, component)) {
                (Ok(Named::Variable(variable)), _) => Ok(self.address_row(variable, offset)),
                (Err(_), Some(special)) if offset == 0 => Ok(self.rows.special(special)),
                _ => self.register(plain_name(operand)?, ty),
            },
            _ => Err("expected a register or a literal".into()),
        }
    }

    pub fn source(&mut self, ty: Type) -> Result<Reg, String> {
        let operand = self.operand()?;
        self.source_of(operand, ty)
    }

    pub fn sources<const N: usize>(&mut self, types: [Type; N]) -> Result<[Reg; N], String> {
        let mut sources = [Reg(0); N];
        for (source, ty) in sources.iter_mut().zip(types) {
            *source = self.source(ty)?;
        }
        Ok(sources)
    }

    pub fn immediate(&mut self) -> Result<i64, String> {
        match self.operand()? {
            Operand::Literal(Literal::Integer(n)) => Ok(*n),
            _ => Err("expected an integer literal".into()),
        }
    }

    pub fn predicate_of(&mut self, operand: &Operand<'a>) -> Result<Predicate, String> {
        Ok(match *operand {
            Operand::Not(name) => Predicate { reg: self.register(name, Type::PRED)?, negated: true },
            _ => Predicate { reg: self.source_of(operand, Type::PRED)?, negated: false },
        })
    }

    pub fn predicate(&mut self) -> Result<Predicate, String> {
        let operand = self.operand()?;
        self.predicate_of(operand)
    }

    /// `{a, b}` of `count` elements, or a single one without braces.
    pub fn vector(&mut self, count: usize) -> Result<&'m [Operand<'a>], String> {
        let elements = match self.operand()? {
            Operand::Vector(elements) => elements,
            single => std::slice::from_ref(single),
        };
        if elements.len() == count {
            Ok(elements)
        } else {
            Err(format!("expected {count} elements, found {}", elements.len()))
        }
    }

    /// The address for an instruction that names `space`.
    pub fn address(&mut self, space: Option<Space>) -> Result<Address, String> {
        let Operand::Address(parts) = self.operand()? else { return Err("expected an address in brackets".into()) };
        self.address_of(parts, space)
    }

    /// `[map, {x, y}]`, with `rank` coordinates.
    pub fn tensor_address(&mut self, rank: usize) -> Result<(Address, Vec<Reg>), String> {
        if let Operand::Address(parts) = self.operand()?
            && let [_, Operand::Vector(coordinates)] = &parts[..]
            && coordinates.len() == rank
        {
            let coordinates =
                coordinates.iter().map(|operand| self.source_of(operand, Type::B32)).collect::<Result<_, _>>()?;
            return Ok((self.address_of(&parts[..1], None)?, coordinates));
        }
        Err(format!("expected a tensor map and {rank} coordinates, in brackets"))
    }

    fn address_of(&mut self, parts: &[Operand<'a>], space: Option<Space>) -> Result<Address, String> {
        let (name, offset) = match parts[..] {
            [Operand::Literal(Literal::Integer(offset))] => {
                return Ok(Address { space, base: self.literal(0), offset });
            }
            [Operand::Name { name, component: None, offset }] => (name, offset),
            _ => return Err("an address is a register or a variable, with an offset".into()),
        };
        if let Named::Variable(variable) = self.resolve(name)? {
            return match (space.unwrap_or(variable.space), variable.space) {
                (named, found) if named == found || (named, found) == (Space::Param, Space::Local) => {
                    Ok(Address { space: Some(found), base: self.address_row(variable, 0), offset })
                }
                (Space::Cluster, Space::Shared) => Ok(Address { space, base: self.address_row(variable, 0), offset }),
                (named, found) => Err(format!("`{name}` is in {found} memory, not {named} memory")),
            };
        }
        let space = if space == Some(Space::Param) && !self.function().is_entry { Some(Space::Local) } else { space };
        let ty = if matches!(space, None | Some(Space::Global)) { Type::B64 } else { Type::B32 };
        Ok(Address { space, base: self.register(name, ty)?, offset })
    }

    /// `(a, b)`, if that comes next: the parameters or results of a call.
    pub fn call_slots(&mut self) -> Result<Vec<Variable>, String> {
        let [Operand::List(slots), rest @ ..] = self.operands else { return Ok(Vec::new()) };
        self.operands = rest;
        let slot = |slot| match self.resolve(plain_name(slot)?)? {
            Named::Variable(variable) if variable.space == Space::Local => Ok(variable),
            _ => Err("the arguments and results of a call must be `.param` variables".to_owned()),
        };
        slots.iter().map(slot).collect()
    }

    pub fn name(&mut self) -> Result<&'a str, String> {
        plain_name(self.operand()?)
    }

    pub fn label(&mut self, name: &'a str) -> Result<u32, String> {
        if let Named::Label(pc) = self.resolve(name)? { Ok(pc) } else { Err(format!("`{name}` is no label")) }
    }

    pub fn branch_targets(&mut self, name: &'a str) -> Result<Vec<u32>, String> {
        match self.resolve(name)? {
            Named::BranchTargets(labels) => labels.iter().map(|label| self.label(label)).collect(),
            _ => Err(format!("`{name}` is no list of `.branchtargets`")),
        }
    }
}

fn plain_name<'a>(operand: &Operand<'a>) -> Result<&'a str, String> {
    match *operand {
        Operand::Name { name, component: None, offset: 0 } => Ok(name),
        Operand::Name { name, component: Some(component), .. } => Err(format!("`{name}.{component}` is unknown")),
        _ => Err("expected a plain name as operand".into()),
    }
}

fn needs_one_of<'n>(names: impl Iterator<Item = &'n str>) -> String {
    format!("expected {}", names.map(|name| format!("`.{name}`")).collect::<Vec<_>>().join(" or "))
}
