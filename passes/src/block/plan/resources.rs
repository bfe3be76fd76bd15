//! Weighs the ways to spend a multiprocessor's threads, registers and shared memory.

use mgpu_artifact::Choice;
use mgpu_dialect::{
    WARPGROUP_LANES,
    ir::Value,
    ops::{Alloc, Kind, Upstream},
};
use rustc_hash::FxHashSet;

use super::{
    Planner,
    tiles::{Candidate, Candidates},
};
use crate::analysis::{
    Budget, Partition, Pressure, RESULT_PIECE_BYTES, Tile, are_apart, buffers, footprint, is_loop, part_shape, repeats,
    shape_of,
};

/// The partition of a larger kernel would take too long to find.
const MOST_OPS: usize = 20_000;
/// Without products, a lane is fastest with this many registers of its largest tile: enough loads in flight, and enough warps.
const USUAL_REGISTERS: i64 = 32;
/// ptxas may refuse a product in a kernel that starts with fewer.
const LEAST_REGISTERS: i64 = 80;
/// What a block has in flight at most, if that is more than four stages.
const AHEAD_BYTES: i64 = 160 << 10;
const MOST_STAGES: i64 = 8;
/// With fewer, loads do not keep up with products that follow one another closely.
const ENOUGH_STAGES: i64 = 3;
const SMALL_BYTES: i64 = 1024;
/// Of the room that results take from the stages.
const MOST_RESULT_BYTES: i64 = 32 << 10;
const NESTED_PRODUCER_REGISTERS: i64 = 56;

pub struct Resources<'c, 'm> {
    pub budget: Budget<'m>,
    pub stages: i64,
    pub staged: Vec<&'c Candidate<'m>>,
    /// What a lane has left at the worst point; negative where it spills.
    pub spare_registers: i64,
}

/// One count of warpgroups.
struct Team<'m> {
    partition: Partition<'m>,
    /// That of all its warpgroups.
    time: i64,
    /// Of a lane, at the worst point, and for its largest value.
    registers: i64,
    largest: i64,
    /// The buffers of the author and of exchanges.
    common_bytes: i64,
}

/// Of one stage of each tile, where like tiles of different loops share theirs.
fn shared_bytes<'t, 'm: 't>(tiles: impl Iterator<Item = &'t Tile<'m>>) -> i64 {
    let mut buffers: Vec<Vec<&Tile<'m>>> = Vec::new();
    for tile in tiles {
        let is_like = |other: &&Tile<'m>| {
            shape_of(other.source) == shape_of(tile.source)
                && other.source.element() == tile.source.element()
                && are_apart(other.op, tile.op)
        };
        match buffers.iter_mut().find(|users| users.iter().all(is_like)) {
            Some(users) => users.push(tile),
            None => buffers.push(vec![tile]),
        }
    }
    buffers.iter().map(|users| users[0].bytes()).sum()
}

impl<'m> Planner<'_, 'm> {
    pub(super) fn choose_resources<'c>(&self, candidates: &'c Candidates<'m>) -> Resources<'c, 'm> {
        let team = |parts| self.team(parts, candidates);
        let pinned = self.pinned(Choice::Warpgroups).filter(|_| self.is_block).and_then(team);
        let teams: Vec<_> = match pinned {
            Some(team) => vec![team],
            None if !self.is_block => Vec::from_iter(team(1)),
            None if self.products.is_empty() => self.teams_for_arithmetic(team),
            None => (1..=4).filter_map(team).collect(),
        };
        let options = teams.iter().map(|team| (team, self.equip(team, candidates)));
        let (_, best) = options.min_by_key(|(team, resources)| self.slowness(team, resources)).expect("one warpgroup");
        let left_out = |it: &&Candidate<'m>| {
            it.tile.product.is_some() && !best.staged.iter().any(|staged| staged.tile.op == it.tile.op)
        };
        for candidate in candidates.0.iter().filter(left_out).filter(|_| self.pinned(Choice::Stages) != Some(0)) {
            self.decline(candidate.tile.op, "shared memory has no room for it");
        }
        best
    }

    /// The smallest team whose lanes have their usual load, or else the one that comes nearest.
    fn teams_for_arithmetic(&self, team: impl Fn(i64) -> Option<Team<'m>>) -> Vec<Team<'m>> {
        let mut best = team(1).expect("one warpgroup");
        let loops = Tile::all(self.kernel).iter().any(Tile::is_repeated);
        for parts in [2, 4, 3] {
            // A loop has the same bytes in flight however many lanes load them.
            if best.largest <= USUAL_REGISTERS * if loops { 2 } else { 1 } && best.registers <= 3 * USUAL_REGISTERS {
                break;
            }
            // Work that every warpgroup repeats is no gain, unless it is what makes the tiles fit.
            let pays = |other: &Team<'m>| {
                other.registers < best.registers
                    && (4 * other.time < 5 * best.time || best.registers > 6 * USUAL_REGISTERS)
            };
            best = team(parts).filter(pays).unwrap_or(best);
        }
        vec![best]
    }

    /// `None` where the block cannot hold what this many warpgroups exchange.
    fn team(&self, parts: i64, candidates: &Candidates<'m>) -> Option<Team<'m>> {
        let (kernel, ops) = (self.kernel, self.kernel.0.descendants());
        if parts > 1 && ops.len() > MOST_OPS {
            return None;
        }
        let partition = Partition::of_kernel(kernel, parts);
        let staged: FxHashSet<_> = candidates.0.iter().flat_map(|it| it.tile.loads.iter().copied()).collect();
        let factors = self.products.iter().flat_map(|product| product.factors);
        let loads = factors.filter_map(|factor| factor.load()).map(|(load, _)| load.0);
        let in_place: FxHashSet<_> = loads.filter(|load| staged.contains(load)).map(|load| load.result(0)).collect();
        let is_in_place = |value: Value<'m>| {
            let sources = std::iter::successors(Some(value), |it| {
                it.defining_op()?.get_operand(0).filter(|_| partition.is_remade(*it))
            });
            sources.take(4).any(|source| in_place.contains(&source))
        };
        let size = |value| if is_in_place(value) { 0 } else { partition.registers(value) };
        let made = ops.iter().filter(|&&op| !matches!(Kind::of(op), Kind::Upstream(Upstream::Constant)));
        let largest = made
            .flat_map(|op| op.results())
            .filter(|it| it.ty().is_vector() && it.element().bits() <= 32)
            .map(size)
            .max();
        let copied: FxHashSet<_> =
            candidates.0.iter().filter_map(|it| it.tile.op.get_operand(1)?.defining_op()).collect();
        let own = buffers(kernel).into_iter().filter(|buffer| !copied.contains(buffer));
        let copies = |buffer| if Alloc(buffer).private() { kernel.threads() / WARPGROUP_LANES } else { 1 };
        let exchange_bytes = if parts > 1 { partition.exchange_bytes()? } else { 0 };
        let common_bytes = own.map(|buffer| footprint(buffer) * copies(buffer)).sum::<i64>() + exchange_bytes;
        let budget = Budget::plain(kernel, parts);
        let registers = Pressure::of_kernel(kernel, size).peak();
        let time = partition.total_time() * parts;
        let team = Team { partition, time, registers, largest: largest.unwrap_or(0), common_bytes };
        (parts == 1 || common_bytes + self.private_bytes(&team, &[]).min(32 << 10) * parts <= budget.shared_bytes(0))
            .then_some(team)
    }

    /// The buffer into which each warpgroup puts a second factor that is not staged.
    fn private_bytes(&self, team: &Team<'m>, staged: &[&Candidate<'m>]) -> i64 {
        let ways = self.products.iter().map(|product| {
            let (op, mut size) = (product.contract.0, product.size());
            let shape = part_shape(op.result(0), team.partition.held(op.result(0)), team.partition.parts);
            [size.rows, size.columns] = [shape[shape.len() - 2], shape[shape.len() - 1]];
            let [a, b] = [0, 1].map(|side| {
                let (factor, is_staged) =
                    (product.factors[side], |load| staged.iter().any(|it| it.tile.loads.contains(&load)));
                product.can_read_in_place(side, &self.intervals)
                    && factor.load().is_some_and(|(load, _)| is_staged(load.0))
                    || size.bytes == 2 && team.partition.is_exchanged(factor.value)
            });
            [(size, [a, b]), (size.transposed(), [b, a])].map(|(size, in_place)| {
                let is_free = in_place[1] && size.padded().depth == size.depth && size.columns % 8 == 0;
                (size.time(in_place), if is_free { 0 } else { size.second_bytes() })
            })
        });
        // Where one product is transposed, those that are linked to it may be too.
        let ways: Vec<_> = ways.collect();
        let turns = ways.iter().any(|[(plain, _), (turned, _)]| turned < plain);
        let bytes = |&[plain, turned]: &[(i64, i64); 2]| {
            if turned.0 < plain.0 { turned.1 } else { plain.1.max(turned.1 * i64::from(turns)) }
        };
        ways.iter().map(bytes).max().unwrap_or(0)
    }

    /// As many blocks on a multiprocessor as keep their tiles in registers and their loads well ahead.
    fn equip<'c>(&self, team: &Team<'m>, candidates: &'c Candidates<'m>) -> Resources<'c, 'm> {
        let warpgroups = team.partition.parts * self.kernel.threads() / WARPGROUP_LANES;
        let has_producer = warpgroups < 4
            && self.pinned(Choice::Producer).map_or(self.is_block && !self.products.is_empty(), |pinned| pinned == 1);
        let with = |resident_blocks| {
            self.fill(
                team,
                candidates,
                Budget { has_producer, resident_blocks, ..Budget::plain(self.kernel, warpgroups) },
            )
        };
        let (alone, is_few) = (with(1), self.kernel.facts().grid.is_some_and(|grid| grid.few));
        let least = if self.products.is_empty() { USUAL_REGISTERS } else { LEAST_REGISTERS };
        let keeps_all = |resources: &Resources<'c, 'm>| {
            let factors = |it: &Resources<'c, 'm>| it.staged.iter().filter(|it| it.tile.product.is_some()).count();
            // ptxas may also refuse a product whose sums have to be spilled.
            let holds_sums = self.products.is_empty() || resources.spare_registers >= 0;
            factors(resources) == factors(&alone) && resources.budget.equal_share() >= least && holds_sums
        };
        let is_roomy = |resources: &Resources<'c, 'm>| {
            // A second warpgroup on the multiprocessor is worth more than a third stage.
            let enough = if has_producer && resources.budget.resident_blocks == 2 { 2 } else { ENOUGH_STAGES };
            let wanted = self.pinned(Choice::Stages).unwrap_or(enough).min(alone.stages);
            keeps_all(resources) && resources.stages >= wanted
        };
        let shared = match self.pinned(Choice::ResidentBlocks) {
            Some(pinned) => (2..=pinned).rev().map(with).find(keeps_all),
            None if is_few || alone.staged.is_empty() || self.products.is_empty() => None,
            None => (2..=3 / warpgroups).rev().map(with).find(is_roomy),
        };
        shared.unwrap_or(alone)
    }

    /// Stages the tiles that fit, as often as they fit.
    fn fill<'c>(&self, team: &Team<'m>, candidates: &'c Candidates<'m>, budget: Budget<'m>) -> Resources<'c, 'm> {
        // Warpgroups that the author has divided the work among each have stages of their own.
        let copies = self.kernel.threads() / WARPGROUP_LANES;
        let bytes = |staged: &[&Candidate<'m>], deep: bool| {
            let has_loops = staged.iter().any(|it| it.tile.is_repeated());
            let tiles = staged.iter().map(|it| &it.tile).filter(|tile| (tile.is_repeated() || !has_loops) == deep);
            shared_bytes(tiles) * copies
        };
        let spare = |staged: &[&Candidate<'m>]| {
            let private = (self.private_bytes(team, staged) + 1023) / 1024 * 1024 * budget.all_warpgroups();
            budget.shared_bytes(staged.len()) - team.common_bytes - private
        };
        let stages = |staged: &[&Candidate<'m>], result_bytes: i64| {
            (spare(staged) - bytes(staged, false) - result_bytes) / bytes(staged, true).max(1)
        };
        let result_bytes = i64::from(self.kernel.target().limits().tma)
            * (RESULT_PIECE_BYTES * budget.warpgroups).max(self.bytes_stored_in_each_trip());
        let mut staged: Vec<&Candidate<'m>> = Vec::new();
        for candidate in candidates.0.iter().filter(|_| self.pinned(Choice::Stages) != Some(0)) {
            let more = [&staged[..], &[candidate]].concat();
            let fits = match candidate.tile.product {
                // Tiles that are grouped differently share no ring after all.
                _ if more.iter().map(|it| it.tile.bytes()).sum::<i64>() * copies > spare(&more) => false,
                Some(_) => true,
                // A warpgroup that loads for itself gets ahead only in a loop.
                None if self.products.is_empty() => stages(&more, 0) >= 2,
                None if staged.is_empty() || !budget.has_producer && candidate.own_loop().is_none() => false,
                None => {
                    // The wait for a small tile in each trip costs more than a fourth stage gains.
                    let enough = ENOUGH_STAGES + i64::from(candidate.tile.bytes() > SMALL_BYTES);
                    let needed =
                        stages(&staged, result_bytes).min(self.pinned(Choice::Stages).unwrap_or(enough).min(enough));
                    stages(&more, result_bytes) >= needed
                }
            };
            if fits {
                staged = more;
            }
        }
        let equipped = |budget: Budget<'m>, stages, staged| Resources {
            budget,
            stages,
            staged,
            spare_registers: budget.tile_registers() - team.registers,
        };
        if staged.is_empty() {
            return equipped(Budget { has_producer: false, ..budget }, 0, staged);
        }
        // Loads that run further ahead than their latency needs only hold up the stores.
        let enough = match self.products.is_empty() {
            true => ENOUGH_STAGES,
            false if !staged.iter().any(|it| it.tile.is_repeated()) => ENOUGH_STAGES + 1,
            false => (AHEAD_BYTES / bytes(&staged, true).max(1)).clamp(ENOUGH_STAGES + 1, MOST_STAGES),
        };
        let (most, usual) = (stages(&staged, 0).min(32 / copies), stages(&staged, result_bytes).clamp(2, enough));
        let budget = Budget { producer_registers: self.producer_registers(team, &staged, budget), ..budget };
        equipped(budget, self.pinned(Choice::Stages).unwrap_or(usual).min(most), staged)
    }

    /// Of the largest tile that a loop stores beside its products. With room for all of it, that takes one fence.
    fn bytes_stored_in_each_trip(&self) -> i64 {
        let loops = self.products.iter().filter_map(|product| product.contract.0.parent()).filter(|&it| repeats(it));
        let stores =
            loops.flat_map(|it| it.body().ops()).filter(|&op| matches!(Kind::of(op), Kind::Store(_) | Kind::Atomic(_)));
        let tiles = stores.map(|op| op.operand(0)).filter(|tile| tile.ty().is_vector());
        let bytes = tiles.map(|tile| tile.ty().element_count() * i64::from(tile.element().bits()) / 8);
        bytes.filter(|&bytes| bytes <= MOST_RESULT_BYTES).max().unwrap_or(0)
    }

    /// A producer whose loads go through its registers, or lie in three loops, gets what the others can spare.
    fn producer_registers(&self, team: &Team<'m>, staged: &[&Candidate<'m>], budget: Budget<'m>) -> Option<i64> {
        let needs = |it: &&Candidate<'m>| {
            let loops = it.tile.op.ancestors().filter(|&op| is_loop(op)).count();
            // A persistent grid adds a loop, which counts where the others have registers to spare.
            it.registers.max(if loops + usize::from(team.registers <= 3 * USUAL_REGISTERS) > 2 {
                NESTED_PRODUCER_REGISTERS
            } else {
                0
            })
        };
        let (wanted, [_, usual]) = (staged.iter().map(needs).max()?, budget.moved_registers()?);
        let fits =
            |&count: &i64| team.registers + 16 <= Budget { producer_registers: Some(count), ..budget }.tile_registers();
        let mut counts = (usual.max(40) / 8 + 1..=wanted.min(128) / 8).rev().map(|eights| 8 * eights);
        self.pinned(Choice::ProducerRegisters).or(counts.find(fits))
    }

    /// The team's time, with what its resources add to it, in percent.
    fn slowness(&self, team: &Team<'m>, Resources { budget, stages, .. }: &Resources<'_, 'm>) -> i64 {
        let spilt = (team.registers - budget.tile_registers()).max(0);
        // One warpgroup alone leaves the tensor cores idle during its arithmetic.
        let idle = match (budget.warpgroups, budget.resident_blocks) {
            (1, 1) => 25,
            (1, _) => 4,
            (4, _) => 30,
            _ => 0,
        };
        team.time.saturating_mul(100 + idle + 2 * spilt + if *stages < 2 { 50 } else { 0 })
    }
}
