//! Instructions that the lanes named by a mask run together.

use super::float::Mode;
use super::{Atomic, Decoded, Op};
use crate::decode::Decoder;
use crate::real::Format;
use crate::registers::{JUNK, Lanes, Reg, Registers, Row, each_lane, first_lane, lanes_where};
use crate::space::Space;
use crate::types::Type;

pub(crate) struct Collective {
    pub kind: CollectiveKind,
    pub mask: Reg,
    input: Reg,
    negated: bool,
    /// The lane and the clamp of a shuffle.
    controls: [Reg; 2],
    /// The value and the predicate.
    results: [Reg; 2],
}

/// Lanes at different instructions meet if their kinds and masks are equal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CollectiveKind {
    Sync,
    Shuffle(Shuffle),
    Vote(Vote),
    MatchAny(Type),
    MatchAll(Type),
    Redux(Atomic, Type),
    FloatRedux { wants_max: bool, of_magnitudes: bool, spreads_nan: bool },
    Elect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

impl CollectiveKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sync => "bar.warp.sync",
            Self::Shuffle(_) => "shfl.sync",
            Self::Vote(_) => "vote.sync",
            Self::MatchAny(_) | Self::MatchAll(_) => "match.sync",
            Self::Redux(..) | Self::FloatRedux { .. } => "redux.sync",
            Self::Elect => "elect.sync",
        }
    }
}

impl Shuffle {
    /// The lane that `lane` reads, if that is in range.
    fn source(self, lane: usize, operand: u64, control: u64) -> Option<usize> {
        let [operand, clamp, segment] = [operand, control, control >> 8].map(|field| field as usize & 31);
        let limit = lane & segment | clamp & !segment;
        let source = match self {
            Self::Up => return lane.checked_sub(operand).filter(|&source| source >= limit),
            Self::Down => lane + operand,
            Self::Butterfly => lane ^ operand,
            Self::Index => lane & segment | operand & !segment,
        };
        (source <= limit).then_some(source)
    }
}

impl Collective {
    /// Copies what `lanes` contribute into `inputs`.
    pub fn gather(&self, registers: &Registers, lanes: Lanes, inputs: &mut Row) {
        each_lane(lanes).for_each(|lane| inputs[lane] = registers[self.input][lane] ^ u64::from(self.negated));
    }

    /// Gives `lanes`, which are some of the `members`, their results.
    pub fn deliver(&self, registers: &mut Registers, lanes: Lanes, members: Lanes, inputs: &Row) {
        let equal_to =
            |ty: Type, lane: usize| lanes_where(members, |other| ty.truncate(inputs[other] ^ inputs[lane]) == 0);
        let leader = first_lane(members);
        let common = match self.kind {
            CollectiveKind::Sync => return,
            CollectiveKind::Vote(vote) => {
                let ballot = lanes_where(members, |lane| inputs[lane] & 1 == 1);
                match vote {
                    Vote::All => (ballot == members).into(),
                    Vote::Any => (ballot != 0).into(),
                    Vote::Uniform => (ballot == 0 || ballot == members).into(),
                    Vote::Ballot => ballot.into(),
                }
            }
            CollectiveKind::MatchAll(ty) if equal_to(ty, leader) == members => members.into(),
            CollectiveKind::Redux(op, ty) => each_lane(members)
                .skip(1)
                .fold(inputs[leader], |all, lane| op.apply(ty, Space::Shared, all, inputs[lane])),
            CollectiveKind::FloatRedux { wants_max, of_magnitudes, spreads_nan } => {
                let input = |lane: usize| {
                    if of_magnitudes { Format::F32.magnitude(inputs[lane]) } else { Type::B32.truncate(inputs[lane]) }
                };
                // The leader counts twice, so that a lone NaN becomes the canonical one too.
                each_lane(members).fold(input(leader), |all, lane| {
                    Mode::plain(Format::F32).extreme([all, input(lane)], wants_max, spreads_nan)
                })
            }
            CollectiveKind::Elect => leader as u64,
            CollectiveKind::MatchAll(_) | CollectiveKind::MatchAny(_) | CollectiveKind::Shuffle(_) => 0,
        };
        for lane in each_lane(lanes) {
            let (value, predicate) = match self.kind {
                CollectiveKind::Shuffle(shuffle) => {
                    let source =
                        shuffle.source(lane, registers[self.controls[0]][lane], registers[self.controls[1]][lane]);
                    let from = source.unwrap_or(lane);
                    (if members >> from & 1 == 1 { inputs[from] } else { JUNK }, source.is_some())
                }
                CollectiveKind::MatchAny(ty) => (equal_to(ty, lane).into(), false),
                CollectiveKind::Elect => (common, lane == leader),
                _ => (common, common != 0),
            };
            registers[self.results[0]][lane] = value;
            registers[self.results[1]][lane] = predicate.into();
        }
    }
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Decoded {
    use CollectiveKind as Kind;
    d.require("sync")?;
    let (kind, input_type, result_type) = match d.opcode() {
        "shfl" => {
            let modes =
                [("up", Shuffle::Up), ("down", Shuffle::Down), ("bfly", Shuffle::Butterfly), ("idx", Shuffle::Index)];
            (Kind::Shuffle(d.one_of(&modes)?), Some(d.ty("b32")?), Some(Type::B32))
        }
        "vote" => {
            let vote =
                d.one_of(&[("all", Vote::All), ("any", Vote::Any), ("uni", Vote::Uniform), ("ballot", Vote::Ballot)])?;
            (Kind::Vote(vote), Some(Type::PRED), Some(d.ty(if vote == Vote::Ballot { "b32" } else { "pred" })?))
        }
        "match" => {
            let ty = d.ty("b32 b64")?;
            (d.one_of(&[("any", Kind::MatchAny(ty)), ("all", Kind::MatchAll(ty))])?, Some(ty), Some(Type::B32))
        }
        "redux" if d.flag("f32") => {
            let wants_max = d.one_of(&[("min", false), ("max", true)])?;
            let kind = Kind::FloatRedux { wants_max, of_magnitudes: d.flag("abs"), spreads_nan: d.flag("NaN") };
            (kind, Some(Type::F32), Some(Type::F32))
        }
        "redux" => {
            let (op, allowed) = d.one_of(&[
                ("add", (Atomic::Add, "u32 s32")),
                ("min", (Atomic::Min, "u32 s32")),
                ("max", (Atomic::Max, "u32 s32")),
                ("and", (Atomic::And, "b32")),
                ("or", (Atomic::Or, "b32")),
                ("xor", (Atomic::Xor, "b32")),
            ])?;
            (Kind::Redux(op, d.ty(allowed)?), Some(Type::B32), Some(Type::B32))
        }
        "elect" => (Kind::Elect, None, Some(Type::B32)),
        _ => (Kind::Sync, None, None),
    };
    let (sink, zero) = (d.sink(), d.literal(0));
    let results = result_type.map_or(Ok([sink; 2]), |ty| d.destination_pair(ty))?;
    let (input, negated) = match input_type {
        Some(Type::PRED) => d.predicate().map(|input| (input.reg, input.negated))?,
        Some(ty) => (d.source(ty)?, false),
        None => (zero, false),
    };
    let controls = if matches!(kind, Kind::Shuffle(_)) { d.sources([Type::B32; 2])? } else { [zero; 2] };
    Ok(Op::Collective(Box::new(Collective { kind, mask: d.source(Type::B32)?, input, negated, controls, results })))
}

pub(super) fn activemask(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty("b32")?;
    d.destination(ty).map(Op::ActiveMask)
}
