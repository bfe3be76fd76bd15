//! Asynchronous copies, the tensor cores, and what actors do together. Each wait is one statement with what it waits
//! for, so that no cut parts them.

use mgpu::Element;

use super::{
    Machine, Script, Tensor, Value,
    numbers::{combined, narrowed},
    vectors::contracted,
};

impl Machine {
    /// `value` in a lane of this warp.
    fn in_lane(&self, lane: i64, value: Value) -> &Tensor {
        let thread = self.thread / 32 * 32 + lane;
        if thread == self.thread { &self[value] } else { &self.peers[thread as usize][value.0] }
    }
}

impl Script {
    pub fn async_load(&self, from: Value, to: Value, fill: Option<i64>) {
        let (fill, own) = (fill.map(|n| self.splat(self.element(from), &[], n)), self.actor());
        let (barriers, ty) = (format!("{own}_barriers"), format!("!mgpu.barriers<{}>", self.actors()));
        let (rest, rest_type) =
            fill.map(|fill| (format!(", {fill}"), format!(", {}", self.ty(fill)))).unwrap_or_default();
        let text = format!(
            "{barriers} = \"mgpu.barriers\"() {{arrivals = 1}} : () -> {ty}\n\
             \"mgpu.async_load\"({from}, {to}, {barriers}, {own}{rest}) : ({}, {ty}, index{rest_type}) -> ()\n\
             \"mgpu.wait\"({barriers}, {own}) : ({ty}, index) -> ()",
            self.types(&[from, to])
        );
        self.compound(&[], &text, move |m| {
            let value = m.load(from, fill);
            m.update(to, false, |_, i, _| value.data[i]);
        });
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

    /// `start` plus the product of each pair, all in flight together. Each factor is a view of shared memory; the first
    /// of a pair may be a vector.
    pub fn wgmma(&self, pairs: &[[Value; 2]], start: Value) -> Value {
        let (ty, pairs) = (self.ty(start), pairs.to_vec());
        let (result, mut text, mut sum) = (self.fresh(ty.clone()), String::new(), start.to_string());
        for (number, [a, b]) in pairs.iter().enumerate() {
            let (next, types) = (format!("{result}_{number}"), self.types(&[*a, *b, start]));
            text += &format!("{next} = \"mgpu.wgmma\"({a}, {b}, {sum}) : ({types}) -> {ty}\n");
            sum = next;
        }
        text += &format!("{result} = \"mgpu.wgmma_wait\"({sum}) {{pending = 0}} : ({ty}) -> {ty}");
        let in_registers: Vec<_> = pairs.iter().map(|&[a, _]| !self.is_shared(a)).collect();
        self.compound(&[result], &text, move |m| {
            let mut total = m[start].clone();
            for (&[a, b], &in_registers) in pairs.iter().zip(&in_registers) {
                let (a, b) = (if in_registers { m[a].clone() } else { m.load(a, None) }, m.load(b, None));
                total = contracted(["ac", "cb", "ab"], [&a, &b, &total]);
            }
            m.values[result.0] = Tensor::new(&ty.shape, total.data.iter().map(|&n| narrowed(ty.element, n)));
        });
        result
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
