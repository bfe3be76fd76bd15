//! Keeps the shortest input for each distinct failure and goes on, so that one shallow bug does not hide the rest.

use std::fs;
use std::panic;
use std::path::Path;
use std::sync::Mutex;

/// Whether an input got far enough to be worth mutating further, or else what went wrong.
pub type Verdict = Result<bool, String>;

/// The place and the message of the first panic on this input, also where the compiler has caught it.
static PANIC: Mutex<Option<(String, String)>> = Mutex::new(None);

/// Replaces libFuzzer's hook, which aborts.
pub fn catch_panics() {
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        PANIC.lock().unwrap().get_or_insert((place, panic.payload_as_str().unwrap_or_default().into()));
    }));
}

/// Runs `oracle`. If it fails or panics, `input` goes to `artifacts/TARGET/`, with the reason beside it.
pub fn check(target: &str, input: &[u8], oracle: fn(&[u8]) -> Verdict) -> bool {
    let outcome = panic::catch_unwind(|| oracle(input));
    let (kind, reason) = match (PANIC.lock().unwrap().take(), outcome) {
        (Some((place, message)), _) => (place.clone(), format!("panic at {place}: {message}")),
        (None, Ok(Err(reason))) => (reason.chars().filter(char::is_ascii_alphabetic).take(48).collect(), reason),
        (None, outcome) => return matches!(outcome, Ok(Ok(true))),
    };
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("artifacts").join(target);
    let file = folder.join(format!("finding-{:08x}", crc32fast::hash(kind.as_bytes())));
    if fs::metadata(&file).is_ok_and(|known| known.len() < input.len() as u64) {
        return false;
    }
    eprintln!("{}: {reason}", file.display());
    let written = fs::create_dir_all(folder).and_then(|()| fs::write(&file, input));
    written.and_then(|()| fs::write(file.with_extension("txt"), reason + "\n")).expect("a writable folder");
    false
}
