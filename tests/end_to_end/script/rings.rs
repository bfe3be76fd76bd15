//! Rings, as ops or made by hand of barriers. To the evaluator a ring is a queue without a bound: each step has memory
//! of its own, and so the producer may run to its end before any consumer starts.

use std::collections::BTreeMap;

use mgpu::Element;

use super::{Machine, Script, Tensor, Type, Value, list};

/// What a ring is to be.
#[derive(Clone)]
pub struct RingPlan {
    pub by_hand: bool,
    pub stages: i64,
    /// The element and shape of each buffer of a stage.
    pub tiles: Vec<(Element, Vec<i64>)>,
    /// Without them, one warpgroup fills and takes, and nothing waits for a release.
    pub consumers: Option<i64>,
    /// Of a ring of ops: this many groups of `consumers` take the steps in turn.
    pub turns: Option<i64>,
    /// Of the last buffer, to all blocks of the cluster.
    pub multicast: bool,
}

pub struct Ring {
    pub plan: RingPlan,
    buffers: Vec<Value>,
    /// The `!mgpu.ring`, or by hand the barriers that say that a stage is full.
    handle: Value,
    empty: Option<Value>,
}

#[derive(Default)]
pub(super) struct Queues {
    /// The addresses of the buffers, by ring, block and step.
    steps: BTreeMap<(usize, i64, i64), Vec<Tensor>>,
    pub releases_due: i64,
}

impl Ring {
    /// Gives a step its memory, for the evaluator.
    fn opener(&self, step: Value) -> impl Fn(&mut Machine) -> Vec<Tensor> + use<> {
        let (plan, ring) = (self.plan.clone(), self.handle.0);
        move |m| {
            let views: Vec<_> = plan.tiles.iter().map(|(_, shape)| m.allocate(shape)).collect();
            m.queues.releases_due += plan.consumers.unwrap_or(1);
            m.queues.steps.insert((ring, m.block, m[step].scalar()), views.clone());
            views
        }
    }
}

impl Script {
    pub fn ring(&self, plan: RingPlan) -> Ring {
        let buffer = |(element, shape): &(_, Vec<i64>)| self.buffer(*element, &[&[plan.stages], &shape[..]].concat());
        let buffers: Vec<_> = plan.tiles.iter().map(buffer).collect();
        if plan.by_hand {
            let releases = plan.consumers.map(|consumers| consumers * if plan.multicast { self.cluster } else { 1 });
            let handle = self.barriers(plan.stages, &format!("arrivals = {}", buffers.len()));
            let empty = releases.map(|count| self.barriers(plan.stages, &format!("arrivals = {count}, primed")));
            return Ring { plan, buffers, handle, empty };
        }
        let axes = list((1..=buffers.len()).map(|number| if number == buffers.len() { "[0]" } else { "[]" }));
        let consumers = plan.consumers.map(|count| format!("consumers = {count}"));
        let turns = plan.turns.map(|count| format!("turns = {count}"));
        let attributes =
            list(consumers.into_iter().chain(turns).chain(plan.multicast.then(|| format!("multicast = [{axes}]"))));
        let handle = self.fresh(Type::opaque("!mgpu.ring".into()));
        self.define("mgpu.ring", &buffers, &format!("{{{attributes}}}"), &[handle]);
        Ring { plan, buffers, handle, empty: None }
    }

    fn stage(&self, ring: &Ring, step: Value) -> Value {
        self.arith("remui", step, self.index(ring.plan.stages))
    }

    /// The first operands of a fill or a take.
    fn addressed(&self, ring: &Ring, step: Value) -> Vec<Value> {
        let turn = ring.plan.turns.map(|turns| self.arith("remui", step, self.index(turns)));
        [ring.handle, step].into_iter().chain(turn).collect()
    }

    fn fresh_views(&self, ring: &Ring) -> Vec<Value> {
        ring.plan.tiles.iter().map(|(element, shape)| self.fresh(Self::view_type(*element, shape, true))).collect()
    }

    fn views_by_hand(&self, ring: &Ring, stage: Value) -> Vec<Value> {
        let views = self.fresh_views(ring);
        for (&buffer, &view) in ring.buffers.iter().zip(&views) {
            let dims = format!("{{dims = #mgpu.dims<at, {}>}}", list(self.shape(view).iter().map(|_| "all")));
            self.define("mgpu.index", &[buffer, stage], &dims, &[view]);
        }
        views
    }

    fn bind(&self, views: &[Value], addresses: impl Fn(&mut Machine) -> Vec<Tensor> + 'static) {
        let views = views.to_vec();
        self.evaluate_only(move |m| {
            addresses(m).into_iter().zip(&views).for_each(|(own, view)| m.values[view.0] = own)
        });
    }

    /// Waits until the stage of `step` is free. Gives its buffers, and the barriers and index that say that it is full.
    fn acquire(&self, ring: &Ring, step: Value) -> (Vec<Value>, [Value; 2]) {
        let (views, full) = if ring.plan.by_hand {
            let stage = self.stage(ring, step);
            ring.empty.into_iter().for_each(|empty| self.effect("mgpu.wait", &[empty, stage], ""));
            (self.views_by_hand(ring, stage), [ring.handle, stage])
        } else {
            let types =
                [Type::barriers(ring.plan.stages * ring.plan.turns.unwrap_or(1)), Type::data(Element::Index, &[])];
            let (views, full) = (self.fresh_views(ring), types.map(|ty| self.fresh(ty)));
            self.define("mgpu.ring_acquire", &self.addressed(ring, step), "", &[&views[..], &full].concat());
            (views, full)
        };
        self.bind(&views, ring.opener(step));
        (views, full)
    }

    /// Copies a view of global memory into each buffer, with zeros for what is outside.
    pub fn ring_fill(&self, ring: &Ring, step: Value, sources: &[Value], acquires: bool) {
        let sources: Vec<_> = sources.iter().map(|&from| [from, self.splat(self.element(from), &[], 0)]).collect();
        let views = if ring.plan.by_hand || acquires {
            let (views, [full, index]) = self.acquire(ring, step);
            for (&[from, zero], to) in sources.iter().zip(&views) {
                let attributes = if ring.plan.multicast && views.last() == Some(to) { "{multicast = 0}" } else { "" };
                self.effect("mgpu.async_load", &[from, *to, full, index, zero], attributes);
            }
            views
        } else {
            self.effect("mgpu.ring_fill", &[&self.addressed(ring, step), sources.as_flattened()].concat(), "");
            let views = self.fresh_views(ring);
            self.bind(&views, ring.opener(step));
            views
        };
        for ([from, zero], to) in sources.into_iter().zip(views) {
            self.evaluate_only(move |m| m.copy(from, to, Some(zero), false));
        }
    }

    /// Fills each buffer from registers. With `in_lanes`, each warp arrives by itself, in an inline region.
    pub fn ring_store(&self, ring: &Ring, step: Value, tiles: &[Value], in_lanes: bool) {
        let (views, full) = self.acquire(ring, step);
        for (&tile, view) in tiles.iter().zip(views) {
            self.store(tile, view, false);
            if in_lanes {
                let [arrive, end] = [("mgpu.arrive", &full[..]), ("mgpu.yield", &[])]
                    .map(|(name, operands)| self.generic(name, operands, "", &[]));
                self.effect(
                    "mgpu.inline",
                    &[],
                    &format!("({{\n{arrive}\n{end}\n}}) {{arg_layouts = [], result_layouts = []}}"),
                );
            } else {
                self.effect("mgpu.arrive", &full, "");
            }
        }
    }

    pub fn ring_take(&self, ring: &Ring, step: Value) -> Vec<Value> {
        let views = if ring.plan.by_hand {
            let stage = self.stage(ring, step);
            self.effect("mgpu.wait", &[ring.handle, stage], "");
            self.views_by_hand(ring, stage)
        } else {
            let views = self.fresh_views(ring);
            self.define("mgpu.ring_take", &self.addressed(ring, step), "", &views);
            views
        };
        let (tiles, ring) = (ring.plan.tiles.clone(), ring.handle.0);
        self.bind(&views, move |m| {
            let filled = m.queues.steps.get(&(ring, m.block, m[step].scalar())).cloned();
            m.refuse_if(filled.is_none(), "it takes a step that it has not filled");
            filled.unwrap_or_else(|| tiles.iter().map(|(_, shape)| m.allocate(shape)).collect())
        });
        views
    }

    pub fn ring_release(&self, ring: &Ring, step: Value) {
        if !ring.plan.by_hand {
            self.effect("mgpu.ring_release", &[ring.handle, step], "");
        }
        match ring.empty.map(|empty| [empty, self.stage(ring, step)]) {
            Some([empty, stage]) if ring.plan.multicast => (0..self.cluster)
                .for_each(|rank| self.effect("mgpu.arrive", &[empty, stage, self.index(rank)], "{shared_only}")),
            Some(barrier) => self.effect("mgpu.arrive", &barrier, ""),
            None => {}
        }
        let ring = ring.handle.0;
        // The comment keeps the step from being cut where no op names it.
        self.append(&format!("// {step} is released"), move |m| {
            m.queues.releases_due -= 1;
            let mut views = m.queues.steps.get(&(ring, m.block, m[step].scalar())).into_iter().flatten();
            let is_read = views.any(|view| m.is_own_factor_in_flight(view.scalar()));
            m.refuse_if(is_read, "it releases a factor in flight");
        });
    }
}
