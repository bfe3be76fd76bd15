//! A `manylinux_2_34` wheel may need neither zstd nor a libstdc++ as recent as LLVM was built with, so it holds both.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // They reach the linker before the shared libraries that mlir-sys asks for, which then go unused.
    for library in ["stdc++", "zstd"] {
        println!("cargo::rustc-link-lib=static:-bundle={library}");
    }
}
