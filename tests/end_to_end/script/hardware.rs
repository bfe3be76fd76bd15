//! Asynchronous copies, and what actors do together. Each wait is one statement with what it waits
//! for, so that no cut parts them.

use mgpu::Element;

use super::{
    Machine, Script, Tensor, Type, Value,
    numbers::{combined, narrowed},
};

impl Machine {
    /// `value` in a lane of this warp.
    fn in_lane(&self, lane: i64, value: Value) -> &Tensor {
        let thread = self.thread / 32 * 32 + lane;
        if thread == self.thread { &self[value] } else { &self.peers[self.first_actor + thread as usize][value.0] }
    }
}

impl Script {
    pub(super) fn barriers(&self, count: i64, attributes: &str) -> Value {
        let barriers = self.fresh(Type::barriers(count));
        self.define("mgpu.barriers", &[], &format!("{{{attributes}}}"), &[barriers]);
        barriers
    }

    /// With `multicast`, `from` must be the same in all blocks of the cluster.
    pub fn async_load(&self, from: Value, to: Value, fill: Option<i64>, multicast: bool) {
        let attributes = if multicast { "{multicast = 0} " } else { "" };
        let (fill, own) = (fill.map(|n| self.splat(self.element(from), &[], n)), self.actor());
        let (barriers, ty) = (format!("{own}_barriers"), format!("!mgpu.barriers<{}>", self.actors()));
        let (rest, rest_type) =
            fill.map(|fill| (format!(", {fill}"), format!(", {}", self.ty(fill)))).unwrap_or_default();
        let text = format!(
            "{barriers} = \"mgpu.barriers\"() {{arrivals = 1}} : () -> {ty}\n\
             \"mgpu.async_load\"({from}, {to}, {barriers}, {own}{rest}) {attributes}: ({}, {ty}, index{rest_type}) -> ()\n\
             \"mgpu.wait\"({barriers}, {own}) : ({ty}, index) -> ()",
            self.types(&[from, to])
        );
        self.compound(&[], &text, move |m| m.copy(from, to, fill, false));
    }

    /// `reduce` is a kind of atomic.
    pub fn async_store(&self, from: Value, to: Value, reduce: Option<&'static str>, clip: bool) {
        let attributes = reduce.map(|kind| format!("reduce = #mgpu.atomic<{kind}>"));
        let attributes = super::list(attributes.into_iter().chain(clip.then(|| "clip".into())));
        let store = self.generic("mgpu.async_store", &[from, to], &format!("{{{attributes}}}"), &[]);
        let element = self.element(from);
        self.compound(&[], &format!("{store}\n\"mgpu.wait_stores\"() {{pending = 0}} : () -> ()"), move |m| {
            let (value, kind) = (m.load(from, None), reduce.unwrap_or("exchange"));
            m.update(to, clip, |_, i, old| narrowed(element, combined(kind, element, old, value.data[i])));
        });
    }

    /// An op that changes no result, such as `mgpu.admit_next_kernel`.
    pub fn hint(&self, name: &str) {
        self.statement(&[], &self.generic(name, &[], "", &[]), |_| ());
    }

    /// A range of the profiler around what `write` writes.
    pub fn timed<T>(&self, write: impl FnOnce() -> T) -> T {
        self.effect("mgpu.begin_range", &[], "{name = \"timed\"}");
        let written = write();
        self.effect("mgpu.end_range", &[], "");
        written
    }

    /// The blocks run what `write` writes one after another, as the evaluator does anyway. Each must come here once.
    pub fn in_turn(&self, write: impl FnOnce()) {
        let turn = self.row(self.array_of(Element::I32, vec![0]), self.index(0));
        self.effect("mgpu.await", &[turn, self.cast(self.block(), Element::I32, true)], "");
        write();
        self.effect("mgpu.signal", &[turn, self.splat(Element::I32, &[], 1)], "");
        self.evaluate_only(move |m| drop(m.update(turn, false, |_, _, count| count + 1)));
    }

    /// At the outermost level only, as are the two below: there the evaluator keeps actors in step.
    pub fn barrier(&self) {
        self.append("gpu.barrier", |_| ());
    }

    /// Over the lanes whose numbers differ only in the bits of `across`.
    pub fn redux(&self, kind: &'static str, value: Value, across: i64) -> Value {
        let (ty, group) = (self.ty(value), if across == 31 { String::new() } else { format!(", across = {across}") });
        self.generic_op(
            ("mgpu.redux", &format!("{{kind = #vector.kind<{kind}>{group}}}")),
            &[value],
            ty.clone(),
            move |m| {
                let lanes = (0..32).filter(|lane| (lane ^ (m.thread % 32)) & !across == 0);
                Tensor::from_fn(&ty.shape, |at| {
                    let numbers = lanes.clone().map(|lane| m.in_lane(lane, value).at(at));
                    narrowed(ty.element, numbers.reduce(|a, b| combined(kind, ty.element, a, b)).unwrap())
                })
            },
        )
    }

    /// A scalar from the lane whose number differs by the bits of `mask`.
    pub fn shuffle(&self, value: Value, mask: i64) -> Value {
        let [offset, width] = [mask, 32].map(|n| self.splat(Element::I32, &[], n));
        let (ty, result) = (self.ty(value), self.fresh(self.ty(value)));
        let text = format!("{result}, {result}_valid = gpu.shuffle xor {value}, {offset}, {width} : {ty}");
        self.compound(&[result], &text, move |m| m.values[result.0] = m.in_lane((m.thread % 32) ^ mask, value).clone());
        result
    }
}
