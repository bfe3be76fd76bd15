//! Calls chosen at random, most of them wrong, never panic; and what finishes reads back as valid.

use fastrand::Rng;
use mgpu_dialect::{
    builder::*,
    ir::{Context, Module},
    verify,
};

struct Caller<'b> {
    b: &'b Builder,
    random: Rng,
    /// All that were ever made, in scope or not.
    values: Vec<Value<'b>>,
    refs: Vec<Ref<'b>>,
}

impl<'b> Caller<'b> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn number(&mut self) -> i64 {
        self.pick(&[0, 1, 1, 1, 2, 2, 2, 4, 4, 64, 128, 128, -1, DYNAMIC, i64::MAX, 1 << 30])
    }

    fn shape(&mut self) -> Vec<i64> {
        (0..self.pick(&[0, 1, 1, 1, 2, 2, 3, 9])).map(|_| self.number()).collect()
    }

    fn value(&mut self) -> Value<'b> {
        self.values[self.random.usize(..self.values.len())]
    }

    fn operand(&mut self) -> Operand<'b> {
        let choices = [self.value().into(), self.value().into(), self.number().into(), 0.5.into(), true.into()];
        self.pick(&choices)
    }

    fn indexer(&mut self) -> Indexer<'b> {
        match self.random.u8(..5) {
            0 => all(),
            1 => at(self.operand()),
            2 => slice(self.operand(), self.operand(), self.operand()),
            3 => tile(self.b.tile_number(self.operand()), self.number()),
            _ => gather(self.value()),
        }
    }

    fn call(&mut self) -> Value<'b> {
        let (b, x, y, operand) = (self.b, self.value(), self.value(), self.operand());
        let (element, shape, axis) = (self.pick(&Element::ALL), self.shape(), self.pick(&[0, 0, 1, usize::MAX]));
        let how = self.pick(&[Combine::Add, Combine::Max, Combine::MinNumber, Combine::Xor]);
        let layout = [Layout::Uniform, Layout::Wgmma, Layout::Strided(self.number())][self.random.usize(..3)];
        let r = self.refs[self.random.usize(..self.refs.len())];
        let r = match self.random.u8(..10) {
            0 => r.view([self.indexer(), self.indexer()]),
            1 => r.view([self.indexer()]),
            2 => r.transpose(&[1, axis]),
            3 => r.reshape(&shape),
            4 => b.strided_array(element, &shape, &self.shape()),
            _ => r,
        };
        self.refs.push(r);
        let value = match self.random.u8(..30) {
            0 => b.full(element, &shape, operand),
            1 => b.iota(element, &shape, axis),
            2 => b.concat(&[x, y], axis),
            3 => !x / operand,
            4 => (-x).mul_add(y, operand),
            5 => x.unsigned().lt(operand).select(y, self.operand()),
            6 => x.cast(element),
            7 => x.bitcast(element),
            8 => x.saturate(element),
            9 => x.reshape(&shape),
            10 => x.broadcast(&shape),
            11 => x.slice(&self.shape(), &shape),
            12 => x.insert_slice(&shape, y),
            13 => x.insert([operand], y.extract([self.operand()])),
            14 => x.take(y),
            15 => x.reduce(how, keep(axis)),
            16 => x.exclusive_scan(how, axis),
            17 => x.contract(self.pick(&["k,k->", "mk,nk->mn", "é,é->", "->", "k,k->k"]), x, y),
            18 => b.reduce((x, y), .., |first, second| (first.0.max(second.0), second.1)).0,
            19 => r.padded(operand).load(),
            20 => r.clipped().atomic(Atomic::CompareAndSwap(x), operand),
            21 => b.fold(r.tiles(axis, self.number()), (x, r), |_, (_, r)| (self.call(), r)).0,
            22 => b.if_else(x, || self.call(), || y),
            23 => b.while_loop(vec![x], |_| y, |_| vec![self.call()])[0],
            24 => b.inline((x, r), &[layout, Layout::Uniform], &[(layout, &shape)], |_| self.call()),
            25 => x.pin(layout),
            26 => x.shuffle(Shuffle::Up, operand).redux_masked(how, y),
            27 => b.ptx("mov.b32 $0, $2;\0", "=r,=r,r,l", (x, r), [element; 2])[1],
            28 => b.alloc(element, &shape).stride(axis),
            _ => {
                r.padded(operand).copy_to(b.alloc(r.element(), &r.shape()));
                b.print("{}", x);
                b.assert(y, "\"");
                r.extent(axis)
            }
        };
        self.values.push(value);
        value
    }
}

#[test]
fn no_sequence_of_calls_panics() {
    let (context, mut finished) = (Context::new(), 0);
    for seed in 0..480 {
        let b = Builder::new("k", [Semantics::Lane, Semantics::Warpgroup][seed as usize % 2]);
        let refs =
            vec![b.array(Element::F32, &[64, 128]), b.array(Element::I32, &[128]), b.array(Element::I8, &[DYNAMIC])];
        let values =
            vec![refs[0].view([slice(0, 1, 2)]).load(), refs[1].load(), b.scalar(Element::I1), b.grid_dim(Axis::Z)];
        let mut caller = Caller { b: &b, random: Rng::with_seed(seed), values, refs };
        for _ in 0..1 << (seed / 2 % 3 * 2) {
            caller.call();
        }
        match b.finish() {
            Ok(source) => {
                let checked = Module::parse(&context, &source).and_then(|mut module| module.edit(verify));
                assert_eq!(checked, Ok(()), "seed {seed}");
                finished += 1;
            }
            Err(mistakes) => {
                assert!(mistakes.0.iter().all(|said| said.location.file == file!()), "seed {seed}: {mistakes}")
            }
        }
    }
    assert!(finished >= 10, "only {finished} kernels were valid");
}
