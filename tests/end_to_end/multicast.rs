//! A multicast needs its target to be free in all its blocks, also where it falls back to a copy in each.

use mgpu::Element::I32;
use mgpu::builder::*;
use mgpu::{Array, Device, Error, FindingKind, Grid, Module, Options, SimOptions, Target};

use crate::harness::{ok, zeros};

tests![a_multicast_waits_for_its_peers];

const TRIPS: i64 = 3;
const TILE: [i64; 2] = [16, 32];

/// When a block says that its buffer is free, and to whom.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Release {
    AfterReading,
    BeforeReading,
    ToItself,
    /// To its neighbour along the other axis.
    Across,
}

/// In clusters of 2x2, the two blocks along `axis` share each tile and add them up.
fn kernel(axis: Axis, release: Release) -> Builder {
    let b = Builder::new("k", Semantics::Warpgroup).with_cluster([2, 2, 1]);
    let (x, y) = (b.strided_array(I32, &[TRIPS * 16, 32], &[DYNAMIC, 1]), b.array(I32, &[4, 16, 32]));
    let (buffer, full, free) = (b.alloc(I32, &TILE), b.barriers(1, 1).at(0), b.barriers(1, 2).at(0));
    let (rank, along) = (b.cluster_rank(), 1 + axis as i64);
    let say_free = || {
        free.arrive();
        match release {
            Release::ToItself => free.arrive(),
            Release::Across => free.arrive_at_peer(rank ^ (3 - along)),
            _ => free.arrive_at_peer(rank ^ along),
        }
    };
    let sum = b.fold(x.tiles(0, 16), b.full(I32, &TILE, 0), |number, sum| {
        x.view([tile(number, 16)]).load_multicast(buffer, full, axis);
        full.wait();
        if release == Release::BeforeReading {
            say_free();
        }
        let sum = sum + buffer.load();
        if release != Release::BeforeReading {
            say_free();
        }
        free.wait();
        sum
    });
    y.view([at(rank)]).store(sum);
    b
}

fn a_multicast_waits_for_its_peers() {
    let releases = [Release::AfterReading, Release::BeforeReading, Release::ToItself, Release::Across];
    for (axis, release) in [Axis::X, Axis::Y].into_iter().flat_map(|axis| releases.map(|release| (axis, release))) {
        let module =
            ok(Module::new(ok(kernel(axis, release).finish()), &Options::default().with_target(Target::Sm90a)));
        let kernel = ok(module.only_kernel());
        // TMA takes only the first pitch.
        for (pitch, seed) in [(32, 0), (33, 0), (33, 1)] {
            let numbers: Vec<_> = (0..TRIPS as i32 * 16 * pitch).collect();
            let x = ok(ok(Array::from_slice(&[numbers.len() as i64], &numbers)).view(0, &[48, 32], &[pitch.into(), 1]));
            let y = zeros(I32, &[4, 16, 32]);
            let args = args![&x, &y];
            let job = ok(kernel.prepare(Device::Sim, args));
            assert_eq!(job.specialization().variant().ptx.contains("multicast::cluster"), pitch == 32);
            let case = format!("{axis:?}, {release:?}, pitch {pitch}, seed {seed}");
            match job.with_sim_options(SimOptions::default().with_seed(seed)).run(ok(Grid::new(&[2, 2]))) {
                Ok(()) if release == Release::AfterReading => {
                    let sums = (0..4 * 512).map(|i| 3 * (i % 512 / 32 * pitch + i % 32) + 48 * pitch);
                    assert_eq!(ok(y.to_vec::<i32>()), Vec::from_iter(sums), "{case}");
                }
                Err(Error::Finding(finding)) if release != Release::AfterReading => match pitch {
                    32 => assert!(matches!(finding.kind, FindingKind::Race | FindingKind::Asynchronous), "{finding}"),
                    _ => assert!(finding.message.contains("this multicast fell back"), "{case}: {finding}"),
                },
                ended => panic!("{case}: {ended:?}"),
            }
        }
    }
}
