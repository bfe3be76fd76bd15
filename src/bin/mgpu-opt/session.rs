//! Takes one source through the passes.

use std::time::{Duration, Instant};

use mgpu::command::say;
use mgpu_dialect::{
    Diagnostics, Severity, Source, bug,
    ir::{Context, Editor, Module, Pass, PassManager, UpstreamPass},
};
use mgpu_passes::driver::{Driver, Request, forget_stage, import_and_verify};

use crate::{
    expectations,
    flags::Flags,
    steps::{SIMPLIFY, Step},
};

static VERIFY: Pass = Pass { name: "verify", summary: "Verify the module", run: verify_unless_lowered };

/// Upstream's ops are imported first. A module of `llvm.func` is past the mgpu dialect, and is left to MLIR's verifier.
fn verify_unless_lowered(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    let ops = editor.root().body().ops();
    let lowered = ops.iter().any(|op| op.name() == "llvm.func") && ops.iter().all(|op| op.name().starts_with("llvm."));
    if lowered { Ok(()) } else { import_and_verify(editor) }
}

pub struct Session<'f> {
    flags: &'f Flags,
    /// The total of each kind of step, in the order of first use.
    times: Vec<(&'static str, Duration)>,
}

impl<'f> Session<'f> {
    pub fn new(flags: &'f Flags) -> Self {
        Self { flags, times: Vec::new() }
    }

    /// Reports the diagnostics, and gives the output unless the source fails. One that is refused just as it expects
    /// does not fail, and has no output.
    pub fn process(&mut self, source: &Source) -> Option<Vec<u8>> {
        let context = Context::new();
        let (mut output, mut said) = match self.transform(&context, source) {
            Ok(output) => (Some(output), context.take_diagnostics()),
            Err(Diagnostics(said)) => (None, said),
        };
        said.retain(|diagnostic| self.flags.remarks || diagnostic.severity != Severity::Remark);
        source.annotate(&mut said);
        bug::attach_reproducer(&mut said, source, bug::command_line);
        if self.flags.verify_diagnostics {
            said = expectations::mismatches(source, &said, self.flags.remarks);
            source.annotate(&mut said);
            output = said.is_empty().then(|| output.unwrap_or_default());
        }
        said.iter().for_each(say);
        output
    }

    fn transform(&mut self, context: &Context, source: &Source) -> Result<Vec<u8>, Diagnostics> {
        let (flags, options) = (self.flags, self.flags.print_options());
        let mut module = self.timed("parse", || Module::parse(context, source))?;
        self.verify(&mut module)?;
        let mut driver = module.edit(Driver::resume);
        for &step in &flags.steps {
            match step {
                Step::Ordered(request) if request.name == SIMPLIFY => driver = self.simplify(&mut module)?,
                Step::Ordered(request) => self.run_request(&mut driver, request, &mut module)?,
                Step::Alone(pass) => self.run_ours(pass, &mut module, |manager| manager.add(pass))?,
                Step::Upstream(name, pass) => {
                    self.run_upstream(name, pass, &mut module)?;
                    driver = self.simplify(&mut module)?;
                }
            }
        }
        Ok(self.timed("print", || match flags.emit_bytecode {
            true => module.bytecode(),
            false => format!("{}\n", module.print(options).trim_end()).into_bytes(),
        }))
    }

    fn run_request(
        &mut self,
        driver: &mut Driver,
        request: Request,
        module: &mut Module<'_>,
    ) -> Result<(), Diagnostics> {
        let mut steps = driver.plan(request).into_iter();
        steps.try_for_each(|step| self.run_ours(step.pass, module, |manager| step.add_to(manager, true)))
    }

    /// Gives a driver that takes the module as edited, since barriers may have been placed round an op that is gone.
    fn simplify(&mut self, module: &mut Module<'_>) -> Result<Driver, Diagnostics> {
        self.run_request(&mut Driver::default(), Request::find(SIMPLIFY).expect("a pass of the order"), module)?;
        Ok(module.edit(Driver::resume))
    }

    /// What the verifier refuses afterwards is a bug of ours.
    fn run_ours(
        &mut self,
        pass: &Pass,
        module: &mut Module<'_>,
        add: impl FnOnce(&mut PassManager<'_>),
    ) -> Result<(), Diagnostics> {
        self.run(pass.name, module, add)?;
        self.verify(module).map_err(|refusal| {
            let errors = refusal.0.into_iter().filter(|said| said.severity == Severity::Error);
            Diagnostics(errors.map(|error| bug::adopt(error, pass.name)).collect())
        })
    }

    fn run_upstream(
        &mut self,
        name: &'static str,
        pass: UpstreamPass,
        module: &mut Module<'_>,
    ) -> Result<(), Diagnostics> {
        module.edit(forget_stage);
        self.run(name, module, |manager| manager.add_upstream(pass))?;
        // Upstream's folding can show a mistake, such as a step of zero.
        self.verify(module).map_err(|mut refusal| {
            if let Some(last) = refusal.0.pop() {
                let location = last.location.clone();
                refusal.0.push(last.note(location, format!("in the output of --{name}")));
            }
            refusal
        })
    }

    fn run(
        &mut self,
        name: &'static str,
        module: &mut Module<'_>,
        add: impl FnOnce(&mut PassManager<'_>),
    ) -> Result<(), Diagnostics> {
        let mut manager = PassManager::new(module.context(), true);
        add(&mut manager);
        self.timed(name, || manager.run(module))?;
        if self.flags.mlir_print_ir_after_all {
            let text = module.print(self.flags.print_options());
            say(format_args!("// -----// IR Dump After {name} //----- //\n{text}"));
        }
        Ok(())
    }

    fn verify(&mut self, module: &mut Module<'_>) -> Result<(), Diagnostics> {
        // Our verifier changes nothing for MLIR's to look at.
        let mut manager = PassManager::new(module.context(), false);
        manager.add(&VERIFY);
        self.timed(VERIFY.name, || manager.run(module))
    }

    fn timed<R>(&mut self, name: &'static str, work: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let result = work();
        match self.times.iter_mut().find(|(known, _)| *known == name) {
            Some((_, total)) => *total += start.elapsed(),
            None => self.times.push((name, start.elapsed())),
        }
        result
    }

    pub fn report_times(&self) {
        let total: Duration = self.times.iter().map(|&(_, time)| time).sum();
        say("===--- Execution time report ---===\n  ----Wall Time----  ----Name----");
        for (name, time) in self.times.iter().copied().chain([("Total", total)]) {
            say(format_args!("  {:8.4} ({:5.1}%)  {name}", time.as_secs_f64(), 100.0 * time.div_duration_f64(total)));
        }
    }
}
