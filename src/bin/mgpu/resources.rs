//! `mgpu compile --emit resources`: what a kernel takes of a multiprocessor, as the assembler says.

use std::fmt::Write;
use std::io::ErrorKind;
use std::process::Command;

use mgpu::artifact::Variant;
use mgpu::{Facts, Gpu, Kernel, Module};
use regex_lite::Regex;

use crate::failure::Failure;

/// A line for each variant that an artefact would hold, and one for each of the assembler's warnings.
pub fn report(module: &Module, typical: impl Fn(&Kernel) -> Facts) -> Result<String, Failure> {
    let mut text = String::new();
    for kernel in module.kernels() {
        let signature = kernel.signature();
        let name = signature.name.escape_debug();
        for (kind, facts) in [("typical", typical(kernel)), ("general", signature.required.clone())] {
            let specialization = kernel.specialize(&facts)?;
            let variant = specialization.variant();
            let threads = variant.geometry(signature).threads;
            let (assembler, log) = assemble(kernel, variant)?;
            let usage = usage(&log).ok_or_else(|| refusal(kernel, format!("{assembler} gave no figures: {log}")))?;
            let (target, shared) = (&variant.target, variant.shared_bytes);
            let _ =
                writeln!(text, "`{name}`, {kind} variant, {threads} threads, assembled for {target} by {assembler}:");
            let _ = writeln!(text, "  {usage}, {shared} bytes of shared memory");
            text.extend(warnings(&log).map(|warning| format!("  warning: {warning}\n")));
        }
    }
    Ok(text)
}

fn refusal(kernel: &Kernel, problem: String) -> Failure {
    Failure::of(&kernel.signature().location, problem.trim_end())
}

/// The assembler's name and its log. The driver's comes first, since it is the one whose code will run.
fn assemble(kernel: &Kernel, variant: &Variant) -> Result<(String, String), Failure> {
    let mut gpus = (0..).map_while(|ordinal| Gpu::open(ordinal).ok());
    if let Some(gpu) = gpus.find(|gpu| gpu.check_target(&variant.target).is_ok()) {
        let log =
            gpu.assembler_log(variant).map_err(|error| Failure::at(&kernel.signature().location, error.into()))?;
        return Ok((format!("the driver of {}", gpu.name()), log));
    }
    let run = || {
        let folder = tempfile::tempdir()?;
        let (ptx, cubin) = (folder.path().join("kernel.ptx"), folder.path().join("kernel.cubin"));
        std::fs::write(&ptx, &variant.ptx)?;
        let mut ptxas = Command::new("ptxas");
        ptxas.args(["--verbose", "--gpu-name", &variant.target, "--output-file"]).args([cubin, ptx]).output()
    };
    match run() {
        Ok(output) if output.status.success() => Ok(("ptxas".into(), String::from_utf8_lossy(&output.stderr).into())),
        Ok(output) if output.status.code().is_none() => Err(format!("ptxas ended with {}", output.status)),
        Ok(output) => Err(format!("ptxas rejected the kernel: {}", String::from_utf8_lossy(&output.stderr))),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(format!(
            "only NVIDIA's assembler knows the registers, and there is neither a GPU for {} nor `ptxas` on the PATH; \
             the PyPI package nvidia-cuda-nvcc has one",
            variant.target
        )),
        Err(error) => Err(format!("cannot run ptxas: {error}")),
    }
    .map_err(|problem| refusal(kernel, problem))
}

fn usage(log: &str) -> Option<String> {
    let count = |pattern| Regex::new(pattern).ok()?.captures(log)?[1].parse::<u64>().ok();
    let (registers, stack) = (count(r"Used (\d+) registers")?, count(r"(\d+) bytes stack frame")?);
    let (stores, loads) = (count(r"(\d+) bytes spill stores")?, count(r"(\d+) bytes spill loads")?);
    Some(format!("{registers} registers, {stores} bytes of spill stores, {loads} of spill loads, {stack} of stack"))
}

/// That `wgmma` is serialised or waited for early, or `setmaxnreg` ignored, the assembler says only as information,
/// under the codes from C7500.
fn warnings(log: &str) -> impl Iterator<Item = &str> {
    let said = log.lines().filter_map(|line| line.split_once(" : "));
    let warns = |(level, text): &(&str, &str)| {
        level.contains("warning") || text.starts_with("(C75") || text.contains("Potential Performance Loss")
    };
    said.filter(warns).map(|(_, text)| text.trim())
}
