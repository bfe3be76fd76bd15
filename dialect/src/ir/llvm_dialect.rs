//! The types and debug attributes of MLIR's `llvm` dialect.

use mlir_sys::*;

use super::{Attribute, Cx, Type};

/// `DW_LANG_C`.
const LANGUAGE: u32 = 2;
/// `DISPFlagDefinition | DISPFlagOptimized`.
const OPTIMIZED_DEFINITION: u64 = 8 | 16;

fn raw(types: &[Type<'_>]) -> Vec<MlirType> {
    types.iter().map(|ty| ty.raw).collect()
}

impl<'m> Cx<'m> {
    pub fn llvm_struct(self, members: &[Type<'m>]) -> Type<'m> {
        let members = raw(members);
        Type::wrap(unsafe { mlirLLVMStructTypeLiteralGet(self.raw, members.len() as isize, members.as_ptr(), false) })
    }

    /// The type of an `llvm.func` without a result.
    pub fn llvm_procedure_type(self, inputs: &[Type<'m>]) -> Type<'m> {
        let (inputs, void) = (raw(inputs), unsafe { mlirLLVMVoidTypeGet(self.raw) });
        Type::wrap(unsafe { mlirLLVMFunctionTypeGet(void, inputs.len() as isize, inputs.as_ptr(), false) })
    }

    /// The debug scope of a function that gets `.file` and `.loc` and nothing else. Any other kind of debug
    /// information makes the PTX target `debug`, which switches off optimisation in ptxas.
    pub fn line_table_subprogram(self, name: &str, file: &str, line: u32) -> Attribute<'m> {
        let (name, file, empty) = (self.string(name).raw, self.debug_file(file), self.string("").raw);
        Attribute::wrap(unsafe {
            let (distinct, none) = (|| mlirDisctinctAttrCreate(self.unit().raw), mlirAttributeGetNull());
            let unit = mlirLLVMDICompileUnitAttrGet(
                self.raw,
                distinct(),
                LANGUAGE,
                file,
                self.string("mgpu").raw,
                true,
                MlirLLVMDIEmissionKind_MlirLLVMDIEmissionKindDebugDirectivesOnly,
                MlirLLVMDINameTableKind_MlirLLVMDINameTableKindNone,
                empty,
            );
            let (ty, no_list) = (mlirLLVMDISubroutineTypeAttrGet(self.raw, 0, 0, std::ptr::null()), std::ptr::null());
            let (id, flags) = (distinct(), OPTIMIZED_DEFINITION);
            mlirLLVMDISubprogramAttrGet(
                self.raw, none, false, id, unit, file, name, name, file, line, line, flags, ty, 0, no_list, 0, no_list,
            )
        })
    }

    /// The scope of the part of `subprogram` that was written in another file.
    pub fn file_scope(self, subprogram: Attribute<'m>, file: &str) -> Attribute<'m> {
        Attribute::wrap(unsafe {
            mlirLLVMDILexicalBlockFileAttrGet(self.raw, subprogram.raw, self.debug_file(file), 0)
        })
    }

    fn debug_file(self, name: &str) -> MlirAttribute {
        unsafe { mlirLLVMDIFileAttrGet(self.raw, self.string(name).raw, self.string("").raw) }
    }
}

impl Type<'_> {
    /// The members of an `!llvm.struct`.
    pub fn as_llvm_struct(self) -> Option<Vec<Self>> {
        let raw = self.raw;
        unsafe {
            mlirTypeIsALLVMStructType(raw).then(|| {
                let positions = 0..mlirLLVMStructTypeGetNumElementTypes(raw);
                positions.map(|i| Self::wrap(mlirLLVMStructTypeGetElementType(raw, i))).collect()
            })
        }
    }
}
