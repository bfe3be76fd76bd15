//! What a kernel tells of itself.

use std::ffi::{CString, c_char};
use std::ptr;

use mgpu::{Facts, Kernel, Param};

use crate::arg::{self, MGPU_ARRAY, MGPU_SCALAR, MgpuElement, MgpuKind};
use crate::bytes::MgpuBytes;
use crate::call::MgpuGrid;
use crate::pointer::{self, c_string};
use crate::report::{MgpuReport, MgpuStatus, answer};

/// An extent or stride that the type leaves open, as MLIR's `?` does.
pub const MGPU_DYNAMIC: i64 = i64::MIN;

/// A parameter of a kernel. Later versions may add fields at the end.
#[repr(C)]
pub struct MgpuParam {
    pub kind: MgpuKind,
    pub element: MgpuElement,
    /// Its type, as MLIR spells it.
    pub spelling: *const c_char,
    /// 0 for a scalar.
    pub rank: usize,
    pub extents: *const i64,
    /// In elements.
    pub strides: *const i64,
    /// Whether even its open strides must be those of a dense row-major array.
    pub row_major: bool,
    /// Whether the kernel reads the array.
    pub read: bool,
    /// Whether the kernel writes the array.
    pub written: bool,
}

/// A kernel, with the variants of it that have been compiled.
pub struct MgpuKernel {
    pub(crate) kernel: Kernel,
    name: CString,
    params: Vec<MgpuParam>,
    _pointees: Vec<Pointees>,
}

/// What an [`MgpuParam`] points to.
struct Pointees {
    spelling: CString,
    extents: Vec<i64>,
    strides: Vec<i64>,
}

impl Pointees {
    fn of(param: &Param) -> Self {
        let numbers = |values: &[Option<i64>]| values.iter().map(|value| value.unwrap_or(MGPU_DYNAMIC)).collect();
        let (extents, strides) = match param {
            Param::Array(array) => (numbers(&array.extents), numbers(&array.strides)),
            _ => Default::default(),
        };
        Self { spelling: c_string(&param.to_string()), extents, strides }
    }

    fn describe(&self, param: &Param) -> MgpuParam {
        let (kind, element, [row_major, read, written]) = match param {
            Param::Scalar(element) => (MGPU_SCALAR, *element, [false; 3]),
            Param::Array(array) => (MGPU_ARRAY, array.element, [array.row_major, array.read, array.written]),
            _ => unreachable!("a parameter is a scalar or an array"),
        };
        let (spelling, rank) = (self.spelling.as_ptr(), self.extents.len());
        let (extents, strides) = (self.extents.as_ptr(), self.strides.as_ptr());
        MgpuParam { kind, element: arg::code(element), spelling, rank, extents, strides, row_major, read, written }
    }
}

impl MgpuKernel {
    pub fn new(kernel: &Kernel) -> Self {
        let signature = kernel.signature();
        let pointees: Vec<_> = signature.params.iter().map(Pointees::of).collect();
        let params = pointees.iter().zip(&signature.params).map(|(owned, param)| owned.describe(param)).collect();
        Self { kernel: kernel.clone(), name: c_string(&signature.name), params, _pointees: pointees }
    }
}

/// It lasts as long as the module.
#[unsafe(no_mangle)]
pub extern "C" fn mgpu_kernel_name(kernel: Option<&MgpuKernel>) -> *const c_char {
    kernel.map_or(ptr::null(), |kernel| kernel.name.as_ptr())
}

/// The parameter with this number, from 0, or NULL past the last. It lasts as long as the module.
#[unsafe(no_mangle)]
pub extern "C" fn mgpu_kernel_param(kernel: Option<&MgpuKernel>, index: usize) -> Option<&MgpuParam> {
    kernel?.params.get(index)
}

/// Compiles the variant for aligned and disjoint arrays, gives its PTX, and reports what the compiler chose for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_kernel_ptx(
    kernel: *const MgpuKernel,
    ptx: *mut *mut MgpuBytes,
    report: *mut *mut MgpuReport,
) -> MgpuStatus {
    // SAFETY: the header's rules.
    unsafe {
        answer(report, || {
            let result = pointer::result(ptx, "ptx")?;
            let kernel = &pointer::required(kernel, "kernel")?.kernel;
            let compiled = kernel.specialize(&Facts::typical(kernel.signature()))?;
            let remarks = MgpuReport::of(compiled.remarks());
            *result = pointer::handle(MgpuBytes::new(compiled.variant().ptx.as_bytes()));
            Ok(remarks)
        })
    }
}

/// Compiles the variant for aligned and disjoint arrays on `grid`, and gives its plan, such as "warpgroups=2, stages=4".
/// That is empty where the kernel's author has chosen everything. It reports what the compiler chose, and why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_kernel_plan(
    kernel: *const MgpuKernel,
    grid: MgpuGrid,
    plan: *mut *mut MgpuBytes,
    report: *mut *mut MgpuReport,
) -> MgpuStatus {
    // SAFETY: the header's rules.
    unsafe {
        answer(report, || {
            let result = pointer::result(plan, "plan")?;
            let kernel = &pointer::required(kernel, "kernel")?.kernel;
            let facts = Facts::typical(kernel.signature()).on_grid(kernel.signature(), grid.read()?);
            let compiled = kernel.specialize(&facts)?;
            *result = pointer::handle(MgpuBytes::new(compiled.variant().plan.to_string().as_bytes()));
            Ok(MgpuReport::of(compiled.remarks()))
        })
    }
}
