//! Debian's LLVM and libstdc++ call `arc4random`, which glibc has only since 2.36. The wheel must load with 2.34.

use std::hash::{BuildHasher, RandomState};

/// LLVM names temporary files with it. Each `RandomState` has new keys, seeded by the system.
extern "C" fn arc4random() -> u32 {
    RandomState::new().hash_one(()) as u32
}

// With `no_mangle` it would be exported, and could replace glibc's for other libraries of the process.
std::arch::global_asm!(".globl arc4random", ".hidden arc4random", "arc4random: jmp {}", sym arc4random);
