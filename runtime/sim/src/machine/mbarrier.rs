//! Barriers in shared memory.
//!
//! Their state is kept here. Their eight bytes only hold a mark, so that the checks see each use as an access, and
//! overwriting a barrier destroys it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::cluster::Cluster;
use super::memory::Request;
use super::span::Agent;
use super::step::Flow;
use super::{Checked, Device, Turn};
use crate::check::{Arrivals, Stamp, Touch, Unit};
use crate::decode::Address;
use crate::isa::{GroupKind, Mbarrier, MbarrierAction, Op, Semantics};
use crate::label::ArrivalUnit;
use crate::program::Instruction;
use crate::registers::{Lanes, each_lane, first_lane, lanes_where};
use crate::report::FindingKind;
use crate::space::Space;

/// Of arrivals, and of bytes either way.
const MAX_COUNT: i64 = (1 << 20) - 1;
const MARK: [u8; 8] = *b"mbarrier";
/// After this many failed waits with nothing else between, a warp sleeps at each further one.
const WAITS_BEFORE_SLEEP: u32 = 2;
/// After this many, it is taken to wait for ever.
const WAITS_BEFORE_DEADLOCK: u32 = 1024;
/// More signals than these do not queue at one barrier.
const MAX_SIGNALS: usize = 4096;

/// By shared address.
pub(super) type Mbarriers = BTreeMap<u64, State>;

#[derive(Default)]
pub(super) struct State {
    phase: u32,
    expected: i64,
    pending: i64,
    bytes: i64,
    /// The last phase has completed, and no wait has seen that.
    is_unseen: bool,
    /// A wait for the present phase has failed.
    is_wanted: bool,
    signals: VecDeque<Signal>,
    /// The copies of a phase share an epoch in this slot. Epochs go on counting when the barrier is initialised again.
    slot: usize,
    past_epochs: u32,
    arrivals: Arrivals,
    completed: Arrivals,
}

/// What a copy does to its barrier when it ends.
#[derive(Clone, Copy)]
struct Signal {
    warp: usize,
    lane: usize,
    pc: u32,
    effect: Effect,
}

#[derive(Clone, Copy)]
enum Effect {
    Bytes(i64),
    /// With the stamp of the `cp.async` that it follows.
    Arrival(Stamp),
}

impl State {
    /// What the present phase lacks, in the first of `units` that fits.
    pub fn describe(&self, units: &[ArrivalUnit]) -> String {
        let Self { phase, expected, pending, bytes, .. } = *self;
        let fits = |count: i64| [pending, expected].iter().all(|arrivals| arrivals.checked_rem(count) == Some(0));
        let mut units = units.iter().map(|unit| (i64::from(unit.count), &*unit.plural));
        let (count, plural) = units.find(|&(count, _)| fits(count)).unwrap_or((1, "arrivals"));
        let arrivals = format!("whose phase {phase} lacks {} of its {} {plural}", pending / count, expected / count);
        match bytes {
            0 => arrivals,
            1.. => format!("{arrivals}, and {bytes} of the bytes that it expects"),
            _ => format!("{arrivals}, and has had {} bytes more than it expects", -bytes),
        }
    }

    fn add(&mut self, arrivals: i64, bytes: i64, units: &[ArrivalUnit]) -> Result<(), String> {
        if !(0..=MAX_COUNT).contains(&(self.pending - arrivals)) {
            let more = if units.is_empty() { format!("{arrivals} more arrivals") } else { "another arrival".into() };
            return Err(format!("cannot take {more}; it is one {}", self.describe(units)));
        }
        if (self.bytes + bytes).abs() > MAX_COUNT {
            return Err(format!("would count {} bytes; the limit is {MAX_COUNT}", self.bytes + bytes));
        }
        self.pending -= arrivals;
        self.bytes += bytes;
        Ok(())
    }

    fn is_complete(&self) -> bool {
        (self.pending, self.bytes) == (0, 0)
    }
}

impl Cluster {
    /// Ends the copies that someone waits for, and others by chance.
    pub(super) fn deliver_signals(&mut self, device: &mut Device<'_>) -> Checked {
        let mut from = 0;
        while let Some((&address, state)) =
            self.mbarriers.range_mut(from..).find(|(_, state)| !state.signals.is_empty())
        {
            let is_due = state.is_wanted || state.signals.len() > MAX_SIGNALS || device.scheduler.ends_early();
            let Some(Signal { warp, lane, pc, effect }) = state.signals.pop_front_if(|_| is_due) else {
                from = address + 1;
                continue;
            };
            from = address;
            let units = device.arrival_units(address);
            let (added, slot, epoch) = match effect {
                Effect::Bytes(bytes) => (state.add(0, -bytes, units), state.slot, u32::MAX),
                Effect::Arrival(stamp) => {
                    Arc::make_mut(&mut state.arrivals.near).raise(stamp.slot, stamp.epoch);
                    (state.add(1, 0, units), stamp.slot, stamp.epoch)
                }
            };
            let request = barrier_request(pc, lane, (Space::Cluster, address));
            let mut turn = Turn::new(device, self, warp);
            added.map_err(|problem| turn.misuse(request, &problem))?;
            turn.end_transfers(slot, epoch)?;
            turn.advance_phase(request)?;
        }
        Ok(())
    }

    /// Lets sleeping waits fail, since their threads may have something else to do. Says whether any did.
    pub(super) fn time_out_waits(&mut self, code: &[Instruction]) -> bool {
        let patient = self.warps.iter_mut().filter(|warp| warp.failed_waits < WAITS_BEFORE_DEADLOCK);
        patient.fold(false, |any, warp| {
            let sleeping = warp.parked_at(code, |op| matches!(op, Op::Mbarrier(_)));
            warp.unpark(sleeping);
            any | (sleeping != 0)
        })
    }
}

fn barrier_request(pc: u32, lane: usize, (space, address): (Space, u64)) -> Request {
    Request { pc, lane, space, address, bytes: MARK.len(), touch: Touch::StrongRead, strong: None }
}

impl Turn<'_, '_> {
    pub(super) fn mbarrier(&mut self, op: &Mbarrier, pc: u32, lanes: Lanes) -> Checked<Flow> {
        let registers = &self.cluster.warps[self.warp].registers;
        let (bases, operands) = (registers[op.address.base], registers[op.operand]);
        let (mut rest, mut failed) = (lanes, 0);
        // Lanes that do the same go together, so that they can share their clocks.
        while rest != 0 {
            let lane = first_lane(rest);
            let request = self.locate_barrier(op.address, pc, lane);
            let alike = lanes_where(rest, |other| (bases[other], operands[other]) == (bases[lane], operands[lane]));
            rest &= !alike;
            let reaches_peers =
                matches!(op.action, MbarrierAction::Expect | MbarrierAction::Complete | MbarrierAction::Arrive { .. });
            let request = if reaches_peers || request.space != Space::Cluster {
                request
            } else {
                Request { space: Space::Shared, ..request }
            };
            let count = i64::from(operands[lane] as u32);
            match op.action {
                MbarrierAction::Wait { by_parity } => {
                    let passed = self.test_phase(request, alike, by_parity, count as u32, op.semantics)?;
                    self.warp().registers.fill(op.result, alike, |_| passed.into());
                    failed |= if passed { 0 } else { alike };
                }
                MbarrierAction::Init => {
                    each_lane(alike).try_for_each(|lane| self.init_barrier(Request { lane, ..request }, count))?
                }
                MbarrierAction::Invalidate => {
                    each_lane(alike).try_for_each(|lane| self.invalidate_barrier(Request { lane, ..request }))?
                }
                _ => self.count_at_barrier(op, request, alike, count)?,
            }
        }
        let warp = self.warp();
        warp.failed_waits = if failed == 0 { 0 } else { warp.failed_waits.saturating_add(1) };
        Ok(match warp.failed_waits {
            0 => Flow::Next,
            1..WAITS_BEFORE_SLEEP => Flow::Yield,
            _ => {
                warp.park(pc, failed);
                warp.resume(pc + 1, lanes & !failed);
                Flow::Placed
            }
        })
    }

    pub(super) fn locate_barrier(&self, address: Address, pc: u32, lane: usize) -> Request {
        barrier_request(pc, lane, self.resolve(address, lane))
    }

    fn misuse(&self, request: Request, problem: &str) -> Box<crate::Finding> {
        let message = format!("{} {problem}", self.device.name_barrier(request.space, request.address, request.pc));
        self.finding(FindingKind::Asynchronous, request.pc, request.lane, message)
    }

    fn is_barrier(&self, request: Request) -> bool {
        let block = &self.cluster.blocks[self.cluster.owner(self.rank, request.space, request.address)];
        let bytes = block.shared.get(request.address.wrapping_sub(block.base) as usize..);
        matches!(request.space, Space::Shared | Space::Cluster)
            && bytes.is_some_and(|bytes| bytes.starts_with(&MARK))
            && self.cluster.mbarriers.get(&request.address).is_some_and(|state| state.slot != 0)
    }

    fn barrier(&mut self, request: Request) -> Checked<&mut State> {
        self.check_present(request)?;
        if !self.is_barrier(request) {
            let problem = "is uninitialised: it needs `mbarrier.init` first, and no other store to its bytes since";
            return Err(self.misuse(request, problem));
        }
        Ok(self.cluster.mbarriers.entry(request.address).or_default())
    }

    /// Shows the checks that `lanes` use a barrier, which they must know to be initialised.
    fn touch_barrier(&mut self, request: Request, lanes: Lanes) -> Checked {
        self.update(lanes, |lane| Request { lane, ..request }, |_, old| old)
    }

    fn init_barrier(&mut self, request: Request, count: i64) -> Checked {
        if request.space != Space::Shared {
            return Err(self.misuse(request, "is not in shared memory"));
        }
        if !(1..=MAX_COUNT).contains(&count) {
            return Err(self.misuse(request, &format!("can expect 1 to {MAX_COUNT} arrivals, not {count}")));
        }
        if self.is_barrier(request) {
            return Err(self.misuse(request, "is initialised twice; it needs `mbarrier.inval` between"));
        }
        self.write_mark(request, MARK)?;
        let cluster = &mut *self.cluster;
        let state = cluster.mbarriers.entry(request.address).or_default();
        let slot = if state.slot == 0 { cluster.order.add_slots(1) } else { state.slot };
        *state =
            State { expected: count, pending: count, slot, past_epochs: state.past_epochs + 1, ..State::default() };
        Ok(())
    }

    fn invalidate_barrier(&mut self, request: Request) -> Checked {
        if !self.barrier(request)?.signals.is_empty() {
            return Err(
                self.misuse(request, "is invalidated while a copy has yet to signal it; wait for the copy first")
            );
        }
        self.write_mark(request, [0; 8])
    }

    fn write_mark(&mut self, request: Request, mark: [u8; 8]) -> Checked {
        let write = Request { touch: Touch::Write, ..request };
        self.update(1 << request.lane, |_| write, |_, _| u64::from_le_bytes(mark).into())
    }

    /// Arrivals and counts of bytes, for each of `lanes`.
    fn count_at_barrier(&mut self, op: &Mbarrier, request: Request, lanes: Lanes, count: i64) -> Checked {
        self.barrier(request)?;
        self.touch_barrier(request, lanes)?;
        if matches!(op.action, MbarrierAction::Arrive { .. }) && self.device.options.checks {
            each_lane(lanes).try_for_each(|lane| self.visit(Request { lane, ..request }, None))?;
            let is_remote = self.cluster.owner(self.rank, request.space, request.address) != self.rank;
            let Cluster { order, mbarriers, .. } = &mut *self.cluster;
            let arrivals = &mut mbarriers.entry(request.address).or_default().arrivals;
            order.arrive(self.warp, lanes, op.semantics, is_remote, arrivals);
        }
        for lane in each_lane(lanes) {
            let (request, warp) = (Request { lane, ..request }, self.warp);
            let copies = matches!(op.action, MbarrierAction::ArriveAfterCopies { .. })
                .then(|| self.seal_copies(GroupKind::Small, lane));
            let state = self.cluster.mbarriers.entry(request.address).or_default();
            let units = self.device.arrival_units(request.address);
            let token = (state.pending as u64) << 32 | u64::from(state.phase);
            let signal = |stamp| Signal { warp, lane, pc: request.pc, effect: Effect::Arrival(stamp) };
            state.signals.extend(copies.map(signal));
            let counted = match op.action {
                MbarrierAction::Expect => state.add(0, count, units),
                MbarrierAction::Complete => state.add(0, -count, units),
                MbarrierAction::ArriveAfterCopies { counted: false } => state.add(-1, 0, units),
                MbarrierAction::Arrive { expects: false, .. } if count == 0 => Err("cannot take 0 arrivals".into()),
                MbarrierAction::Arrive { expects, drops, may_complete } => {
                    let (arrivals, bytes) = if expects { (1, count) } else { (count, 0) };
                    state.add(arrivals, bytes, units).and_then(|()| {
                        state.expected -= if drops { arrivals } else { 0 };
                        let is_allowed = may_complete || !state.is_complete();
                        if is_allowed {
                            Ok(())
                        } else {
                            Err("completes its phase by an arrival with `.noComplete`".into())
                        }
                    })
                }
                _ => Ok(()),
            };
            counted.map_err(|problem| self.misuse(request, &problem))?;
            self.warp().registers[op.result][lane] = token;
            self.advance_phase(request)?;
        }
        Ok(())
    }

    /// Ties a bulk copy to the barrier's present phase, and gives the stamp that the end of that phase releases.
    pub(super) fn expect_signal(&mut self, request: Request, bytes: usize) -> Checked<Stamp> {
        let Request { pc, lane, .. } = request;
        let signal = Signal { warp: self.warp, lane, pc, effect: Effect::Bytes(bytes as i64) };
        self.barrier(request)?.signals.push_back(signal);
        let stamp = self.phase_stamp(request)?;
        // TMA reaches its barrier through the generic proxy.
        self.span(request, &Agent::new(Stamp { unit: Unit::Copy, ..stamp }), &mut [0; MARK.len()])?;
        Ok(stamp)
    }

    /// The stamp that the end of the barrier's present phase releases.
    pub(super) fn phase_stamp(&mut self, request: Request) -> Checked<Stamp> {
        let state = self.barrier(request)?;
        Ok(Stamp { unit: Unit::Bulk, slot: state.slot, epoch: state.past_epochs + 1 })
    }

    /// The same for the phase before, if there was one.
    pub(super) fn previous_phase_stamp(&mut self, request: Request) -> Checked<Option<Stamp>> {
        let present = self.phase_stamp(request)?;
        Ok((self.barrier(request)?.phase != 0).then(|| Stamp { epoch: present.epoch - 1, ..present }))
    }

    /// Starts the next phase if the present one has all that it expects.
    fn advance_phase(&mut self, request: Request) -> Checked {
        let state = self.cluster.mbarriers.entry(request.address).or_default();
        let phase = state.phase;
        if !state.is_complete() {
            return Ok(());
        }
        if let Some(&late) = state.signals.iter().find(|signal| matches!(signal.effect, Effect::Bytes(_))) {
            let problem = format!(
                "completes phase {phase} before one of its copies ends; expect all their bytes before the last arrival"
            );
            let mut finding = self.misuse(request, &problem);
            finding
                .notes
                .push((self.device.site(self.cluster, late.warp, late.lane, late.pc), "that copy is here".into()));
            return Err(finding);
        }
        if state.is_unseen {
            let problem = format!(
                "completes phase {phase} before any wait has seen the one before; a wait cannot tell them apart"
            );
            return Err(self.misuse(request, &problem));
        }
        (state.phase, state.pending, state.is_unseen, state.is_wanted) =
            (phase.wrapping_add(1), state.expected, true, false);
        state.past_epochs += 1;
        if self.device.options.checks {
            Arc::make_mut(&mut state.arrivals.near).raise(state.slot, state.past_epochs);
            state.completed = state.arrivals.clone();
        }
        let code = &self.device.program.code;
        for warp in &mut self.cluster.warps[self.cluster.blocks[Space::rank_of(request.address)].warps.clone()] {
            warp.failed_waits = warp.failed_waits.min(WAITS_BEFORE_SLEEP);
            warp.unpark(warp.parked_at(code, |op| matches!(op, Op::Mbarrier(_))));
        }
        Ok(())
    }

    /// Whether the phase that `token` names has completed.
    fn test_phase(
        &mut self,
        request: Request,
        lanes: Lanes,
        by_parity: bool,
        token: u32,
        semantics: Semantics,
    ) -> Checked<bool> {
        let state = self.barrier(request)?;
        let (present, age) = (state.phase, state.phase.wrapping_sub(token));
        match if by_parity { age & 1 } else { age } {
            0 => {
                state.is_wanted = true;
                return Ok(false);
            }
            1 => state.is_unseen = false,
            _ => {
                let problem =
                    format!("is in phase {present}; a wait sees only that and the one before, not phase {token}");
                return Err(self.misuse(request, &problem));
            }
        }
        let completed = state.completed.clone();
        if self.device.options.checks {
            self.cluster.order.receive(self.warp, lanes, semantics, &completed);
            self.touch_barrier(request, lanes)?;
        }
        Ok(true)
    }
}
