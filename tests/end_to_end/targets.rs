//! The simulator runs what the compiler emits for each target.

pub mod blackwell;

use mgpu::Element::{BF16, F16, F32};
use mgpu::{Array, Device, Error, Facts, Module, Options, Target};
use mgpu_kernels::{Setting, entry};

use crate::harness::{ok, zeros};

tests![the_examples_of_all_ops_are_understood, the_library_runs];

fn the_examples_of_all_ops_are_understood() {
    for (target, spec) in
        Target::ALL.into_iter().flat_map(|target| mgpu_dialect::ops::TABLE.iter().map(move |spec| (target, spec)))
    {
        let module = Module::load(spec.name, spec.example, &Options::default().with_target(target));
        match module.and_then(|module| module.only_kernel()?.specialize(&Facts::default())) {
            Ok(compiled) => drop(ok(mgpu_sim::Program::parse(&compiled.variant().ptx))),
            Err(error @ Error::Compile(_)) if error.to_string().contains(&format!("not available for `{target}`")) => {}
            Err(error) => panic!("{target}: {error}"),
        }
    }
}

fn the_library_runs() {
    for (target, element) in Target::ALL.into_iter().flat_map(|target| [(target, F16), (target, BF16)]) {
        let run = |name, arrays: &[&Array], options: &[(&str, Setting<'_>)]| {
            let options = [options, &[("target", target.limits().name.into())]].concat();
            ok(ok(entry(name)).run(Device::Sim, arrays, &options));
        };
        let [x, y, out] = &[(); 3].map(|()| zeros(element, &[16, 16]));
        run("reduce", &[x, &zeros(F32, &[16])], &[("op", "sum".into())]);
        run("binary", &[x, y, out], &[("op", "add".into())]);
        run("softmax", &[x, out], &[]);
        run("rms_norm", &[x, &zeros(element, &[16]), out], &[]);
        run("matmul", &[x, y, out], &[]);
    }
}
