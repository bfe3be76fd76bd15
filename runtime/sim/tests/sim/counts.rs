//! Bank conflicts and sectors, for patterns whose cost is known.

use mgpu_sim::{LineCounts, Options};

use crate::kernel::Kernel;

fn counting() -> Options {
    Options::default().with_checks(false).with_step_budget(1 << 20).with_counts(true)
}

/// Of `access`, which finds `%r0` and `%d0` at `stride` times `index` in shared and in global memory.
fn cost(index: &str, stride: u32, access: &str) -> LineCounts {
    let body = format!(
        "{index}; mad.lo.u32 %r0, %r1, {stride}, s; mad.wide.u32 %d0, %r1, {stride}, g; setp.lt.u32 %p0, t, 8;
        .loc 1 9 1
        {access};"
    );
    let outcome = Kernel::new(32, &body).run(&mut [0; 4096], &counting());
    assert_eq!((outcome.finding, outcome.counts.len()), (None, 1));
    outcome.counts[0].clone()
}

const LANE: &str = "mov.b32 %r1, t";
const PAIR: &str = "shr.u32 %r1, t, 1";
const WORD: &str = "ld.shared.b32 %r2, [%r0]";
const DOUBLE: &str = "ld.shared.b64 %d2, [%r0]";
const QUAD: &str = "ld.shared.v4.b32 {%r2, %r3, %r4, %r5}, [%r0]";
const MATRICES: &str = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r2, %r3, %r4, %r5}, [%r0]";

#[test]
fn banks_serve_one_word_in_a_pass() {
    for (index, stride, access, expected) in [
        (LANE, 4, WORD, (1, 0)),
        (LANE, 0, WORD, (1, 0)),
        (LANE, 8, WORD, (2, 1)),
        (LANE, 12, WORD, (1, 0)),
        (LANE, 128, WORD, (32, 31)),
        (PAIR, 128, WORD, (16, 15)),
        (LANE, 128, "@%p0 st.shared.b32 [%r0], t", (8, 7)),
        (LANE, 1, "st.shared.b8 [%r0], t", (1, 0)),
        (LANE, 8, DOUBLE, (2, 0)),
        (LANE, 16, DOUBLE, (4, 2)),
        (PAIR, 8, DOUBLE, (1, 0)),
        (LANE, 16, QUAD, (4, 0)),
        (LANE, 0, QUAD, (2, 0)),
        (LANE, 128, QUAD, (32, 28)),
        (LANE, 4, "red.shared.add.u32 [%r0], 1", (1, 0)),
        (LANE, 0, "red.shared.add.u32 [%r0], 1", (32, 31)),
        (LANE, 16, MATRICES, (4, 0)),
        (LANE, 0, MATRICES, (4, 0)),
        (LANE, 64, MATRICES, (16, 12)),
        (LANE, 128, "stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r0], {t}", (8, 7)),
        (LANE, 32, "cp.async.cg.shared.global [%r0], [%d0], 16", (8, 4)),
    ] {
        let shared = cost(index, stride, access).shared;
        assert_eq!((shared.taken, shared.excess()), expected, "`{access}` at stride {stride} after `{index}`");
    }
}

#[test]
fn sectors_are_counted_against_the_bytes_asked_for() {
    for (stride, access, expected) in [
        (4, "ld.global.b32 %r2, [%d0]", (4, 0)),
        (4, "ld.b32 %r2, [%d0+4]", (5, 1)),
        (0, "ld.global.b32 %r2, [%d0]", (1, 0)),
        (8, "st.global.b32 [%d0], t", (8, 4)),
        (128, "st.global.b8 [%d0], t", (32, 31)),
        (16, "@%p0 st.global.v4.b32 [%d0], {t, t, t, t}", (4, 0)),
        (32, "cp.async.cg.shared.global [%r0], [%d0], 16", (32, 16)),
    ] {
        let global = cost(LANE, stride, access).global;
        assert_eq!((global.taken, global.excess()), expected, "`{access}` at stride {stride}");
    }
}

#[test]
fn a_line_sums_its_instructions_warps_and_blocks() {
    let body = ".loc 1 3 1\n ld.global.b32 %r0, [gt];\n .loc 1 3 9\n ld.global.b32 %r0, [g];
        .loc 1 4 1\n st.shared.b32 [sh], t;";
    let kernel = Kernel::new(64, body).blocks(50);
    for checks in [false, true] {
        let counts = kernel.run(&mut [0; 256], &counting().with_checks(checks)).counts;
        let rows: Vec<_> = counts.iter().map(|n| (n.line, n.global.requests, n.global.taken, n.shared.taken)).collect();
        assert_eq!(rows, [(3, 200, 500, 0), (4, 0, 0, 100)]);
    }
    assert_eq!(kernel.run(&mut [0; 256], &Options::default()).counts, []);
}
