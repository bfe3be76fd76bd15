//! `mgpu.wgmma` and its wait. The evaluator multiplies at once, and notes what the hardware would still hold, so that
//! it can refuse a script whose waits do not cover a use.

use mgpu::Element;

use super::{Machine, Script, Tensor, Value, vectors::contracted};

/// The products of one warpgroup, numbered from 1.
#[derive(Default)]
pub(super) struct Products {
    started: usize,
    /// Each that no wait has seen, with the addresses that it reads.
    pending: Vec<(usize, Vec<i64>)>,
}

impl Products {
    fn read(&self, address: i64) -> bool {
        self.pending.iter().any(|(_, read)| read.binary_search(&address).is_ok())
    }
}

impl Machine {
    fn own_products(&mut self) -> &mut Products {
        self.products.entry((self.block, self.thread / 128)).or_default()
    }

    pub(super) fn has_product_in_flight(&self) -> bool {
        self.products.values().any(|products| !products.pending.is_empty())
    }

    pub(super) fn is_own_factor_in_flight(&self, address: i64) -> bool {
        self.products.get(&(self.block, self.thread / 128)).is_some_and(|products| products.read(address))
    }

    pub(super) fn is_factor_in_flight(&self, address: i64) -> bool {
        self.products.values().any(|products| products.read(address))
    }
}

impl Script {
    /// Starts `sum + a * b`. Each factor is a view of shared memory; `a` may be a vector.
    pub fn wgmma(&self, [a, b]: [Value; 2], sum: Value, truncate: bool) -> Value {
        let (element, is_shared) = (self.element(sum), [a, b].map(|factor| self.is_shared(factor)));
        let attributes = if truncate && self.element(a) == Element::F32 { "{truncate}" } else { "" };
        self.generic_op(("mgpu.wgmma", attributes), &[a, b, sum], self.ty(sum), move |m| {
            let mut read = Vec::new();
            let [a, b] = [(a, is_shared[0]), (b, is_shared[1])].map(|(factor, is_shared)| {
                if !is_shared {
                    return m[factor].clone();
                }
                read.extend(&m[factor].data);
                m.load(factor, None)
            });
            read.sort_unstable();
            let total = contracted(["ac", "cb", "ab"], element, [&a, &b, &m[sum]]);
            let products = m.own_products();
            products.started += 1;
            products.pending.push((products.started, read));
            Tensor { product: products.started, ..total }
        })
    }

    pub fn wgmma_wait(&self, sums: &[Value], pending: usize) -> Vec<Value> {
        let (types, owned): (Vec<_>, _) = (sums.iter().map(|&sum| self.ty(sum)).collect(), sums.to_vec());
        let attributes = format!("{{pending = {pending}}}");
        let text = self.generic("mgpu.wgmma_wait", sums, &attributes, &types.iter().collect::<Vec<_>>());
        self.results(types, &text, move |m| {
            let products = m.own_products();
            let complete = products.started.saturating_sub(pending);
            products.pending.retain(|&(number, _)| number > complete);
            let flying: Vec<_> = products.pending.iter().map(|&(number, _)| number).collect();
            m.refuse_if(owned.iter().any(|&sum| flying.contains(&m[sum].product)), "a wait leaves its sum in flight");
            owned.iter().map(|&sum| Tensor { product: 0, ..m[sum].clone() }).collect()
        })
    }
}
