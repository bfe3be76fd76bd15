//! State spaces, atomics, and accesses that go astray.

use mgpu_sim::{FindingKind, Memory, Options};

use crate::kernel::{BUFFER, Kernel, examples};

#[test]
fn shared_memory_must_be_written_first_by_each_block() {
    let kernel = |writes: &str| {
        let body = format!("{writes} bar.sync 0; ld.shared.b32 %r0, [sh]; st.global.b32 [gt], %r0;");
        Kernel::new(64, &body).blocks(2)
    };
    assert_eq!(kernel("st.shared.b32 [sh], t;").words()[63], 63);
    let finding = kernel("setp.lt.u32 %p0, t, 40; @%p0 st.shared.b32 [sh], t;").finding(FindingKind::Uninitialised);
    assert!(finding.message.contains("uninitialised"));
    assert_eq!((finding.site.warp, finding.site.lane), (1, 8));
    kernel("st.shared.b16 [sh], t;").finding(FindingKind::Uninitialised);
    kernel("setp.eq.u32 %p0, blk, 0; @%p0 st.shared.b32 [sh], t;").finding(FindingKind::Uninitialised);
    kernel("red.shared.add.u32 [sh], 1;").finding(FindingKind::Uninitialised);
}

#[test]
fn the_bytes_that_llvm_adds_to_a_load_do_not_count() {
    let kernel = |pragma: &str| {
        let body =
            format!("st.shared.b32 [s+4], 8; {pragma} ld.shared.v2.b32 {{%r0, %r1}}, [s]; st.global.b32 [g], %r1;");
        Kernel::new(1, &body)
    };
    assert_eq!(kernel(".pragma \"used_bytes_mask 0xf0\";").words()[0], 8);
    kernel("").finding(FindingKind::Uninitialised);
}

#[test]
fn addresses_are_aligned_and_within_memory() {
    assert_eq!(Kernel::new(1, "st.global.v2.b32 [g+4088], {1, 2}; st.shared.b32 [s+4092], 1;").words()[1023], 2);
    Kernel::new(1, "st.global.v2.b32 [g+4084], {1, 2};").finding(FindingKind::Misaligned);
    for access in [
        "ld.global.b8 %h0, [g+4096];",
        "ld.global.b8 %h0, [g+-1];",
        "st.shared.b32 [s+4096], 1;",
        "cvt.u64.u32 %d0, s; ld.b32 %r0, [%d0];",
        "cvta.shared.u64 %d0, smem; ld.global.b32 %r0, [%d0];",
        ".local .b32 x; st.local.b32 [x+4], 1;",
        ".local .b32 x; cvta.local.u64 %d0, x; red.add.u32 [%d0], 1;",
    ] {
        Kernel::new(1, access).finding(FindingKind::Stray);
    }
}

#[test]
fn the_lanes_of_one_access_each_go_their_own_way() {
    let kernel = |offset| {
        let body = format!(
            ".local .b32 own; cvta.local.u64 %d0, own; cvt.u64.u32 %d1, sh; cvta.shared.u64 %d1, %d1;
            setp.lt.u32 %p0, t, 2; setp.eq.u32 %p1, t, 3; setp.eq.u32 %p2, t, 4;
            selp.b64 %d0, %d0, %d1, %p0; @%p1 add.u64 %d0, g, 64; @%p2 add.u64 %d0, g, {offset};
            st.b32 [%d0], t; ld.b32 %r0, [%d0]; st.global.b32 [gt], %r0;"
        );
        Kernel::new(6, &body)
    };
    assert_eq!(kernel(68).words()[..6], [0, 1, 2, 3, 4, 5]);
    assert_eq!(kernel(70).finding(FindingKind::Misaligned).site.lane, 4);
    assert_eq!(kernel(4096).finding(FindingKind::Stray).site.lane, 4);
}

#[test]
fn read_only_memory_stays_so() {
    let mut memory = Memory::new();
    memory.map_read_only(BUFFER, &[0; 4]);
    let mut kind =
        |body| Kernel::new(1, body).launch(&mut memory, &Options::default()).finding.map(|finding| finding.kind);
    assert_eq!(kind("ld.global.b32 %r0, [g];"), None);
    assert_eq!(kind("st.global.b32 [g], 0;"), Some(FindingKind::Stray));
}

#[test]
fn worked_examples() {
    examples(
        "st.global.b8 [g+1], 0x80; ld.global.s8 %r0, [g+1] => ffffff80
        st.global.v4.b16 [g], {1, 2, 3, 4}; ld.b64 %d0, [g] => 0004000300020001
        cvta.shared.u64 %d4, smem; st.b32 [%d4+8], 5; ld.shared::cta.b32 %r0, [smem+8] => 5
        cvta.shared.u64 %d4, smem; isspacep.shared %p0, %d4 => 1
        .local .align 8 .b8 a[16]; cvta.local.u64 %d4, a; st.b32 [%d4+4], 6; cvta.to.local.u64 %d4, %d4; ld.local.b32 %r0, [%d4+4] => 6
        createpolicy.fractional.L2::evict_first.b64 %d4, 0.5; prefetch.global.L2 [g]; ld.global.L2::cache_hint.b32 %r0, [g], %d4 => 0
        st.b32 [g], 7; atom.inc.u32 %r4, [g], 7; atom.dec.u32 %r4, [g], 3; atom.exch.b32 %r0, [g], 0 => 3
        red.min.s64 [g], -2; red.max.u64 [g], 5; red.xor.b64 [g], 1; ld.b64 %d0, [g] => ffffffffffffffff
        atom.cas.b16 %h4, [g], 0, 9; atom.cas.b16 %h4, [g], 0, 8; ld.b32 %r0, [g] => 9
        red.global.add.f32 [g], 0f00000001; ld.b32 %r0, [g] => 0
        st.shared.b32 [s], 0; red.shared.add.f32 [s], 0f00000001; ld.shared.b32 %r0, [s] => 1
        mov.b32 %r4, 0x3c004000; red.add.noftz.f16x2 [g], %r4; red.add.noftz.f16x2 [g], %r4; ld.b32 %r0, [g] => 40004400
        mov.b32 %r4, 1.0; red.global.add.v2.f32 [g], {%r1, %r4}; ld.b64 %d0, [g] => 3f80000000000000
        .reg .b128 q, z; mov.b64 %d4, 9; mov.b128 q, {%d1, %d4}; ld.b128 z, [g]; atom.cas.b128 z, [g], z, q; ld.b64 %d0, [g+8] => 9",
    );
}
