use crate::driver::call;
use crate::{Error, Gpu, Stream};

/// Memory from the driver's stream-ordered pool, for the work that is enqueued on one stream while this lives.
///
/// Neither taking nor dropping it waits for the GPU, and both can be captured in a CUDA graph.
#[derive(Debug)]
pub struct Scratch {
    gpu: &'static Gpu,
    stream: Stream,
    address: u64,
}

impl Gpu {
    /// `size` bytes with any contents, for later work on `stream`.
    pub fn scratch(&'static self, stream: Stream, size: usize) -> Result<Scratch, Error> {
        let (_current, mut address) = (self.enter()?, 0);
        // SAFETY: a `Stream` is valid by construction, and the pointer is to a local.
        unsafe { call!(cuMemAllocAsync(&mut address, size.max(1), stream.0)) }?;
        Ok(Scratch { gpu: self, stream, address })
    }
}

impl Scratch {
    /// That of its first byte, in the GPU's memory.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: it owns the allocation. Freeing fails only where the context or a capture is lost, and it with them.
            let _ = unsafe { call!(cuMemFreeAsync(self.address, self.stream.0)) };
        }
    }
}
