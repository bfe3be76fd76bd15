//! A stress kernel for each of the PTX manual's rules on ordering, run with and without what the rule asks for.
//!
//! As compiled, a kernel must be right on both devices. Without, the simulator must report it. A GPU need not show the
//! race, so there the test only prints how many blocks went wrong: run it with `--nocapture`.

pub mod across_blocks;
pub mod atomics;
pub mod global;
pub mod shared;

use mgpu::artifact::{Artifact, CompiledKernel};
use mgpu::builder::{Element::*, *};
use mgpu::{Arg, Array, Device, Error, FindingKind, Gpu, Grid, Kernel, Module, Scalar, Stream};
use regex_lite::Regex;

use crate::harness::{DEVICE, array, finish, ok, options, values, zeros};

const TILE: [i64; 2] = [128, 64];
const TILES: i64 = 64;

/// What a stress kernel works with. In trip `t`, all data should equal [`Stress::stamp`] of `t`.
#[derive(Clone, Copy)]
struct Stress<'b> {
    b: &'b Builder,
    /// Tile `i` holds only the value `i`.
    tiles: Ref<'b>,
    /// The same, as 64 x 256 bytes.
    bytes: Ref<'b>,
    /// A tile of global memory for each block, and a semaphore.
    scratch: Ref<'b>,
    semaphores: Ref<'b>,
    wrong: Ref<'b>,
    trips: Value<'b>,
    /// How many launches came before this one.
    launch: Value<'b>,
}

impl<'b> Stress<'b> {
    fn stamp(self, trip: Value<'b>) -> Value<'b> {
        ((trip + 1).unsigned() % TILES).cast(I32)
    }

    fn tile(self, trip: Value<'b>) -> Ref<'b> {
        self.tiles.view([at(self.stamp(trip))])
    }

    fn own_scratch(self) -> Ref<'b> {
        self.scratch.view([at(self.b.block_id(Axis::X))])
    }

    fn buffer(self) -> Ref<'b> {
        self.b.alloc_with(I32, &TILE, Placement::default().tiled(Tiling::RowMajor))
    }

    /// The even columns. Each lane takes a row, so a warp's accesses meet in one bank, or in 32 cache lines.
    fn slow_load(self, tile: Ref<'b>) -> Value<'b> {
        let b = self.b;
        b.inline(tile, &[Layout::Uniform], &[(Layout::Strided(1), &[128 * 32])], |tile| own_row(b, tile).load())
    }

    fn slow_store(self, tile: Ref<'b>, value: Value<'b>) {
        let b = self.b;
        b.inline((tile, value), &[Layout::Uniform; 2], &[], |(tile, value)| own_row(b, tile).store(value));
    }

    /// Holds back one warp, another in each trip.
    fn delay_a_warp(self, trip: Value<'b>) {
        let b = self.b;
        b.inline(trip, &[Layout::Uniform], &[], |trip| {
            b.when((b.thread_id() / 32 % 4).eq(trip % 4), || {
                let [] = b.ptx("nanosleep.u32 2000;", "", (), []);
            });
        });
    }

    /// Runs the trips. Each gives what it has read, of this shape, and any other value than the stamp marks the block.
    fn check_trips(self, shape: &[i64], trip: impl FnOnce(Value<'b>) -> Value<'b>) {
        let (b, none) = (self.b, self.b.full(I32, shape, 0));
        let wrong = b.fold(steps(0, self.trips, 1), none, |t, wrong| wrong | (trip(t) ^ self.stamp(t)));
        let any = wrong.reshape(&[shape.iter().product()]).ne(0).cast(I32).sum(0);
        self.wrong.view([at(b.block_id(Axis::X))]).store(any);
    }

    fn check_slow_loads(self, trip: impl FnOnce(Value<'b>) -> Value<'b>) {
        self.check_trips(&[128 * 32], trip);
    }

    fn check_even_columns(self, trip: impl FnOnce(Value<'b>) -> Ref<'b>) {
        self.check_trips(&[128, 32], |t| even_columns(trip(t)).load());
    }
}

fn own_row<'b>(b: &'b Builder, tile: Ref<'b>) -> Ref<'b> {
    even_columns(tile).view([at(b.thread_id() % 128)])
}

fn even_columns(tile: Ref<'_>) -> Ref<'_> {
    tile.view([all(), slice(0, 2, 32)])
}

/// A name, a regular expression for PTX, and what takes its place.
type Omission = (&'static str, &'static str, &'static str);

const SHARED_FENCE: Omission = ("the proxy fence", r"fence\.proxy\.async\.shared::\w+;", "");
const GLOBAL_FENCE: Omission = ("the global proxy fence", r"fence\.proxy\.async\.global;", "");
const ALL_FENCES: Omission = ("all proxy fences", r"fence\.proxy\.async[\w.:]*;", "");
const WAIT_FOR_WRITES: Omission = ("the wait for the writes", r"wait_group 0;", "wait_group.read 0;");

struct Rule {
    kernel: Kernel,
    launches: i32,
}

impl Rule {
    fn new(write: impl FnOnce(Stress<'_>)) -> Self {
        Self::with(|builder| builder, write)
    }

    fn with(shape: impl FnOnce(Builder) -> Builder, write: impl FnOnce(Stress<'_>)) -> Self {
        let b = shape(Builder::new("stress", Semantics::Warpgroup));
        let [tiles, scratch] = [TILES, DYNAMIC].map(|count| b.array(I32, &[count, TILE[0], TILE[1]]));
        let [semaphores, wrong] = [(); 2].map(|()| b.array(I32, &[DYNAMIC]));
        let bytes = b.array(I8, &[TILES, 64, 256]);
        write(Stress {
            b: &b,
            tiles,
            bytes,
            scratch,
            semaphores,
            wrong,
            trips: b.scalar(Index),
            launch: b.scalar(I32),
        });
        Self { kernel: finish(b), launches: 1 }
    }

    /// The kernel is right, and is not with any one of the omissions.
    fn needs(&self, omissions: &[Omission]) {
        assert_eq!(ok(self.wrong_blocks()), 0);
        for &(name, pattern, replacement) in omissions {
            Self { kernel: self.rewritten(pattern, replacement), ..*self }.lacks(name);
        }
    }

    fn lacks(&self, name: &str) {
        match self.wrong_blocks() {
            Ok(count) if *DEVICE == Device::Gpu => println!("  without {name}: {count} of {} blocks wrong", size().0),
            Err(Error::Finding(finding)) => assert_eq!(finding.kind, FindingKind::Race, "without {name}: {finding}"),
            other => panic!("without {name}, expected a race, found {other:?}"),
        }
    }

    fn rewritten(&self, pattern: &str, replacement: &str) -> Kernel {
        let args: Vec<_> = arrays().iter().map(Into::into).chain(scalars(0).map(Into::into)).collect();
        let mut variant = ok(self.kernel.prepare(Device::Sim, &args)).specialization().variant().clone();
        let ptx = ok(Regex::new(pattern)).replace_all(&variant.ptx, replacement).into_owned();
        assert!(ptx != variant.ptx, "the PTX has no `{pattern}`");
        variant.ptx = ptx;
        let mut signature = self.kernel.signature().clone();
        signature.required = variant.facts.clone();
        let artifact = ok(Artifact::new(vec![CompiledKernel::new(signature, vec![variant])]));
        ok(ok(Module::load("rewritten", artifact.to_bytes(), &options())).only_kernel())
    }

    fn wrong_blocks(&self) -> Result<usize, Error> {
        let (arrays, grid) = (arrays(), [size().0 as u64]);
        let wrong = if *DEVICE == Device::Gpu {
            self.launch_back_to_back(&arrays, Grid::new(&grid)?)?
        } else {
            let args: Vec<_> = arrays.iter().map(Into::into).chain(scalars(0).map(Into::into)).collect();
            self.kernel.run(Device::Sim, &grid, &args)?;
            values(&arrays[3])
        };
        Ok(wrong.into_iter().filter(|&bits| bits != 0).count())
    }

    #[expect(unsafe_code, reason = "a driver call")]
    fn launch_back_to_back(&self, arrays: &[Array; 5], grid: Grid) -> Result<Vec<i32>, Error> {
        let gpu = Gpu::open(0)?;
        let buffers = arrays.each_ref().map(|array| ok(gpu.upload(&ok(array.to_bytes()))));
        for launch in 0..self.launches {
            let placed = arrays.iter().zip(&buffers).map(|(array, buffer)| {
                let mut arg = array.as_arg();
                arg.address = buffer.address();
                Arg::Array(arg)
            });
            let args: Vec<_> = placed.chain(scalars(launch).map(Arg::Scalar)).collect();
            // SAFETY: each array is as large as its buffer, which outlives the wait below.
            unsafe { self.kernel.launch(gpu, Stream::DEFAULT, grid, &args) }?;
        }
        gpu.wait(Stream::DEFAULT)?;
        let mut wrong = vec![0; size().0 as usize];
        buffers[3].read(bytemuck::cast_slice_mut(&mut wrong))?;
        Ok(wrong)
    }
}

/// The blocks and the trips. An H100 holds four blocks on each multiprocessor.
fn size() -> (i64, i64) {
    if *DEVICE == Device::Gpu { (528, 500) } else { (2, 3) }
}

/// A block that never gives its verdict counts as wrong.
fn arrays() -> [Array; 5] {
    let ([rows, columns], blocks) = (TILE, size().0);
    let tiles = array(&[TILES, rows, columns], |i| (i / (rows * columns)) as i32);
    let bytes = array(&[TILES, 64, 256], |i| (i / (64 * 256)) as i8);
    [tiles, zeros(I32, &[blocks, rows, columns]), zeros(I32, &[blocks]), array(&[blocks], |_| -1), bytes]
}

fn scalars(launch: i32) -> [Scalar; 2] {
    [Scalar::index(size().1), launch.into()]
}
