//! Runs plain functions as melior passes, beside upstream's.

use std::{ffi::c_void, rc::Rc, sync::Once};

use melior::{
    StringRef,
    ir::{OperationRef, r#type::TypeId},
    pass::{ExternalPass, conversion, create_external, transform},
};
use mlir_sys::{MlirStringRef, mlirOpPassManagerAddPipeline, mlirOperationVerify};

use super::{Context, Editor, Module, Op, positions};
use crate::{Diagnostics, Severity, bug};

pub type PassFn = for<'m> fn(&Editor<'m>) -> Result<(), Diagnostics>;

/// One of our passes. It lives in a static, whose address is its identity to MLIR.
#[derive(Debug)]
#[repr(align(8))]
pub struct Pass {
    /// As a flag of `mgpu-opt`, without the dashes.
    pub name: &'static str,
    pub summary: &'static str,
    pub run: PassFn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpstreamPass {
    Canonicalize,
    Cse,
    /// Turns the `nvvm` ops for which LLVM has no intrinsic into inline PTX.
    NvvmToAssembly,
}

/// It does nothing, and is there to be verified after.
static UPSTREAM: Pass = Pass { name: "an upstream pass", summary: "", run: |_| Ok(()) };

pub struct PassManager<'c> {
    melior: melior::pass::PassManager<'c>,
    context: &'c Context,
    verify: bool,
}

impl<'c> PassManager<'c> {
    /// With `verify`, MLIR's verifier runs after each pass. What it finds after one of ours is a bug of ours.
    pub fn new(context: &'c Context, verify: bool) -> Self {
        let melior = melior::pass::PassManager::new(&context.melior);
        melior.enable_verifier(false);
        Self { melior, context, verify }
    }

    pub fn add(&mut self, pass: &'static Pass) {
        self.add_as(pass, self.verify, pass.run);
    }

    /// Adds `work` under the name of `pass`. With `verify`, MLIR's verifier runs after it.
    pub fn add_as(
        &mut self,
        pass: &'static Pass,
        verify: bool,
        work: impl for<'m> Fn(&Editor<'m>) -> Result<(), Diagnostics> + Clone + 'static,
    ) {
        let said = Rc::clone(&self.context.said);
        let run = move |module: OperationRef<'_, '_>, handle: ExternalPass<'_>| {
            let _span = tracing::debug_span!("pass", name = pass.name).entered();
            // A panic that reached MLIR's frames would abort the host process.
            let errors = match bug::catch(|| Editor::run(module.to_raw(), &said, &work)) {
                Ok(Ok(())) if !verify || unsafe { mlirOperationVerify(module.to_raw()) } => return,
                Ok(Ok(())) => {
                    let (invalid, others) = said.take().into_iter().partition(|said| said.severity == Severity::Error);
                    said.replace(others);
                    invalid.into_iter().map(|error| bug::adopt(error, pass.name)).collect()
                }
                Ok(Err(Diagnostics(errors))) => errors,
                Err(cause) => {
                    let location = Op::wrap(module.to_raw()).source_location();
                    vec![bug::error(location, format_args!("{} failed: {cause}", pass.name))]
                }
            };
            said.borrow_mut().extend(errors);
            handle.signal_failure();
        };
        let id = TypeId::create(pass);
        self.melior.add_pass(create_external(run, id, pass.name, pass.name, pass.summary, "builtin.module", &[]));
    }

    pub fn add_upstream(&mut self, pass: UpstreamPass) {
        match pass {
            UpstreamPass::Canonicalize => {
                self.add_as(&positions::CLAMP_POSITIONS, false, positions::CLAMP_POSITIONS.run);
                self.add_canonicalizer();
                self.add_as(&positions::RELEASE_POSITIONS, false, positions::RELEASE_POSITIONS.run);
            }
            UpstreamPass::Cse => self.melior.add_pass(transform::create_cse()),
            UpstreamPass::NvvmToAssembly => self.melior.add_pass(conversion::create_nvvm_to_llvm()),
        }
        if self.verify {
            self.add(&UPSTREAM);
        }
    }

    /// MLIR 22 folds a cast from `index` to a narrower integer and back to nothing, so those patterns are left out.
    fn add_canonicalizer(&mut self) {
        const PIPELINE: &str = "canonicalize{disable-patterns={\
            (anonymous namespace)::IndexCastOfIndexCast,(anonymous namespace)::IndexCastUIOfIndexCastUI}}";
        static REGISTERED: Once = Once::new();
        extern "C" fn ignore(_: MlirStringRef, _: *mut c_void) {}
        REGISTERED.call_once(transform::register_canonicalizer);
        let (manager, text) = (self.melior.as_operation_pass_manager().to_raw(), StringRef::new(PIPELINE).to_raw());
        // SAFETY: the manager and the text outlive the call, and the callback reads nothing.
        let parsed = unsafe { mlirOpPassManagerAddPipeline(manager, text, Some(ignore), std::ptr::null_mut()) };
        assert!(parsed.value != 0, "MLIR refuses `{PIPELINE}`");
    }

    /// On failure the error holds all that was said. On success warnings and remarks stay in the context.
    pub fn run(&self, module: &mut Module<'c>) -> Result<(), Diagnostics> {
        self.melior.run(&mut module.melior).map_err(|_| Diagnostics(self.context.take_diagnostics()))
    }
}
