//! A kernel that is printed at any stage is input again, and gives the same results.

use mgpu::{Element::*, Facts, Kernel, Module, Scalar, Stage};

use crate::harness::{noise, ok, options, run, values, zeros};

tests![each_stage_is_input_again; if wgmma: what_the_release_printed_after_each_pass_runs];

const SOURCE: &str = include_str!("stored/passes/source.mlir");

fn load(text: &str) -> Kernel {
    ok(ok(Module::load("printed.mlir", text, &options())).only_kernel())
}

fn check(kernel: &Kernel, printed: &str) {
    let small = |n: i64| (noise(n) % 5) as f32 - 2.0;
    let (x, w, y) = (zeros(F16, &[3, 64, 16]), zeros(F16, &[16, 8]), zeros(F32, &[8]));
    ok(x.fill(|n| Scalar::rounded(F16, small(n as i64).into())));
    ok(w.fill(|n| Scalar::rounded(F16, small(-(n as i64)).into())));
    run(kernel, &[1], args![&x, &w, &y]);
    let sum = |column: i64| (0..3 * 64 * 16).map(|n| 2.0 * small(n) * small(-(n % 16 * 8 + column))).sum::<f32>();
    assert_eq!(values::<f32>(&y), (0..8).map(sum).collect::<Vec<_>>(), "{printed}");
}

fn each_stage_is_input_again() {
    let stages = [Stage::Inlined, Stage::Selected, Stage::Placed, Stage::Flat];
    let print = |kernel: &Kernel, stage: Stage| {
        let text = ok(kernel.emit(&Facts::default(), stage));
        assert!(text.contains(&format!("mgpu.stage = \"{}\"", stage.name())), "{text}");
        load(&text)
    };
    for first in stages {
        let once = print(&load(SOURCE), first);
        check(&once, first.name());
        for second in stages {
            check(&print(&once, second), &format!("{}, then {}", first.name(), second.name()));
        }
    }
}

fn what_the_release_printed_after_each_pass_runs() {
    macro_rules! stored {
        ($($pass:literal),*) => { [$(($pass, include_str!(concat!("stored/passes/", $pass, ".mlir")))),*] };
    }
    let all = stored![
        "import-upstream",
        "inline-helpers",
        "select-hardware",
        "merge-indexers",
        "infer-layouts",
        "allocate-shared",
        "insert-barriers",
        "lower-to-lanes",
        "legalize-redux"
    ];
    for (pass, text) in all {
        check(&load(text), pass);
    }
}
