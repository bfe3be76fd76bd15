//! Keeps LLVM's time in proportion on large kernels. Others are left exactly as they are.
//!
//! Two parts of the code generator take quadratic time in straight-line code. Instruction selection works on a block at a
//! time and goes through all uses of a value for each of them, so long blocks are cut. Straight-line strength reduction
//! compares each sum, product and address with all that dominate it, so it is left out.

use std::{ffi::c_void, iter::successors};

use mlir_sys::*;
use rustc_hash::FxHashMap;

/// In instructions. The library's longest block has under half as many.
const MAX_BLOCK: usize = 4_000;
/// Each cut hides a few folds from instruction selection, so the pieces are not shorter than they need be.
const PIECE: usize = 1_000;

/// The library stays under half of either. Below them, strength reduction takes some tenths of a second at worst.
const MAX_REDUCED_INSTRUCTIONS: usize = 8_000;
const MAX_REDUCED_CANDIDATES: usize = 600;
const STRENGTH_REDUCTION: &[u8] = b"slsr";

/// LLVM's `StringRef`.
#[repr(C)]
struct Name(*const u8, usize);

/// The virtual methods of LLVM's `OptPassGate`, which decides for each context whether an optional pass runs. The C API
/// has only flags, which hold for the whole process.
#[repr(C)]
struct GateMethods {
    /// LLVM does not own a gate, and so never calls these.
    destructors: [usize; 2],
    should_run_pass: unsafe extern "C" fn(&Gate, Name, Name) -> bool,
    is_enabled: extern "C" fn(&Gate) -> bool,
}

#[repr(C)]
struct Gate(&'static GateMethods);

static WITHOUT_STRENGTH_REDUCTION: Gate = Gate(&GateMethods { destructors: [0; 2], should_run_pass, is_enabled });

unsafe extern "C" fn should_run_pass(_: &Gate, pass: Name, _unit: Name) -> bool {
    pass.0.is_null() || unsafe { std::slice::from_raw_parts(pass.0, pass.1) } != STRENGTH_REDUCTION
}

extern "C" fn is_enabled(_: &Gate) -> bool {
    true
}

unsafe extern "C" {
    #[link_name = "_ZN4llvm11LLVMContext14setOptPassGateERNS_11OptPassGateE"]
    fn set_gate(context: LLVMContextRef, gate: *const c_void);
}

/// The items of one of LLVM's linked lists.
///
/// # Safety
/// `first` is null or in a list that `next` walks, and that lives as long as the iterator.
pub(super) unsafe fn list<T>(
    first: *mut T,
    next: unsafe extern "C" fn(*mut T) -> *mut T,
) -> impl Iterator<Item = *mut T> {
    let present = |item: *mut T| (!item.is_null()).then_some(item);
    successors(present(first), move |&item| present(unsafe { next(item) }))
}

/// Comes last before the code generator, since `simplifycfg` would join the blocks again.
///
/// # Safety
/// `module` is valid, and nothing else uses its context.
pub(super) unsafe fn prepare(module: LLVMModuleRef) {
    unsafe {
        let context = LLVMGetModuleContext(module);
        for function in list(LLVMGetFirstFunction(module), LLVMGetNextFunction) {
            let blocks: Vec<(_, Vec<_>)> = list(LLVMGetFirstBasicBlock(function), LLVMGetNextBasicBlock)
                .map(|block| (block, list(LLVMGetFirstInstruction(block), LLVMGetNextInstruction).collect()))
                .collect();
            let all = || blocks.iter().flat_map(|(_, instructions)| instructions);
            let opcodes = [LLVMOpcode_LLVMAdd, LLVMOpcode_LLVMMul, LLVMOpcode_LLVMGetElementPtr];
            let candidates = all().filter(|&&instruction| opcodes.contains(&LLVMGetInstructionOpcode(instruction)));
            if all().count() > MAX_REDUCED_INSTRUCTIONS || candidates.count() > MAX_REDUCED_CANDIDATES {
                set_gate(context, (&raw const WITHOUT_STRENGTH_REDUCTION).cast());
            }
            cut_long_blocks(context, function, &blocks);
        }
    }
}

/// A block keeps its last piece, so that the phis of its successors stay right, and branches to it go to its first.
unsafe fn cut_long_blocks(
    context: LLVMContextRef,
    function: LLVMValueRef,
    blocks: &[(LLVMBasicBlockRef, Vec<LLVMValueRef>)],
) {
    unsafe {
        let (builder, mut firsts) = (LLVMCreateBuilderInContext(context), FxHashMap::default());
        for (block, instructions) in blocks.iter().filter(|(_, instructions)| instructions.len() > MAX_BLOCK) {
            // A phi must open its block, and an `alloca` must be in the function's first.
            let must_lead =
                |&item: &LLVMValueRef| !LLVMIsAPHINode(item).is_null() || !LLVMIsAAllocaInst(item).is_null();
            let leading = instructions.iter().rposition(must_lead).map_or(0, |last| last + 1);
            let ends: Vec<_> = (leading + PIECE..instructions.len()).step_by(PIECE).collect();
            let mut pieces: Vec<_> =
                ends.iter().map(|_| LLVMInsertBasicBlockInContext(context, *block, c"".as_ptr())).collect();
            pieces.push(*block);
            firsts.insert(*block, pieces[0]);
            let mut start = 0;
            for (&end, pair) in ends.iter().zip(pieces.windows(2)) {
                LLVMPositionBuilderAtEnd(builder, pair[0]);
                for &instruction in &instructions[std::mem::replace(&mut start, end)..end] {
                    LLVMInstructionRemoveFromParent(instruction);
                    LLVMInsertIntoBuilder(builder, instruction);
                }
                LLVMBuildBr(builder, pair[1]);
                // LLVM does not join a block whose address is taken. In PTX that leaves a label that nothing names.
                LLVMBlockAddress(function, pair[1]);
            }
        }
        LLVMDisposeBuilder(builder);
        for &terminator in blocks.iter().filter_map(|(_, instructions)| instructions.last()) {
            for position in 0..LLVMGetNumSuccessors(terminator) {
                if let Some(&first) = firsts.get(&LLVMGetSuccessor(terminator, position)) {
                    LLVMSetSuccessor(terminator, position, first);
                }
            }
        }
    }
}
