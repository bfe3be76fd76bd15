//! Bugs of ours, made by hand, since no input is known to cause one.

use std::fs;

use mgpu_dialect::ir::{self, Context, Pass, PassManager};
use mgpu_dialect::{Diagnostics, Function, Source, bug};

use super::Specialization;
use crate::{Error, Facts, Kernel, Module, Options};

const KERNEL: &str = r#"func.func @k(%x: memref<?xf32>) attributes {mgpu.semantics = "lane"} {
  return
}"#;

fn kernel(source: &str) -> Kernel {
    Module::load("k.mlir", source, &Options::default()).unwrap().only_kernel().unwrap()
}

/// The contents of the reproducer that `message` names.
fn take_reproducer(message: &str) -> Vec<u8> {
    let (_, path) =
        message.split_once("a bug in mgpu, not in your kernel; please report it with the reproducer ").unwrap();
    let path = path.lines().next().unwrap();
    let contents = fs::read(path).unwrap();
    fs::remove_file(path).unwrap();
    contents
}

fn refusal_of_spoilt_ptx(source: &str) -> Error {
    let kernel = kernel(source);
    let good = kernel.specialize(&Facts::typical(kernel.signature())).unwrap();
    let mut variant = good.variant.clone();
    variant.ptx = variant.ptx.replace("ret;", "nonsense;");
    Specialization::new(variant, Vec::new(), good.source.clone()).decoded(kernel.signature()).unwrap_err()
}

#[test]
fn refused_ptx_is_our_bug_with_a_reproducer_that_compiles() {
    let reproducer = String::from_utf8(take_reproducer(&refusal_of_spoilt_ptx(KERNEL).to_string())).unwrap();
    assert!(reproducer.starts_with(KERNEL));
    for part in [env!("CARGO_PKG_VERSION"), "// kernel: \"k\"", "bounds_checks: true", "nonsense"] {
        assert!(reproducer.contains(part), "{part} is not in {reproducer}");
    }
    assert!(!reproducer.contains("// command"), "the host's arguments are its own");
    let facts = reproducer.lines().find_map(|line| line.strip_prefix("// mgpu.facts")).unwrap();
    let again = kernel(&reproducer.replacen("attributes {", &format!("attributes {{mgpu.facts{facts}, "), 1));
    assert_eq!(again.signature().required, Facts::typical(kernel(KERNEL).signature()));
}

#[test]
fn refused_ptx_with_assembly_is_the_users() {
    let source = KERNEL.replace("return", "llvm.inline_asm \"membar.gl;\", \"\" : () -> ()\nreturn");
    assert!(matches!(refusal_of_spoilt_ptx(&source), Error::Simulator(_)));
}

#[test]
fn a_panic_in_the_simulator_is_our_bug() {
    let kernel = kernel(KERNEL);
    let variant = kernel.specialize(&Facts::typical(kernel.signature())).unwrap();
    let [error, again] =
        [(); 2].map(|()| variant.guard(kernel.signature(), || panic!("on purpose")).unwrap_err().to_string());
    assert_eq!(error, again, "one bug leaves one file");
    assert!(error.starts_with("k.mlir:1:1: error: internal error: the simulator failed: on purpose"), "{error}");
    assert!(take_reproducer(&error).starts_with(KERNEL.as_bytes()));
}

#[test]
fn a_pass_that_panics_or_leaves_invalid_ir_is_our_bug() {
    static PANICS: Pass = Pass { name: "panics", summary: "", run: |_| panic!("on purpose") };
    static SPOILS: Pass = Pass {
        name: "spoils",
        summary: "",
        run: |editor| {
            editor.erase(Function::all(editor)[0].body().last_op().unwrap());
            Ok(())
        },
    };
    for (pass, cause) in [(&PANICS, "panics failed: on purpose"), (&SPOILS, "the output of spoils is invalid")] {
        let context = Context::new();
        let mut module = ir::Module::parse(&context, &Source::new("k.mlir", KERNEL.into())).unwrap();
        let source = Source::new("k.mlirbc", module.bytecode());
        let mut manager = PassManager::new(&context, true);
        manager.add(pass);
        let Diagnostics(mut errors) = manager.run(&mut module).unwrap_err();
        bug::attach_reproducer(&mut errors, &source, String::new);
        assert!(errors[0].message.starts_with(&format!("internal error: {cause}")), "{}", errors[0]);
        // That of bytecode is an input too.
        let again = Module::load("again", take_reproducer(&errors[0].to_string()), &Options::default()).unwrap();
        assert_eq!(again.kernels().len(), 1);
    }
}
