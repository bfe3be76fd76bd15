//! The order in which clusters run, and the cores that they run on.
//!
//! Until a cluster does something whose order others can see, such as an atomic, it depends on no other. With checks
//! off, clusters run that far on all cores. The rest runs on one core and in order, so that a run stays repeatable.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};

use super::cluster::{Cluster, Progress};
use super::scheduler::Scheduler;
use super::supervisor::POLL_INTERVAL;
use super::{Checked, Device, Turn};
use crate::isa::{MULTIPROCESSORS, Op};
use crate::registers::{Lanes, each_lane};
use crate::space::Space;

/// How many clusters each core may leave waiting for their turn. Each holds its registers and shared memory.
const AHEAD_PER_CORE: usize = 16;

/// How many clusters are resident together under a seed other than 0.
const INTERLEAVED: usize = 8;

/// The clusters that are not yet resident.
pub(super) struct Queue<'r> {
    /// One for each core; none if clusters get no head start.
    pub cores: Vec<Device<'r>>,
    unstarted: Range<u32>,
    /// Those that a head start has not finished, in order.
    ahead: VecDeque<Checked<Box<Cluster>>>,
    #[expect(clippy::vec_box, reason = "they move from list to list")]
    spare: Vec<Box<Cluster>>,
}

impl<'r> Queue<'r> {
    pub fn new(clusters: u32, cores: Vec<Device<'r>>) -> Self {
        Self { cores, unstarted: 0..clusters, ahead: VecDeque::new(), spare: Vec::new() }
    }

    fn next(&mut self, device: &mut Device<'_>) -> Checked<Option<Box<Cluster>>> {
        if self.cores.is_empty() {
            return Ok(self.unstarted.next().and_then(|number| device.start(self.spare.pop(), number)));
        }
        if self.ahead.is_empty() && !self.unstarted.is_empty() {
            self.give_head_starts();
        }
        self.ahead.pop_front().transpose()
    }

    /// Runs clusters on all cores, until enough of them wait, one has a finding, or none is left.
    fn give_head_starts(&mut self) {
        let most = AHEAD_PER_CORE * self.cores.len();
        let shared = Mutex::new((&mut self.unstarted, &mut self.spare, Vec::new(), false));
        let lock = || shared.lock().expect("no core has panicked");
        let work = |core: &mut Device<'r>| {
            let mut storage = None;
            loop {
                let number = {
                    let (unstarted, spare, stopped, is_enough) = &mut *lock();
                    storage = storage.or_else(|| spare.pop());
                    *is_enough |= stopped.len() >= most || core.supervisor.must_end();
                    let Some(number) = (!*is_enough).then(|| unstarted.next()).flatten() else {
                        return spare.extend(storage);
                    };
                    number
                };
                let Some(mut cluster) = core.start(storage.take(), number) else { return };
                core.scheduler = Scheduler::for_cluster(core.options.seed, number);
                core.renew_budget(1);
                match cluster.run(core, u64::MAX) {
                    Ok(Progress::Finished) => storage = Some(cluster),
                    progress => {
                        let (_, _, stopped, is_enough) = &mut *lock();
                        *is_enough |= progress.is_err();
                        stopped.push((number, progress.map(|_| cluster)));
                    }
                }
            }
        };
        std::thread::scope(|scope| {
            let (own, others) = self.cores.split_first_mut().expect("a core");
            let (working, all_done) = mpsc::channel::<()>();
            for core in others {
                let working = working.clone();
                // If the system has no thread to give, the others do this one's share.
                let _ = std::thread::Builder::new().spawn_scoped(scope, || (work(core), drop(working)));
            }
            work(own);
            drop(working);
            while all_done.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                own.supervisor.poll();
            }
        });
        let (_, _, mut stopped, _) = shared.into_inner().expect("no core has panicked");
        stopped.sort_by_key(|&(number, _)| number);
        self.ahead.extend(stopped.into_iter().map(|(_, cluster)| cluster));
    }
}

impl<'r> Device<'r> {
    /// Starts clusters in order. Under seed 0 they run one at a time, and under others a few take turns of random
    /// length. More become resident only while all that are poll global memory.
    pub(super) fn run(&mut self, queue: &mut Queue<'r>) -> Checked {
        let most_resident = MULTIPROCESSORS as usize * (64 / self.block_warps()).min(32) / self.cluster_size();
        let fewest =
            if self.options.seed == 0 { 1 } else { INTERLEAVED.min(most_resident).min(queue.unstarted.len()).max(1) };
        // A scheduler of its own, so that a seed orders the warps of a lone cluster whatever is drawn here.
        let mut slices = Scheduler::for_cluster(self.options.seed, u32::MAX);
        // Each has a flag for whether it has polled since any cluster last ended.
        let (mut resident, mut wanted) = (Vec::new(), fewest);
        self.renew_budget(fewest);
        loop {
            let mut running = std::mem::take(&mut resident).into_iter();
            let mut count = 0;
            while count < wanted && !self.supervisor.must_end() {
                let (mut cluster, has_polled) = match running.next() {
                    Some(next) => next,
                    None => match queue.next(self)? {
                        Some(cluster) => (cluster, false),
                        None => break,
                    },
                };
                count += 1;
                match cluster.run(self, slices.next_slice())? {
                    Progress::Finished => {
                        self.renew_budget(fewest);
                        queue.spare.push(cluster);
                    }
                    Progress::GaveWay => resident.push((cluster, true)),
                    Progress::Preempted => resident.push((cluster, has_polled)),
                }
            }
            if count == 0 {
                return Ok(());
            }
            if resident.len() < count {
                resident.iter_mut().for_each(|(_, has_polled)| *has_polled = false);
            }
            let all_poll = resident.len() == count && resident.iter().all(|&(_, has_polled)| has_polled);
            wanted = if all_poll { (2 * count).min(most_resident) } else { resident.len().max(fewest) };
        }
    }

    fn start(&mut self, storage: Option<Box<Cluster>>, number: u32) -> Option<Box<Cluster>> {
        let mut cluster = storage.or_else(|| Cluster::new(self).map(Box::new))?;
        cluster.start(self, number);
        Some(cluster)
    }

    /// Each of the clusters that take turns has the whole budget.
    fn renew_budget(&mut self, clusters: usize) {
        self.spins.note_change();
        self.deadline = self.steps.saturating_add(self.options.step_budget.saturating_mul(clusters as u64));
    }
}

impl Turn<'_, '_> {
    /// Whether it matters when other clusters run, relative to this instruction.
    pub(super) fn needs_order(&self, op: &Op, lanes: Lanes) -> bool {
        match op {
            Op::Access(access) => {
                access.strong.is_some()
                    && each_lane(lanes).any(|lane| self.resolve(access.address, lane).0 == Space::Global)
            }
            Op::BulkCopy(copy) => copy.reduction.is_some(),
            Op::Print { .. } | Op::Time(_) => true,
            _ => false,
        }
    }
}
