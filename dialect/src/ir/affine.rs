//! Affine maps as plain data.

use mlir_sys::*;

use super::Attribute;

/// One result of an affine map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Affine {
    Constant(i64),
    /// A dimension or a symbol, by its position among the operands: the symbols follow the dimensions.
    Input(usize),
    Binary(AffineOp, Box<[Affine; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AffineOp {
    Add,
    Mul,
    Mod,
    FloorDiv,
    CeilDiv,
}

impl Attribute<'_> {
    /// The results of an affine map.
    pub fn as_affine_map(self) -> Option<Vec<Affine>> {
        unsafe {
            let map = mlirAttributeIsAAffineMap(self.raw).then(|| mlirAffineMapAttrGetValue(self.raw))?;
            let dims = mlirAffineMapGetNumDims(map);
            Some((0..mlirAffineMapGetNumResults(map)).map(|i| read(mlirAffineMapGetResult(map, i), dims)).collect())
        }
    }
}

fn read(raw: MlirAffineExpr, dims: isize) -> Affine {
    unsafe {
        let op = match raw {
            _ if mlirAffineExprIsAConstant(raw) => return Affine::Constant(mlirAffineConstantExprGetValue(raw)),
            _ if mlirAffineExprIsADim(raw) => return Affine::Input(mlirAffineDimExprGetPosition(raw) as usize),
            _ if mlirAffineExprIsASymbol(raw) => {
                return Affine::Input((dims + mlirAffineSymbolExprGetPosition(raw)) as usize);
            }
            _ if mlirAffineExprIsAAdd(raw) => AffineOp::Add,
            _ if mlirAffineExprIsAMul(raw) => AffineOp::Mul,
            _ if mlirAffineExprIsAMod(raw) => AffineOp::Mod,
            _ if mlirAffineExprIsAFloorDiv(raw) => AffineOp::FloorDiv,
            _ => AffineOp::CeilDiv,
        };
        let sides = [mlirAffineBinaryOpExprGetLHS(raw), mlirAffineBinaryOpExprGetRHS(raw)];
        Affine::Binary(op, Box::new(sides.map(|side| read(side, dims))))
    }
}
