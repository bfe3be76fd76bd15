//! The files of the `mgpu-kernels` command.

use std::path::Path;
use std::process::Command;

use mgpu::Element;
use mgpu::formats::npy;

use crate::harness::{array, ok};

tests![unsigned_values_are_kept_or_refused, a_dash_is_standard_output];

/// The status, standard output and standard error of `run` in the simulator.
fn run(folder: &Path, line: &str) -> (Option<i32>, Vec<u8>, String) {
    let binary = std::env::var_os("MGPU_TEST_KERNELS_COMMAND").unwrap_or(env!("CARGO_BIN_EXE_mgpu-kernels").into());
    let output =
        ok(Command::new(binary).current_dir(folder).args(["run", "--device=sim"]).args(line.split(' ')).output());
    (output.status.code(), output.stdout, ok(String::from_utf8(output.stderr)))
}

fn unsigned_values_are_kept_or_refused() {
    let folder = ok(tempfile::tempdir());
    for (name, values, unsigned) in [("high", [200u8, 255], true), ("low", [1, 127], true), ("signed", [0, 0], false)] {
        let bytes = ok(npy::encode(&array(&[2], |at| values[at as usize]), unsigned));
        ok(std::fs::write(folder.path().join(format!("{name}.npy")), bytes));
    }
    for (line, expected) in [("copy i8:high.npy i8:2", "[200, 255]\n"), ("copy i8:low.npy f32:2", "[1.0, 127.0]\n")] {
        let (status, out, err) = run(folder.path(), line);
        assert!(status == Some(0) && out.ends_with(expected.as_bytes()), "{line}: {err}");
    }
    for line in [
        "copy i8:high.npy f32:2",
        "copy i8:high.npy i16:2",
        "copy i8:high.npy i8:signed.npy",
        "reduce i8:high.npy i8: --set op=max",
        "unary i8:signed.npy i8:low.npy --set op=neg",
    ] {
        let (status, _, err) = run(folder.path(), line);
        assert!(status == Some(1) && err.contains("it is unsigned"), "{line}: {err}");
    }
    assert_eq!(run(folder.path(), "copy i8:high.npy i8:2 --save out=out.npy").0, Some(0));
    let saved = ok(npy::read(&folder.path().join("out.npy"), Element::I8));
    assert_eq!((saved.bytes, saved.unsigned), (vec![200, 255], true));
}

fn a_dash_is_standard_output() {
    let folder = ok(tempfile::tempdir());
    assert!(run(folder.path(), "copy f32:2 f32:2 --save out=-").1.starts_with(b"\x93NUMPY"));
    let (_, trace, _) = run(folder.path(), "copy f32:2 f32:2 --profile -");
    assert!(trace.starts_with(b"{") && trace.ends_with(b"}"));
    assert_eq!(ok(std::fs::read_dir(&folder)).count(), 0);
}
