//! Damaged bytecode is refused, or is another module that is as good as any.
//!
//! `MGPU_TEST_DAMAGES` gives the number of random changes for each sample.

use mgpu::{Error, Facts, Module, Source};
use mgpu_dialect::ir::{self, Context, PrintOptions};

use crate::examples::{EVERY_OTHER, REVERSE_BITS, ROW_SUM, WARP_MAX};
use crate::harness::{ok, options};

tests![bytecode_is_read_as_its_text, every_truncation_is_refused, flipped_bits_do_no_harm];

const SAMPLES: [&str; 4] = [EVERY_OTHER, ROW_SUM, WARP_MAX, REVERSE_BITS];

fn parse<R>(bytes: &[u8], then: impl FnOnce(&ir::Module<'_>) -> R) -> R {
    then(&ok(ir::Module::parse(&Context::new(), &Source::new("k.mlir", bytes.into()))))
}

fn bytecode(text: &str) -> Vec<u8> {
    parse(text.as_bytes(), |module| module.bytecode())
}

/// Whether it compiles. Anything but that or a plain refusal fails the test.
fn compiles(bytes: &[u8], damage: &str) -> bool {
    let compiled = Module::load("k.mlirbc", bytes, &options()).and_then(|module| {
        module.kernels().iter().try_for_each(|kernel| kernel.specialize(&Facts::typical(kernel.signature())).map(drop))
    });
    if let Err(error) = &compiled {
        let is_plain = matches!(error, Error::Compile(_)) && !error.to_string().contains("internal error");
        let is_text = !error.to_string().contains(|c: char| c.is_control() && !"\n\t".contains(c));
        assert!(is_plain && is_text, "{damage}: {error:?}");
    }
    compiled.is_ok()
}

fn bytecode_is_read_as_its_text() {
    let printed = |bytes| parse(bytes, |module| module.print(PrintOptions { locations: true, ..Default::default() }));
    let all = SAMPLES.map(bytecode);
    for (text, bytes) in SAMPLES.iter().zip(&all) {
        assert_eq!(printed(bytes), printed(text.as_bytes()));
        assert!(compiles(bytes, "none"));
    }
}

fn every_truncation_is_refused() {
    let whole = bytecode(r#"func.func @k() attributes {mgpu.semantics = "lane"} { return }"#);
    for length in 0..whole.len() {
        assert!(!compiles(&whole[..length], &format!("cut to {length}")), "{length}");
    }
}

fn flipped_bits_do_no_harm() {
    let count = std::env::var("MGPU_TEST_DAMAGES").map_or(100, |count| ok(count.parse()));
    let mut refused = 0;
    for (sample, whole) in SAMPLES.map(bytecode).iter().enumerate() {
        for seed in 0..count {
            let (mut bytes, mut random) = (whole.clone(), fastrand::Rng::with_seed(seed));
            for _ in 0..=seed % 3 {
                bytes[random.usize(..whole.len())] ^= 1 << random.u8(..8);
            }
            refused += u64::from(!compiles(&bytes, &format!("sample {sample}, seed {seed}")));
        }
    }
    assert!(refused > count, "only {refused} were refused");
}
