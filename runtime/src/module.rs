//! Has the driver compile PTX, and traces its complaints back to the source.

use std::ffi::CString;
use std::ptr::{self, null_mut};

use cudarc::driver::sys::{CUfunction, CUfunction_attribute, CUjit_option, CUmodule, CUresult};
use mgpu_artifact::{SourceLocation, Variant};
use percent_encoding::percent_decode_str;

use crate::Error;
use crate::driver::{self, call};

pub const LOG_BYTES: usize = 16 << 10;
/// A kernel must opt in to larger clusters.
const PORTABLE_CLUSTER_BLOCKS: u32 = 8;

/// A module of the current context, which is unloaded if its function cannot be set up.
pub struct Module(CUmodule);

impl Module {
    pub fn load(variant: &Variant, ptx: &str, report: Option<&mut [u8; LOG_BYTES]>) -> Result<Self, Error> {
        use CUjit_option::*;
        let ptx = c_string(variant, ptx)?;
        let mut log = vec![0u8; LOG_BYTES];
        // The driver takes a number in the place of a pointer. Line tables let profilers show the kernel's source.
        let mut options = vec![CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_GENERATE_LINE_INFO];
        let mut values =
            vec![log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES), ptr::without_provenance_mut(1)];
        if let Some(report) = report {
            options.extend([CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, CU_JIT_LOG_VERBOSE]);
            values.extend([
                report.as_mut_ptr().cast(),
                ptr::without_provenance_mut(LOG_BYTES),
                ptr::without_provenance_mut(1),
            ]);
        }
        let (mut module, image, count) = (null_mut(), ptx.as_ptr().cast(), options.len() as u32);
        // SAFETY: the image is a C string, each option has a value, and each log has the size given.
        let loaded =
            unsafe { call!(cuModuleLoadDataEx(&mut module, image, count, options.as_mut_ptr(), values.as_mut_ptr())) };
        let log = driver::text(&log);
        match loaded {
            Ok(()) => Ok(Self(module)),
            Err(Error::Driver { code, cause, .. }) if code == CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION as u32 => {
                Err(Error::OldDriver(format!("it cannot read this version of PTX: {cause} {log}")))
            }
            // The assembler gives this code when the host's memory runs out, too.
            Err(Error::Driver { call, code, cause }) if log.contains("Memory allocation failure") => {
                Err(Error::Driver { call, code, cause: format!("{cause}: {log}") })
            }
            Err(Error::Driver { code, cause, .. }) if code == CUresult::CUDA_ERROR_INVALID_PTX as u32 => {
                Err(Error::RejectedPtx { entry: variant.entry.clone(), cause, log: with_positions(&variant.ptx, &log) })
            }
            Err(error) => Err(error),
        }
    }

    pub fn entry(&self, variant: &Variant, cluster: [u32; 3], shared_bytes: u32) -> Result<CUfunction, Error> {
        let name = c_string(variant, &variant.entry)?;
        let mut function = null_mut();
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is loaded, the name is a C string, and the pointer is to a local.
        unsafe {
            call!(cuModuleGetFunction(&mut function, self.0, name.as_ptr()))?;
            call!(cuFuncSetAttribute(function, limit, shared_bytes as i32))?;
            if cluster.into_iter().fold(1, u32::saturating_mul) > PORTABLE_CLUSTER_BLOCKS {
                call!(cuFuncSetAttribute(
                    function,
                    CUfunction_attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                    1
                ))?;
            }
        }
        Ok(function)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: nothing of the module has been launched.
        let _ = unsafe { call!(cuModuleUnload(self.0)) };
    }
}

fn c_string(variant: &Variant, text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|error| Error::RejectedPtx {
        entry: variant.entry.clone(),
        cause: error.to_string(),
        log: String::new(),
    })
}

/// Puts before each line of the assembler's log the position in the source that it concerns.
fn with_positions(ptx: &str, log: &str) -> String {
    let place = |line: &str| match complaint(ptx, line) {
        Some((position, _)) => format!("{position}: {line}"),
        None => line.to_owned(),
    };
    log.lines().map(place).collect::<Vec<_>>().join("\n")
}

/// The position in the source, and the message, of an error in the assembler's log, such as
/// `ptxas application ptx input, line 9; error   : Unknown symbol 'x'`.
#[doc(hidden)]
pub fn complaint<'l>(ptx: &str, line: &'l str) -> Option<(SourceLocation, &'l str)> {
    let (number, rest) = line.split_once(", line ")?.1.split_once(';')?;
    let (_, message) = rest.split_once(':').filter(|(severity, _)| matches!(severity.trim(), "error" | "fatal"))?;
    let loc = |line: &str| {
        let mut numbers =
            line.trim().strip_prefix(".loc")?.split([' ', '\t', ',']).filter_map(|word| word.parse().ok());
        // Line 0 marks code that LLVM merged from several lines.
        Some([numbers.next()?, numbers.next().filter(|&line: &u32| line != 0)?, numbers.next()?])
    };
    let [wanted, line, column] = ptx.lines().take(number.parse().ok()?).filter_map(loc).last()?;
    let file = ptx.lines().find_map(|line| {
        let (number, name) = line.trim().strip_prefix(".file")?.split_once('"')?;
        name.strip_suffix('"').filter(|_| number.trim().parse() == Ok(wanted))
    })?;
    Some((SourceLocation { file: percent_decode_str(file).decode_utf8_lossy().into(), line, column }, message.trim()))
}
