use crate::driver::call;
use crate::{Error, Gpu, Stream};

impl Gpu {
    /// Waits for `stream`, then fills `bytes` from the memory at `source`.
    ///
    /// # Safety
    /// That much memory of this GPU must be at `source`.
    #[doc(hidden)]
    pub unsafe fn download(&self, stream: Stream, source: u64, bytes: &mut [u8]) -> Result<(), Error> {
        self.wait(stream)?;
        let _current = self.enter()?;
        // SAFETY: the caller vouches for the source.
        unsafe { call!(cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), source, bytes.len())) }
    }
}
