//! Whole modules: variables, calls, printing, and what is refused.

use mgpu_sim::{FindingKind, Launch, Memory, Options, Program, SimError};

use crate::kernel::{Kernel, module};

#[test]
fn variables_start_with_their_initial_values() {
    let declarations = ".global .align 4 .b8 table[12] = {1, 0, 0, 0, 2};
        .const .f32 halves[] = {0.5, 0f3fc00000}; .global .u64 pointer = generic(halves)+4; .shared .b32 fixed;";
    let body = "ld.global.v2.b32 {%r0, %r1}, [table]; ld.global.b64 %d0, [pointer]; ld.b32 %r2, [%d0];
        st.shared.b32 [fixed], 3; st.shared.b32 [smem], 4; ld.shared.b32 %r3, [fixed];
        st.global.b32 [table], 9; st.global.v4.b32 [g], {%r0, %r1, %r2, %r3};";
    assert_eq!(Kernel::with_declarations(1, declarations, body).words()[..4], [1, 2, 1.5_f32.to_bits(), 3]);
}

#[test]
fn lanes_return_to_their_own_callers() {
    let declarations = ".func (.param .b32 result) triple(.param .b32 x) {
        .reg .b32 %r<2>; ld.param.b32 %r0, [x]; bar.warp.sync -1; mul.lo.u32 %r1, %r0, 3; st.param.b32 [result], %r1; ret; }";
    let call = |value| {
        format!(
            "{{ .param .b32 a; .param .b32 r; st.param.b32 [a], {value}; call (r), triple, (a); ld.param.b32 %r0, [r]; }}"
        )
    };
    let body = format!(
        "and.b32 %r1, t, 1; targets: .branchtargets even, odd; brx.idx %r1, targets;
        even: {} bra done; odd: {} done: st.global.b32 [gt], %r0;",
        call("t"),
        call("100")
    );
    assert_eq!(Kernel::with_declarations(32, declarations, &body).words()[..4], [0, 300, 6, 300]);
    Kernel::new(2, "targets: .branchtargets only; brx.idx t, targets; only:").finding(FindingKind::Trap);
}

/// Prints `format` with arguments that are each a type and a value. The string "text" is at `%d7`.
fn printed(format: &str, arguments: &[(&str, &str)]) -> String {
    let declarations = format!(
        ".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
        .global .b8 format[{}] = {{{}}}; .const .b8 text[5] = {{116, 101, 120, 116}};",
        format.len() + 1,
        format.bytes().map(|byte| byte.to_string()).collect::<Vec<_>>().join(", ")
    );
    let mut offset = 0_usize;
    let mut body = String::from(".local .align 8 .b8 depot[256]; cvta.const.u64 %d7, text;");
    for (ty, value) in arguments {
        let bytes = if ty.ends_with("64") { 8 } else { 4 };
        offset = offset.next_multiple_of(bytes) + bytes;
        body += &format!("st.local.{ty} [depot+{}], {value};", offset - bytes);
    }
    body += "cvta.global.u64 %d0, format; cvta.local.u64 %d1, depot;
        { .param .b64 a; .param .b64 b; .param .b32 r; st.param.b64 [a], %d0; st.param.b64 [b], %d1; call.uni (r), vprintf, (a, b); }";
    let outcome = Kernel::with_declarations(1, &declarations, &body).run(&mut [], &Options::default());
    assert_eq!(outcome.finding, None);
    outcome.printed
}

#[test]
fn printing_follows_c() {
    let integers =
        [("b32", "-7"), ("b64", "-1"), ("b32", "255"), ("b32", "255"), ("b32", "42"), ("b32", "4"), ("b32", "8")];
    assert_eq!(
        printed("%05d %llu %#x %hhd %-+6.3i|%*o é%%\n", &integers),
        "-0007 18446744073709551615 0xff -1 +042  |  10 é%\n"
    );
    let floats = ["2.5", "-1234.5678", "0.0001", "1e+6", "100.0", "0d7ff0000000000000", "0.75", "1.0"]
        .map(|value| ("f64", value));
    assert_eq!(
        printed("%.0f %12.3E %g %g %#.4g %05f %a %.2a", &floats),
        "2   -1.235E+03 0.0001 1e+06 100.0   inf 0x1.8p-1 0x1.00p+0"
    );
    assert_eq!(printed("%c %6s %.2s %y", &[("b32", "65"), ("b64", "%d7"), ("b64", "%d7")]), "A   text te %y");
}

#[test]
fn refusals_name_the_instruction_and_its_line() {
    let error = Program::parse(&module("", ".loc 1 4 2\ntcgen05.fence::after_thread_sync;")).unwrap_err();
    assert_eq!(
        error.to_string(),
        "kernel.mlir:4:2: error: the simulator refuses line 8 of the PTX: `tcgen05.fence::after_thread_sync`: unknown instruction"
    );
    for (declarations, body, says) in [
        ("", "add.sat.wide.s32 %r0, t, t;", "`.wide` is unknown"),
        ("", "redux.sync.max.b32 %r0, t, -1;", "expected `.u32` or `.s32`"),
        ("", "st.async.b32 [s], t;", "unknown instruction"),
        ("", "setmaxnreg.inc.sync.aligned.u32 100;", "a multiple of 8"),
        ("", "wgmma.mma_async.sync.aligned.m64n40k32.s32.s8.s8;", "N is a multiple of 16"),
        ("", "add.s32 %r0, t;", "too few"),
        ("", "min.s32 %r0, t, t, t;", "expected 3 operands, found 4"),
        ("", "add.s64 %d0, g, t;", "`t` holds 32 bits; expected 64 bits"),
        ("", "mov.b32 %r8, 0;", "`%r8` is not declared"),
        ("", "{ inner: } bra inner;", "`inner` is not declared"),
        ("", "twice: twice:", "declared twice"),
        ("", &format!("mov.b32 t, {};", "(".repeat(100_000)), "nests more than"),
        (".global .b64 huge[1000000000000];", "", "the limit is"),
        (".extern .shared .align 2147483648 .b8 far[];", "", "aligned to 2147483648 bytes"),
        (".extern .func __nv_expf();", "call __nv_expf, ();", "`__nv_expf` has no body"),
        (".func f() { call f; }", "", "recursion"),
    ] {
        let error = Program::parse(&module(declarations, body)).unwrap_err().to_string();
        assert!(error.contains(says), "{error}");
    }
}

#[test]
fn damaged_ptx_is_refused_or_runs() {
    let body = ".loc 1 2 3, function_name $L, inlined_at 1 4 5
        ld.global.v2.b32 {%r0, %r1}, [g+8]; setp.lt.f32 %p0|%p1, %r0, 1.5e-3; @!%p0 bra skip; atom.cas.b32 t, [g], 1, 2;
        skip: shfl.sync.up.b32 %r0, t, 1, 0, -1; bar.sync 1, 32;";
    let ptx = module(".const .b8 c[2] = {1, 2};", body);
    let launch = Launch { entry: "k", threads: 32, params: &[0], ..Launch::default() };
    let damaged =
        (0..ptx.len()).flat_map(|at| ["", "9", "é", "\"", "{"].map(|text| [&ptx[..at], text, &ptx[at + 1..]].concat()));
    let (mut refused, mut ran) = (0, 0);
    for ptx in damaged.chain((0..ptx.len()).map(|at| ptx[..at].into())) {
        let mut buffer = [0; 16];
        let mut memory = Memory::new();
        memory.map(0, &mut buffer);
        match Program::parse(&ptx).and_then(|program| program.run(&launch, &mut memory, &Options::default())) {
            Ok(_) => ran += 1,
            Err(_) => refused += 1,
        }
    }
    assert!(refused > ran && ran > 0, "{refused} refused, {ran} ran");
}

#[test]
fn launches_must_fit() {
    let program = Program::parse(".entry k(.param .u64 a) .reqntid 64 { trap; }").unwrap();
    let fits = Launch { entry: "k", grid: [1, 0, 1], threads: 64, params: &[0], ..Launch::default() };
    let run = |launch: Launch<'_>, memory: &mut Memory<'_>| program.run(&launch, memory, &Options::default());
    assert_eq!(run(fits, &mut Memory::new()).unwrap().finding, None);
    for launch in [
        Launch { entry: "other", ..fits },
        Launch { threads: 32, ..fits },
        Launch { params: &[], ..fits },
        Launch { shared_bytes: 228 << 10, ..fits },
        Launch { cluster: [2, 1, 1], ..fits },
        Launch { cluster: [1, 17, 1], ..fits },
        Launch { grid: [1, 65536, 1], ..fits },
    ] {
        assert!(matches!(run(launch, &mut Memory::new()), Err(SimError::Launch(_))), "{launch:?}");
    }
    let mut overlapping = Memory::new();
    overlapping.map_read_only(0, &[0; 8]);
    overlapping.map_read_only(7, &[0; 8]);
    assert!(matches!(run(fits, &mut overlapping), Err(SimError::Launch(_))));
}
