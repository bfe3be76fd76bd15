//! The fuzz targets, but for their link to libFuzzer: so CI lints them without building it.

pub mod findings;
pub mod kernel;
pub mod oracles;
pub mod tokens;

/// The target for one of the [`oracles`], whose inputs are mutated by `change`.
#[macro_export]
macro_rules! target {
    ($name:ident, $change:expr) => {
        use libfuzzer_sys::Corpus;

        libfuzzer_sys::fuzz_target!(init: $crate::findings::catch_panics(), |input: &[u8]| -> Corpus {
            let keep = $crate::findings::check(stringify!($name), input, $crate::oracles::$name::oracle);
            if keep { Corpus::Keep } else { Corpus::Reject }
        });

        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
            $crate::tokens::mutate((data, size, max_size), seed, libfuzzer_sys::fuzzer_mutate, $change)
        });
    };
}
