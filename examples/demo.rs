//! Builds `y = sum(x[:, 1::2], axis=1)` over bytes, compiles it, runs it, and checks it against plain Rust.
//!
//! `cargo run --example demo [PTX_FILE]`

use std::{error::Error, process::ExitCode};

use mgpu::builder::{Axis, Builder, DYNAMIC, Semantics, at, slice, tile};
use mgpu::{Array, Device, Diagnostics, Element, Grid, Module, Options, Source};

const ROWS: usize = 64;
const COLUMNS: usize = 5001;
const TILE: i64 = 1024;

/// One block sums one row of any length.
fn odd_column_sums() -> Result<Source, Diagnostics> {
    let b = Builder::new("odd_column_sums", Semantics::Block);
    let x = b.array(Element::I8, &[DYNAMIC, DYNAMIC]);
    let y = b.array(Element::I64, &[DYNAMIC]);

    let row = b.block_id(Axis::X);
    let odd = x.view([at(row), slice(1, 2, x.extent(1) / 2)]);
    let total = b.fold(odd.tiles(0, TILE), b.constant(Element::I64, 0), |number, total| {
        let bytes = odd.view([tile(number, TILE)]).padded(0).load();
        total + bytes.cast(Element::I32).sum(0).cast(Element::I64)
    });
    y.view([at(row)]).store(total);
    b.finish()
}

fn demo() -> Result<(), Box<dyn Error>> {
    let mut random = fastrand::Rng::with_seed(1);
    let bytes: Vec<i8> = (0..ROWS * COLUMNS).map(|_| random.i8(..)).collect();
    let x = Array::from_slice(&[ROWS as i64, COLUMNS as i64], &bytes)?;
    let y = Array::zeros(Element::I64, &[ROWS as i64])?;
    println!("y = sum(x[:, 1::2], axis=1), where x is {ROWS}x{COLUMNS} i8 and y is i64");

    let kernel = Module::new(odd_column_sums()?, &Options::default())?.only_kernel()?;
    let args = [(&x).into(), (&y).into()];
    let job = kernel.prepare(Device::Auto, &args)?;
    let variant = job.specialization().variant();
    println!("compiled to {} lines of PTX for {}", variant.ptx.lines().count(), variant.target);
    if let Some(path) = std::env::args_os().nth(1) {
        std::fs::write(&path, &variant.ptx).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }

    job.run(Grid::new(&[ROWS as u64])?)?;
    if let Some(gpu) = job.gpu() {
        println!("ran on GPU {}, {}", gpu.ordinal(), gpu.name());
    } else if let Some(reason) = job.why_no_gpu() {
        println!("ran in the simulator, because {reason}");
    }

    let sums = y.to_vec::<i64>()?;
    for (row, (bytes, &sum)) in bytes.chunks(COLUMNS).zip(&sums).enumerate() {
        let expected: i64 = bytes.iter().skip(1).step_by(2).map(|&byte| i64::from(byte)).sum();
        if sum != expected {
            return Err(format!("row {row} sums to {sum} in the kernel and to {expected} in plain Rust").into());
        }
    }
    println!("y starts with {:?}, and all {ROWS} sums equal those of plain Rust", &sums[..4]);
    Ok(())
}

fn main() -> ExitCode {
    demo().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
