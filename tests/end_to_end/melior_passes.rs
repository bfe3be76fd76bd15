//! A frontend with a context, a pass manager and passes of its own.

use std::{cell::RefCell, rc::Rc};

use mgpu::mlir::Backend;
use mgpu::mlir::melior::{
    Context,
    ir::{
        Attribute, Module, OperationRef,
        operation::{OperationLike, OperationMutLike, OperationRefMut, WalkOrder, WalkResult},
        r#type::TypeId,
    },
    pass::{ExternalPass, Pass, PassManager, create_external},
};
use mgpu::{Array, Severity};

use crate::harness::{TARGET, ok, options, run};

tests![
    its_pass_runs_between_ours,
    the_module_is_input_again_after_each_pass_but_the_last,
    what_its_pass_spoils_is_refused_at_the_ops_location,
    mlirs_verifier_runs_even_where_it_is_turned_off,
    misplaced_and_misspelt_passes_are_errors,
    remarks_are_data,
    upstream_ops_are_imported,
];

/// `y = x + 1`, with a helper, and with `dims` and `clip` as properties.
const SOURCE: &str = r#"
func.func private @step(%v: vector<4xi32>) -> vector<4xi32> {
  %one = arith.constant dense<1> : vector<4xi32> loc("step"("model.py":2:5))
  %sum = arith.addi %v, %one : vector<4xi32>
  return %sum : vector<4xi32>
}
func.func @k(%x: memref<4xi32>, %y: memref<?xi32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %v = "mgpu.load"(%x) : (memref<4xi32>) -> vector<4xi32> loc("x"("model.py":6:9))
  %w = func.call @step(%v) : (vector<4xi32>) -> vector<4xi32>
  %to = "mgpu.index"(%y, %c0) <{dims = #mgpu.dims<tile>}> : (memref<?xi32>, index) -> memref<4xi32, strided<[?], offset: ?>>
  "mgpu.store"(%w, %to) <{clip}> : (vector<4xi32>, memref<4xi32, strided<[?], offset: ?>>) -> ()
  return
}"#;

struct Frontend {
    context: Context,
    backend: Backend,
    /// What its diagnostic handler got, each as `location: message`.
    heard: Rc<RefCell<Vec<String>>>,
}

impl Frontend {
    fn new() -> Self {
        let (context, heard) = (Context::new(), Rc::<RefCell<Vec<String>>>::default());
        let sink = heard.clone();
        context.attach_diagnostic_handler(move |said| {
            sink.borrow_mut().push(format!("{}: {said}", said.location()));
            true
        });
        Self { backend: Backend::new(&context, &options()), context, heard }
    }

    fn parse(&self) -> Module<'_> {
        Module::parse(&self.context, SOURCE).expect("it parses")
    }

    /// A pass that sets an attribute on each op of this name whose text holds `mark`.
    fn setter(&self, op_name: &'static str, mark: &'static str, name: &'static str, value: &str) -> Pass {
        static IDENTITY: u64 = 0;
        let value = Attribute::parse(&self.context, value).expect("it parses");
        let run = move |root: OperationRef<'_, '_>, _: ExternalPass<'_>| {
            root.walk(WalkOrder::PreOrder, |op| {
                if op.name().as_string_ref().as_str() == Ok(op_name) && op.to_string().contains(mark) {
                    // SAFETY: a pass may change the ops that it is given, and an attribute moves none.
                    #[expect(unsafe_code, reason = "melior gives a pass no mutable op")]
                    unsafe { OperationRefMut::from_raw(op.to_raw()) }.set_attribute(name, value);
                }
                WalkResult::Advance
            });
        };
        create_external(run, TypeId::create(&IDENTITY), "set", "set", "", "builtin.module", &[])
    }

    /// Runs `own` between two of ours, and tells whether all went well.
    fn run_between(&self, own: Pass, module: &mut Module<'_>) -> bool {
        let manager = PassManager::new(&self.context);
        manager.enable_verifier(false);
        manager.add_pass(ok(self.backend.pass("mgpu-inline-helpers")));
        manager.add_pass(own);
        manager.add_pass(ok(self.backend.pass("mgpu-merge-indexers")));
        manager.run(module).is_ok()
    }

    fn output(&self, module: &mut Module<'_>) -> Vec<i32> {
        let (x, y) = (ok(Array::from_slice(&[4], &[10, 20, 30, 40])), ok(Array::from_slice(&[3], &[0; 3])));
        run(&ok(ok(self.backend.load("model", module)).only_kernel()), &[1], args![&x, &y]);
        ok(y.to_vec())
    }
}

fn its_pass_runs_between_ours() {
    let frontend = Frontend::new();
    let mut module = frontend.parse();
    assert!(
        frontend.run_between(
            frontend.setter("arith.constant", "dense<1>", "value", "dense<5> : vector<4xi32>"),
            &mut module
        )
    );
    let text = module.as_operation().to_string();
    assert!(text.contains("mgpu.view") && !text.contains("@step") && text.contains(&TARGET.to_string()), "{text}");
    assert_eq!(frontend.output(&mut module), [15, 25, 35]);
    assert_eq!(*frontend.heard.borrow(), [""; 0]);
}

fn the_module_is_input_again_after_each_pass_but_the_last() {
    let frontend = Frontend::new();
    let mut module = frontend.parse();
    for name in Backend::pass_names() {
        assert_eq!(frontend.output(&mut module), [11, 21, 31], "before {name}");
        let manager = PassManager::new(&frontend.context);
        manager.add_pass(ok(frontend.backend.pass(name)));
        assert!(manager.run(&mut module).is_ok(), "{:?}", frontend.heard);
    }
    let refusal = frontend.backend.load("model", &mut module).unwrap_err().to_string();
    assert!(refusal.contains("found `llvm."), "{refusal}");
}

fn what_its_pass_spoils_is_refused_at_the_ops_location() {
    let frontend = Frontend::new();
    let mut module = frontend.parse();
    assert!(!frontend.run_between(frontend.setter("mgpu.load", "", "clipp", "unit"), &mut module));
    let heard = frontend.heard.take();
    assert!(
        matches!(&heard[..], [only] if only.starts_with(r#"loc("x"("model.py":6:9)): "#) && only.contains("clipp")),
        "{heard:?}"
    );
    let said = frontend.backend.take_diagnostics();
    assert_eq!(said[0].location.to_string(), "model.py:6:9");
    assert_eq!(frontend.backend.load("model", &mut module).unwrap_err().diagnostics(), said);
}

fn mlirs_verifier_runs_even_where_it_is_turned_off() {
    let frontend = Frontend::new();
    let mut module = frontend.parse();
    assert!(!frontend.run_between(frontend.setter("arith.constant", "dense<1>", "value", "1.0 : f32"), &mut module));
    let heard = frontend.heard.take();
    assert!(
        matches!(&heard[..], [only] if only.contains(r#""model.py":2:5"#) && only.contains("arith.constant")),
        "{heard:?}"
    );
    let error = frontend.backend.load("model", &mut module).unwrap_err();
    assert_eq!(error.diagnostics()[0].location.to_string(), "model.py:2:5");
}

fn misplaced_and_misspelt_passes_are_errors() {
    let frontend = Frontend::new();
    let misspelt = frontend.backend.pass("mgpu-merge-indexer").err().expect("no such pass");
    assert!(misspelt.to_string().ends_with("the nearest known name is `mgpu-merge-indexers`"), "{misspelt}");
    frontend.context.enable_multi_threading(false);
    let manager = PassManager::new(&frontend.context);
    manager.nested_under("func.func").add_pass(ok(frontend.backend.pass("mgpu-merge-indexers")));
    assert!(manager.run(&mut frontend.parse()).is_err());
    assert!(frontend.heard.borrow()[0].contains("run on `builtin.module`, not on `func.func`"));
}

fn remarks_are_data() {
    let frontend = Frontend::new();
    let manager = PassManager::new(&frontend.context);
    manager.add_pass(ok(frontend.backend.pass("mgpu-lower-to-nvvm")));
    assert!(manager.run(&mut frontend.parse()).is_ok(), "{:?}", frontend.heard);
    let said = frontend.backend.take_diagnostics();
    assert!(said.iter().any(|said| said.severity == Severity::Remark && said.location.line == 6), "{said:?}");
    assert_eq!(*frontend.heard.borrow(), [""; 0]);
}

fn upstream_ops_are_imported() {
    let source = r#"
        func.func @k(%x: memref<4xi32>, %y: memref<?xi32>) attributes {mgpu.semantics = "warpgroup"} {
          %c0 = arith.constant 0 : index
          %pad = arith.constant -1 : i32
          %from = affine.apply affine_map<(i) -> (i + 2)>(%c0)
          %v = vector.transfer_read %x[%from], %pad : memref<4xi32>, vector<4xi32>
          vector.transfer_write %v, %y[%c0] : vector<4xi32>, memref<?xi32>
          return
        }"#;
    let frontend = Frontend::new();
    for passes in [&[][..], &["mgpu-merge-indexers"]] {
        let mut module = Module::parse(&frontend.context, source).expect("it parses");
        let manager = PassManager::new(&frontend.context);
        passes.iter().for_each(|name| manager.add_pass(ok(frontend.backend.pass(name))));
        assert!(manager.run(&mut module).is_ok(), "{:?}", frontend.heard);
        assert_eq!(frontend.output(&mut module), [30, 40, -1]);
    }
}
