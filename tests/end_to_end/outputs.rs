//! What the commands and the library may write over, and what they keep.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use mgpu::{Error, Module, Profiler};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use tempfile::TempDir;

use crate::command::executable;
use crate::harness::{ok, options};

tests![
    a_checkpoint_keeps_its_other_tensors,
    a_default_name_replaces_no_other_tensor,
    a_file_of_several_arrays_is_kept,
    processes_save_into_one_checkpoint,
    all_names_of_a_file_are_one_file,
    a_file_of_another_format_is_kept,
    a_file_of_the_same_format_is_replaced,
    a_write_protected_file_is_kept,
    a_replaced_file_keeps_its_mode_and_its_links,
    a_log_behind_a_descriptor_is_added_to,
    a_pipe_is_written_and_stays,
    a_stream_that_fails_changes_no_file,
    the_library_keeps_sources_and_other_formats,
    opening_stops_at_the_limit,
];

const PAIR: &str =
    r#"func.func @k(%x: memref<2xi8>, %y: memref<3xi16>) attributes {mgpu.semantics = "warpgroup"} { return }"#;
const RUN: &str = "mgpu run k.mlir --device sim --arg count --arg count";
const X: [u8; 2] = [0, 1];
const Y: [u8; 6] = [0, 0, 1, 0, 2, 0];

/// A working directory with [`PAIR`] in `k.mlir`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(ok(tempfile::tempdir()));
        folder.write("k.mlir", PAIR);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        ok(fs::write(self.path(name), bytes));
    }

    fn read(&self, name: &str) -> Vec<u8> {
        ok(fs::read(self.path(name)))
    }

    /// The status and the standard error of a script, in which `mgpu` is the command.
    fn shell(&self, script: &str) -> (Option<i32>, String) {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("mgpu() {{ \"$0\" \"$@\"; }}; {script}")]).arg(executable());
        let output = ok(shell.current_dir(&self.0).stdin(Stdio::null()).output());
        (output.status.code(), String::from_utf8_lossy(&output.stderr).into())
    }

    #[track_caller]
    fn works(&self, script: &str) {
        assert_eq!(self.shell(script), (Some(0), String::new()), "{script}");
    }

    /// The script is refused with these words, and leaves `kept` as it was.
    #[track_caller]
    fn keeps(&self, kept: &str, script: &str, expected: &str) {
        let (before, (status, said)) = (self.read(kept), self.shell(script));
        assert!(status == Some(1) && said.contains(expected), "{script}: {status:?}: {said}");
        assert_eq!(self.read(kept), before, "{script}");
    }

    fn tensors(&self, name: &str) -> Vec<(String, Vec<u8>)> {
        let bytes = self.read(name);
        let file = ok(SafeTensors::deserialize(&bytes));
        let mut tensors: Vec<_> = file.iter().map(|(name, view)| (name.to_owned(), view.data().to_vec())).collect();
        tensors.sort();
        tensors
    }
}

fn named(tensors: &[(&str, &[u8])]) -> Vec<(String, Vec<u8>)> {
    tensors.iter().map(|&(name, bytes)| (name.into(), bytes.into())).collect()
}

fn a_checkpoint_keeps_its_other_tensors() {
    let folder = Folder::new();
    let (wide, odd, step) = ([9; 16], [7; 3], [("step".to_owned(), "7".to_owned())]);
    let tensors = [
        ("wide", ok(TensorView::new(Dtype::F64, vec![2], &wide))),
        ("w", ok(TensorView::new(Dtype::F32, vec![4], &wide))),
        ("odd", ok(TensorView::new(Dtype::F8_E8M0, vec![3], &odd))),
    ];
    folder.write("m.safetensors", ok(safetensors::serialize(tensors, Some(step.clone().into()))));
    folder.works(&format!("{RUN} --save 1=m.safetensors:w --save 0=m.safetensors"));
    assert_eq!(folder.tensors("m.safetensors"), named(&[("m", &X), ("odd", &odd), ("w", &Y), ("wide", &wide)]));
    let whole = folder.read("m.safetensors");
    let (_, header) = ok(SafeTensors::read_metadata(&whole));
    assert_eq!(*header.metadata(), Some(step.into()));
    assert_eq!(["odd", "w"].map(|name| header.info(name).unwrap().dtype), [Dtype::F8_E8M0, Dtype::I16]);

    folder.write("cut.safetensors", &whole[..whole.len() - 1]);
    folder.keeps("cut.safetensors", &format!("{RUN} --save 0=cut.safetensors:x"), "not a whole safetensors file");
}

fn a_default_name_replaces_no_other_tensor() {
    let folder = Folder::new();
    let from = |x| format!("mgpu run k.mlir --device sim --arg {x} --arg zeros");
    folder
        .works(&format!("{RUN} --save 0=m.safetensors:w --save 1=m.safetensors:m; ln -s m.safetensors n.safetensors"));
    for name in ["m", "n"] {
        folder.works(&format!("{} --save 0={name}.safetensors", from("m.safetensors:w")));
        assert_eq!(folder.tensors("m.safetensors"), named(&[("m", &Y), ("w", &X)]));
    }
    folder.keeps("m.safetensors", &format!("{} --save 1=m.safetensors", from("m.safetensors:w")), "its tensor `m`");

    folder.works(&format!("{RUN} --save 0=only.safetensors:w; {} --save 0=only.safetensors", from("only.safetensors")));
    assert_eq!(folder.tensors("only.safetensors"), named(&[("w", &X)]));
    folder.works(&format!("{RUN} --save 0=again.safetensors; {RUN} --save 1=again.safetensors"));
    assert_eq!(folder.tensors("again.safetensors"), named(&[("again", &Y)]));
}

fn a_file_of_several_arrays_is_kept() {
    let folder = Folder::new();
    folder.works(&format!("{RUN} --save 0=- --save 1=- >two.npy"));
    folder.keeps("two.npy", &format!("{RUN} --save 0=two.npy"), "several .npy arrays");

    // An array's own bytes may look like the start of another.
    folder.works(&format!("{RUN} --save 1=one.npy"));
    let whole = folder.read("one.npy");
    folder.write("one.npy", [&whole[..whole.len() - Y.len()], b"\x93NUMPY"].concat());
    folder.works(&format!("{RUN} --save 1=one.npy"));
    assert_eq!(folder.read("one.npy"), whole);
}

fn processes_save_into_one_checkpoint() {
    let folder = Folder::new();
    folder.works("mgpu compile k.mlir --target sm_90a -o k.mgpu");
    let run = RUN.replace("k.mlir", "k.mgpu");
    folder.works(&format!("for rank in $(seq 16); do {run} --save 0=m.safetensors:$rank & done; wait"));
    assert_eq!(folder.tensors("m.safetensors").len(), 16);
}

fn all_names_of_a_file_are_one_file() {
    for (setup, alias) in [
        ("mkdir d", "d/../r.safetensors"),
        ("ln -s . d", "d/r.safetensors"),
        ("ln -s r.safetensors s.safetensors", "s.safetensors"),
        ("touch r.safetensors; ln r.safetensors h.safetensors", "h.safetensors"),
    ] {
        let folder = Folder::new();
        folder.works(&format!("{setup}; {RUN} --save 0=r.safetensors:a --save 1={alias}:b"));
        for name in ["r.safetensors", alias] {
            assert_eq!(folder.tensors(name), named(&[("a", &X), ("b", &Y)]), "{setup}");
        }
        folder.keeps(alias, &format!("{RUN} --save 0=r.safetensors:c --save 1={alias}:c"), "`c` is taken");
    }
    let folder = Folder::new();
    folder.works(&format!("{RUN} --save 0=x.npy; ln x.npy hard.npy; mgpu compile k.mlir -o k.mgpu; ln k.mgpu hard"));
    folder.keeps("x.npy", &format!("{RUN} --save 1=x.npy --save 0=hard.npy"), "several arrays");
    for script in ["k.mgpu -o hard", "- -o k.mgpu < hard", "k.mgpu >> hard", "k.mgpu -o /dev/fd/5 5>> hard"] {
        folder.keeps("k.mgpu", &format!("mgpu compile {script}"), "would replace the input");
    }
}

fn a_file_of_another_format_is_kept() {
    let folder = Folder::new();
    folder.works(&format!("{RUN} --save 0=x.npy --save 1=m.safetensors; mgpu compile k.mlir -o k.mgpu"));
    folder.works("cp k.mlir other.mlir; cp k.mlir source.npy; ln -s m.safetensors link.npy");
    folder.write("w.npz", b"PK\x03\x04");
    folder.write("config.json", r#"{"layers": 2}"#);
    folder.write("train.py", "source = 'func.func @k()'");
    let save = format!("{RUN} --save 0=");
    for (kept, command, lost) in [
        ("w.npz", &*save, "a zip archive"),
        ("source.npy", &save, "MLIR source"),
        ("link.npy", &save, "a safetensors file"),
        ("train.py", &save, "a file of another format"),
        ("config.json", &format!("{RUN} --profile "), "a JSON file"),
        ("x.npy", &format!("{RUN} --dump-ptx "), "a .npy array"),
        ("other.mlir", "mgpu compile k.mlir -o ", "MLIR source"),
        ("other.mlir", "mgpu compile k.mlir --emit nvvm -o ", "MLIR source"),
        ("k.mgpu", "mgpu compile k.mlir --emit ptx -o ", "an artefact"),
        ("other.mlir", "mgpu layout 64x8 --svg ", "MLIR source"),
    ] {
        folder.keeps(kept, &format!("{command}{kept}"), &format!("would replace {lost}"));
    }
}

fn a_file_of_the_same_format_is_replaced() {
    let folder = Folder::new();
    for command in [
        format!("{RUN} --save 0=out"),
        format!("{RUN} --dump-ptx out"),
        format!("{RUN} --profile out 2> /dev/null"),
        "mgpu layout 64x8 --svg out".into(),
        "mgpu compile k.mlir --emit nvvm -o out.mlir".into(),
    ] {
        folder.works(&format!("rm -f out; {command} && {command}"));
    }
    for emit in ["ptx", "llvm", "nvvm", "artifact", "ptx"] {
        folder.works(&format!("mgpu compile k.mlir --emit {emit} -o any"));
    }
    folder.works(&format!("echo spoilt > x.npy; {RUN} --save 0=x.npy"));
    assert!(folder.read("x.npy").ends_with(&X));
}

fn a_write_protected_file_is_kept() {
    let folder = Folder::new();
    folder.works(&format!("{RUN} --save 0=golden.npy; chmod 444 golden.npy"));
    folder.keeps("golden.npy", &format!("{RUN} --save 1=golden.npy"), "cannot write the file");
}

fn a_replaced_file_keeps_its_mode_and_its_links() {
    let folder = Folder::new();
    let metadata = |name| ok(fs::symlink_metadata(folder.path(name)));
    folder.works(&format!("umask 027; {RUN} --save 0=x.npy"));
    assert_eq!(metadata("x.npy").mode() & 0o777, 0o640);
    ok(symlink("x.npy", folder.path("link.npy")));
    for mode in [0o664, 0o600] {
        ok(fs::set_permissions(folder.path("x.npy"), Permissions::from_mode(mode)));
        folder.works(&format!("umask 022; {RUN} --save 1=link.npy"));
        assert_eq!(metadata("x.npy").mode() & 0o777, mode);
    }
    assert!(metadata("link.npy").is_symlink() && folder.read("x.npy").ends_with(&Y));

    // The new contents are the shorter.
    folder.works(&format!("ln x.npy hard.npy; {RUN} --save 0=hard.npy; {RUN} --save 0=fresh.npy"));
    assert_eq!((folder.read("x.npy"), metadata("x.npy").nlink()), (folder.read("fresh.npy"), 2));
}

fn a_log_behind_a_descriptor_is_added_to() {
    let folder = Folder::new();
    let compile = "mgpu compile k.mlir --emit ptx -o";
    folder.works(&format!("{compile} k.ptx; ln -s /dev/stdout link"));
    let expected = [b"before\n", &folder.read("k.ptx")[..], b"after\n"].concat();
    for (name, number) in
        [("-", 1), ("/dev/stdout", 1), ("link", 1), ("/dev/stderr", 2), ("/dev/fd/7", 7), ("/proc/self/fd/7", 7)]
    {
        for redirection in [">", ">>"] {
            let steps = format!("echo before >&{number}; {compile} {name}; echo after >&{number}");
            folder.works(&format!("rm -f log; {{ {steps}; }} {number}{redirection} log"));
            assert!(folder.read("log") == expected, "{name} {redirection}");
        }
    }
    folder.keeps("k.ptx", &format!("{compile} k.ptx >> k.ptx"), "would replace standard output");
    folder.keeps("k.ptx", &format!("{compile} /dev/fd/7 7< k.ptx"), "Bad file descriptor");
}

fn a_pipe_is_written_and_stays() {
    let folder = Folder::new();
    folder.works(&format!("{RUN} --save 0=x.npy --save 1=y.npy"));
    folder.works(&format!("mkfifo pipe; cat pipe > both & {RUN} --save 0=pipe --save 1=./pipe; wait; test -p pipe"));
    assert_eq!(folder.read("both"), [folder.read("x.npy"), folder.read("y.npy")].concat());
}

fn a_stream_that_fails_changes_no_file() {
    let folder = Folder::new();
    folder.works(&format!("{RUN} --save 0=x.npy"));
    folder.keeps("x.npy", &format!("{RUN} --save 1=x.npy --save 0=/dev/full"), "No space left");
    assert_eq!(ok(fs::read_dir(&folder.0)).count(), 2);
}

fn the_library_keeps_sources_and_other_formats() {
    let folder = Folder::new();
    let [source, saved, trace] = ["k.mlir", "k.mgpu", "trace.json"].map(|name| folder.path(name));
    let is_refused = |saved: Result<(), Error>| matches!(saved, Err(Error::File { .. }));
    let (opened, loaded) = (ok(Module::open(&source, &options())), ok(Module::load("k", PAIR, &options())));
    for _ in 0..2 {
        ok(opened.save(&saved));
        ok(Profiler::default().save(&trace));
    }
    let before = ["k.mlir", "k.mgpu", "trace.json"].map(|name| folder.read(name));
    assert!(is_refused(opened.save(&source)) && is_refused(loaded.save(&source)) && is_refused(opened.save(&trace)));
    assert!(is_refused(Profiler::default().save(&source)) && is_refused(Profiler::default().save(&saved)));
    assert!(is_refused(ok(ok(Module::open(&saved, &options())).with_only("k")).save(&saved)));
    assert_eq!(["k.mlir", "k.mgpu", "trace.json"].map(|name| folder.read(name)), before);
}

fn opening_stops_at_the_limit() {
    let folder = Folder::new();
    ok(ok(File::create(folder.path("weights"))).set_len(1 << 36));
    let error = Module::open(folder.path("weights"), &options()).unwrap_err();
    assert!(matches!(error, Error::Compile(_)) && error.to_string().contains("limit of 256 MiB"), "{error}");
}
