//! For a frontend that uses [`melior`]: mgpu's passes in its own pass manager, with its own between them.
//!
//! ```
//! use mgpu::mlir::Backend;
//! use mgpu::mlir::melior::{Context, ir, pass};
//! use mgpu::{Array, Device, Options};
//!
//! let context = Context::new();
//! let backend = Backend::new(&context, &Options::default());
//! let source = r#"
//!     func.func @fill(%y: memref<2xi32>) attributes {mgpu.semantics = "warpgroup"} {
//!       %v = arith.constant dense<7> : vector<2xi32>
//!       "mgpu.store"(%v, %y) : (vector<2xi32>, memref<2xi32>) -> ()
//!       return
//!     }"#;
//! let mut module = ir::Module::parse(&context, source).ok_or("it does not parse")?;
//!
//! let manager = pass::PassManager::new(&context);
//! manager.add_pass(backend.pass("mgpu-inline-helpers")?);
//! manager.add_pass(pass::transform::create_cse());
//! manager.add_pass(backend.pass("mgpu-merge-indexers")?);
//! manager.run(&mut module)?;
//!
//! let y = Array::from_slice(&[2], &[0, 0])?;
//! backend.load("fill", &mut module)?.only_kernel()?.run(Device::Auto, &[1], &[(&y).into()])?;
//! assert_eq!(y.to_vec::<i32>()?, [7, 7]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::sync::PoisonError;

use mgpu_dialect::ir::foreign::{self, Log};
/// The version that mgpu is built with. A process can hold only one MLIR.
pub use mgpu_dialect::ir::melior;
use mgpu_dialect::{Diagnostics, ir::Editor, merge_remarks, suggestion};
use mgpu_passes::driver::{Driver, Request, Step, forget_stage, import_and_verify, shape_blocks, specialise};

use crate::{Diagnostic, Error, Facts, Module, Options};

/// Makes mgpu's passes for one context, and turns that context's modules into kernels.
#[derive(Debug)]
pub struct Backend {
    options: Options,
    log: Log,
}

impl Backend {
    /// Loads the dialects that mgpu accepts and emits into `context`, and allows unregistered ones, as `mgpu` is to MLIR.
    pub fn new(context: &melior::Context, options: &Options) -> Self {
        foreign::prepare(context);
        Self { options: options.clone(), log: Log::default() }
    }

    /// The names of the passes, in the order in which a kernel goes through them.
    pub fn pass_names() -> impl Iterator<Item = &'static str> {
        Step::all().map(|step| step.pass.name)
    }

    /// One of [`pass_names`](Self::pass_names), `mgpu-lower-to-nvvm` for them all, or another group that `mgpu-opt --help` lists. It runs on a `builtin.module`.
    ///
    /// The pass imports and verifies its input, writes the options into each kernel's attributes, and runs all earlier passes,
    /// since yours may have undone their work. If it fails, the context's diagnostic handlers get its errors, and the module must be discarded.
    ///
    /// It knows no call, so it decides the [target](Options::target) as [`Module::save`] does, and assumes only the
    /// kernel's `mgpu.facts`. Passes that are left to [`load`](Self::load) know the facts of each call, and may give
    /// faster code.
    pub fn pass(&self, name: &str) -> Result<melior::pass::Pass, UnknownPass> {
        let request = Request::find(name).ok_or_else(|| UnknownPass(name.into()))?;
        let (options, default_target) = (self.options.clone(), crate::target::ahead(&self.options));
        Ok(foreign::create_pass(request.pass(), name, self.log.clone(), move |editor| {
            readmit(editor)?;
            shape_blocks(editor, &options)?;
            specialise(editor, &Facts::default(), &options, default_target);
            Driver::default().plan(request).into_iter().try_for_each(|step| step.run(editor))
        }))
    }

    /// Takes all that the passes have said since the last call. Warnings and remarks come only this way, since MLIR's
    /// C API can emit nothing but errors.
    pub fn take_diagnostics(&self) -> Vec<Diagnostic> {
        merge_remarks(std::mem::take(&mut self.log.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Verifies `module` and copies its kernels, which then need neither it nor its context. It may have been through
    /// any of the passes but the last, `mgpu-lanes-to-nvvm`. Errors call it `name` where an op has no file of its own.
    ///
    /// In `module` itself, upstream's ops are imported, and properties such as `<{clip}>` become attributes.
    pub fn load(&self, name: &str, module: &mut melior::ir::Module<'_>) -> Result<Module, Error> {
        Module::new(foreign::export(name, module, readmit)?, &self.options)
    }
}

fn readmit(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    forget_stage(editor);
    import_and_verify(editor)
}

/// A name that no pass has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown pass `{0}`{near}", near = suggestion(.0, Backend::pass_names()))]
pub struct UnknownPass(String);
