//! Expressions in the simulator, against a plain evaluator on the host.

mod host;
mod refusals;

use std::process::Command;

use fastrand::Rng;
use fuse::Fused;
use host::{Host, random_array};
use mgpu::Element::{self, *};
use mgpu::{Array, Device};

fn run(text: &str, arrays: &[(&str, Array)]) -> Array {
    let result = Fused::compile(text, arrays).and_then(|fused| fused.run(Device::Sim).cloned());
    result.unwrap_or_else(|error| panic!("{}\n{arrays:?}", error.render(text)))
}

fn array(element: Element, shape: &[i64]) -> Array {
    random_array(&mut Rng::with_seed(shape.iter().sum::<i64>() as u64), element, shape)
}

#[test]
fn one_kernel_serves_many_sizes() {
    let mut first = None;
    for (rows, columns) in [(8, 1024), (7, 1500), (12, 2050)] {
        let arrays = [("x", array(F32, &[rows, columns])), ("w", array(F32, &[columns]))];
        let x = Host::of("x", &arrays[0].1).slice(0, Some(1), None, 2).slice(1, None, None, -1);
        let expected = Host::map("{} * {}", &[&x, &Host::of("w", &arrays[1].1)], |v| v[0] * v[1]);

        let fused = Fused::compile("sum(x[1::2, ::-1] * w, axis=1)", &arrays).unwrap();
        let kernel = first.get_or_insert(fused.kernel.clone()).clone();
        expected.reduce("sum", &[1], false).assert_matches(Fused { kernel, ..fused }.run(Device::Sim).unwrap(), 0.0);
    }
}

#[test]
fn softmax_reads_each_row_four_times() {
    let arrays = [("x", array(F32, &[3, 2100]))];
    let x = Host::of("x", &arrays[0].1);
    let e = Host::map("exp({} - {})", &[&x, &x.reduce("max", &[1], true)], |v| (v[0] - v[1]).exp());
    let expected = Host::map("{} / {}", &[&e, &e.reduce("sum", &[1], true)], |v| v[0] / v[1]);
    let fused = Fused::compile(&expected.text, &arrays).unwrap();
    expected.assert_matches(fused.run(Device::Sim).unwrap(), 1e-5);

    // A block for each row, and no loop within another.
    let mlir = String::from_utf8_lossy(fused.source.bytes());
    let loops = mlir.lines().filter(|line| line.contains("scf.for"));
    let depths: Vec<_> = loops.map(|line| line.len() - line.trim_start().len()).collect();
    assert_eq!((fused.blocks, depths), (3, vec![4; 4]));
}

#[test]
fn empty_arrays_and_scalars() {
    let arrays = [("x", array(F32, &[0, 3])), ("s", Array::from_slice(&[], &[2.5f32]).unwrap())];
    for (text, expected) in [
        ("x.T + s", "[]"),
        ("max(x, axis=1)", "[]"),
        ("sum(x + 1, axis=0)", "[0.0, 0.0, 0.0]"),
        ("mean(x)", "NaN"),
        ("sum(s)[None, ...] * -2**2", "[-10.0]"),
    ] {
        assert_eq!(run(text, &arrays).to_string(), expected, "{text}");
    }
}

#[test]
fn functions() {
    let arrays = [("x", array(F32, &[37])), ("n", array(I16, &[2, 1]))];
    let template = "sin({}) + cos(x) * tanh(x / 4) - log(sqrt(abs(x)) + 1) + x ** 2 - (~{} & 6 | 8 ^ n) + 40";
    let expected = Host::map(template, &[&Host::of("x", &arrays[0].1), &Host::of("n", &arrays[1].1)], |v| {
        let (x, n) = (v[0], v[1] as i32);
        x.sin() + x.cos() * (x / 4.0).tanh() - x.abs().sqrt().ln_1p() + x * x - f64::from(!n & 6 | 8 ^ n) + 40.0
    });
    expected.assert_matches(&run(&expected.text, &arrays), 1e-5);

    let text = "(x < 2) + 2 * (x <= 2) + 4 * (x > 2) + 8 * (x >= 2) + 16 * (x == 2) + 32 * (x != 2) + minimum(-x, -2)";
    let found = run(text, &[("x", Array::from_slice(&[3], &[1, 2, 3]).unwrap())]);
    assert_eq!(found.to_vec::<i64>().unwrap(), [35 - 2, 26 - 2, 44 - 3]);
}

#[test]
fn types_promote_as_in_numpy() {
    let arrays = [("b", I1), ("i8", I8), ("i16", I16), ("i32", I32), ("f16", F16), ("f32", F32)];
    let arrays = arrays.map(|(name, element)| (name, array(element, &[2])));
    for (text, expected) in [
        ("b + b", I1),
        ("b + 1", I64),
        ("i8 + 1", I8),
        ("i8 * (1 + 1)", I8),
        ("i8 + i32", I32),
        ("i8 * 0.5", F64),
        ("i8 / i8", F64),
        ("i8 + f16", F16),
        ("i16 + f16", F32),
        ("i32 + f32", F64),
        ("f16 * 0.5", F16),
        ("f16 * float32(2)", F32),
        ("exp(i16)", F32),
        ("f32 < i8", I1),
        ("where(f32, i8, 0)", I8),
        ("sum(b)", I64),
        ("max(i8)", I8),
        ("mean(i8)", F64),
        ("mean(f16)", F16),
    ] {
        assert_eq!(Fused::compile(text, &arrays).unwrap().result.element(), expected, "{text}");
    }
}

/// Adds one operation to `x`, and perhaps an array to `arrays`.
fn grow(random: &mut Rng, x: &Host, arrays: &mut Vec<Array>) -> Host {
    let rank = x.shape.len();
    let dim = random.usize(..rank.max(1));
    let mut dims: Vec<_> = (0..rank).collect();
    random.shuffle(&mut dims);
    let some = &dims[..random.usize(1..=2).min(rank)];
    let name = if x.values.is_empty() { "sum" } else { ["sum", "max", "min"][random.usize(..3)] };
    match random.u8(..9) {
        0..=2 if rank > 0 => {
            let reach = x.shape[dim] + 2;
            let [start, stop] = [(); 2].map(|()| (random.u8(..3) == 0).then(|| random.i64(-reach..=reach)));
            x.slice(dim, start, stop, [-3, -1, 1, 2][random.usize(..4)])
        }
        3 if rank > 1 && x.shape[dim] > 0 => x.pick(dim, random.i64(-x.shape[dim]..x.shape[dim])),
        3 => x.new_axis(dim),
        4 => x.transpose(&dims),
        5 => x.reduce(name, some, random.bool()),
        6 if x.text.len() < 60 => Host::map("({} - {})", &[x, &x.reduce(name, some, true)], |v| v[0] - v[1]),
        _ => {
            let stretch = |&extent: &i64| if extent == 1 { 3 } else { [extent, 1][random.usize(..3) / 2] };
            let shape: Vec<_> = x.shape[dim..].iter().map(stretch).collect();
            let element = [I1, I8, I32, F16, F64][random.usize(..5)];
            arrays.push(random_array(random, element, &shape));
            let y = Host::of(&format!("a{}", arrays.len() - 1), &arrays[arrays.len() - 1]);
            match random.u8(..3) {
                0 => Host::map("({} * {} + 1)", &[x, &y], |v| v[0] * v[1] + 1.0),
                1 => Host::map("maximum({}, {})", &[x, &y], |v| v[0].max(v[1])),
                _ => Host::map("where({} > 0, {}, -3)", &[&y, x], |v| if v[0] > 0.0 { v[1] } else { -3.0 }),
            }
        }
    }
}

#[test]
fn generated_expressions() {
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let shape: &[i64] = [&[1100][..], &[37, 45], &[3, 1030], &[5, 1, 70], &[3, 4, 5, 6]][seed as usize % 5];
        let mut arrays = vec![random_array(&mut random, [I32, F64][seed as usize % 2], shape)];
        let expected = (0..5).fold(Host::of("a0", &arrays[0]), |x, _| grow(&mut random, &x, &mut arrays));
        let names: Vec<_> = (0..arrays.len()).map(|number| format!("a{number}")).collect();
        let arrays: Vec<_> = names.iter().map(String::as_str).zip(arrays).collect();
        expected.assert_matches(&run(&expected.text, &arrays), 0.0);
    }
}

#[test]
fn the_command_reads_and_writes_files() {
    let (folder, x) = (tempfile::tempdir().unwrap(), array(I8, &[4, 6]));
    std::fs::write(folder.path().join("x.npy"), x.to_npy().unwrap()).unwrap();
    std::fs::write(folder.path().join("u.npy"), array(BF16, &[2]).to_npy().unwrap()).unwrap();
    let fuse = |args: &[&str]| {
        let output = Command::new(env!("CARGO_BIN_EXE_fuse")).current_dir(&folder).args(args).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };

    assert_eq!(fuse(&["mean(x, -1)", "x=x.npy", "-o", "y.npy", "--device", "sim"]), (0, String::new()));
    let y = Array::from_npy(folder.path().join("y.npy")).unwrap();
    Host::of("x", &x).reduce("mean", &[1], false).assert_matches(&y, 0.0);

    assert!(fuse(&["-x", "x=x.npy", "--emit", "mlir"]).1.contains("func.func @fused"));
    assert!(fuse(&["-x", "x=x.npy", "--emit", "ptx"]).1.contains(".entry"));
    let unknown = "error: there is no array `y`; the arrays are [\"x\"]\n  x + y\n      ^\n";
    assert_eq!(fuse(&["x + y", "x=x.npy"]), (1, unknown.into()));
    let unsigned = "error: u.npy: it holds uint16; expected bool, int8 to int64, or float16 to float64\n";
    assert_eq!(fuse(&["x", "x=u.npy"]), (1, unsigned.into()));
}
