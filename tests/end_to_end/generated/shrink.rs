//! Cuts statements out of a failing kernel for as long as it fails in the same way, and writes out what is left.

use std::path::{Path, PathBuf};

use super::worker::Trial;
use crate::harness::{TARGET, ok};
use crate::script::{Failure, Route};

tests![a_planted_fault_shrinks_to_a_few_lines];

/// Tries runs of statements, from the end, in ever shorter lengths.
pub fn shrink(
    mut trial: Trial,
    mut failure: Failure,
    mut run: impl FnMut(&Trial) -> Option<Failure>,
) -> (Trial, Failure) {
    let whole = trial.script().expect("a whole kernel");
    let (count, mut text) = (whole.statement_count(), whole.text());
    let mut length = count.div_ceil(4);
    loop {
        let kept: Vec<_> = (0..count).filter(|number| !trial.cuts.contains(number)).collect();
        let before = trial.cuts.len();
        for chunk in kept.rchunks(length) {
            let mut candidate = trial.clone();
            candidate.cuts.extend(chunk);
            let Some(shorter) = candidate.script().map(|script| script.text()) else { continue };
            // Statements within one that is gone change nothing.
            let found = if shorter == text { Some(failure.clone()) } else { run(&candidate) };
            if let Some(found) = found.filter(|found| found.kind == failure.kind) {
                (trial, failure, text) = (candidate, found, shorter);
            }
        }
        if length == 1 && trial.cuts.len() == before {
            return (trial, failure);
        }
        length = length.div_ceil(3);
    }
}

/// The comments come last, so that the lines in the failure's message are those of the file.
pub fn write_reproducer(folder: &Path, trial: &Trial, failure: &Failure) -> PathBuf {
    let (script, seed) = (trial.script().expect("cuts that were made"), trial.seed);
    let device = std::env::var("MGPU_TEST_DEVICE").unwrap_or("sim".into());
    let notes = format!(
        "MGPU_TEST_DEVICE={device} MGPU_TEST_TARGET={} MGPU_TEST_SEEDS={seed}..{} cargo test --test end_to_end random_kernels\n\
         route: {}\n\
         grid {:?}, resident clusters {:?}: {failure}",
        *TARGET,
        seed + 1,
        trial.route(),
        script.grid(),
        script.resident_clusters
    );
    let notes: String = notes.lines().map(|line| format!("// {line}\n")).collect();
    let path = folder.join(format!("seed-{seed}.mlir"));
    ok(std::fs::create_dir_all(folder));
    ok(std::fs::write(&path, format!("{}{notes}{}", script.text(), script.arguments())));
    path
}

/// The fault is a compiler that makes every scan inclusive.
fn a_planted_fault_shrinks_to_a_few_lines() {
    let run = |trial: &Trial| {
        let script = trial.script().unwrap();
        let (text, sign) = (script.text(), "inclusive = false");
        text.contains(sign).then(|| script.judge(&text.replace(sign, "inclusive = true"), Route::Specialised).err())?
    };
    let trials = (0..2000).map(|seed| Trial { seed, cuts: [].into() });
    let mut long = trials.filter(|trial| (40..60).contains(&trial.script().unwrap().text().lines().count()));
    let (trial, failure) = long.find_map(|trial| run(&trial).map(|failure| (trial, failure))).unwrap();
    let (small, failure) = shrink(trial, failure, run);
    let folder = ok(tempfile::tempdir());
    let file = ok(std::fs::read_to_string(write_reproducer(folder.path(), &small, &failure)));
    assert!(file.lines().filter(|line| !line.starts_with("//")).count() <= 20, "{file}");
    assert!(file.contains("vector.scan") && file.contains("mismatch"), "{file}");
    assert!(file.contains(&format!("MGPU_TEST_SEEDS={}..", small.seed)), "{file}");
    assert!(run(&small).is_some());
    ok(small.script().unwrap().judge(&file, Route::Specialised));
}
