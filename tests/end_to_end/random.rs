//! Random numbers, against Philox in plain Rust.

use mgpu::builder::{Element::*, Semantics::*, *};

use crate::harness::{build, finish, ok, run, values, zeros};

tests![
    the_oracle_gives_the_published_answers,
    a_kernel_gives_the_published_answer,
    bits_depend_on_the_position_alone,
    rows_as_subsequences,
    uniform_floats_are_the_highest_bits,
    normal_floats_are_their_quantiles,
];

pub const SEED: i64 = 0x299f_31d0_a409_3822;

fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let (p, q) = (0xD251_1F53 * u64::from(counter[0]), 0xCD9E_8D57 * u64::from(counter[2]));
        counter = [(q >> 32) as u32 ^ counter[1] ^ key[0], q as u32, (p >> 32) as u32 ^ counter[3] ^ key[1], p as u32];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    counter
}

pub fn bits(subsequence: i64, position: i64) -> u32 {
    let halves = |number: u64| [number as u32, (number >> 32) as u32];
    let [low, high] = [position as u64 / 4, subsequence as u64].map(halves);
    philox([low[0], low[1], high[0], high[1]], halves(SEED as u64))[position as usize % 4]
}

/// The known answers that come with Random123.
fn the_oracle_gives_the_published_answers() {
    assert_eq!(philox([0; 4], [0; 2]), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
    assert_eq!(philox([!0; 4], [!0; 2]), [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]);
    assert_eq!(
        philox([0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344], [0xa4093822, 0x299f31d0]),
        [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]
    );
}

/// The only one whose counter a position can reach, as that has 62 bits in its lower half.
fn a_kernel_gives_the_published_answer() {
    let kernel = build(Warpgroup, |b| b.array(I32, &[4]).store(b.random_bits(0, 0, b.iota(I32, &[4], 0))));
    let y = zeros(I32, &[4]);
    run(&kernel, &[1], args![&y]);
    assert_eq!(values::<i32>(&y), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8].map(u32::cast_signed));
}

fn bits_depend_on_the_position_alone() {
    // The first two cross into the upper word of the counter, and round the end of 64 bits.
    let starts = [(1 << 34) - 64, -8, 3];
    let tiles = [
        (Lane, 1, 6, 1),
        (Warpgroup, 1, 1001, 1),
        (Warpgroup, 1, 256, 1),
        (Block, 2, 1024, 1),
        (Block, 1, 512, 3),
        (Block, 4, 70001, 1),
    ];
    for (start, (semantics, warpgroups, length, step)) in starts.into_iter().flat_map(|it| tiles.map(|tile| (it, tile)))
    {
        let mut b = Builder::new("bits", semantics);
        if semantics == Block {
            b = b.with_plan(ok(Plan::default().with(Choice::Warpgroups, warpgroups)));
        }
        let positions = b.iota(I64, &[length], 0);
        let positions = if step == 1 { positions } else { positions * step } + start;
        let random = b.random_bits(b.scalar(I64), -5, positions);
        b.array(I32, &[length]).store(random);
        let y = zeros(I32, &[length]);
        run(&finish(b), &[1], args![SEED, &y]);
        let expected = Vec::from_iter((0..length).map(|i| bits(-5, start + i * step) as i32));
        assert_eq!(values::<i32>(&y), expected, "{length} from {start} in {semantics:?}");
    }
}

fn rows_as_subsequences() {
    // The tensor cores' layout has runs of two.
    for (shape, layout) in [([5, 131], None), ([64, 16], Some(Layout::Wgmma)), ([300, 1], None)] {
        let kernel = build(Warpgroup, |b| {
            let random = b.random_bits(SEED, b.iota(I32, &[shape[0], 1], 0), b.iota(I32, &shape[1..], 0));
            b.array(I32, &shape).store(layout.map_or(random, |layout| random.pin(layout)));
        });
        let y = zeros(I32, &shape);
        run(&kernel, &[1], args![&y]);
        let expected = (0..shape[0]).flat_map(|row| (0..shape[1]).map(move |column| bits(row, column) as i32));
        assert_eq!(values::<i32>(&y), Vec::from_iter(expected));
    }
}

fn uniform_floats_are_the_highest_bits() {
    for (element, digits) in [(BF16, 8), (F16, 11), (F32, 24), (F64, 32)] {
        let kernel = build(Block, |b| {
            b.array(F64, &[512]).store(b.random_uniform(element, SEED, 0, b.iota(I32, &[512], 0)).cast(F64));
        });
        let y = zeros(F64, &[512]);
        run(&kernel, &[1], args![&y]);
        let expected = (0..512).map(|i| f64::from(bits(0, i) >> (32 - digits)) / 2f64.powi(digits));
        assert_eq!(values::<f64>(&y), Vec::from_iter(expected));
    }
}

fn normal_floats_are_their_quantiles() {
    const COUNT: i64 = 1 << 15;
    let kernel = build(Block, |b| {
        let start = b.block_id(Axis::X) * 512;
        let z = b.random_normal(F32, SEED, 0, start + b.iota(Index, &[512], 0)).cast(F64);
        // The chance of a value further out, with the sign of this one.
        let tail = (z.abs() / std::f64::consts::SQRT_2).erfc().copysign(z);
        b.array(F64, &[COUNT]).view([slice(start, 1, 512)]).store(tail);
    });
    let y = zeros(F64, &[COUNT]);
    run(&kernel, &[COUNT as u64 / 512], args![&y]);
    for (i, found) in (0..).zip(values::<f64>(&y)) {
        let x = (f64::from(bits(0, i) as i32 >> 8) + 0.5) / 2f64.powi(23);
        let expected = (1.0 - x.abs()).copysign(x);
        assert!((found / expected - 1.0).abs() < 2e-5, "{found} for {expected} at {i}");
    }
}
