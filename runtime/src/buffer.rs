use crate::driver::call;
use crate::{Error, Gpu, Stream};

/// Memory on a GPU, aligned to 256 bytes. Its copies follow the work on the default stream, and are complete on return.
///
/// It belongs to the context that it was allocated in, and must be dropped before that is destroyed.
#[derive(Debug)]
pub struct Buffer {
    gpu: &'static Gpu,
    address: u64,
    size: usize,
}

impl Gpu {
    /// A buffer of `size` bytes, with any contents.
    pub fn allocate(&'static self, size: usize) -> Result<Buffer, Error> {
        let _current = self.enter()?;
        let mut address = 0;
        // SAFETY: the pointer is to a local. The driver refuses a size of zero.
        unsafe { call!(cuMemAlloc_v2(&mut address, size.max(1))) }?;
        Ok(Buffer { gpu: self, address, size })
    }

    /// A buffer that holds `bytes`.
    pub fn upload(&'static self, bytes: &[u8]) -> Result<Buffer, Error> {
        let mut buffer = self.allocate(bytes.len())?;
        buffer.write(bytes)?;
        Ok(buffer)
    }
}

impl Buffer {
    /// That of its first byte, in the GPU's memory.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Replaces the whole contents.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.copy(bytes.len(), || {
            // SAFETY: both sides have `size` bytes.
            unsafe {
                call!(cuMemcpyHtoD_v2(self.address, bytes.as_ptr().cast(), self.size))?;
                // A copy from pageable memory returns once it is staged, and other streams would not wait for it.
                call!(cuStreamSynchronize(std::ptr::null_mut()))
            }
        })
    }

    /// Copies out the whole contents.
    pub fn read(&self, bytes: &mut [u8]) -> Result<(), Error> {
        // SAFETY: both sides have `size` bytes.
        self.copy(bytes.len(), || unsafe { call!(cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), self.address, self.size)) })
    }

    /// Enqueues on `stream` a copy of the memory at `source`, which fills the buffer from `offset` to its end.
    ///
    /// # Safety
    /// That much memory of this GPU must be at `source`, until the stream has finished with it.
    #[doc(hidden)]
    pub unsafe fn fill_from(&self, offset: usize, source: u64, stream: Stream) -> Result<(), Error> {
        let (_current, bytes) = (self.gpu.enter()?, self.size.saturating_sub(offset));
        // SAFETY: the target lies within the buffer, and the caller vouches for the source.
        unsafe { call!(cuMemcpyDtoDAsync_v2(self.address + offset as u64, source, bytes, stream.0)) }
    }

    fn copy(&self, given: usize, transfer: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        if given != self.size {
            return Err(Error::CopySize { given, held: self.size });
        }
        let _current = self.gpu.enter()?;
        if given == 0 { Ok(()) } else { transfer() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: the buffer owns the allocation. Freeing fails only where the context is lost, and it with it.
            let _ = unsafe { call!(cuMemFree_v2(self.address)) };
        }
    }
}
