use std::fs;

use clap::Parser;
use tempfile::TempDir;

use crate::Command;
use crate::failure::Failure;

struct Folder(TempDir);

impl Folder {
    /// With `k.mlir`, whose kernel takes `params` and does `body`.
    fn with_kernel(params: &str, body: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let source =
            format!("func.func @k({params}) attributes {{mgpu.semantics = \"warpgroup\"}} {{\n{body}\nreturn\n}}");
        folder.write("k.mlir", source.as_bytes());
        folder
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.0.path().join(name)).ok()
    }

    /// `@` stands for the folder.
    fn mgpu(&self, line: &str) -> Result<(), Failure> {
        let words = line.split(' ').map(|word| word.replace('@', &format!("{}/", self.0.path().display())));
        Command::try_parse_from(["mgpu".into()].into_iter().chain(words)).unwrap().execute()
    }
}

fn npy(dtype: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{dtype}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

/// Passes `file` to a kernel that does nothing, and gives the dtype, shape and data that are saved.
fn round_trip(ty: &str, file: &[u8]) -> Result<(String, Vec<u64>, Vec<u8>), Failure> {
    let folder = Folder::with_kernel(&format!("%x: memref<{ty}>"), "");
    folder.write("in.npy", file);
    folder.mgpu("run @k.mlir --device sim --arg @in.npy --save 0=@out.npy")?;
    let saved = folder.read("out.npy").unwrap();
    let mut data = &saved[..];
    let header = npyz::NpyHeader::from_reader(&mut data).unwrap();
    Ok((header.dtype().descr(), header.shape().to_vec(), data.to_vec()))
}

#[test]
fn arrays_keep_their_logical_contents() {
    let check = |ty, file: Vec<u8>, dtype: &str, shape: &[u64], data: &[u8]| {
        assert_eq!(round_trip(ty, &file).unwrap(), (format!("'{dtype}'"), shape.to_vec(), data.to_vec()), "{ty}");
    };
    let by_columns = npy(">u2", "True", "(2, 2)", &[0, 1, 0, 3, 0, 2, 0, 4]);
    check("2x2xbf16, strided<[-7, 3], offset: 1>", by_columns, "<u2", &[2, 2], &[1, 0, 2, 0, 3, 0, 4, 0]);
    check("3xi4", npy("|i1", "False", "(3,)", &[0xf8, 7, 0xff]), "<i1", &[3], &[0xf8, 7, 0xff]);
    check("3xi4", npy("|u1", "False", "(3,)", &[8, 7, 15]), "<u1", &[3], &[8, 7, 15]);
    check("?xi1", npy("|b1", "False", "(2,)", &[1, 0]), "<b1", &[2], &[1, 0]);
    check("index", npy("<i8", "False", "()", &[9; 8]), "<i8", &[], &[9; 8]);
    check("?x?xf32", npy("<f4", "True", "(0, 3)", &[]), "<f4", &[0, 3], &[]);
    check("1xbf16", npy("<V2", "False", "(1,)", &[0x80, 0x3f]), "<u2", &[1], &[0x80, 0x3f]);
    check("2xf8E4M3FN", npy("<V1", "False", "(2,)", &[0x38, 0x40]), "<u1", &[2], &[0x38, 0x40]);
    check("4xf8E5M2", npy("<f1", "False", "(4,)", b"<f1'"), "<u1", &[4], b"<f1'");
    check("4xf8E5M2", npy("|u1", "False", "(4,)", b"<f1'"), "<u1", &[4], b"<f1'");
    for version in [2, 3] {
        let old = npy(">i2", "False", "(1,)", &[1, 2]);
        check("1xi16", [&old[..6], &[version, 0], &old[8..10], &[0, 0], &old[10..]].concat(), "<i2", &[1], &[2, 1]);
    }
}

#[test]
fn bad_arrays_are_refused_by_name() {
    let nested = format!("{}{}", "{".repeat(900), "}".repeat(900));
    let cases = [
        ("2xf32", npy("<f8", "False", "(2,)", &[0; 16]), "holds float64; expected float32"),
        ("2xf32", npy("<f4", "False", "(2,)", &[0; 7]), "truncated"),
        ("?x?xf32", npy("<f4", "False", "(4294967296, 4294967296)", &[]), "too large"),
        ("2xf32", npy("<f4", "False", &nested, &[]), "nested"),
        ("2xf32", b"1, 2".to_vec(), "not a whole .npy file"),
        ("2xf32", b"\x93NUMPY\x02\x00\x10\x00\xff\xff{".to_vec(), "its header has 4294901776 bytes"),
        ("2xf32", b"PK\x03\x04".to_vec(), "zip archive"),
        ("1xi4", npy("|i1", "False", "(1,)", &[16]), "16 does not fit i4"),
        ("1xi4", npy("|i1", "False", "(1,)", &[8]), "8 does not fit a signed i4"),
        ("1xf8E5M2", npy("<V1", "False", "(1,)", &[0]), "float8_e4m3fn"),
        ("1xf8E4M3FN", npy("<f1", "False", "(1,)", &[0]), "holds float8_e5m2"),
        ("1xi8", npy("<f1", "False", "(1,)", &[0]), "holds float8_e5m2"),
        ("1xbf16", npy("<f2", "False", "(1,)", &[0; 2]), "holds float16"),
    ];
    for (ty, file, expected) in cases {
        let Failure { message, status } = round_trip(ty, &file).unwrap_err();
        assert!(
            status == 1 && ["k.mlir:1:", "in.npy", expected].iter().all(|part| message.contains(part)),
            "{message}"
        );
    }
}

const PARAMS: &str = "%x: memref<?xi8>, %y: memref<i8>, %i: index";
const PICK: &str = r#"%at = "mgpu.index"(%x, %i) {dims = #mgpu.dims<at>} : (memref<?xi8>, index) -> memref<i8, strided<[], offset: ?>>
%v = "mgpu.load"(%at) : (memref<i8, strided<[], offset: ?>>) -> i8
"mgpu.store"(%v, %y) : (i8, memref<i8>) -> ()"#;

#[test]
fn an_artifact_runs_on_generated_arrays() {
    let folder = Folder::with_kernel(PARAMS, PICK);
    folder.mgpu("compile @k.mlir -o @k.mgpu").unwrap();
    let saved = |grid| {
        let args = "--arg count:300 --arg zeros --arg 260";
        folder.mgpu(&format!("run @k.mgpu --device sim --grid {grid} {args} --save 1=@y.npy")).unwrap();
        folder.read("y.npy").unwrap().pop()
    };
    assert_eq!([saved("1"), saved("1,0")], [Some(4), Some(0)]);
}

#[test]
fn nothing_is_saved_after_a_failure() {
    let folder = Folder::with_kernel(PARAMS, PICK);
    let run =
        |rest| folder.mgpu(&format!("run @k.mlir --arg random:8 --arg zeros --save 1=@y.npy {rest}")).unwrap_err();
    let fault = run("--arg -1");
    assert!(fault.status == 3 && fault.message.contains("out of bounds"), "{fault:?}");
    for rest in ["--arg 1 --save 0=@missing/x.npy", "--arg 1 --save 2=@i.npy", "--arg 1.5", "--arg 1 --kernel j"] {
        assert_eq!(run(rest).status, 1, "{rest}");
    }
    assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 1);
}

/// Each tensor is its name, dtype, shape and data.
fn safetensors(tensors: &[(&str, &str, &str, &[u8])]) -> Vec<u8> {
    let (mut entries, mut data) = (Vec::new(), Vec::new());
    for (name, dtype, shape, bytes) in tensors {
        let (start, end) = (data.len(), data.len() + bytes.len());
        entries.push(format!(r#""{name}":{{"dtype":"{dtype}","shape":{shape},"data_offsets":[{start},{end}]}}"#));
        data.extend(*bytes);
    }
    let mut header = format!("{{{}}}", entries.join(",")).into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat()
}

#[test]
fn tensors_keep_their_dtypes() {
    let cases = [
        ("2x2xbf16, strided<[-7, 3], offset: 1>", "BF16", "[2,2]", &[1, 2, 3, 4, 5, 6, 7, 8][..], "BF16"),
        ("?xf8E4M3FN", "F8_E4M3", "[2]", &[0x38, 0xff], "F8_E4M3"),
        ("?xf8E5M2", "F8_E5M2", "[2]", &[0x3c, 0x7c], "F8_E5M2"),
        ("?xf8E8M0FNU", "F8_E8M0", "[2]", &[0, 0xff], "F8_E8M0"),
        ("2x3xf4E2M1FN", "F4", "[2,3]", &[0x10, 0x9f, 0x72], "F4"),
        ("2xi4", "I8", "[2]", &[0xf8, 7], "I8"),
        ("1xi32", "U32", "[1]", &[0xff; 4], "U32"),
        ("2xi1", "BOOL", "[2]", &[0, 1], "BOOL"),
        ("index", "I64", "[]", &[9; 8], "I64"),
        ("?x?xf32", "F32", "[0,3]", &[], "F32"),
    ];
    for (ty, dtype, shape, data, saved) in cases {
        let folder = Folder::with_kernel(&format!("%x: memref<{ty}>"), "");
        folder.write("in.safetensors", &safetensors(&[("w", dtype, shape, data)]));
        folder.mgpu("run @k.mlir --device sim --arg @in.safetensors --save 0=@out.safetensors").unwrap();
        assert_eq!(folder.read("out.safetensors"), Some(safetensors(&[("out", saved, shape, data)])), "{ty}");
    }
}

#[test]
fn a_tensor_is_not_read_as_another_dtype() {
    for (element, dtype, data) in [
        ("bf16", "U16", &[0; 2][..]),
        ("bf16", "F16", &[0; 2]),
        ("f8E4M3FN", "U8", &[0]),
        ("f8E4M3FN", "F8_E4M3FNUZ", &[0]),
        ("f8E5M2", "F8_E4M3", &[0]),
    ] {
        let folder = Folder::with_kernel(&format!("%x: memref<1x{element}>"), "");
        folder.write("in.safetensors", &safetensors(&[("w", dtype, "[1]", data)]));
        let failure = folder.mgpu("run @k.mlir --device sim --arg @in.safetensors").unwrap_err();
        assert!(failure.message.contains(&format!("it holds {dtype};")), "{failure:?}");
    }
}

#[test]
fn tensors_are_picked_and_saved_by_name() {
    let folder = Folder::with_kernel(PARAMS, PICK);
    let index = 2i64.to_le_bytes();
    let weights = safetensors(&[("i", "I64", "[]", &index), ("层.x:0", "I8", "[3]", &[5, 6, 7])]);
    folder.write("a:b.safetensors", &weights);
    folder.write("cut.safetensors", &weights[..weights.len() - 1]);
    folder.write("text.safetensors", b"version https://git-lfs");
    let run = |x: &str, saves: &str| {
        folder.mgpu(&format!("run @k.mlir --device sim --arg @{x} --arg zeros --arg @a:b.safetensors:i {saves}"))
    };
    let x = "a:b.safetensors:层.x:0";
    for _ in 0..2 {
        run(x, "--save 0=@out.safetensors:x --save 1=@out.safetensors:y").unwrap();
        let expected = safetensors(&[("x", "I8", "[3]", &[5, 6, 7]), ("y", "I8", "[]", &[7])]);
        assert_eq!(folder.read("out.safetensors"), Some(expected));
    }

    let refusals = [
        ("a:b.safetensors", "--save 1=@y.npy", "holds 2 tensors, so name one as FILE:NAME; they are `i`, `层.x:0`"),
        ("a:b.safetensors:x", "--save 1=@y.npy", "no tensor `x`; its tensors are `i`, `层.x:0`"),
        ("a:b.safetensors:i", "--save 1=@y.npy", "it holds I64; expected I8 for i8"),
        ("cut.safetensors:i", "--save 1=@y.npy", "it has 10 bytes of data, and its tensors need 11"),
        ("text.safetensors", "--save 1=@y.npy", "not a whole safetensors file"),
        (x, "--save 0=@y.safetensors --save 1=@y.safetensors", "the name `y` is taken"),
        (x, "--save 0=@y.npy --save 1=@./y.npy", "several arrays"),
    ];
    for (x, saves, expected) in refusals {
        let Failure { message, status } = run(x, saves).unwrap_err();
        assert!(status == 1 && message.contains(expected), "{message}");
    }
    assert_eq!(folder.read("a:b.safetensors"), Some(weights));
}
