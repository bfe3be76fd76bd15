use std::ffi::{c_char, c_void};
use std::mem::offset_of;

use mgpu::{Module, Options, PlanError, Target};

use crate::bytes::MgpuBytes;
use crate::kernel::MgpuKernel;
use crate::pointer;
use crate::report::{Failure, MgpuReport, MgpuStatus, answer};

/// Any of the bits `MGPU_NO_BOUNDS_CHECKS` to `MGPU_NO_COPY_FALLBACK`.
pub type MgpuFlags = u64;
/// Leaves out the bounds checks. An access out of bounds then touches other memory.
pub const MGPU_NO_BOUNDS_CHECKS: MgpuFlags = 1;
/// Refuses a kernel that needs a layout conversion that it does not ask for.
pub const MGPU_NO_CONVERSIONS: MgpuFlags = 2;
/// Refuses a copy that TMA cannot make.
pub const MGPU_NO_COPY_FALLBACK: MgpuFlags = 4;

/// How kernels are compiled. Zero is the default of each field but `size`.
#[repr(C)]
pub struct MgpuOptions {
    pub size: usize,
    /// Such as "sm_90a", or NULL for that of the GPU.
    pub target: *const c_char,
    pub flags: MgpuFlags,
    /// Pins choices of the compiler's plan, such as "stages=3,warpgroups=2"; or NULL.
    pub plan: *const c_char,
    /// The threads of a block along x, y and z, for kernels of lane semantics that do not state them; or NULL.
    pub block: *const u32,
}

/// The kernels of one source or artefact.
pub struct MgpuModule {
    module: Module,
    kernels: Vec<MgpuKernel>,
}

unsafe fn read_options(options: *const MgpuOptions) -> Result<Options, Failure> {
    if options.is_null() {
        return Ok(Options::default());
    }
    // SAFETY: the header's rules.
    let MgpuOptions { target, flags, plan, block, .. } =
        unsafe { pointer::sized(options, offset_of!(MgpuOptions, plan), "options") }?;
    let unknown = flags & !(MGPU_NO_BOUNDS_CHECKS | MGPU_NO_CONVERSIONS | MGPU_NO_COPY_FALLBACK);
    if unknown != 0 {
        return Err(Failure::Misuse(format!("`options` has the flags {unknown:#x}, which this library does not know")));
    }
    // SAFETY: the header's rules.
    let target = unsafe { pointer::text(target, "target") }.ok();
    let target = target.map(|name| name.parse::<Target>()).transpose().map_err(Failure::Misuse)?;
    // SAFETY: the header's rules.
    let plan = unsafe { pointer::text(plan, "plan") }.unwrap_or_default();
    // SAFETY: the header's rules.
    let block = (!block.is_null()).then(|| unsafe { block.cast::<[u32; 3]>().read_unaligned() });
    Ok(Options::default()
        .with_block(block)
        .with_plan(plan.parse().map_err(|error: PlanError| Failure::Misuse(error.to_string()))?)
        .with_target(target)
        .with_bounds_checks(flags & MGPU_NO_BOUNDS_CHECKS == 0)
        .with_conversions(flags & MGPU_NO_CONVERSIONS == 0)
        .with_copy_fallback(flags & MGPU_NO_COPY_FALLBACK == 0))
}

/// Reads and verifies MLIR text, MLIR bytecode or an artefact, which messages call `name`, and reports any warnings.
/// Each kernel is compiled when it is first needed. `options` may be NULL, and do not change an artefact.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_module_load(
    name: *const c_char,
    data: *const c_void,
    size: usize,
    options: *const MgpuOptions,
    module: *mut *mut MgpuModule,
    report: *mut *mut MgpuReport,
) -> MgpuStatus {
    // SAFETY: the header's rules.
    unsafe {
        answer(report, || {
            let result = pointer::result(module, "module")?;
            let (name, bytes) = (pointer::text(name, "name")?, pointer::list(data.cast::<u8>(), size, "data")?);
            let module = Module::load(&name, bytes, &read_options(options)?)?;
            let warnings = MgpuReport::of(module.warnings());
            let kernels = module.kernels().iter().map(MgpuKernel::new).collect();
            *result = pointer::handle(MgpuModule { module, kernels });
            Ok(warnings)
        })
    }
}

/// Compiles all kernels into an artefact, which runs without being compiled again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_module_save(
    module: *const MgpuModule,
    artifact: *mut *mut MgpuBytes,
    report: *mut *mut MgpuReport,
) -> MgpuStatus {
    // SAFETY: the header's rules.
    unsafe {
        answer(report, || {
            let result = pointer::result(artifact, "artifact")?;
            let artifact = pointer::required(module, "module")?.module.to_artifact()?;
            *result = pointer::handle(MgpuBytes::new(&artifact.to_bytes()));
            Ok(None)
        })
    }
}

/// The kernel with this number, from 0, or NULL past the last. It lasts as long as the module.
#[unsafe(no_mangle)]
pub extern "C" fn mgpu_module_kernel(module: Option<&MgpuModule>, index: usize) -> Option<&MgpuKernel> {
    module?.kernels.get(index)
}

/// Finds the kernel of this name. It lasts as long as the module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_module_find(
    module: *const MgpuModule,
    name: *const c_char,
    kernel: *mut *const MgpuKernel,
    report: *mut *mut MgpuReport,
) -> MgpuStatus {
    // SAFETY: the header's rules.
    unsafe {
        answer(report, || {
            let result = pointer::result(kernel.cast::<*mut MgpuKernel>(), "kernel")?;
            let (module, name) = (pointer::required(module, "module")?, pointer::text(name, "name")?);
            module.module.kernel(&name)?;
            let found = module.kernels.iter().find(|kernel| kernel.kernel.signature().name == name);
            *result = std::ptr::from_ref(found.expect("the module has just found it")).cast_mut();
            Ok(None)
        })
    }
}

/// Frees a module with its kernels. Launches of them that are under way are not harmed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_module_free(module: *mut MgpuModule) {
    // SAFETY: the header's rules.
    unsafe { pointer::free(module) }
}
