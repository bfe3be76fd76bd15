//! Turns the syntax tree into instructions that are ready to run.

mod names;
mod operands;
mod rank;

use crate::isa;
use crate::program::{EntryPoint, Instruction, Program};
use crate::report::SimError;
use crate::syntax::{Module, Statement};

pub(crate) use operands::{Address, Decoder};

pub(crate) fn decode(module: Module<'_>) -> Result<Program, SimError> {
    let mut rows = names::Rows::default();
    let mut code = Vec::with_capacity(module.statements.len());
    let multiplies = module.statements.iter().any(|statement| statement.opcode == "wgmma");
    for (number, function) in module.functions.iter().enumerate() {
        for statement in &module.statements[function.body.start as usize..function.body.end as usize] {
            let decoder = Decoder::new(&module, &mut rows, number, statement);
            code.push(instruction(decoder, statement, multiplies).map_err(|reason| {
                let name = [&[statement.opcode], &statement.modifiers[..]].concat().join(".");
                module.files.refuse(statement.position, format!("`{name}`: {reason}"))
            })?);
        }
    }
    isa::mark_idioms(code.iter_mut().map(|instruction| &mut instruction.op));
    rank::assign(&module, &mut code)?;
    let entries = module.functions.into_iter().filter(|function| function.is_entry).map(|function| EntryPoint {
        name: function.name.into(),
        start: function.body.start,
        params: function.params,
        bounds: function.bounds,
    });
    Ok(Program {
        has_fallbacks: code.iter().any(|instruction| matches!(instruction.op, isa::Op::Fallback(_))),
        code,
        entries: entries.collect(),
        register_count: rows.count,
        literals: rows.literals.into_iter().map(|(bits, reg)| (reg, bits)).collect(),
        specials: rows.specials.into_iter().map(|(special, reg)| (reg, special)).collect(),
        storage: module.storage,
        files: module.files,
        multiplies,
    })
}

fn instruction<'m, 'a>(
    mut decoder: Decoder<'m, 'a>,
    statement: &'m Statement<'a>,
    multiplies: bool,
) -> Result<Instruction, String> {
    let guard = statement.guard.as_ref().map(|guard| decoder.predicate_of(guard)).transpose()?;
    let op = isa::decode(&mut decoder)?;
    let uses = decoder.finish()?;
    let uses = (multiplies && statement.opcode != "wgmma").then(|| Box::new(uses));
    Ok(Instruction { op, guard, rank: 0, position: statement.position, uses })
}
