#![no_main]

mgpu_fuzz::target!(artifact, |text, rng| mgpu_fuzz::tokens::change(text, mgpu_fuzz::oracles::artifact::FAMILIES, rng));
