//! From the stage `flat` to NVVM and PTX.

pub mod lanes_to_nvvm;
pub mod ptx;
