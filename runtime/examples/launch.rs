//! Launches a kernel of an artefact on a GPU, with no compiler linked, and checks its result.
//!
//! ```sh
//! mgpu compile examples/every_other.mlir -o every_other.mgpu
//! cargo run --release -p mgpu-runtime --example launch every_other.mgpu
//! ```

#![expect(unsafe_code, reason = "a launch is a driver call")]

use std::error::Error;
use std::process::ExitCode;

use mgpu_runtime::artifact::{ArrayArg, Element, Grid};
use mgpu_runtime::{Gpu, SavedKernel, Stream};

fn launch() -> Result<(), Box<dyn Error>> {
    let file = std::env::args_os().nth(1).ok_or("give an artefact that has the kernel `every_other`")?;
    let kernel = SavedKernel::open(file, "every_other")?;

    let gpu = Gpu::open(0)?;
    let input: Vec<u8> = (0..3000u16).flat_map(|n| f32::from(n).to_le_bytes()).collect();
    let (x, y) = (gpu.upload(&input)?, gpu.allocate(input.len() / 2)?);
    let args = [
        ArrayArg { element: Element::F32, address: x.address(), extents: &[3000], strides: &[1] }.into(),
        ArrayArg { element: Element::F32, address: y.address(), extents: &[1500], strides: &[1] }.into(),
    ];
    // SAFETY: the arrays fill their buffers, which outlive the wait.
    unsafe { kernel.launch(gpu, Stream::DEFAULT, Grid::new(&[2])?, &args) }?;
    gpu.wait(Stream::DEFAULT)?;

    let mut output = vec![0; y.size()];
    y.read(&mut output)?;
    if !output.chunks(4).eq(input.chunks(4).step_by(2)) {
        return Err("y is not x[::2]".into());
    }
    println!("y = x[::2] is right on {}", gpu.name());
    Ok(())
}

fn main() -> ExitCode {
    launch().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
