//! From the `llvm` and `nvvm` dialects through LLVM to PTX.
//!
//! An [`LlvmModule`] owns its LLVM context and all in it, and the `unsafe` blocks here use nothing else.

use std::{
    cell::RefCell,
    ffi::{CStr, CString, c_char, c_int, c_void},
    io::{self, Write},
    ptr::null_mut,
    sync::{Once, mpsc},
};

use mgpu_layout::Target;
use mlir_sys::*;

use super::{
    Module, NoThread, Op,
    llvm_large::{self, list},
    stack::deep_thread,
};
use crate::Diagnostics;

const TRIPLE: &CStr = c"nvptx64-nvidia-cuda";

/// Settings of the code generator that only its command line reaches.
const FLAGS: [&CStr; 4] = [
    c"mgpu",
    // Pointers into shared memory have 32 bits.
    c"-nvptx-short-ptr",
    // The passes have chosen the width of each access.
    c"-disable-nvptx-load-store-vectorizer",
    // It moves a narrowing conversion down past whole branches, which keeps twice the registers alive in them.
    c"-disable-machine-sink",
];

/// The optimising code generator takes time quadratic in the number of blocks: 40 s for 10,000. Past these sizes it is
/// left to ptxas to optimise.
const MAX_OPTIMISED_BLOCKS: usize = 2_000;
const MAX_OPTIMISED_INSTRUCTIONS: usize = 100_000;
/// All that such a module gets. `instcombine` and `early-cse` go through all uses of a condition at each branch on it.
const LINEAR_PASSES: &str = "function(simplifycfg)";

/// What `mlir-sys` has no bindings for.
mod sys {
    use std::ffi::{c_char, c_int, c_void};

    use mlir_sys::{LLVMMemoryBufferRef, LLVMModuleRef};

    pub type Handle = *mut c_void;

    pub const LEVEL_NONE: c_int = 0;
    pub const LEVEL_DEFAULT: c_int = 2;
    pub const RELOCATION_DEFAULT: c_int = 0;
    pub const CODE_MODEL_DEFAULT: c_int = 0;
    pub const ASSEMBLY_FILE: c_int = 0;

    unsafe extern "C" {
        // The C API registers only all translations at once, which would link every dialect that has one.
        #[link_name = "_ZN4mlir33registerBuiltinDialectTranslationERNS_11MLIRContextE"]
        pub fn register_builtin_translation(context: Handle);
        #[link_name = "_ZN4mlir30registerLLVMDialectTranslationERNS_11MLIRContextE"]
        pub fn register_llvm_translation(context: Handle);
        #[link_name = "_ZN4mlir30registerNVVMDialectTranslationERNS_11MLIRContextE"]
        pub fn register_nvvm_translation(context: Handle);

        pub fn LLVMInitializeNVPTXTargetInfo();
        pub fn LLVMInitializeNVPTXTarget();
        pub fn LLVMInitializeNVPTXTargetMC();
        pub fn LLVMInitializeNVPTXAsmPrinter();
        pub fn LLVMGetTargetFromName(name: *const c_char) -> Handle;
        pub fn LLVMCreateTargetMachine(
            target: Handle,
            triple: *const c_char,
            cpu: *const c_char,
            features: *const c_char,
            level: c_int,
            relocation: c_int,
            code_model: c_int,
        ) -> Handle;
        pub fn LLVMDisposeTargetMachine(machine: Handle);
        pub fn LLVMCreateTargetDataLayout(machine: Handle) -> Handle;
        pub fn LLVMCopyStringRepOfTargetData(layout: Handle) -> *mut c_char;
        pub fn LLVMDisposeTargetData(layout: Handle);
        pub fn LLVMTargetMachineEmitToMemoryBuffer(
            machine: Handle,
            module: LLVMModuleRef,
            file_type: c_int,
            error: *mut *mut c_char,
            output: *mut LLVMMemoryBufferRef,
        ) -> c_int;

        pub fn LLVMCreatePassBuilderOptions() -> Handle;
        pub fn LLVMDisposePassBuilderOptions(options: Handle);
        pub fn LLVMRunPasses(module: LLVMModuleRef, passes: *const c_char, machine: Handle, options: Handle) -> Handle;
        pub fn LLVMGetErrorMessage(error: Handle) -> *mut c_char;
        pub fn LLVMDisposeErrorMessage(message: *mut c_char);
    }
}

type Outcome = Result<String, String>;

thread_local! {
    /// The first error that LLVM reported on this thread and then carried on.
    static FIRST_ERROR: RefCell<Option<String>> = const { RefCell::new(None) };
    /// Where this thread's fatal error goes, if it is one of [`LlvmModule::isolated`].
    static CALLER: RefCell<Option<mpsc::Sender<String>>> = const { RefCell::new(None) };
}

unsafe extern "C" fn on_diagnostic(diagnostic: LLVMDiagnosticInfoRef, _: *mut c_void) {
    if unsafe { LLVMGetDiagInfoSeverity(diagnostic) } == LLVMDiagnosticSeverity_LLVMDSError {
        let message = unsafe { take_message(LLVMGetDiagInfoDescription(diagnostic)) };
        FIRST_ERROR.with_borrow_mut(|first| _ = first.get_or_insert(message));
    }
}

/// LLVM ends the process when this returns, and its frames cannot be unwound. So the thread is given up instead.
unsafe extern "C" fn on_fatal_error(reason: *const c_char) {
    let reason = unsafe { CStr::from_ptr(reason) }.to_string_lossy();
    if CALLER.take().is_some_and(|caller| caller.send(reason.to_string()).is_ok()) {
        loop {
            std::thread::park();
        }
    }
    let _ = writeln!(io::stderr(), "LLVM error: {reason}");
}

/// # Safety
/// `message` is a string that LLVM left to its caller to dispose of.
unsafe fn take_message(message: *mut c_char) -> String {
    let text = unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned();
    unsafe { LLVMDisposeMessage(message) };
    text
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("our own text has no NUL")
}

fn create_machine(target: Target, level: c_int) -> sys::Handle {
    static INITIALISE: Once = Once::new();
    INITIALISE.call_once(|| unsafe {
        sys::LLVMInitializeNVPTXTargetInfo();
        sys::LLVMInitializeNVPTXTarget();
        sys::LLVMInitializeNVPTXTargetMC();
        sys::LLVMInitializeNVPTXAsmPrinter();
        LLVMParseCommandLineOptions(FLAGS.len() as i32, FLAGS.map(CStr::as_ptr).as_ptr(), c"".as_ptr());
        LLVMInstallFatalErrorHandler(Some(on_fatal_error));
    });
    let (cpu, features) =
        (c_string(target.limits().architecture), c_string(&format!("+ptx{}", target.limits().ptx_version)));
    unsafe {
        sys::LLVMCreateTargetMachine(
            sys::LLVMGetTargetFromName(c"nvptx64".as_ptr()),
            TRIPLE.as_ptr(),
            cpu.as_ptr(),
            features.as_ptr(),
            level,
            sys::RELOCATION_DEFAULT,
            sys::CODE_MODEL_DEFAULT,
        )
    }
}

fn is_huge(root: Op<'_>) -> bool {
    let blocks: Vec<_> = root.body().ops().into_iter().flat_map(Op::blocks).collect();
    let instructions = blocks.iter().map(|block| block.ops().len());
    blocks.len() > MAX_OPTIMISED_BLOCKS || instructions.sum::<usize>() > MAX_OPTIMISED_INSTRUCTIONS
}

/// A module of LLVM IR, with the code generator for its target.
pub struct LlvmModule {
    context: LLVMContextRef,
    module: LLVMModuleRef,
    machine: sys::Handle,
    is_huge: bool,
}

// SAFETY: nothing else refers to the context or the machine, and neither is tied to a thread.
unsafe impl Send for LlvmModule {}

impl Drop for LlvmModule {
    fn drop(&mut self) {
        unsafe {
            // The context frees its modules.
            LLVMContextDispose(self.context);
            sys::LLVMDisposeTargetMachine(self.machine);
        }
    }
}

impl LlvmModule {
    /// Of the LLVM that is linked: major, minor and patch.
    pub fn version() -> [u32; 3] {
        let [mut major, mut minor, mut patch] = [0; 3];
        unsafe { LLVMGetVersion(&mut major, &mut minor, &mut patch) };
        [major, minor, patch]
    }

    /// Translates a module in the `llvm` and `nvvm` dialects.
    pub fn translate(module: &mut Module<'_>, target: Target) -> Result<Self, Diagnostics> {
        let is_huge = module.edit(|editor| is_huge(editor.root()));
        let machine = create_machine(target, if is_huge { sys::LEVEL_NONE } else { sys::LEVEL_DEFAULT });
        let mut this = Self { context: unsafe { LLVMContextCreate() }, module: null_mut(), machine, is_huge };
        let layout = this.data_layout();
        let failure = module.edit(|editor| {
            let (root, cx) = (editor.root(), editor.cx());
            root.set_attribute("llvm.target_triple", cx.string(TRIPLE.to_bytes()));
            root.set_attribute("llvm.data_layout", cx.string(layout));
            unsafe {
                sys::register_builtin_translation(cx.raw.ptr);
                sys::register_llvm_translation(cx.raw.ptr);
                sys::register_nvvm_translation(cx.raw.ptr);
                LLVMContextSetDiagnosticHandler(this.context, Some(on_diagnostic), null_mut());
                this.module = mlirTranslateModuleToLLVMIR(root.raw, this.context);
            }
            this.module.is_null().then(|| root.error("the kernel cannot be translated to LLVM IR"))
        });
        if let Some(failure) = failure {
            return Err(Diagnostics(module.context().take_diagnostics().into_iter().chain([failure]).collect()));
        }
        this.describe_assembly();
        Ok(this)
    }

    fn data_layout(&self) -> String {
        unsafe {
            let layout = sys::LLVMCreateTargetDataLayout(self.machine);
            let text = take_message(sys::LLVMCopyStringRepOfTargetData(layout));
            sys::LLVMDisposeTargetData(layout);
            text
        }
    }

    /// Adds what `llvm.inline_asm` cannot say. Assembly with side effects may hold a barrier, so it must not be copied
    /// into branches; assembly without them is a function of its operands, which may be merged or dropped.
    fn describe_assembly(&self) {
        unsafe {
            let attribute = |name: &str| {
                LLVMCreateEnumAttribute(
                    self.context,
                    LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()),
                    0,
                )
            };
            // A `memory` attribute of zero is `memory(none)`.
            let (pure, effectful) = (["nounwind", "willreturn", "memory"], ["nounwind", "convergent"]);
            let (pure, effectful) = (pure.map(attribute), effectful.map(attribute));
            let calls = list(LLVMGetFirstFunction(self.module), LLVMGetNextFunction)
                .flat_map(|function| list(LLVMGetFirstBasicBlock(function), LLVMGetNextBasicBlock))
                .flat_map(|block| list(LLVMGetFirstInstruction(block), LLVMGetNextInstruction))
                .filter(|&instruction| !LLVMIsACallInst(instruction).is_null());
            for call in calls.filter(|&call| !LLVMIsAInlineAsm(LLVMGetCalledValue(call)).is_null()) {
                let has_effects = LLVMGetInlineAsmHasSideEffects(LLVMGetCalledValue(call)) != 0;
                for &attribute in if has_effects { &effectful[..] } else { &pure } {
                    LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex as u32, attribute);
                }
            }
        }
    }

    /// The IR after `passes`, which are written as for `opt -passes`. The inner error is LLVM's own message.
    pub fn into_text(self, passes: &'static str) -> Result<Outcome, NoThread> {
        self.isolated(move |this| {
            this.optimise(passes)?;
            Ok(unsafe { take_message(LLVMPrintModuleToString(this.module)) })
        })
    }

    /// The PTX after `passes`. The inner error is LLVM's own message.
    pub fn into_ptx(self, passes: &'static str) -> Result<Outcome, NoThread> {
        self.isolated(move |this| {
            this.optimise(passes)?;
            this.generate()
        })
    }

    /// Runs `work` on a thread that a fatal error may take with it.
    fn isolated(self, work: impl FnOnce(&Self) -> Outcome + Send + 'static) -> Result<Outcome, NoThread> {
        let (sender, fatal_error) = mpsc::channel();
        let run = move || {
            // The channel closes when the thread ends.
            CALLER.set(Some(sender));
            let outcome = work(&self);
            drop(self);
            FIRST_ERROR.take().map_or(outcome, Err)
        };
        let thread = deep_thread("mgpu-llvm")?.spawn(run).map_err(NoThread::Refused)?;
        Ok(fatal_error.recv().map_or_else(|_| thread.join().unwrap_or_else(|_| Err("its thread panicked".into())), Err))
    }

    fn optimise(&self, passes: &str) -> Result<(), String> {
        let passes = c_string(if self.is_huge { LINEAR_PASSES } else { passes });
        unsafe {
            let options = sys::LLVMCreatePassBuilderOptions();
            let error = sys::LLVMRunPasses(self.module, passes.as_ptr(), self.machine, options);
            sys::LLVMDisposePassBuilderOptions(options);
            if error.is_null() {
                llvm_large::prepare(self.module);
                return Ok(());
            }
            let message = sys::LLVMGetErrorMessage(error);
            let text = CStr::from_ptr(message).to_string_lossy().into_owned();
            sys::LLVMDisposeErrorMessage(message);
            Err(text)
        }
    }

    fn generate(&self) -> Outcome {
        let (mut error, mut buffer) = (null_mut(), null_mut());
        unsafe {
            let (machine, module) = (self.machine, self.module);
            if sys::LLVMTargetMachineEmitToMemoryBuffer(machine, module, sys::ASSEMBLY_FILE, &mut error, &mut buffer)
                != 0
            {
                return Err(take_message(error));
            }
            let bytes = std::slice::from_raw_parts(LLVMGetBufferStart(buffer).cast(), LLVMGetBufferSize(buffer));
            let ptx = String::from_utf8_lossy(bytes).into_owned();
            LLVMDisposeMemoryBuffer(buffer);
            Ok(ptx)
        }
    }
}
