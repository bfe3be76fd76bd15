//! Ranges, and the traces that the profiler makes of them.

use std::collections::BTreeMap;

use mgpu::builder::{Element::*, *};
use mgpu::{Array, Facts, Kernel, Module, Profiler, Source};
use serde_json::{Value as Json, json};

use crate::harness::{DEVICE, array, build, compile, finish, ok, options, run, values, zeros};

tests![
    ranges_nest_in_loops_branches_and_helpers,
    each_warpgroup_of_a_ragged_block_has_a_track,
    a_full_buffer_drops_events_and_says_so,
    a_huge_grid_records_its_first_blocks,
    a_lane_that_exits_leaves_a_whole_trace,
    names_stay_text,
    launches_follow_one_another,
    without_a_profiler_nothing_is_recorded,
    an_artifact_is_never_profiled,
    limits_are_refused;
    hopper: ranges_change_no_instruction_of_the_library, a_cluster_of_pipelines_is_profiled,
];

/// One warpgroup of one block.
#[derive(Debug)]
pub struct Track {
    pub block: [u64; 3],
    warpgroup: u64,
    /// The names in order, with those within each in brackets. One that is cut short has a `!`.
    pub outline: String,
    dropped_events: u64,
}

/// Checks that the slices of each thread nest, and that each thread and process has a name.
pub fn tracks(json: &str) -> Vec<Track> {
    let trace: Json = ok(serde_json::from_str(json));
    let (slices, labels): (Vec<_>, Vec<_>) =
        trace["traceEvents"].as_array().unwrap().iter().partition(|e| e["ph"] == "X");
    let (mut tracks, mut open, mut last) = (Vec::<Track>::new(), Vec::new(), BTreeMap::new());
    let close = |tracks: &mut [Track]| tracks.last_mut().unwrap().outline.push(']');
    for slice in slices {
        let nanoseconds = |field: &str| (slice[field].as_f64().unwrap() * 1e3).round() as u64;
        let (start, end, args) = (nanoseconds("ts"), nanoseconds("ts") + nanoseconds("dur"), &slice["args"]);
        if let Some(warpgroup) = args["warpgroup"].as_u64() {
            open.drain(..).skip(1).for_each(|_| close(&mut tracks));
            let label = |name: &str, key: &str| labels.iter().any(|e| e["name"] == name && e[key] == slice[key]);
            assert!(label("process_name", "pid") && label("thread_name", "tid"), "{slice}");
            assert!(last.insert(slice["tid"].as_u64(), end).unwrap_or(0) <= start, "{slice} overlaps another block");
            let block = ok(serde_json::from_value(args["block"].clone()));
            tracks.push(Track { block, warpgroup, outline: String::new(), dropped_events: 0 });
        } else {
            while open.len() > 1 && open.pop_if(|&mut until| until <= start && until < end).is_some() {
                close(&mut tracks);
            }
            assert!(open.last().is_some_and(|&until| end <= until), "{slice} sticks out");
            let track = tracks.last_mut().unwrap();
            track.outline +=
                &format!(" {}{}[", slice["name"].as_str().unwrap(), if args["cut_short"] == true { "!" } else { "" });
            track.dropped_events += args["dropped_events"].as_u64().unwrap_or(0);
        }
        open.push(end);
    }
    open.drain(..).skip(1).for_each(|_| close(&mut tracks));
    for track in &mut tracks {
        track.outline = track.outline.replace("[]", "").replace("[ ", "[").trim().into();
    }
    tracks.sort_by_key(|track| (track.block[2], track.block[1], track.block[0], track.warpgroup));
    tracks
}

fn outlines(profiler: &Profiler) -> Vec<String> {
    tracks(&profiler.to_json()).into_iter().map(|track| track.outline).collect()
}

fn launches(profiler: &Profiler) -> Json {
    ok(serde_json::from_str::<Json>(&profiler.to_json()))["otherData"]["launches"].take()
}

/// Each of two warpgroups adds 1 to its row, `trips` times.
fn counting(trips: i64) -> Kernel {
    let b = Builder::new("counting", Semantics::Warpgroup).with_threads(256);
    let row = b.array(I32, &[DYNAMIC, 2, 128]).view([at(b.block_id(Axis::X)), at(b.warpgroup_id())]);
    b.range("loop", || {
        b.for_each(steps(0, trips, 1), |_| {
            let loaded = b.range("load", || row.load());
            b.range("store", || row.store(loaded + 1));
        })
    });
    finish(b)
}

fn count(profiler: &Profiler, blocks: i64, trips: i64) {
    let x = zeros(I32, &[blocks, 2, 128]);
    ok(profiler.run(&counting(trips), *DEVICE, &[blocks as u64], args![&x]));
    assert_eq!(values::<i32>(&x), vec![trips as i32; blocks as usize * 256]);
}

fn ranges_nest_in_loops_branches_and_helpers() {
    let kernel = compile(
        r#"
        func.func private @twice(%v: i32) -> i32 {
          "mgpu.begin_range"() {name = "helper"} : () -> ()
          %sum = arith.addi %v, %v : i32
          "mgpu.end_range"() : () -> ()
          return %sum : i32
        }
        func.func @k(%x: memref<i32>) attributes {mgpu.semantics = "warpgroup"} {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c3 = arith.constant 3 : index
          %first = "mgpu.load"(%x) : (memref<i32>) -> i32
          "mgpu.begin_range"() {name = "loop"} : () -> ()
          %last = scf.for %i = %c0 to %c3 step %c1 iter_args(%v = %first) -> i32 {
            %odd = arith.cmpi eq, %i, %c1 : index
            "mgpu.begin_range"() {name = "trip"} : () -> ()
            %next = scf.if %odd -> i32 {
              "mgpu.inline"() ({
                "mgpu.begin_range"() {name = "lanes"} : () -> ()
                "mgpu.end_range"() : () -> ()
                "mgpu.yield"() : () -> ()
              }) {arg_layouts = [], result_layouts = []} : () -> ()
              scf.yield %v : i32
            } else {
              %doubled = func.call @twice(%v) : (i32) -> i32
              scf.yield %doubled : i32
            }
            "mgpu.end_range"() : () -> ()
            scf.yield %next : i32
          }
          "mgpu.end_range"() : () -> ()
          "mgpu.store"(%last, %x) : (i32, memref<i32>) -> ()
          return
        }"#,
    );
    let (profiler, x) = (Profiler::default(), array(&[], |_| 5));
    ok(profiler.run(&kernel, *DEVICE, &[1], args![&x]));
    assert_eq!(values::<i32>(&x), [20]);
    assert_eq!(outlines(&profiler), ["loop[trip[helper] trip[lanes] trip[helper]]"]);
    let table = profiler.to_string();
    let count = |name| {
        table.lines().find(|line| line.contains(&format!("%  {name}"))).and_then(|line| line.split_whitespace().nth(1))
    };
    assert_eq!(["(kernel)", "trip", "helper"].map(count), ["1", "3", "2"].map(Some), "{table}");
}

fn each_warpgroup_of_a_ragged_block_has_a_track() {
    let b = Builder::new("ragged", Semantics::Lane).with_threads(160);
    let thread = b.thread_id();
    b.when(thread.ge(128), || b.range("second", || ()));
    b.when((thread % 128).gt(0), || b.range("not the first lane", || ()));
    b.when(b.block_id(Axis::Z).eq(1), || b.range("far", || ()));
    let profiler = Profiler::default();
    ok(profiler.run(&finish(b), *DEVICE, &[2, 3, 2], &[]));
    let found = tracks(&profiler.to_json());
    assert_eq!(found.len(), 24);
    for (number, track) in (0..).zip(found) {
        let outline = [["", "second"], ["far", "second far"]][number as usize / 12][number as usize % 2];
        let block = [number / 2 % 2, number / 4 % 3, number / 12];
        assert_eq!((track.block, track.warpgroup, &*track.outline), (block, number % 2, outline));
    }
}

fn a_full_buffer_drops_events_and_says_so() {
    // A warpgroup has 10 events.
    for (share, outline, dropped) in [
        (5, "loop[load store load store]", 0),
        (4, "loop![load store load store!] (buffer full)", 2),
        (1, "loop![load!] (buffer full)", 8),
        (0, "(buffer full)", 10),
    ] {
        let profiler = ok(Profiler::new(3, 6 * share + 5));
        count(&profiler, 3, 2);
        let found: Vec<_> = tracks(&profiler.to_json()).into_iter().map(|t| (t.outline, t.dropped_events)).collect();
        assert_eq!(found, vec![(outline.into(), dropped); 6]);
        assert_eq!(profiler.dropped_events(), 6 * dropped);
        assert_eq!(launches(&profiler)[0]["dropped_events"], 6 * dropped);
        assert_eq!(profiler.to_string().contains("events were dropped"), dropped > 0);
    }
}

/// The hardware takes it in two launches, and a block of the second must not take the slot of one of the first.
fn a_huge_grid_records_its_first_blocks() {
    let b = Builder::new("huge", Semantics::Lane).with_threads(32);
    b.when(b.block_id(Axis::Y).ge(3), || b.range("late", || ()));
    let profiler = ok(Profiler::new(3, 100));
    ok(profiler.run(&finish(b), *DEVICE, &[1, 65540], &[]));
    assert_eq!(outlines(&profiler), [""; 3]);
    assert_eq!(launches(&profiler)[0]["unrecorded_blocks"], 65537);
}

fn a_lane_that_exits_leaves_a_whole_trace() {
    let kernel = compile(
        r#"func.func @k() attributes {mgpu.semantics = "lane"} {
          "mgpu.begin_range"() {name = "open"} : () -> ()
          llvm.inline_asm has_side_effects "exit;", "" : () -> ()
          "mgpu.end_range"() : () -> ()
          return
        }"#,
    );
    let profiler = Profiler::default();
    ok(profiler.run(&kernel, *DEVICE, &[2], &[]));
    assert_eq!(outlines(&profiler), ["open!"; 2]);
}

fn names_stay_text() {
    let (hostile, long) = ("\"}\\\n\0; trap; $0 %r1 naïve 🦀", "é".repeat(100_000));
    let named = |names: [&str; 3]| {
        let b = Builder::new("test", Semantics::Warpgroup);
        names.into_iter().for_each(|name| b.range(name, || ()));
        ok(ok(Module::new(ok(b.finish()), &options().with_profile(true))).only_kernel())
    };
    let (kernel, profiler) = (named([hostile, &long, ""]), Profiler::default());
    ok(profiler.run(&kernel, *DEVICE, &[1], &[]));
    assert_eq!(outlines(&profiler), [format!("{hostile} {}…", "é".repeat(200))]);
    assert_eq!(profiler.to_string().lines().count(), 6, "{profiler}");
    assert_eq!(instructions(&kernel, &Facts::default()), instructions(&named(["a", "b", "c"]), &Facts::default()));
}

fn launches_follow_one_another() {
    let profiler = Profiler::default();
    count(&profiler, 1, 1);
    ok(profiler.run(&build(Semantics::Warpgroup, |_| ()), *DEVICE, &[1], &[]));
    ok(profiler.run(&counting(1), *DEVICE, &[0], args![&zeros(I32, &[0, 2, 128])]));
    assert_eq!(outlines(&profiler), ["loop[load store]", "", "loop[load store]"]);
    let kernels: Vec<_> = launches(&profiler).as_array().unwrap().iter().map(|l| l["kernel"].clone()).collect();
    assert_eq!(kernels, [json!("counting"), json!("test"), json!("counting")]);
}

const PROFILED: &str = r#"func.func @k(%x: memref<i32>) attributes {mgpu.semantics = "warpgroup", mgpu.profile} {
  %seven = arith.constant 7 : i32
  "mgpu.begin_range"() {name = "store"} : () -> ()
  "mgpu.store"(%seven, %x) : (i32, memref<i32>) -> ()
  "mgpu.end_range"() : () -> ()
  return
}"#;

fn without_a_profiler_nothing_is_recorded() {
    let (kernel, x) = (compile(PROFILED), zeros(I32, &[]));
    assert!(instructions(&kernel, &Facts::default()).contains("%clock64"));
    run(&kernel, &[1], args![&x]);
    assert_eq!(values::<i32>(&x), [7]);
}

fn an_artifact_is_never_profiled() {
    let save = |text: &str| ok(Module::load("k.mlir", text, &options())).to_artifact();
    let error = save(PROFILED).unwrap_err().to_string();
    assert!(error.contains("`k` is compiled for profiling"), "{error}");
    let saved = ok(Module::load("k.mgpu", ok(save(&PROFILED.replace(", mgpu.profile", ""))).to_bytes(), &options()));
    let refused = Profiler::default().run(&ok(saved.only_kernel()), *DEVICE, &[1], args![&zeros(I32, &[])]);
    assert!(refused.unwrap_err().to_string().contains("profile its source"));
}

fn limits_are_refused() {
    let refusal = |blocks, ranges| Profiler::new(blocks, ranges).err().map(|error| error.to_string());
    assert_eq!(refusal(1 << 18, 1 << 26), None);
    assert_eq!(refusal(262_145, 1).unwrap(), "the profiler cannot record 262145 blocks; the limit is 262144");
    assert!(refusal(1, u32::MAX).unwrap().ends_with("ranges; the limit is 67108864"));
}

/// The PTX without its line tables.
fn instructions(kernel: &Kernel, facts: &Facts) -> String {
    let specialization = ok(kernel.specialize(facts));
    let is_line = |line: &&str| line.trim_start().starts_with(".loc\t") || line.trim_start().starts_with(".file");
    specialization.variant().ptx.lines().filter(|line| !is_line(line)).collect::<Vec<_>>().join("\n")
}

/// Each op gets a range of its own, so that one lies between any two.
fn ranges_change_no_instruction_of_the_library() {
    let (matrix, row) = (|element| zeros(element, &[256, 256]), zeros(F32, &[256]));
    let small = [("tile_m", 64.into()), ("tile_n", 64.into()), ("consumers", 1.into()), ("cluster", 2.into())];
    for (name, arrays, settings) in [
        ("matmul", vec![matrix(BF16), matrix(BF16), matrix(BF16)], &small[..]),
        ("transpose", vec![matrix(F16), matrix(F16)], &[]),
        ("rms_norm", vec![matrix(F32), row, matrix(F32)], &[]),
    ] {
        let plan = ok(ok(mgpu_kernels::entry(name)).plan(
            None,
            &arrays.iter().map(Array::as_arg).collect::<Vec<_>>(),
            settings,
        ));
        let launch = &plan.launches()[0];
        let facts = ok(launch.kernel().signature().bind(&launch.args())).facts();
        let text = String::from_utf8_lossy(launch.source().bytes());
        let (mut bare, mut marked) = (String::new(), String::new());
        for line in text.lines().filter(|line| !line.contains("_range\"(")) {
            if line.trim_start().starts_with(['%', '"']) {
                marked += r#""mgpu.begin_range"() {name = "a"} : () -> () "mgpu.end_range"() : () -> () "#;
            }
            [&mut bare, &mut marked].into_iter().for_each(|text| text.extend([line, "\n"]));
        }
        let compiled = |text: &str, profile| {
            let module = Module::new(Source::new("k.mlir", text.into()), &options().with_profile(profile));
            instructions(&ok(ok(module).only_kernel()), &facts)
        };
        let plain = compiled(&bare, false);
        assert!(marked.len() > bare.len() && plain == compiled(&marked, false), "{name}");

        // With the profiler on, the passes still decide as they did.
        let decisions = |ptx: &str| {
            [
                "bar.",
                "barrier",
                "wgmma.",
                "cp.async",
                "fence.",
                "shfl.",
                "ld.shared",
                "st.shared",
                "matrix.",
                "ld.global",
            ]
            .map(|instruction| ptx.matches(instruction).count())
        };
        assert_eq!(decisions(&compiled(&marked, true)), decisions(&plain), "{name}");
    }
}

fn a_cluster_of_pipelines_is_profiled() {
    let factor = |shape: &[i64]| {
        let ones = zeros(F16, shape);
        ok(ones.set_bytes(&0x3c00u16.to_le_bytes().repeat(shape.iter().product::<i64>() as usize)));
        ones
    };
    let (a, b, out, profiler) = (factor(&[128, 128]), factor(&[128, 64]), zeros(F32, &[128, 64]), Profiler::default());
    let settings =
        [("tile_m", 64), ("tile_n", 64), ("tile_k", 64), ("consumers", 1), ("cluster", 2), ("transposed", 0)];
    let settings = settings.map(|(name, number)| (name, number.into()));
    ok(ok(mgpu_kernels::entry("matmul")).profile(&profiler, *DEVICE, &[&a, &b, &out], &settings));
    assert_eq!(values::<f32>(&out), [128.0; 128 * 64]);
    let roles = ["multiply[wait for data wait for data] epilogue", "load[wait for a free stage wait for a free stage]"];
    assert_eq!(outlines(&profiler), [roles, roles].concat());
}
