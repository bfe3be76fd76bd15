//! Compiles a NumPy-style expression, such as `sum(x[1::2, ::-1] * w, axis=1)`, to one kernel.
//!
//! | step | gives |
//! |---|---|
//! | `syntax` | the expression as it is written |
//! | `shapes`, with `dtypes` | each part with its shape and element type |
//! | `loops` | a formula for one element of the result, and a tile extent for each axis |
//! | `lower` | the kernel, through `mgpu::builder` |

mod dtypes;
mod error;
mod loops;
mod lower;
mod shapes;
mod syntax;

use mgpu::builder::{Builder, Semantics};
use mgpu::{Array, Device, Kernel, Module, Options, Source, Value};

pub use error::Error;

/// An expression's kernel, and the call of it on the arrays that it was compiled with.
pub struct Fused {
    /// The kernel in MLIR. Sizes are its arguments, so the same text serves many.
    pub source: Source,
    pub kernel: Kernel,
    pub args: Vec<Value>,
    pub blocks: u64,
    /// One of `args`.
    pub result: Array,
}

impl Fused {
    pub fn compile(expression: &str, arrays: &[(&str, Array)]) -> Result<Self, Error> {
        let node = shapes::check(&syntax::parse(expression)?, arrays)?;
        let result =
            Array::zeros(node.element, &node.shape).map_err(|error| Error { at: Some(node.at), ..error.into() })?;
        let nest = loops::Nest::new(&node, &result);

        let b = Builder::new("fused", Semantics::Block).with_location(error::location(node.at));
        let (args, blocks) = lower::lower(&b, &nest);
        let source = b.finish().map_err(mgpu::Error::from)?;
        let kernel = Module::new(source.clone(), &Options::default())?.only_kernel()?;
        Ok(Self { source, kernel, args, blocks, result })
    }

    pub fn run(&self, device: Device) -> Result<&Array, Error> {
        self.kernel.run(device, &[self.blocks], &self.args)?;
        Ok(&self.result)
    }

    /// The PTX of the variant that [`Self::run`] runs.
    pub fn ptx(&self) -> Result<String, Error> {
        Ok(self.kernel.prepare(Device::Sim, &self.args)?.specialization().variant().ptx.clone())
    }
}
