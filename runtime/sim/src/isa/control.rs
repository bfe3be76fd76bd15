//! Branches, calls and the ends of threads.

use super::{Decoded, Op};
use crate::decode::Decoder;
use crate::registers::Reg;
use crate::syntax::Variable;
use crate::types::Type;

pub(crate) enum Control {
    Branch(u32),
    Switch {
        index: Reg,
        targets: Box<[u32]>,
    },
    Call(Box<Call>),
    /// Goes on after the call whose position is in the register.
    Return(Reg),
    Exit,
    Trap,
}

pub(crate) struct Call {
    pub target: u32,
    pub link: Reg,
    pub arguments: Vec<SlotCopy>,
    pub results: Vec<SlotCopy>,
}

/// A copy within a thread's local memory.
pub(crate) struct SlotCopy {
    pub from: usize,
    pub to: usize,
    pub bytes: usize,
}

impl Control {
    /// Where lanes go within their function, or none if that is the next instruction.
    pub fn targets(&self) -> Option<&[u32]> {
        match self {
            Self::Branch(target) => Some(std::slice::from_ref(target)),
            Self::Switch { targets, .. } => Some(targets),
            Self::Call(_) => None,
            Self::Return(_) | Self::Exit | Self::Trap => Some(&[]),
        }
    }
}

pub(super) fn jump(d: &mut Decoder<'_, '_>) -> Decoded {
    d.flag("uni");
    Ok(Op::Control(match d.opcode() {
        "bra" => Control::Branch(d.name().and_then(|name| d.label(name))?),
        "brx" => {
            d.require("idx")?;
            let (index, list) = (d.source(Type::B32)?, d.name()?);
            Control::Switch { index, targets: d.branch_targets(list)?.into() }
        }
        "ret" if !d.function().is_entry => Control::Return(d.link(d.function())),
        "trap" => Control::Trap,
        _ => Control::Exit,
    }))
}

pub(super) fn call(d: &mut Decoder<'_, '_>) -> Decoded {
    d.flag("uni");
    let (results, name, arguments) = (d.call_slots()?, d.name()?, d.call_slots()?);
    match (d.function_named(name), name, &arguments[..], &results[..]) {
        (Some(callee), ..) => {
            let (arguments, results) = (copies(&arguments, &callee.params)?, copies(&callee.results, &results)?);
            Ok(Op::Control(Control::Call(Box::new(Call {
                target: callee.body.start,
                link: d.link(callee),
                arguments,
                results,
            }))))
        }
        (
            None,
            "vprintf",
            [format @ Variable { bytes: 8, .. }, arguments @ Variable { bytes: 8, .. }],
            [] | [Variable { bytes: 4, .. }],
        ) => Ok(Op::Print {
            format: format.address,
            arguments: arguments.address,
            result: results.first().map(|slot| slot.address),
        }),
        _ => Err(format!("`{name}` has no body; the only external function is `vprintf`, of two addresses")),
    }
}

fn copies(from: &[Variable], to: &[Variable]) -> Result<Vec<SlotCopy>, String> {
    if !from.iter().map(|slot| slot.bytes).eq(to.iter().map(|slot| slot.bytes)) {
        return Err("the call's arguments or results do not have the sizes that the function declares".into());
    }
    let copy = |(from, to): (&Variable, &Variable)| SlotCopy {
        from: from.address as usize,
        to: to.address as usize,
        bytes: to.bytes as usize,
    };
    Ok(from.iter().zip(to).map(copy).collect())
}

pub(super) fn nanosleep(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty("u32")?;
    d.source(ty).map(|_| Op::Sleep)
}

/// `// mgpu-sim: enter.u32 %r1, %r2, %r3;`
pub(super) fn enter(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty("u32")?;
    d.sources([ty; 3]).map(Op::Enter)
}
