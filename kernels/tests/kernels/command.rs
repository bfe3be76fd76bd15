use std::process::Command;

use mgpu::Element;
use mgpu::formats::npy;

use crate::harness::{DEVICE, array, ok};

tests![the_command_lists_shows_and_refuses, the_command_runs_on_files];

/// The status, and what it wrote to both streams. `MGPU_TEST_KERNELS_COMMAND` finds a binary that has been moved.
fn command(arguments: &[&str]) -> (Option<i32>, String) {
    let binary = std::env::var_os("MGPU_TEST_KERNELS_COMMAND").unwrap_or(env!("CARGO_BIN_EXE_mgpu-kernels").into());
    let output = ok(Command::new(binary).args(arguments).output());
    (output.status.code(), ok(String::from_utf8([output.stdout, output.stderr].concat())))
}

fn the_command_lists_shows_and_refuses() {
    for (arguments, status, expected) in [
        (&["list"][..], 0, "reduce x out [workspace]"),
        (&["mlir", "softmax", "bf16:8x96", "bf16:8x96"], 0, "func.func @softmax"),
        (&["ptx", "copy", "f32:8x8:1,8", "f16:8x8"], 0, ".entry"),
        (&["run", "copy", "f33:8", "f32:8"], 1, "f33:8: expected a type from"),
        (&["run", "copy", "f32:8", "f32:8", "--save", "y=y.npy"], 1, "no array \"y\""),
    ] {
        let (found, text) = command(arguments);
        assert!(found == Some(status) && text.contains(expected), "{arguments:?} ended with {found:?}: {text}");
    }
}

fn the_command_runs_on_files() {
    let folder = ok(tempfile::tempdir());
    let [x, out] = ["x.npy", "out.npy"].map(|name| folder.path().join(name));
    ok(std::fs::write(&x, ok(npy::encode(&array(&[2, 3], |number| number as i8), false))));
    let (x, device) = (format!("i8:{}", x.display()), format!("--device={:?}", *DEVICE).to_lowercase());
    let call = ["run", "reduce", &x, "i16:2", "--set", "op=sum", &device];
    assert_eq!(command(&call), (Some(0), "out: i16, shape 2\n[3, 12]\n".into()));
    assert_eq!(
        command(&[&call[..], &["--save", &format!("out={}", out.display())]].concat()),
        (Some(0), String::new())
    );
    assert_eq!(ok(npy::read(&out, Element::I16)).bytes, [3, 0, 12, 0]);

    let trace = folder.path().join("trace.json");
    let (status, text) = command(&[&call[..], &[&format!("--profile={}", trace.display())]].concat());
    assert!(status == Some(0) && text.contains("[3, 12]") && text.contains("(kernel)"), "{text}");
    assert!(ok(std::fs::read_to_string(trace)).contains(r#""ph":"X""#));

    // A trace that has no place of its own changes no file.
    ok(std::fs::write(&out, "old"));
    for (name, expected) in [("x.npy", "an argument"), ("out.npy", "a saved array"), ("no/t.json", "No such file")] {
        let flags = [format!("--save=out={}", out.display()), format!("--profile={}/{name}", folder.path().display())];
        let (status, text) = command(&[&call[..], &[&flags[0], &flags[1]]].concat());
        assert!(status == Some(1) && text.contains(expected), "{text}");
        assert_eq!(ok(std::fs::read_to_string(&out)), "old");
    }
    assert_eq!(command(&call).0, Some(0));
}
