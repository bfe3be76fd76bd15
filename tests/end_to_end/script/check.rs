//! Runs a script on the device and in the evaluator, and compares all of global memory.

use mgpu::artifact::{Artifact, CompiledKernel};
use mgpu::{Array, Element, Error, Kernel, Module, Options, Scalar, Source};
use mgpu_dialect::ir::{self, Context, PassManager, PrintOptions, UpstreamPass};
use mgpu_passes::pipeline;

use super::{Machine, Script, Storage, Tensor, memory::Param, numbers::narrowed};
use crate::harness::{DEVICE, ok};

/// A way from the text to the PTX that runs.
#[derive(Clone, Copy, Debug)]
pub enum Route {
    /// The variant for the facts of the call.
    Specialised,
    General,
    /// Through `--canonicalize --cse`.
    Canonicalised,
    /// Through the pipeline up to this pass, and then as text from the top again.
    After(&'static str),
}

fn compile(text: &str, route: Route) -> Result<Kernel, Error> {
    let load = |bytes: Vec<u8>| Module::load("script.mlir", bytes, &Options::default())?.only_kernel();
    let rewritten = |add: &dyn Fn(&mut PassManager<'_>)| {
        let context = Context::new();
        let mut module = ir::Module::parse(&context, &Source::new("script.mlir", text.into()))?;
        module.edit(mgpu_dialect::verify)?;
        let mut manager = PassManager::new(&context, true);
        add(&mut manager);
        manager.run(&mut module)?;
        load(module.print(PrintOptions::default()).into())
    };
    match route {
        Route::Specialised => load(text.into()),
        Route::General => {
            let kernel = load(text.into())?;
            let signature = kernel.signature().clone();
            let variants = vec![kernel.specialize(&signature.required)?.variant().clone()];
            load(ok(Artifact::new(vec![CompiledKernel { signature, variants }])).to_bytes())
        }
        Route::Canonicalised => rewritten(&|manager| {
            [UpstreamPass::Canonicalize, UpstreamPass::Cse].into_iter().for_each(|pass| manager.add_upstream(pass))
        }),
        Route::After(last) => {
            let count = pipeline::passes().position(|pass| pass.name == last).expect("a pass") + 1;
            rewritten(&|manager| pipeline::passes().take(count).for_each(|pass| manager.add(pass)))
        }
    }
}

fn to_scalar(element: Element, n: i64) -> Scalar {
    match element.is_float() {
        true => ok(Scalar::from_float(element, n as f64)),
        false => Scalar::from_bits(element, n as u64 & u64::MAX >> (64 - element.bits())),
    }
}

impl Script {
    /// By the variant for its arguments.
    #[track_caller]
    pub fn check(&self) {
        self.check_by(Route::Specialised);
    }

    #[track_caller]
    pub fn check_by(&self, route: Route) {
        assert!(!self.evaluate().faulted, "this script faults:\n{}", self.text());
        ok(self.compare_by(route).map_err(|problem| format!("{}\n{route:?}: {problem}", self.text())));
    }

    fn evaluate(&self) -> Machine {
        let values = vec![Tensor::default(); self.types.borrow().len()];
        let mut m = Machine { values, memory: self.memory.borrow().clone(), ..Machine::default() };
        for (value, param) in self.params.borrow().iter() {
            m.values[value.0] = match param {
                Param::Index(n) => Tensor::new(&[], [*n]),
                Param::Array { storage, offset, extents, strides } => Tensor::from_fn(extents, |at| {
                    storage.base + offset + at.iter().zip(strides).map(|(c, stride)| c * stride).sum::<i64>()
                }),
            };
        }
        for actor in 0..self.blocks * self.actors() {
            (m.block, m.thread) = (actor / self.actors(), actor % self.actors() * self.threads / self.actors());
            self.code.borrow().steps.iter().for_each(|step| step(&mut m));
        }
        m
    }

    /// Where the evaluator faults, the kernel must fault or be refused, and its results are free.
    pub fn compare_by(&self, route: Route) -> Result<(), String> {
        let (expected, storages) = (self.evaluate(), self.storages.borrow());
        let filled = |&Storage { element, base, count }: &Storage| {
            let (array, memory) = (ok(Array::zeros(element, &[count])), self.memory.borrow());
            ok(array.fill(|n| to_scalar(element, memory[base as usize + n as usize])));
            array
        };
        let arrays: Vec<_> = storages.iter().map(filled).collect();
        let argument = |(_, param): &(_, Param)| match param {
            Param::Index(n) => mgpu::Value::from(Scalar::index(*n)),
            Param::Array { storage, offset, extents, strides } => {
                let array = &arrays[storages.iter().position(|other| other == storage).unwrap()];
                (&ok(array.view(*offset, extents, strides))).into()
            }
        };
        let arguments: Vec<_> = self.params.borrow().iter().map(argument).collect();
        match compile(&self.text(), route).and_then(|kernel| kernel.run(*DEVICE, &[self.blocks as u64], &arguments)) {
            Ok(()) if expected.faulted => return Err("the kernel ended well, and should have faulted".into()),
            Ok(()) => {}
            Err(error @ (Error::Fault(_) | Error::Compile(_)))
                if expected.faulted && error.to_string().contains("out of bounds") =>
            {
                return Ok(());
            }
            Err(error) => return Err(error.to_string()),
        }
        for (storage, array) in storages.iter().zip(&arrays) {
            for (position, &wanted) in (0..storage.count).zip(&expected.memory[storage.base as usize..]) {
                let (found, element) = (array.get(&[position]).unwrap(), storage.element);
                let agrees = if element.is_float() {
                    found.to_f64() == wanted as f64
                } else {
                    narrowed(element, found.bits() as i64) == wanted
                };
                if !agrees {
                    let params = self.params.borrow();
                    let user = params
                        .iter()
                        .find(|(_, param)| matches!(param, Param::Array { storage: own, .. } if own == storage));
                    return Err(format!(
                        "element {position} of the storage of {} is {found}; expected {wanted}",
                        user.unwrap().0
                    ));
                }
            }
        }
        Ok(())
    }

    /// The arguments, for a report.
    pub fn arguments(&self) -> String {
        self.params.borrow().iter().map(|(value, param)| format!("// {value}: {param:?}\n")).collect()
    }
}
