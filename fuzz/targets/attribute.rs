#![no_main]

mgpu_fuzz::target!(attribute, |text, rng| mgpu_fuzz::tokens::change(
    text,
    mgpu_fuzz::oracles::attribute::FAMILIES,
    rng
));
