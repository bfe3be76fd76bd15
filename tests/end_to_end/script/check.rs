//! Runs a script on the device and in the evaluator, and compares all of global memory.

use std::mem::swap;

use mgpu::artifact::{Artifact, CompiledKernel};
use mgpu::{Array, Element, Error, Grid, Kernel, Module, Scalar, Source};
use mgpu_dialect::Function;
use mgpu_dialect::ir::{self, Context, PassManager, PrintOptions, UpstreamPass};
use mgpu_passes::driver::{Driver, Request};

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

/// How a kernel differs from the evaluator.
#[derive(Clone, Debug)]
pub struct Failure {
    /// A few words that the same bug gives in a smaller kernel too.
    pub kind: String,
    pub details: String,
}

impl Failure {
    pub fn new(kind: &str, details: impl ToString) -> Self {
        Self { kind: kind.into(), details: details.to_string() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Finding(finding) => format!("finding {:?}", finding.kind),
            _ if error.is_fault() => "fault".into(),
            _ => {
                let text = error.to_string();
                let message = text.split_once("error: ").map_or(&text[..], |(_, message)| message);
                let words = message.split_whitespace().filter(|word| word.chars().all(char::is_alphabetic));
                format!("refusal: {}", words.take(3).collect::<Vec<_>>().join(" "))
            }
        };
        Self::new(&kind, error)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}\n{}", self.kind, self.details)
    }
}

fn compile(text: &str, route: Route) -> Result<Kernel, Error> {
    let load = |bytes: Vec<u8>| Module::load("script.mlir", bytes, &crate::harness::options())?.only_kernel();
    let rewritten = |add: &dyn Fn(&mut PassManager<'_>)| {
        let context = Context::new();
        let mut module = ir::Module::parse(&context, &Source::new("script.mlir", text.into()))?;
        module.edit(mgpu_dialect::verify)?;
        module.edit(|editor| {
            let target = editor.cx().string(crate::harness::TARGET.limits().name);
            Function::kernels(editor).into_iter().for_each(|kernel| kernel.0.set_attribute(Function::TARGET, target));
        });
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
            load(ok(Artifact::new(vec![CompiledKernel::new(signature, variants)])).to_bytes())
        }
        Route::Canonicalised => rewritten(&|manager| {
            [UpstreamPass::Canonicalize, UpstreamPass::Cse].into_iter().for_each(|pass| manager.add_upstream(pass))
        }),
        Route::After(last) => {
            let steps = Driver::default().plan(Request::find(last).expect("a pass"));
            rewritten(&|manager| steps.iter().for_each(|step| step.add_to(manager, true)))
        }
    }
}

fn to_scalar(element: Element, n: i64) -> Scalar {
    match element.is_float() {
        true => Scalar::rounded(element, n as f64),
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
        ok(self.judge(&self.text(), route).map_err(|problem| format!("{}\n{route:?}: {problem}", self.text())));
    }

    /// The actors of a block take each statement of the outermost level in turn.
    pub(super) fn evaluate(&self) -> Machine {
        let count = self.types.borrow().len();
        let (values, seen) = (vec![Tensor::default(); count], vec![None; count]);
        let mut m = Machine { values, seen, memory: self.memory.borrow().clone(), ..Machine::default() };
        for (value, param) in self.params.borrow().iter() {
            m.values[value.0] = match param {
                Param::Index(n) => Tensor::new(&[], [*n]),
                Param::Array { storage, offset, extents, strides } => Tensor::from_fn(extents, |at| {
                    storage.base + offset + at.iter().zip(strides).map(|(c, stride)| c * stride).sum::<i64>()
                }),
            };
        }
        m.peers = vec![m.values.clone(); self.actors() as usize];
        for block in 0..self.blocks {
            for step in &self.code.borrow().steps {
                for actor in 0..self.actors() {
                    (m.block, m.thread) = (block, actor * self.threads / self.actors());
                    swap(&mut m.values, &mut m.peers[actor as usize]);
                    step(&mut m);
                    swap(&mut m.values, &mut m.peers[actor as usize]);
                }
            }
        }
        m
    }

    /// Holds `text` to what the script does, and gives the PTX that ran. Where the evaluator faults, the kernel must
    /// fault or be refused, its results are free, and there is no PTX.
    pub fn judge(&self, text: &str, route: Route) -> Result<Option<String>, Failure> {
        let (expected, storages) = (self.evaluate(), self.storages.borrow());
        if expected.read_unwritten && !expected.faulted {
            return Err(Failure::new("invalid script", "it reads shared memory that it has not written"));
        }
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
        let run = |kernel: Kernel| {
            let job = kernel.prepare(*DEVICE, &arguments)?;
            let ptx = job.specialization().variant().ptx.clone();
            job.run(Grid::new(&[self.blocks as u64])?).map(|()| ptx)
        };
        let ptx = match compile(text, route).and_then(run) {
            Ok(_) if expected.faulted => return Err(Failure::new("missing fault", "the kernel ended well")),
            Ok(ptx) => ptx,
            Err(error @ (Error::Fault(_) | Error::Compile(_)))
                if expected.faulted && error.to_string().contains("out of bounds") =>
            {
                return Ok(None);
            }
            Err(error) => return Err(error.into()),
        };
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
                    let user = user.unwrap().0;
                    let details = format!("element {position} of the storage of {user} is {found}; expected {wanted}");
                    return Err(Failure::new("mismatch", details));
                }
            }
        }
        Ok(Some(ptx))
    }

    /// The arguments, for a report.
    pub fn arguments(&self) -> String {
        self.params.borrow().iter().map(|(value, param)| format!("// {value}: {param:?}\n")).collect()
    }
}
