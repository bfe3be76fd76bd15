//! XLA flushes subnormal numbers on the threads that run a program. The simulator and the compiler, whose threads
//! inherit that mode, compute with the host's floats.

use std::arch::asm;

/// MXCSR as a process starts with it.
const IEEE: u32 = 0x1f80;

/// While it lives, this thread keeps subnormal numbers.
pub struct Subnormals(u32);

impl Subnormals {
    pub fn keep() -> Self {
        let mut before = 0u32;
        // SAFETY: both pointers are to words, and Rust assumes the mode that this sets.
        unsafe { asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut before, in(reg) &IEEE, options(nostack)) };
        Self(before)
    }
}

impl Drop for Subnormals {
    fn drop(&mut self) {
        // SAFETY: it is the mode that the thread had, and no float is computed from here to the return to XLA.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &self.0, options(nostack)) };
    }
}
