//! PTX, which the simulator parses, decodes and runs for a few steps. It may refuse it or find a mistake in it.

use mgpu_sim::{Launch, Memory, Options, Program, TensorDim, TensorElement, TensorMap};

use crate::findings::Verdict;
use crate::tokens;

const ADDRESS: u64 = 1 << 12;
pub const FAMILIES: tokens::Families = &[
    "pred b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f16 f16x2 bf16 bf16x2 tf32 f32 f64 e4m3x2 e5m2x2",
    "b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64",
    "add sub mul div rem min max and or xor shl shr mad fma bfe bfi prmt selp shf lop3",
    "mov cvt cvta neg abs not popc clz brev bfind rcp sqrt ex2 lg2",
    "ld st atom red",
    "global shared local param const reg",
    "v2 v4 v8 x1 x2 x4",
    "lo hi wide",
    "rn rz rm rp rni rzi approx sat ftz",
    "bfly up down idx",
    "bra call ret exit trap",
    "sync arrive arrive_drop expect_tx test_wait try_wait init inval",
    "+ - * / % & | ^ ~ ! , ; [ ] { } ( ) < >",
];

pub fn oracle(input: &[u8]) -> Verdict {
    Ok(run(&String::from_utf8_lossy(input)).is_some())
}

fn run(ptx: &str) -> Option<()> {
    let program = Program::parse(ptx).ok()?;
    let (entry, rest) = ptx.split_once(".entry")?.1.split_once('(')?;
    let (params, rest) = rest.split_once(')')?;
    let threads = rest.split_once("ntid").and_then(|(_, rest)| tokens::split(rest).get(1)?.parse().ok());

    // Every word is an address within the one region, and a large extent. Only the origin of the grid is zero.
    let maps = params.matches("[128]").count();
    let mut words = vec![ADDRESS; params.matches(".param").count().checked_sub(maps)?];
    words.iter_mut().rev().take(2).for_each(|origin| *origin = 0);
    let dims = [2, 128].map(|stride_bytes| TensorDim { extent: 64, stride_bytes, box_extent: 64 }).into();
    let map = TensorMap { address: ADDRESS, element: TensorElement::U16, dims, swizzle_bytes: 128 };
    let launch = Launch {
        entry: entry.trim(),
        threads: threads.unwrap_or(32),
        shared_bytes: 1 << 15,
        params: &words,
        tensor_maps: &vec![map; maps],
        ..Launch::default()
    };
    let mut bytes = vec![0; 1 << 15];
    let mut memory = Memory::new();
    memory.map(ADDRESS, &mut bytes);
    let options = Options::default().with_step_budget(600);
    let outcome = program.run(&launch, &mut memory, &options).ok()?;
    drop(outcome.finding.map(|finding| finding.to_string()));
    Some(())
}
