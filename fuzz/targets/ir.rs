#![no_main]

mgpu_fuzz::target!(ir, mgpu_fuzz::kernel::change);
