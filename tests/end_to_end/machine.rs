//! A machine that is short of something gets a clear error, which blames neither the kernel nor mgpu.

use std::fs;
use std::process::Command;

use crate::command::executable;
use crate::examples::REVERSE_BITS;
use crate::harness::ok;

tests![
    each_limit_on_memory_compiles_or_is_named,
    a_failed_allocation_is_no_bug,
    a_profile_that_finds_no_memory_is_refused
];

/// The status and the standard error of `mgpu compile`, which must leave no reproducer.
fn compile_under(limit: &str, source: &[u8]) -> (Option<i32>, String) {
    let folder = ok(tempfile::tempdir());
    ok(fs::write(folder.path().join("k.mlir"), source));
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit {limit}; exec \"$0\" compile k.mlir --target sm_90a -o /dev/null")]);
    let output = ok(shell.arg(executable()).current_dir(&folder).env("TMPDIR", folder.path()).output());
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(!said.contains("internal error") && ok(fs::read_dir(&folder)).count() == 1, "{limit}: {said}");
    (output.status.code(), said)
}

fn each_limit_on_memory_compiles_or_is_named() {
    for flag in ["-v", "-d"] {
        let compiles =
            |mebibytes: u32| match compile_under(&format!("{flag} {}", mebibytes << 10), REVERSE_BITS.as_bytes()) {
                (Some(0), _) => true,
                (Some(1), said) if said.contains("too little memory") => false,
                other => panic!("{flag} with {mebibytes} MiB: {other:?}"),
            };
        let results: Vec<_> = (350..2600).step_by(125).map(compiles).collect();
        assert!(results.is_sorted() && !results[0] && results[7], "{flag}: {results:?}");
    }
}

/// The thread starts, and the input then takes what is left.
fn a_failed_allocation_is_no_bug() {
    let (status, said) = compile_under(&format!("-d {}", 440 << 10), &vec![b' '; 100 << 20]);
    assert!(status == Some(1) && said.contains("out of memory"), "{said}");
}

/// The largest buffer takes 1 GiB, which is all that the process may have.
fn a_profile_that_finds_no_memory_is_refused() {
    let source = r#"func.func @k() attributes {mgpu.semantics = "warpgroup"} {
      "mgpu.begin_range"() {name = "idle"} : () -> ()
      "mgpu.end_range"() : () -> ()
      return
    }"#;
    let folder = ok(tempfile::tempdir());
    ok(fs::write(folder.path().join("k.mlir"), source));
    let run = format!("run k.mlir --device sim --grid 1 --profile k.json --profile-ranges {}", 1 << 26);
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit -d {}; exec \"$0\" {run}", 1 << 20)]);
    let output = ok(shell.arg(executable()).current_dir(&folder).output());
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("record fewer ranges"), "{said}");
}
