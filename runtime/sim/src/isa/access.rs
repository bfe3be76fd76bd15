//! Loads, stores, atomics, fences and cache hints.

use super::float::{Mode, sum};
use super::moves::halves;
use super::{Decoded, Op, lanewise};
use crate::decode::{Address, Decoder};
use crate::real::Format;
use crate::registers::Reg;
use crate::space::Space;
use crate::types::Type;

/// The threads with which an operation synchronises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Block,
    Cluster,
    Device,
}

pub(super) const SCOPES: [(&str, Scope); 4] =
    [("cta", Scope::Block), ("cluster", Scope::Cluster), ("gpu", Scope::Device), ("sys", Scope::Device)];

/// The accesses that alone a fence orders.
#[derive(Clone, Copy)]
pub(crate) enum Restriction {
    SharedMemory,
    Initialisations,
}

/// The memory that a proxy fence is on.
#[derive(Clone, Copy)]
pub(crate) enum ProxySpaces {
    OwnShared,
    AllShared,
    Global,
    All,
}

/// What a fence or a strong access does to the order of other accesses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Semantics {
    pub acquires: bool,
    pub releases: bool,
    pub scope: Scope,
    /// False for `red`, whose read is no part of an acquire.
    pub observes: bool,
    /// Whether it is an atomic update.
    pub updates: bool,
}

impl Semantics {
    pub(super) const RELAXED: Self =
        Self { acquires: false, releases: false, scope: Scope::Device, observes: true, updates: false };
    const ACQUIRE: Self = Self { acquires: true, ..Self::RELAXED };
    const RELEASE: Self = Self { releases: true, ..Self::RELAXED };
    const BOTH: Self = Self { acquires: true, ..Self::RELEASE };
    const MODIFIERS: [(&str, Self); 4] =
        [("relaxed", Self::RELAXED), ("acquire", Self::ACQUIRE), ("release", Self::RELEASE), ("acq_rel", Self::BOTH)];
}

pub(crate) struct Access {
    pub action: Action,
    pub address: Address,
    pub element: Type,
    /// One for each element: what a store writes, and where a load or an atomic leaves what it read.
    pub registers: Vec<Reg>,
    /// None for an ordinary access.
    pub strong: Option<Semantics>,
    pub idiom: Option<Idiom>,
}

/// What a compiler means by an access, as its neighbours show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Idiom {
    /// A load whose next access is an `atom.cas` of the same address. LLVM starts its compare-and-swap loops so. The
    /// value is only a guess, which the swap checks, so it may race.
    Guess,
    /// An `and` and then an `or` of one address, which together store less than a byte.
    StoreOfBits,
}

pub(crate) enum Action {
    Load {
        non_coherent: bool,
        /// A bit for each byte that the program uses, where that is not all of them.
        used_bytes: Option<u32>,
    },
    Store,
    Atomic {
        op: Atomic,
        operands: Vec<Reg>,
        /// Empty, but for `cas`.
        expected: Vec<Reg>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Atomic {
    And,
    Or,
    Xor,
    Add,
    Inc,
    Dec,
    Min,
    Max,
    Exchange,
}

impl Atomic {
    /// The new value of one element. In global memory, a thread's sum of f32 flushes subnormal numbers.
    pub fn apply(self, ty: Type, space: Space, old: u64, operand: u64) -> u64 {
        self.combine(ty, space, ty == Type::F32 && space == Space::Global, old, operand)
    }

    /// The same for TMA, which flushes nothing.
    pub fn apply_in_bulk(self, ty: Type, space: Space, old: u64, operand: u64) -> u64 {
        self.combine(ty, space, false, old, operand)
    }

    fn combine(self, ty: Type, space: Space, ftz: bool, old: u64, operand: u64) -> u64 {
        if let Some(format) = ty.format() {
            // Global memory passes on a NaN of f64 as it is, even a signalling one.
            if (format, space) == (Format::F64, Space::Global)
                && let Some(nan) = [operand, old].into_iter().find(|&bits| format.is_nan(bits))
            {
                return nan;
            }
            let mode = Mode { ftz, ..Mode::plain(format) };
            return ty.each([operand, old], |pair| match self {
                Self::Add => mode.apply(pair, sum),
                _ => mode.extreme(pair, self == Self::Max, false),
            });
        }
        let (a, b) = (ty.value(old), ty.value(operand));
        (match self {
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Add => a + b,
            Self::Inc if a >= b => 0,
            Self::Inc => a + 1,
            Self::Dec if a == 0 || a > b => b,
            Self::Dec => a - 1,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Exchange => b,
        }) as u64
    }
}

/// The type and number of the elements that an instruction names.
#[derive(Clone, Copy)]
struct Shape {
    ty: Type,
    count: usize,
}

impl Shape {
    fn decode(d: &mut Decoder<'_, '_>, allowed: &str) -> Result<Self, String> {
        let (count, ty) = (d.choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1), d.ty(allowed)?);
        match count * ty.bytes() {
            ..=16 => Ok(Self { ty, count }),
            bytes => Err(format!("an access has at most 16 bytes, not {bytes}")),
        }
    }

    /// A 128-bit value travels as two elements.
    fn element(self) -> Type {
        if self.ty.bits == 128 { Type::B64 } else { self.ty }
    }

    fn registers(self, d: &mut Decoder<'_, '_>, written: bool) -> Result<Vec<Reg>, String> {
        let operands = d.vector(self.count)?.iter();
        let registers: Vec<Reg> = operands
            .map(|operand| if written { d.destination_of(operand, self.ty) } else { d.source_of(operand, self.ty) })
            .collect::<Result<_, _>>()?;
        Ok(if self.ty.bits == 128 { halves(registers[0]).into() } else { registers })
    }
}

fn is_cache_hint(modifier: &str) -> bool {
    const EVICTIONS: [&str; 5] = ["evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate"];
    match modifier.split_once("::") {
        Some(("L2", "64B" | "128B" | "256B")) => true,
        Some(("L1" | "L2", eviction)) => EVICTIONS.contains(&eviction),
        _ => matches!(modifier, "ca" | "cg" | "cs" | "lu" | "cv" | "wb" | "wt"),
    }
}

/// Takes all cache hints, and the policy that is then the last operand.
pub(super) fn skip_cache_hints(d: &mut Decoder<'_, '_>) -> Result<(), String> {
    while d.modifier(|modifier| is_cache_hint(modifier).then_some(())).is_some() {}
    if d.flag("L2::cache_hint") && !d.remaining().is_empty() {
        d.source(Type::B64)?;
    }
    Ok(())
}

pub(super) fn load_store(d: &mut Decoder<'_, '_>) -> Decoded {
    let loads = d.opcode() != "st";
    let space = d.choice(&Space::MODIFIERS);
    let ordered = if loads { ("acquire", Semantics::ACQUIRE) } else { ("release", Semantics::RELEASE) };
    let strong = if let Some(semantics) = d.choice(&[("relaxed", Semantics::RELAXED), ordered]) {
        d.flag("mmio");
        Some(Semantics { scope: d.one_of(&SCOPES)?, ..semantics })
    } else {
        d.choice(&[("volatile", Some(Semantics::RELAXED)), ("weak", None)]).flatten()
    };
    let shape = Shape::decode(d, "b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64")?;
    let (action, registers, address) = if loads {
        let non_coherent = space == Some(Space::Global) && strong.is_none() && d.flag("nc");
        (Action::Load { non_coherent, used_bytes: d.used_bytes() }, shape.registers(d, true)?, d.address(space)?)
    } else {
        let address = d.address(space)?;
        (Action::Store, shape.registers(d, false)?, address)
    };
    skip_cache_hints(d)?;
    Ok(Op::Access(Box::new(Access { action, address, element: shape.element(), registers, strong, idiom: None })))
}

pub(super) fn atomic(d: &mut Decoder<'_, '_>) -> Decoded {
    let space = d.choice(&Space::MODIFIERS);
    let semantics = d.choice(&Semantics::MODIFIERS).unwrap_or(Semantics::RELAXED);
    let scope = d.choice(&SCOPES).unwrap_or(Scope::Device);
    let strong = Some(Semantics { scope, observes: d.opcode() == "atom", updates: true, ..semantics });
    let compares = d.opcode() == "atom" && d.flag("cas");
    let (op, allowed) = if compares {
        (Atomic::Exchange, "b16 b32 b64 b128")
    } else {
        d.one_of(&[
            ("and", (Atomic::And, "b32 b64")),
            ("or", (Atomic::Or, "b32 b64")),
            ("xor", (Atomic::Xor, "b32 b64")),
            ("exch", (Atomic::Exchange, "b32 b64 b128")),
            ("add", (Atomic::Add, "u32 s32 u64 f16 f16x2 bf16 bf16x2 f32 f64")),
            ("inc", (Atomic::Inc, "u32")),
            ("dec", (Atomic::Dec, "u32")),
            ("min", (Atomic::Min, "u32 s32 u64 s64 f16 f16x2 bf16 bf16x2")),
            ("max", (Atomic::Max, "u32 s32 u64 s64 f16 f16x2 bf16 bf16x2")),
        ])?
    };
    let shape = Shape::decode(d, allowed)?;
    if shape.ty.format().is_some() && shape.ty.bits == 16 {
        d.require("noftz")?;
    }
    let results = if d.opcode() == "atom" { Some(shape.registers(d, true)?) } else { None };
    let address = d.address(space)?;
    let expected = if compares { shape.registers(d, false)? } else { Vec::new() };
    let operands = shape.registers(d, false)?;
    skip_cache_hints(d)?;
    let registers = results.unwrap_or_else(|| vec![d.sink(); operands.len()]);
    let action = Action::Atomic { op, operands, expected };
    Ok(Op::Access(Box::new(Access { action, address, element: shape.element(), registers, strong, idiom: None })))
}

/// Takes instructions in the order of the text.
pub(crate) fn mark_idioms<'o>(ops: impl Iterator<Item = &'o mut Op>) {
    let mut accesses = ops.filter_map(|op| if let Op::Access(access) = op { Some(access) } else { None }).peekable();
    let place = |access: &Access| (access.address, access.element.bytes() * access.registers.len());
    while let Some(access) = accesses.next() {
        let Some(next) = accesses.peek_mut().filter(|next| place(next) == place(access)) else { continue };
        match (&access.action, &next.action) {
            (Action::Load { non_coherent: false, .. }, Action::Atomic { expected, .. }) if !expected.is_empty() => {
                access.strong.get_or_insert(Semantics::RELAXED);
                access.idiom = Some(Idiom::Guess);
            }
            // LLVM makes an `or` of an `and` that clears nothing.
            (Action::Atomic { op: Atomic::And | Atomic::Or, .. }, Action::Atomic { op: Atomic::Or, .. }) => {
                (access.idiom, next.idiom) = (Some(Idiom::StoreOfBits), Some(Idiom::StoreOfBits));
            }
            _ => {}
        }
    }
}

pub(super) fn fence(d: &mut Decoder<'_, '_>) -> Decoded {
    if d.flag("proxy") {
        return proxy_fence(d);
    }
    let restriction = d.choice(&[
        ("mbarrier_init", Restriction::Initialisations),
        ("sync_restrict::shared::cta", Restriction::SharedMemory),
        ("sync_restrict::shared::cluster", Restriction::SharedMemory),
    ]);
    let semantics = if d.flag("sc") { None } else { d.choice(&Semantics::MODIFIERS[1..]) };
    let scope = if d.opcode() == "membar" && d.flag("gl") { Scope::Device } else { d.one_of(&SCOPES)? };
    Ok(Op::Fence(Semantics { scope, ..semantics.unwrap_or(Semantics::BOTH) }, restriction))
}

fn proxy_fence(d: &mut Decoder<'_, '_>) -> Decoded {
    // No two addresses are aliases here.
    if d.one_of(&[("async", false), ("alias", true)])? {
        return Ok(Op::Hint);
    }
    let spaces = d.choice(&[
        ("global", ProxySpaces::Global),
        ("shared", ProxySpaces::OwnShared),
        ("shared::cta", ProxySpaces::OwnShared),
        ("shared::cluster", ProxySpaces::AllShared),
    ]);
    Ok(Op::ProxyFence(spaces.unwrap_or(ProxySpaces::All)))
}

pub(super) fn cache_hint(d: &mut Decoder<'_, '_>) -> Decoded {
    let space = d.choice(&Space::MODIFIERS);
    d.choice(&[("L1", ()), ("L2", ()), ("tensormap", ())]);
    skip_cache_hints(d)?;
    let op = if d.opcode() == "createpolicy" {
        d.one_of(&[("fractional", ()), ("range", ()), ("cvt", ())])?;
        let ty = d.ty("b64")?;
        lanewise(d.destination(ty)?, [], |[]| 0)?
    } else {
        d.address(space)?;
        Op::Hint
    };
    while d.operand().is_ok() {}
    Ok(op)
}
