//! `ldmatrix`, `stmatrix` and single multiplications.

use half::{bf16, f16};
use mgpu_sim::FindingKind::{Asynchronous, Deadlock, Race};

use crate::kernel::Kernel;

#[test]
fn matrices_move_by_rows_or_by_columns() {
    let halves: Vec<u8> = (0..2048).flat_map(u16::to_le_bytes).collect();
    let kernel = |moves: &str| {
        let body = format!(
            "mad.wide.u32 g, t, 16, g; mad.lo.u32 sh, t, 16, s; ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [g];
            {moves} st.global.v4.b32 [g], {{%r0, %r1, %r2, %r3}};"
        );
        let body = body.replace("ALL", "{%r0, %r1, %r2, %r3}").replace("_x", "matrix.sync.aligned.m8n8.shared.b16.x");
        Kernel::new(32, &body).input(halves.clone()).words()
    };
    let pair = |low: u32, high: u32| high << 16 | low;
    let rows = "st.shared.v4.b32 [sh], ALL; bar.warp.sync -1;";
    assert_eq!(kernel(&format!("{rows} ld_x4 ALL, [sh];"))[24..28], [12, 76, 140, 204].map(|at| pair(at, at + 1)));
    assert_eq!(kernel(&format!("{rows} ld_x2.trans {{%r0, %r1}}, [sh];"))[24..26], [pair(33, 41), pair(97, 105)]);
    assert_eq!(kernel("st_x1 [sh], {%r0}; bar.warp.sync -1; ld.shared.b32 %r0, [s+24];")[0], pair(48, 49));
    assert_eq!(kernel("st_x4.trans [sh], ALL; bar.warp.sync -1; ld_x4.trans ALL, [sh];"), kernel(""));
}

fn a(row: usize, k: usize) -> i32 {
    ((row * 5 + k * 3 + row * k / 7) % 7) as i32
}

fn b(column: usize, k: usize) -> i32 {
    ((column * 3 + k * 2 + column * k / 5) % 9) as i32 - 4
}

fn encode(ty: &str, value: i32) -> Vec<u8> {
    let half = f16::from_f32(value as f32);
    match ty {
        "f16" => half.to_le_bytes().into(),
        "bf16" => bf16::from_f32(value as f32).to_le_bytes().into(),
        // The low bits must be cut off, and not rounded.
        "tf32" => ((value as f32).to_bits() | 0x1fff).to_le_bytes().into(),
        "e5m2" => vec![half.to_le_bytes()[1]],
        "e4m3" => {
            vec![[0, 0x38, 0x40, 0x44, 0x48, 0x4a, 0x4c][value.unsigned_abs() as usize] | u8::from(value < 0) << 7]
        }
        _ => vec![value as u8],
    }
}

/// A layout in the manual's notation: the modes along M or N and along K, each an extent and a stride in elements.
struct Layout {
    modes: [Vec<(usize, usize)>; 2],
    width: usize,
    descriptor: u64,
}

impl Layout {
    fn canonical(size: usize, width: usize, transposed: bool) -> Self {
        let (t, w) = (16 / size, width / 16);
        let (lbo, sbo) = if transposed && w > 1 { (2048, 1024) } else { (512, 1024) };
        let modes = match (transposed, w) {
            (false, 1) => [vec![(8, t), (32, sbo / size)], vec![(t, 1), (2, lbo / size)]],
            (false, _) => [vec![(8, w * t), (32, sbo / size)], vec![(t, 1), (2, t)]],
            (true, 1) => [vec![(t, 1), (32, sbo / size)], vec![(8, t), (2, lbo / size)]],
            (true, _) => [vec![(t, 1), (w, t), (32, lbo / size)], vec![(8, w * t), (2, sbo / size)]],
        };
        let mode = [0, 3, 2, 1][w.ilog2() as usize];
        Self { modes, width, descriptor: (lbo as u64 / 16) << 16 | (sbo as u64 / 16) << 32 | mode << 62 }
    }

    fn offset(&self, size: usize, place: [usize; 2]) -> usize {
        let along = |axis: usize| {
            let step = |(rest, sum), &(extent, stride): &(usize, usize)| (rest / extent, sum + rest % extent * stride);
            self.modes[axis].iter().fold((place[axis], 0), step).1
        };
        let offset = (along(0) + along(1)) * size;
        offset ^ (offset / 128 % (self.width / 16) * 16)
    }
}

const B_START: usize = 8192;
const IMAGE_BYTES: usize = B_START + 32768;

/// Multiplies twice, the second time into the first's result, and compares with the definition.
fn multiply(columns: usize, [sum, a_type, b_type]: [&str; 3], width: usize, transposed: bool, in_registers: bool) {
    let size = encode(a_type, 0).len();
    let (depth, layout) = (32 / size, Layout::canonical(size, width, transposed));
    let mut input = vec![0; IMAGE_BYTES + 2048 + 65536];
    for k in 0..depth {
        for row in 0..64 {
            let (lane, byte) = (row / 16 * 32 + row % 8 * 4 + k * size % 16 / 4, k * size % 4);
            let in_fragment = IMAGE_BYTES + 16 * lane + 4 * (k * size / 16 * 2 + row / 8 % 2) + byte;
            let at = if in_registers { in_fragment } else { layout.offset(size, [row, k]) };
            input[at..][..size].copy_from_slice(&encode(a_type, a(row, k)));
        }
        for column in 0..columns {
            input[B_START + layout.offset(size, [column, k])..][..size].copy_from_slice(&encode(b_type, b(column, k)));
        }
    }
    let count = if sum == "f16" { columns / 4 } else { columns / 2 };
    let accumulator = (0..count).map(|n| format!("%a{n}")).collect::<Vec<_>>().join(", ");
    let stores: String =
        (0..count).map(|n| format!("st.global.b32 [gt+{}], %a{n};", IMAGE_BYTES + 2048 + 512 * n)).collect();
    let (factor, transposes) = if in_registers { ("{%r0, %r1, %r2, %r3}", 1) } else { ("%d0", 2) };
    let transposes = format!(", {}", u8::from(transposed)).repeat(if size == 2 { transposes } else { 0 });
    let (signs, sign) = if sum == "s32" { ("", 2) } else { (", -1, 1", -2) };
    let [first, second] = [0, 1].map(|keeps| {
        format!("wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.{sum}.{a_type}.{b_type} {{{accumulator}}}, {factor}, %d1, {keeps}{signs}{transposes};")
    });
    let body = format!(
        ".reg .b32 %a<{count}>; mad.wide.u32 %d2, t, 16, g; ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d2+{IMAGE_BYTES}];
        add.u32 bar, s, {IMAGE_BYTES}; {} @%p7 mbarrier.arrive.expect_tx.shared.b64 _, [bar], {IMAGE_BYTES};
        @%p7 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [s], [g], {IMAGE_BYTES}, [bar]; {}
        shr.u32 s, s, 4; cvt.u64.u32 %d0, s; or.b64 %d0, %d0, {:#x}; add.u64 %d1, %d0, {};
        wgmma.fence.sync.aligned; {first} {second} wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {stores}",
        crate::kernel::init(1),
        crate::kernel::wait("bar", "0"),
        layout.descriptor,
        B_START / 16,
    );
    let words = Kernel::new(128, &body).shared_bytes(IMAGE_BYTES as u32 + 8).input(input).words();
    for (row, column) in (0..64).flat_map(|row| (0..columns).map(move |column| (row, column))) {
        let (lane, element) =
            (row / 16 * 32 + row % 8 * 4 + column % 8 / 2, column / 8 * 4 + row / 8 % 2 * 2 + column % 2);
        let word = |register: usize| words[(IMAGE_BYTES + 2048) / 4 + 128 * register + lane];
        let found = match sum {
            "f16" => f16::from_bits((word(element / 2) >> (element % 2 * 16)) as u16).to_f32(),
            "f32" => f32::from_bits(word(element)),
            _ => word(element) as i32 as f32,
        };
        let expected = sign * (0..depth).map(|k| a(row, k) * b(column, k)).sum::<i32>();
        assert_eq!(found, expected as f32, "at {row}, {column} of {first} with a width of {width}");
    }
}

#[test]
fn each_canonical_layout_is_read() {
    for width in [16, 32, 64, 128] {
        multiply(256, ["f32", "bf16", "bf16"], width, false, false);
        multiply(136, ["f32", "f16", "f16"], width, true, false);
    }
}

#[test]
fn each_type_is_multiplied_from_either_place() {
    let wide = [["f16", "f16", "f16"], ["f32", "tf32", "tf32"]];
    for types in wide.into_iter().chain([["f32", "e4m3", "e5m2"], ["f16", "e5m2", "e4m3"], ["s32", "u8", "s8"]]) {
        multiply(24, types, 64, false, false);
        multiply(48, types, 16, false, true);
    }
}

/// Multiplies ones. `steps` has letters for a write of the ones, a proxy fence, a barrier, a `wgmma.fence`, a
/// multiplication and its commit, a wait, and other uses of the accumulator and of A's registers.
fn ones(steps: &str) -> Kernel {
    let step = |letter| {
        match letter {
        'w' => "st.shared.b32 [sh], 0x3f803f80;",
        'o' => "st.shared.b32 [sh], 0;",
        'p' => "fence.proxy.async;",
        'b' => "bar.sync 0;",
        'f' => "wgmma.fence.sync.aligned;",
        'm' => "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%r0, %r1, %r2, %r3}, {%r4, %r4, %r4, %r4}, %d0, 1, 1, 1, 0;
            wgmma.commit_group.sync.aligned;",
        '0' => "wgmma.wait_group.sync.aligned 0;",
        '1' => "wgmma.wait_group.sync.aligned 1;",
        'c' => "mov.b32 %r5, %r0; mov.b32 %r0, %r5;",
        'd' => "add.f32 %r0, %r0, %r0;",
        'a' => "xor.b32 %r4, %r4, 0x80008000;",
        _ => "setp.ge.u32 %p0, t, 96; @%p0 ret;",
    }
    };
    let steps: String = steps.chars().map(step).collect();
    let start =
        "mov.b32 %r0, 0; mov.b32 %r4, 0x3f803f80; shr.u32 %r5, s, 4; cvt.u64.u32 %d0, %r5; or.b64 %d0, %d0, 0x80000;";
    Kernel::new(128, &format!("{start} {steps} st.global.b32 [gt], %r0;"))
}

#[test]
fn a_multiplication_holds_its_registers_until_its_wait() {
    for (steps, sum) in [("wpbfm0", 16.0), ("wpbfcmcmc0", 32.0), ("wpbfm0dafm0", 16.0_f32)] {
        assert_eq!(ones(steps).words()[0], sum.to_bits());
    }
    for steps in ["wpbfm", "wpbfmc", "wpbfmm1", "wpbfmd0", "wpbfma0"] {
        ones(steps).says(Race, "still holds");
    }
    ones("wpbfm0dcm0").says(Race, "put a `wgmma.fence`");
    ones("wpbm0").says(Asynchronous, "needs a `wgmma.fence`");
    ones("wpbxfm0").says(Deadlock, "at `wgmma.mma_async`, for warps 3");
}

#[test]
fn a_multiplication_holds_shared_memory_until_its_wait() {
    assert_eq!(ones("wbpfm0bo").words()[0], 16.0_f32.to_bits());
    assert!(f32::from_bits(ones("fm0").words()[0]).is_nan());
    ones("wbfm0").says(Race, "no `fence.proxy.async`");
    ones("wpfm0").finding(Race);
    // A wait ends only its own warp's part of the multiplication.
    for steps in ["wpbfmbo0", "wpbfm0o", "wpbfmb0o"] {
        ones(steps).says(Race, "a `wgmma`'s read");
    }
}
