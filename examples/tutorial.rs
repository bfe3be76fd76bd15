//! The kernels of `docs/tutorial-rust.md`, each run and checked against plain Rust.
//!
//! `cargo run --example tutorial`

use mgpu::builder::{Element::*, *};
use mgpu::{Array, Device, Error, Kernel, Module, Options};

fn compile(b: Builder) -> Result<Kernel, Error> {
    Module::new(b.finish()?, &Options::default())?.only_kernel()
}

fn add() -> Builder {
    let b = Builder::new("add", Semantics::Block);
    let [x, y, out] = [(); 3].map(|()| b.strided_array(F32, &[DYNAMIC], &[DYNAMIC]));
    let mine = [tile(b.block_tile(Axis::X), 1024)];
    let sum = x.view(mine).padded(0).load() + y.view(mine).padded(0).load();
    out.view(mine).clipped().store(sum);
    b
}

fn run_add() -> Result<(), Error> {
    let numbers: Vec<f32> = (0..3000).map(|i| i as f32).collect();
    let (x, out) = (Array::from_slice(&[3000], &numbers)?, Array::zeros(F32, &[3000])?);
    let kernel = compile(add())?;
    kernel.run(Device::Auto, &[3], &[(&x).into(), (&x).into(), (&out).into()])?;
    assert_eq!(out.to_vec::<f32>()?[2999], 5998.0);

    let reversed = x.view(2999, &[3000], &[-1])?;
    kernel.run(Device::Auto, &[3], &[(&x).into(), (&reversed).into(), (&out).into()])?;
    assert_eq!(out.to_vec::<f32>()?, [2999.0; 3000]);

    let one_block_too_many = kernel.run(Device::Auto, &[4], &[(&x).into(), (&x).into(), (&out).into()]);
    assert!(matches!(one_block_too_many, Err(Error::Fault(_))));
    Ok(())
}

fn softmax() -> Builder {
    let b = Builder::new("softmax", Semantics::Block);
    let [x, out] = [(); 2].map(|()| b.array(F32, &[DYNAMIC, DYNAMIC]));
    let row = at(b.block_id(Axis::X));
    b.assert(x.extent(1).le(768), "a row has more than 768 elements");
    let v = x.view([row, slice(0, 1, 768)]).padded(f32::NEG_INFINITY).load();
    let e = (v - v.reduce_max(0)).exp();
    out.view([row, slice(0, 1, 768)]).clipped().store(e / e.sum(0));
    b
}

fn run_softmax() -> Result<(), Error> {
    let numbers: Vec<f32> = (0..5 * 700).map(|i| (i as f32).sin()).collect();
    let (x, out) = (Array::from_slice(&[5, 700], &numbers)?, Array::zeros(F32, &[5, 700])?);
    compile(softmax())?.run(Device::Auto, &[5], &[(&x).into(), (&out).into()])?;
    for (row, found) in numbers.chunks(700).zip(out.to_vec::<f32>()?.chunks(700)) {
        let total: f32 = row.iter().map(|x| x.exp()).sum();
        assert!(row.iter().zip(found).all(|(x, found)| (x.exp() / total / found - 1.0).abs() < 1e-4));
    }
    Ok(())
}

/// What the matmuls share: `out[rows, columns] = x[rows, :] @ w[columns, :].T`, in steps of 64 along K.
struct Product<'b> {
    x: Ref<'b>,
    w: Ref<'b>,
    out: Ref<'b>,
    count: Value<'b>,
}

impl<'b> Product<'b> {
    fn declare(b: &'b Builder) -> Self {
        let [x, w, out] = [I8, I8, I32].map(|element| b.array(element, &[DYNAMIC, DYNAMIC]));
        let [rows, columns] = [Axis::X, Axis::Y].map(|axis| tile(b.block_tile(axis), 128));
        Self {
            x: x.view([rows]),
            w: w.view([columns]),
            out: out.view([rows, columns]),
            count: x.extent(1).div_ceil(64),
        }
    }

    fn sources(&self, step: Value<'b>) -> [Origin<'b>; 2] {
        [self.x, self.w].map(|factor| factor.view([all(), slice(step * 64, 1, 64)]).padded(0))
    }
}

fn plain_matmul() -> Builder {
    let b = Builder::new("plain_matmul", Semantics::Block);
    let p = Product::declare(&b);
    let sum = b.fold(steps(0, p.count, 1), b.full(I32, &[128, 128], 0), |step, sum| {
        let [x, w] = p.sources(step).map(|source| source.load());
        x.contract("mk,nk->mn", w, sum)
    });
    p.out.clipped().store(sum);
    b
}

fn pinned_matmul() -> Builder {
    let pins = "warpgroups=2, stages=3".parse().expect("a plan");
    plain_matmul().with_plan(pins)
}

fn pipelined_matmul() -> Builder {
    let b = Builder::new("pipelined_matmul", Semantics::Warpgroup);
    let p = Product::declare(&b);
    let stages = Stages::new(4).buffer(I8, &[128, 64]).buffer(I8, &[128, 64]).delay_release();
    let zeros = Accumulator::new(b.full(I32, &[128, 128], 0));
    let sources = |step| p.sources(step);
    let sum = b.pipeline(&stages, p.count, sources, zeros, |_, tiles, sum| {
        let sum = sum.wgmma(tiles[0], tiles[1].transpose(&[1, 0]));
        b.wait_wgmma(1);
        sum
    });
    p.out.clipped().store(sum.wait(0));
    b
}

fn specialized_matmul() -> Builder {
    let b = Builder::new("specialized_matmul", Semantics::Warpgroup).with_threads(3 * 128);
    let p = Product::declare(&b);
    b.specialized_pipeline(
        &Stages::new(4).buffer(I8, &[128, 64]).buffer(I8, &[128, 64]).delay_release(),
        Roles::default(),
        |mut producer| {
            producer.load(p.count, |step| p.sources(step));
            producer
        },
        |mut consumer| {
            let rows = [slice(consumer.number() * 64, 1, 64)];
            let sum = consumer.fold(p.count, Accumulator::new(b.full(I32, &[64, 128], 0)), |_, tiles, sum| {
                let sum = sum.wgmma(tiles[0].view(rows), tiles[1].transpose(&[1, 0]));
                b.wait_wgmma(1);
                sum
            });
            p.out.view(rows).clipped().store(sum.wait(0));
            consumer
        },
    );
    b
}

fn run_matmul(b: Builder) -> Result<(), Error> {
    let (m, n, k) = (150, 70, 400);
    let bytes = |rows: i64, step: i64| (0..rows * k).map(|i| (i * step % 251) as i8).collect::<Vec<_>>();
    let (x, w, out) = (bytes(m, 7), bytes(n, 11), Array::zeros(I32, &[m, n])?);
    let args = [&Array::from_slice(&[m, k], &x)?, &Array::from_slice(&[n, k], &w)?, &out].map(Into::into);
    compile(b)?.run(Device::Auto, &[2, 1], &args)?;

    let dot = |x: &[i8], w: &[i8]| x.iter().zip(w).map(|(&x, &w)| i32::from(x) * i32::from(w)).sum::<i32>();
    let expected = x.chunks(k as usize).flat_map(|x| w.chunks(k as usize).map(move |w| dot(x, w)));
    assert_eq!(out.to_vec::<i32>()?, expected.collect::<Vec<_>>());
    Ok(())
}

fn main() -> Result<(), Error> {
    run_add()?;
    run_softmax()?;
    [plain_matmul(), pinned_matmul(), pipelined_matmul(), specialized_matmul()].into_iter().try_for_each(run_matmul)?;
    println!("all six kernels give the results of plain Rust");
    Ok(())
}
