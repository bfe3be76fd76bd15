//! Waits for `mgpu-llvm`, which says why.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}
