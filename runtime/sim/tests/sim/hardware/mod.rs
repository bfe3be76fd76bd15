//! The simulator against what an H100 gave for the same PTX and input.
//!
//! `h100.txt` has a line for each probe: its name, and the CRC-32 of its output, or the whole output if there is a
//! tolerance. With `MGPU_RECORD` set, the probes run on a GPU, which rewrites the file and shows each first wrong byte.

mod arithmetic;
mod copies;
mod gpu;
mod numbers;
mod probe;
mod products;
mod warps;

use probe::{Probe, Tolerance};

const RECORD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sim/hardware/h100.txt");

fn probes() -> impl Iterator<Item = Probe> {
    arithmetic::probes()
        .chain(warps::probes())
        .chain(copies::probes())
        .chain(products::probes())
        .chain(products::warp_probes())
}

/// Each element of an output.
fn elements(output: &[u8], tolerance: &Tolerance) -> impl Iterator<Item = u64> {
    let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    output.chunks(tolerance.kind.bits as usize / 8).map(bits)
}

fn summary(probe: &Probe, output: &[u8]) -> String {
    match &probe.tolerance {
        Some(tolerance) => elements(output, tolerance).map(|bits| format!("{bits:x}")).collect::<Vec<_>>().join(" "),
        None => format!("{:08x}", crc32fast::hash(output)),
    }
}

fn compare(probe: &Probe, recorded: &str) -> Result<(), String> {
    let output = probe.simulate()?;
    let Some(tolerance @ Tolerance { kind, bound }) = &probe.tolerance else {
        return if summary(probe, &output) == recorded { Ok(()) } else { Err("the output differs".into()) };
    };
    let recorded: Vec<_> = recorded.split(' ').map(|word| u64::from_str_radix(word, 16).unwrap()).collect();
    assert_eq!(recorded.len(), elements(&output, tolerance).count());
    for (at, (ours, theirs)) in elements(&output, tolerance).zip(recorded).enumerate() {
        let (value, error) = (kind.value(ours), (kind.value(ours) - kind.value(theirs)).abs());
        if ours != theirs && !(error.is_finite() && error <= bound(at, value)) {
            return Err(format!("element {at} is {ours:#x}, and {theirs:#x} on the GPU"));
        }
    }
    Ok(())
}

fn record() {
    let gpu = gpu::Gpu::open().unwrap();
    let mut text = format!("# {}\n", gpu.describe().unwrap());
    for probe in probes() {
        let ours = probe.simulate().unwrap();
        let theirs = gpu.run(&probe).unwrap_or_else(|error| panic!("{}: {error}", probe.name));
        if let Some(at) = ours.iter().zip(&theirs).position(|(a, b)| a != b).filter(|_| probe.tolerance.is_none()) {
            println!("{}: byte {at} is {:#x}, and {:#x} on the GPU", probe.name, ours[at], theirs[at]);
        }
        text += &format!("{}\t{}\n", probe.name, summary(&probe, &theirs));
    }
    std::fs::write(RECORD, text).unwrap();
}

#[test]
fn outputs_are_those_of_an_h100() {
    if std::env::var_os("MGPU_RECORD").is_some() {
        record();
    }
    let text = std::fs::read_to_string(RECORD).unwrap();
    let (mut lines, mut wrong) = (text.lines().skip(1), Vec::new());
    for probe in probes() {
        let (name, recorded) = lines.next().and_then(|line| line.split_once('\t')).unwrap_or_default();
        assert_eq!(name, probe.name, "the probes have changed; record them again");
        wrong.extend(compare(&probe, recorded).err().map(|problem| format!("{name}: {problem}")));
    }
    assert_eq!(lines.next(), None, "the probes have changed; record them again");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
