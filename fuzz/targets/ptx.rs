#![no_main]

mgpu_fuzz::target!(ptx, |text, rng| mgpu_fuzz::tokens::change(text, mgpu_fuzz::oracles::ptx::FAMILIES, rng));
