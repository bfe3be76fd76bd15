//! Runs plain functions as melior passes, beside upstream's.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
};

use melior::{
    ir::{OperationRef, r#type::TypeId},
    pass::{ExternalPass, conversion, create_external, transform},
};

use super::{Context, Editor, Module, Op};
use crate::Diagnostics;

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

pub struct PassManager<'c> {
    melior: melior::pass::PassManager<'c>,
    context: &'c Context,
}

impl<'c> PassManager<'c> {
    /// With `verify`, MLIR's verifier runs after each pass.
    pub fn new(context: &'c Context, verify: bool) -> Self {
        let melior = melior::pass::PassManager::new(&context.melior);
        melior.enable_verifier(verify);
        Self { melior, context }
    }

    pub fn add(&mut self, pass: &'static Pass) {
        let said = Rc::clone(&self.context.said);
        let run = move |module: OperationRef<'_, '_>, handle: ExternalPass<'_>| {
            let _span = tracing::debug_span!("pass", name = pass.name).entered();
            // A panic that reached MLIR's frames would abort the host process.
            let outcome = catch_unwind(AssertUnwindSafe(|| Editor::run(module.to_raw(), &said, pass.run)));
            let errors = match outcome {
                Ok(Ok(())) => return,
                Ok(Err(Diagnostics(errors))) => errors,
                Err(panic) => {
                    let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                    let message = format!("internal error in {}: {}", pass.name, cause.unwrap_or("unknown cause"));
                    vec![Op::wrap(module.to_raw()).error(message).help("this is a bug in mgpu, not in your kernel")]
                }
            };
            said.borrow_mut().extend(errors);
            handle.signal_failure();
        };
        let id = TypeId::create(pass);
        self.melior.add_pass(create_external(run, id, pass.name, pass.name, pass.summary, "builtin.module", &[]));
    }

    pub fn add_upstream(&mut self, pass: UpstreamPass) {
        self.melior.add_pass(match pass {
            UpstreamPass::Canonicalize => transform::create_canonicalizer(),
            UpstreamPass::Cse => transform::create_cse(),
            UpstreamPass::NvvmToAssembly => conversion::create_nvvm_to_llvm(),
        });
    }

    /// On failure the error holds all that was said. On success warnings and remarks stay in the context.
    pub fn run(&self, module: &mut Module<'c>) -> Result<(), Diagnostics> {
        self.melior.run(&mut module.melior).map_err(|_| Diagnostics(self.context.take_diagnostics()))
    }
}
