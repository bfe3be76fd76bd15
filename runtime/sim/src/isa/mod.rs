//! The instruction set, with a file for each family.
//!
//! An instruction that only computes is decoded into a loop over lanes. The others are decoded into plain data, which
//! [`crate::machine`] acts on.

mod access;
mod barrier;
mod bits;
mod collective;
mod compare;
mod control;
mod convert;
mod copy;
mod fallback;
mod float;
mod integer;
mod matrix;
mod mbarrier;
mod moves;
mod special;

use crate::decode::Decoder;
use crate::registers::{Lanes, Reg, Registers, each_lane, fill_row};

pub(crate) use access::{Access, Action, Atomic, Idiom, ProxySpaces, Restriction, Scope, Semantics, mark_idioms};
pub(crate) use barrier::Barrier;
pub(crate) use collective::{Collective, CollectiveKind};
pub(crate) use control::{Call, Control, SlotCopy};
pub(crate) use copy::{BulkCopy, Direction, FarSide, GroupKind, Grouping, MAX_PENDING_GROUPS, SmallCopy};
pub(crate) use fallback::{Fallback, Stream, Work};
pub(crate) use matrix::{Aligned, DEPTH_BYTES, Factor, FactorSource, MatrixMove, Multiply, WarpProduct};
pub(crate) use mbarrier::{ClusterBarrier, Mbarrier, MbarrierAction};
pub(crate) use special::{MULTIPROCESSORS, Special, Thread};

type Compute = Box<dyn Fn(&mut Registers, Lanes) + Send + Sync>;

pub(crate) enum Op {
    Compute(Compute),
    /// A hint, which changes no result.
    Hint,
    ActiveMask(Reg),
    /// Reads a clock or a timer.
    Time(Reg),
    Sleep,
    Access(Box<Access>),
    Fence(Semantics, Option<Restriction>),
    ProxyFence(ProxySpaces),
    AwaitPreviousKernel,
    Collective(Box<Collective>),
    Barrier(Box<Barrier>),
    ClusterBarrier(ClusterBarrier),
    Mbarrier(Box<Mbarrier>),
    SmallCopy(Box<SmallCopy>),
    BulkCopy(Box<BulkCopy>),
    Grouping(Grouping),
    Fallback(Fallback),
    /// The annotation by which a warp of a persistent kernel names the logical block that it works on from here.
    Enter([Reg; 3]),
    Aligned(Box<Aligned>),
    /// A call of `vprintf`, by the local addresses of its parameters and result.
    Print {
        format: u64,
        arguments: u64,
        result: Option<u64>,
    },
    Control(Control),
}

type Decoded = Result<Op, String>;

pub(crate) fn decode(d: &mut Decoder<'_, '_>) -> Decoded {
    let unknown = || Err("unknown instruction".into());
    match d.opcode() {
        // Other families, which share an opcode with those below.
        "st" | "red" if d.flag("async") || d.flag("bulk") => unknown(),
        "add" | "sub" | "mul" | "fma" | "mad" | "div" if d.has_float_type() => float::arithmetic(d),
        "abs" | "neg" if d.has_float_type() => float::sign(d),
        "min" | "max" if d.has_float_type() => float::min_max(d),
        "rcp" | "sqrt" | "rsqrt" | "ex2" | "lg2" | "sin" | "cos" | "tanh" => float::function(d),
        "copysign" => float::copysign(d),
        "testp" => float::testp(d),
        "add" | "sub" | "addc" | "subc" => integer::add_sub(d),
        "mul" | "mad" | "madc" | "mul24" | "mad24" => integer::multiply(d),
        "div" | "rem" => integer::divide(d),
        "abs" | "neg" => integer::sign(d),
        "min" | "max" => integer::min_max(d),
        "sad" => integer::sad(d),
        "dp4a" | "dp2a" => integer::dot(d),
        "and" | "or" | "xor" | "not" | "cnot" => bits::logic(d),
        "lop3" => bits::lop3(d),
        "shl" | "shr" => bits::shift(d),
        "shf" => bits::funnel_shift(d),
        "popc" | "clz" | "brev" => bits::whole_word(d),
        "bfind" => bits::bfind(d),
        "fns" => bits::fns(d),
        "bfe" => bits::bfe(d),
        "bfi" => bits::bfi(d),
        "szext" => bits::szext(d),
        "bmsk" => bits::bmsk(d),
        "prmt" => bits::prmt(d),
        "setp" => compare::setp(d),
        "set" => compare::set(d),
        "selp" => compare::selp(d),
        "slct" => compare::slct(d),
        "cvt" => convert::cvt(d),
        "mov" => moves::mov(d),
        "cvta" => moves::cvta(d),
        "isspacep" => moves::isspacep(d),
        "mapa" | "getctarank" => moves::peer_address(d),
        "ld" | "ldu" | "st" => access::load_store(d),
        "atom" | "red" => access::atomic(d),
        "fence" | "membar" => access::fence(d),
        "prefetch" | "prefetchu" | "applypriority" | "createpolicy" => access::cache_hint(d),
        "bar" if d.flag("warp") => collective::decode(d),
        "shfl" | "vote" | "match" | "redux" | "elect" => collective::decode(d),
        "activemask" => collective::activemask(d),
        "barrier" if d.flag("cluster") => mbarrier::cluster_barrier(d),
        "bar" | "barrier" => barrier::decode(d),
        "mbarrier" => mbarrier::decode(d),
        "cp" => copy::decode(d),
        "fallback" => fallback::decode(d),
        "enter" => control::enter(d),
        "ldmatrix" | "stmatrix" => matrix::matrix_move(d),
        "mma" => matrix::mma(d),
        "wgmma" => matrix::wgmma(d),
        "setmaxnreg" => matrix::setmaxnreg(d),
        "bra" | "brx" | "ret" | "exit" | "trap" => control::jump(d),
        "call" => control::call(d),
        "nanosleep" => control::nanosleep(d),
        // A launch runs alone, so there is no other grid to wait for or to let start.
        "griddepcontrol" => d
            .one_of(&[("wait", true), ("launch_dependents", false)])
            .map(|waits| if waits { Op::AwaitPreviousKernel } else { Op::Hint }),
        _ => unknown(),
    }
}

/// An instruction that computes one register from others, in each lane by itself.
fn lanewise<const N: usize>(
    result: Reg,
    sources: [Reg; N],
    f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Decoded {
    Ok(Op::Compute(Box::new(move |registers, lanes| {
        let rows = sources.map(|source| &registers[source]);
        let mut row = registers[result];
        fill_row(&mut row, lanes, |lane| {
            // Without LTO, `array::map` is not inlined here.
            let mut values = [0; N];
            values.iter_mut().zip(&rows).for_each(|(value, row)| *value = row[lane]);
            f(values)
        });
        registers[result] = row;
    })))
}

/// As [`lanewise`], with several results.
fn lanewise_many<const N: usize, const M: usize>(
    results: [Reg; M],
    sources: [Reg; N],
    f: impl Fn([u64; N]) -> [u64; M] + Send + Sync + 'static,
) -> Decoded {
    Ok(Op::Compute(Box::new(move |registers, lanes| {
        for lane in each_lane(lanes) {
            let values = f(sources.map(|source| registers[source][lane]));
            results.iter().zip(values).for_each(|(&result, value)| registers[result][lane] = value);
        }
    })))
}
