//! The library as a frontend meets it: files, mistakes and threads.

use std::{fs, io::ErrorKind, sync::Barrier, thread};

use mgpu::{Array, Device, Element, Error, Module, Severity, Value};

use crate::harness::{compile, ok, options, run};

tests![
    a_saved_module_opens_and_runs,
    a_failed_save_keeps_the_old_file,
    mistakes_carry_the_frontends_location,
    threads_compile_at_once,
];

/// `y[0..4] = x + step`, as a frontend with locations of its own writes it.
fn add(step: i32) -> String {
    format!(
        r#"func.func @add(%x: memref<4xi32>, %y: memref<?xi32>) attributes {{mgpu.semantics = "warpgroup"}} {{
  %c0 = arith.constant 0 : index
  %step = arith.constant dense<{step}> : vector<4xi32>
  %v = "mgpu.load"(%x) : (memref<4xi32>) -> vector<4xi32> loc("model.py":2:9)
  %w = arith.addi %v, %step : vector<4xi32>
  %to = "mgpu.index"(%y, %c0) {{dims = #mgpu.dims<tile>}} : (memref<?xi32>, index) -> memref<4xi32, strided<[?], offset: ?>>
  "mgpu.store"(%w, %to) : (vector<4xi32>, memref<4xi32, strided<[?], offset: ?>>) -> () loc("model.py":3:5)
  return
}} loc("model.py":1:1)"#
    )
}

fn arrays(length: i64) -> (Array, Array) {
    (ok(Array::from_slice(&[4], &[1, 2, 3, 4])), ok(Array::zeros(Element::I32, &[length])))
}

fn a_saved_module_opens_and_runs() {
    let folder = ok(tempfile::tempdir());
    let [source, saved] = ["add.mlir", "add.mgpu"].map(|name| folder.path().join(name));
    let missing = Module::open(&source, &options()).unwrap_err();
    assert!(matches!(&missing, Error::File { path, cause } if *path == source && cause.kind() == ErrorKind::NotFound));
    ok(fs::write(&source, add(10)));
    ok(ok(Module::open(&source, &options())).save(&saved));
    let (x, y) = arrays(4);
    run(&ok(ok(Module::open(&saved, &options())).only_kernel()), &[1], args![&x, &y]);
    assert_eq!(ok(y.to_vec::<i32>()), [11, 12, 13, 14]);
}

fn a_failed_save_keeps_the_old_file() {
    let folder = ok(tempfile::tempdir());
    let saved = folder.path().join("k.mgpu");
    ok(fs::write(&saved, "old"));
    let too_large = r#"!big = memref<1000000xi32, #gpu.address_space<workgroup>>
        func.func @k() attributes {mgpu.semantics = "lane"} {
          %b = "mgpu.alloc"() : () -> !big
          %c0 = arith.constant 0 : index
          %zero = arith.constant 0 : i32
          %at = "mgpu.index"(%b, %c0) {dims = #mgpu.dims<at>} : (!big, index) -> memref<i32, strided<[], offset: ?>, #gpu.address_space<workgroup>>
          "mgpu.store"(%zero, %at) : (i32, memref<i32, strided<[], offset: ?>, #gpu.address_space<workgroup>>) -> ()
          return
        }"#;
    assert!(matches!(ok(Module::load("k.mlir", too_large, &options())).save(&saved), Err(Error::Compile(_))));
    let good = ok(Module::load("add.mlir", add(1), &options()));
    assert!(matches!(good.save(folder.path()), Err(Error::File { .. })));
    assert_eq!((ok(fs::read_to_string(&saved)), ok(fs::read_dir(&folder)).count()), ("old".into(), 1));
}

fn mistakes_carry_the_frontends_location() {
    let first = |error: Error| {
        let found = error.diagnostics().remove(0);
        assert_eq!(found.severity, Severity::Error);
        assert!(error.to_string().starts_with(&format!("{}: error: {}", found.location, found.message)), "{error}");
        found.location.to_string()
    };
    let wrong_type = add(1).replace(r#""mgpu.load"(%x) : (memref<4xi32>)"#, r#""mgpu.load"(%y) : (memref<?xi32>)"#);
    assert_eq!(first(Module::load("add.mlir", wrong_type, &options()).unwrap_err()), "model.py:2:9");

    let (kernel, (x, short)) = (compile(&add(1)), arrays(3));
    let call = |args: &[Value]| kernel.run(Device::Sim, &[1], args).unwrap_err();
    assert_eq!(first(call(args![&x])), "model.py:1:1");
    assert_eq!(first(call(args![&x, 1.5f32])), "model.py:1:1");
    assert_eq!(first(call(args![&x, &short])), "model.py:3:5");
    assert_eq!(kernel.run(Device::Sim, &[1; 4], args![&x, &short]).unwrap_err().diagnostics(), []);
}

/// Each compiles a module of its own, a refused one, and the same variant of a shared kernel.
fn threads_compile_at_once() {
    const THREADS: usize = 6;
    let (shared, start) = (&compile(&add(100)), &Barrier::new(THREADS));
    thread::scope(|scope| {
        for step in 0..THREADS as i32 {
            scope.spawn(move || {
                start.wait();
                for (kernel, step) in [(shared, 100), (&compile(&add(step)), step)] {
                    let (x, y) = arrays(4);
                    run(kernel, &[1], args![&x, &y]);
                    assert_eq!(ok(y.to_vec::<i32>()), [1, 2, 3, 4].map(|n| n + step));
                }
                let name = format!("mgpu.load{step}");
                let error = Module::load("add.mlir", add(0).replace("mgpu.load", &name), &options()).unwrap_err();
                assert!(matches!(&error.diagnostics()[..], [only] if only.message.contains(&name)), "{error}");
            });
        }
    });
    assert_eq!(shared.variant_count(), 1);
}
