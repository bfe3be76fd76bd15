//! Probes of what moves data to and from shared memory. All memory starts random, and all of it is the output.

use mgpu_sim::{TensorDim, TensorElement, TensorMap};

use super::numbers::{Kind, Random, operands};
use super::probe::{Probe, expand};

/// The buffer holds an image of shared memory for each of two blocks, and then the tensor.
const IMAGE: usize = 4096;
const TENSOR: usize = 2 * IMAGE;
const BYTES: usize = TENSOR + 16384;

const CLUSTER_SYNC: &str = "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;";
const TO_SHARED: &str = "shared::cluster.global.mbarrier::complete_tx::bytes";

/// `action` finds the tensor at `%d1`, an mbarrier at `%r7`, and `%p7` set in thread 0.
fn probe(name: String, action: &str) -> Probe {
    let each_piece = |step: &dyn Fn(usize) -> String| (0..IMAGE).step_by(2048).map(step).collect::<String>();
    let piece = "{%r0, %r1, %r2, %r3}";
    let fill = each_piece(&|at| format!("ld.global.v4.b32 {piece}, [%d7+{at}]; st.shared.v4.b32 [%r6+{at}], {piece};"));
    let dump = each_piece(&|at| format!("ld.shared.v4.b32 {piece}, [%r6+{at}]; st.global.v4.b32 [%d7+{at}], {piece};"));
    let body = format!(
        "mad.wide.u32 %d7, %b, {IMAGE}, %g; mad.wide.u32 %d7, %t, 16, %d7; mad.lo.u32 %r6, %t, 16, %s; {fill}
        add.u64 %d1, %g, {TENSOR}; add.u32 %r7, %s, {IMAGE}; setp.eq.u32 %p7, %t, 0;
        @%p7 mbarrier.init.shared.b64 [%r7], 1; fence.proxy.async; {CLUSTER_SYNC}
        {action}
        {CLUSTER_SYNC} {dump}"
    );
    let buffer = Random::for_probe(&name).bytes(BYTES);
    Probe::new(name, body, buffer, BYTES)
}

fn load(bytes: usize, copy: &str) -> String {
    let wait = crate::kernel::wait("%r7", "0");
    format!("@%p7 mbarrier.arrive.expect_tx.shared.b64 _, [%r7], {bytes}; {copy}; {wait}")
}

fn store(copy: &str) -> String {
    format!("@%p7 {copy}; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;")
}

pub fn probes() -> impl Iterator<Item = Probe> {
    [matrices(), runs(), boxes(), reductions()].into_iter().flatten()
}

fn matrices() -> Vec<Probe> {
    let moves = expand("{ld,st}matrix.sync.aligned.m8n8.x{1,2,4}{,.trans}.shared.b16").into_iter().map(|name| {
        let count = [1, 2, 4].into_iter().find(|count| name.contains(&format!(".x{count}"))).unwrap();
        let (registers, all) = (["%r0", "%r1", "%r2", "%r3"][..count].join(", "), "{%r0, %r1, %r2, %r3}");
        let operands =
            if name.starts_with("ld") { format!("{{{registers}}}, [%r4]") } else { format!("[%r4], {{{registers}}}") };
        let action = format!(
            "mul.lo.u32 %r4, %t, 37; and.b32 %r4, %r4, 255; mad.lo.u32 %r4, %r4, 16, %s; mad.wide.u32 %d1, %t, 16, %d1;
            ld.global.v4.b32 {all}, [%d1]; {name} {operands}; st.global.v4.b32 [%d1], {all};"
        );
        probe(name, &action)
    });
    moves.collect()
}

fn runs() -> Vec<Probe> {
    let small = [("ca", 4), ("ca", 8), ("ca", 16), ("cg", 16)].map(|(cache, bytes)| {
        let action = format!(
            "mad.wide.u32 %d1, %t, 32, %d1; rem.u32 %r4, %t, {};
            cp.async.{cache}.shared.global [%r6], [%d1], {bytes}, %r4; cp.async.wait_all;",
            bytes + 1
        );
        probe(format!("cp.async.{cache} of up to {bytes} bytes"), &action)
    });
    let first = "setp.eq.and.u32 %p6, %b, 0, %p7; mov.b16 %h0, 3; @%p6";
    let multicast = format!("{first} cp.async.bulk.{TO_SHARED}.multicast::cluster [%s+32], [%d1+48], 1040, [%r7], %h0");
    let peer = "xor.b32 %r4, %b, 1; mapa.shared::cluster.u32 %r5, %r7, %r4; mapa.shared::cluster.u32 %r4, %s, %r4;";
    let exchange = format!(
        "{peer} @%p7 cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%r4+2048], [%s+16], 528, [%r5]"
    );
    let remote = format!(
        "{peer} mad.lo.u32 %r4, %t, 4, %r4; ld.shared::cluster.b32 %r0, [%r4]; st.shared::cluster.b32 [%r4+1024], %r0;"
    );
    let pairs =
        [("multicast", load(1040, &multicast)), ("copy to a peer", load(528, &exchange)), ("access to a peer", remote)];
    let mut probes = vec![
        probe(
            "bulk load".into(),
            &load(1040, &format!("@%p7 cp.async.bulk.{TO_SHARED} [%s+32], [%d1+48], 1040, [%r7]")),
        ),
        probe("bulk store".into(), &store("cp.async.bulk.global.shared::cta.bulk_group [%d1+48], [%s+32], 1040")),
    ];
    probes.extend(small);
    probes.extend(pairs.map(|(name, action)| Probe { blocks: 2, cluster: 2, ..probe(name.into(), &action) }));
    probes
}

/// Boxes inside the tensor, across each of its ends and outside it. No row of the tensor ends on a multiple of 16 bytes.
fn boxes() -> Vec<Probe> {
    use TensorElement::{F32, U8, U16, U64};
    let outer: [&[(u64, u32)]; 4] = [&[], &[(21, 16)], &[(5, 4), (4, 3)], &[(3, 2), (2, 2), (3, 3), (2, 2)]];
    let mut probes = Vec::new();
    for (element, size) in [(U8, 1), (U16, 2), (F32, 4), (U64, 8)] {
        for (swizzle_bytes, outer) in
            [0, 32, 64, 128].into_iter().flat_map(|swizzle| outer.map(|outer| (swizzle, outer)))
        {
            let row = if swizzle_bytes == 0 { 48 } else { swizzle_bytes };
            let mut dims = vec![TensorDim { extent: 200 / size, stride_bytes: size, box_extent: row / size as u32 }];
            let mut stride_bytes = 224;
            for &(extent, box_extent) in outer {
                dims.push(TensorDim { extent, stride_bytes, box_extent });
                stride_bytes *= extent;
            }
            let (rank, bytes) = (dims.len(), outer.iter().fold(row, |bytes, dim| bytes * dim.1) as usize);
            let map = TensorMap { address: TENSOR as u64 + 16, element, dims, swizzle_bytes };
            for (first, others) in [(16, 0), (176, 1), (-16, -1), (208, 0)] {
                let start = |axis: usize| match (axis, others) {
                    (0, _) => first / size as i64,
                    (_, 1) => outer[axis - 1].0 as i64 - 2,
                    _ => others,
                };
                let start = (0..rank).map(|axis| start(axis).to_string()).collect::<Vec<_>>().join(", ");
                let (copy, place) = (format!("cp.async.bulk.tensor.{rank}d"), format!("[%map, {{{start}}}]"));
                let mut add = |verb: &str, action: String| {
                    let name = format!("tensor {verb} of {element:?} at [{start}], swizzle {swizzle_bytes}");
                    probes.push(Probe { map: Some(map.clone()), ..probe(name, &action) });
                };
                add("load", load(bytes, &format!("@%p7 {copy}.{TO_SHARED} [%s+1024], {place}, [%r7]")));
                if first >= 0 {
                    add("store", store(&format!("{copy}.global.shared::cta.bulk_group {place}, [%s+1024]")));
                }
            }
        }
    }
    probes
}

fn reductions() -> Vec<Probe> {
    use TensorElement::{BF16, F16, F32, F64, S32, S64, U32, U64};
    let types = [
        ("u32", U32),
        ("s32", S32),
        ("u64", U64),
        ("s64", S64),
        ("f16", F16),
        ("bf16", BF16),
        ("f32", F32),
        ("f64", F64),
    ];
    let forms =
        ["add.{u32,s32,u64,f16,bf16,f32,f64}", "{min,max}.{u32,s32,u64,s64,f16,bf16}", "{inc,dec,and,or,xor}.u32"];
    let mut probes = Vec::new();
    for form in forms.into_iter().flat_map(expand) {
        let (op, ty) = form.split_once('.').unwrap();
        let (kind, element) = (Kind::named(ty).unwrap(), types.iter().find(|(name, _)| *name == ty).unwrap().1);
        let size = kind.bytes();
        let suffix = match (op, size) {
            ("and" | "or" | "xor", _) => format!("{op}.b32"),
            ("add", 2) => format!("add.noftz.{ty}"),
            _ => form.clone(),
        };
        let to_global = "global.shared::cta.bulk_group";
        let run = store(&format!("cp.reduce.async.bulk.{to_global}.{suffix} [%d1], [%s], {IMAGE}"));
        let tile =
            store(&format!("cp.reduce.async.bulk.tensor.2d.global.shared::cta.{op}.bulk_group [%map, {{0, 0}}], [%s]"));
        let dims = vec![
            TensorDim { extent: 250 / size as u64, stride_bytes: size as u64, box_extent: 256 / size as u32 },
            TensorDim { extent: 16, stride_bytes: 256, box_extent: 16 },
        ];
        let map = TensorMap { address: TENSOR as u64, element, dims, swizzle_bytes: 0 };
        for (what, action, map) in [("bulk", run, None), ("tensor", tile, Some(map))] {
            let mut probe = Probe { map, ..probe(format!("{what} reduction {form}"), &action) };
            for (at, pair) in operands(&[kind; 2], IMAGE / size, &mut Random::for_probe(&form)).iter().enumerate() {
                for (start, value) in [TENSOR, 0].into_iter().zip(pair) {
                    probe.buffer[start + at * size..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
                }
            }
            probes.push(probe);
        }
    }
    probes
}
