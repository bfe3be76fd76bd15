use mlir_sys::*;

use super::{Attribute, Cx, text};
use crate::Element;

handle! { Type(MlirType) }
printed_by!(Type, mlirTypePrint);

/// Where a ref's elements live. The values are NVVM's address spaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Global = 1,
    Shared = 3,
    /// A thread's own.
    Local = 5,
}

/// A strided `memref` type as plain data. `None` stands for `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefType {
    pub element: Element,
    pub space: Space,
    pub extents: Vec<Option<i64>>,
    pub strides: Vec<Option<i64>>,
    pub offset: Option<i64>,
    /// Written without a layout.
    pub row_major: bool,
}

impl RefType {
    pub fn dense(element: Element, space: Space, extents: Vec<Option<i64>>) -> Self {
        let mut strides = vec![Some(1i64); extents.len()];
        for i in (1..extents.len()).rev() {
            strides[i - 1] = strides[i].zip(extents[i]).and_then(|(stride, extent)| stride.checked_mul(extent));
        }
        Self { element, space, extents, strides, offset: Some(0), row_major: true }
    }

    /// The type of a view whose strides and offset are all `?`.
    pub fn strided(element: Element, space: Space, extents: Vec<Option<i64>>) -> Self {
        Self { element, space, strides: vec![None; extents.len()], extents, offset: None, row_major: false }
    }

    pub fn rank(&self) -> usize {
        self.extents.len()
    }

    /// The type of the view at some position of the first dimension.
    pub fn at_first(&self) -> Self {
        Self {
            strides: self.strides[1..].to_vec(),
            ..Self::strided(self.element, self.space, self.extents[1..].to_vec())
        }
    }

    /// The type of the same bytes as elements of another type, or why no view of this type has one.
    pub fn reinterpreted(&self, element: Element) -> Result<Self, String> {
        let [from, to] = [self.element, element].map(|element| i64::from(element.stored_bits()));
        if from == to {
            return Ok(Self { element, ..self.clone() });
        }
        let last = self.rank().checked_sub(1).ok_or("it has no dimension to rescale")?;
        let rescaled = |number: Option<i64>| {
            let bits = number?.checked_mul(from)?;
            (bits % to == 0).then_some(bits / to)
        };
        let mut extents = self.extents.clone();
        extents[last] = rescaled(extents[last]);
        if let (Some(extent), None) = (self.extents[last], extents[last]) {
            return Err(format!("its rows of {extent} do not consist of whole elements of {element}"));
        }
        if let Some(stride) = self.strides[last].filter(|&stride| stride != 1 && self.extents[last] > Some(1)) {
            return Err(format!("its last dimension has the stride {stride}, and not 1"));
        }
        if self.row_major {
            return Ok(Self::dense(element, self.space, extents));
        }
        let strides = self.strides[..last].iter().copied().map(rescaled).chain([Some(1)]).collect();
        Ok(Self { element, extents, strides, offset: rescaled(self.offset), ..*self })
    }

    pub fn static_shape(&self) -> Option<Vec<i64>> {
        self.extents.iter().copied().collect()
    }
}

const DYNAMIC: i64 = i64::MIN;
const WORKGROUP: &str = "#gpu.address_space<workgroup>";
const PRIVATE: &str = "#gpu.address_space<private>";
const GLOBAL: &str = "#gpu.address_space<global>";

impl<'m> Cx<'m> {
    pub fn scalar(self, element: Element) -> Type<'m> {
        Type::wrap(unsafe {
            match element {
                Element::Index => mlirIndexTypeGet(self.raw),
                Element::F8E4M3 => mlirFloat8E4M3FNTypeGet(self.raw),
                Element::F8E5M2 => mlirFloat8E5M2TypeGet(self.raw),
                Element::F4E2M1 => mlirFloat4E2M1FNTypeGet(self.raw),
                Element::F8E8M0 => mlirFloat8E8M0FNUTypeGet(self.raw),
                Element::F16 => mlirF16TypeGet(self.raw),
                Element::BF16 => mlirBF16TypeGet(self.raw),
                Element::F32 => mlirF32TypeGet(self.raw),
                Element::F64 => mlirF64TypeGet(self.raw),
                integer => mlirIntegerTypeGet(self.raw, integer.bits()),
            }
        })
    }

    /// A vector type; of rank 0 for an empty shape.
    pub fn vector(self, shape: &[i64], element: Element) -> Type<'m> {
        assert!(shape.iter().all(|&n| n > 0), "a vector of shape {shape:?}");
        Type::wrap(unsafe { mlirVectorTypeGet(shape.len() as isize, shape.as_ptr(), self.scalar(element).raw) })
    }

    /// A vector type, or the scalar type for an empty shape.
    pub fn tile(self, shape: &[i64], element: Element) -> Type<'m> {
        if shape.is_empty() { self.scalar(element) } else { self.vector(shape, element) }
    }

    pub fn memref(self, ty: &RefType) -> Type<'m> {
        assert!(ty.extents.iter().flatten().all(|&n| n >= 0) && ty.strides.len() == ty.rank(), "a ref of {ty:?}");
        let raw = |values: &[Option<i64>]| values.iter().map(|n| n.unwrap_or(DYNAMIC)).collect::<Vec<_>>();
        let (extents, strides, rank) = (raw(&ty.extents), raw(&ty.strides), ty.rank() as isize);
        unsafe {
            let layout = match ty.row_major {
                true => mlirAttributeGetNull(),
                false => mlirStridedLayoutAttrGet(self.raw, ty.offset.unwrap_or(DYNAMIC), rank, strides.as_ptr()),
            };
            let space = match ty.space {
                Space::Global => mlirAttributeGetNull(),
                Space::Shared => self.attribute(WORKGROUP).raw,
                Space::Local => self.attribute(PRIVATE).raw,
            };
            Type::wrap(mlirMemRefTypeGet(self.scalar(ty.element).raw, rank, extents.as_ptr(), layout, space))
        }
    }

    pub fn pointer(self, space: Space) -> Type<'m> {
        Type::wrap(unsafe { mlirLLVMPointerTypeGet(self.raw, space as u32) })
    }

    /// Into the shared memory of the whole cluster, for LLVM's own ops.
    pub fn cluster_pointer(self) -> Type<'m> {
        Type::wrap(unsafe { mlirLLVMPointerTypeGet(self.raw, 7) })
    }

    pub fn barriers(self, count: i64) -> Type<'m> {
        self.ty(&format!("!mgpu.barriers<{count}>"))
    }

    pub fn ring(self) -> Type<'m> {
        self.ty("!mgpu.ring")
    }

    pub fn function_type(self, inputs: &[Type<'m>], results: &[Type<'m>]) -> Type<'m> {
        let raw = |types: &[Type<'m>]| types.iter().map(|ty| ty.raw).collect::<Vec<_>>();
        let (inputs, results) = (raw(inputs), raw(results));
        let (n, m) = (inputs.len() as isize, results.len() as isize);
        Type::wrap(unsafe { mlirFunctionTypeGet(self.raw, n, inputs.as_ptr(), m, results.as_ptr()) })
    }

    /// The type with this spelling, which is ours and not a user's.
    pub fn ty(self, spelling: &str) -> Type<'m> {
        let terminated = [spelling.as_bytes(), &[0]].concat();
        Type::non_null(unsafe { mlirTypeParseGet(self.raw, text::to_raw(&terminated[..spelling.len()])) })
            .unwrap_or_else(|| panic!("`{spelling}` is not a type"))
    }
}

impl<'m> Type<'m> {
    pub fn cx(self) -> Cx<'m> {
        Cx::wrap(unsafe { mlirTypeGetContext(self.raw) })
    }

    pub fn as_scalar(self) -> Option<Element> {
        let raw = self.raw;
        unsafe {
            if mlirTypeIsAInteger(raw) {
                let width = mlirIntegerTypeGetWidth(raw);
                let element = Element::ALL.into_iter().find(|e| !e.is_float() && e.bits() == width);
                return element.filter(|_| mlirIntegerTypeIsSignless(raw));
            }
            let tests: [(unsafe extern "C" fn(MlirType) -> bool, _); _] = [
                (mlirTypeIsAIndex, Element::Index),
                (mlirTypeIsAF32, Element::F32),
                (mlirTypeIsABF16, Element::BF16),
                (mlirTypeIsAF16, Element::F16),
                (mlirTypeIsAF64, Element::F64),
                (mlirTypeIsAFloat8E4M3FN, Element::F8E4M3),
                (mlirTypeIsAFloat8E5M2, Element::F8E5M2),
                (mlirTypeIsAFloat4E2M1FN, Element::F4E2M1),
                (mlirTypeIsAFloat8E8M0FNU, Element::F8E8M0),
            ];
            tests.into_iter().find(|(is, _)| is(raw)).map(|(_, element)| element)
        }
    }

    /// Whether this is a vector of fixed size.
    pub fn is_vector(self) -> bool {
        unsafe { mlirTypeIsAVector(self.raw) && !mlirVectorTypeIsScalable(self.raw) }
    }

    pub fn is_memref(self) -> bool {
        unsafe { mlirTypeIsAMemRef(self.raw) }
    }

    /// The element of a scalar, vector or memref, if it is one that mgpu has.
    pub fn element(self) -> Option<Element> {
        match self.is_vector() || self.is_memref() {
            true => Self::wrap(unsafe { mlirShapedTypeGetElementType(self.raw) }).as_scalar(),
            false => self.as_scalar(),
        }
    }

    /// The shape of a vector; empty for any other type.
    pub fn shape(self) -> Vec<i64> {
        if self.is_vector() { self.dimensions() } else { Vec::new() }
    }

    /// The elements of a vector, saturating; 1 for any other type.
    pub fn element_count(self) -> i64 {
        self.shape().into_iter().fold(1, i64::saturating_mul)
    }

    /// The same scalar or vector, of another element.
    pub fn with_element(self, element: Element) -> Self {
        if self.is_vector() { self.cx().vector(&self.shape(), element) } else { self.cx().scalar(element) }
    }

    fn dimensions(self) -> Vec<i64> {
        unsafe {
            (0..mlirShapedTypeGetRank(self.raw)).map(|i| mlirShapedTypeGetDimSize(self.raw, i as isize)).collect()
        }
    }

    /// A strided memref of an element and a memory space that mgpu has.
    pub fn as_ref(self) -> Option<RefType> {
        let element = self.element().filter(|_| self.is_memref())?;
        let space = match Attribute::non_null(unsafe { mlirMemRefTypeGetMemorySpace(self.raw) }) {
            None => Space::Global,
            Some(space) if space == self.cx().attribute(WORKGROUP) => Space::Shared,
            Some(space) if space == self.cx().attribute(GLOBAL) => Space::Global,
            Some(space) if space == self.cx().attribute(PRIVATE) => Space::Local,
            // NVVM's numbers, of which 4 is for constants.
            Some(space) => match space.as_integer()? {
                1 | 4 => Space::Global,
                3 => Space::Shared,
                5 => Space::Local,
                _ => return None,
            },
        };
        let known = |n: i64| (n != DYNAMIC).then_some(n);
        let extents: Vec<_> = self.dimensions().into_iter().map(known).collect();
        // In this order, since MLIR builds the map of a strided layout anew each time.
        if !unsafe { mlirAttributeIsAStridedLayout(mlirMemRefTypeGetLayout(self.raw)) }
            && unsafe { mlirAffineMapIsIdentity(mlirMemRefTypeGetAffineMap(self.raw)) }
        {
            return Some(RefType::dense(element, space, extents));
        }
        let (mut strides, mut offset) = (vec![0; extents.len()], 0);
        let strided = unsafe { mlirMemRefTypeGetStridesAndOffset(self.raw, strides.as_mut_ptr(), &mut offset) };
        let strides = strides.into_iter().map(known).collect();
        (strided.value != 0).then(|| RefType {
            element,
            space,
            extents,
            strides,
            offset: known(offset),
            row_major: false,
        })
    }

    /// The space of an `!llvm.ptr` into global, shared or local memory.
    pub fn as_pointer(self) -> Option<Space> {
        [Space::Global, Space::Shared, Space::Local].into_iter().find(|&space| self == self.cx().pointer(space))
    }

    /// The address space of any `!llvm.ptr`.
    pub fn address_space(self) -> Option<u32> {
        unsafe { mlirTypeIsALLVMPointerType(self.raw).then(|| mlirLLVMPointerTypeGetAddressSpace(self.raw)) }
    }

    /// What follows `!mgpu.` in a type of ours.
    fn own_spelling(self) -> Option<&'m str> {
        unsafe {
            let is_ours =
                mlirTypeIsAOpaque(self.raw) && text::name(mlirOpaqueTypeGetDialectNamespace(self.raw)) == "mgpu";
            is_ours.then(|| text::name(mlirOpaqueTypeGetData(self.raw)))
        }
    }

    /// The `N` of `!mgpu.barriers<N>`.
    pub fn as_barriers(self) -> Option<i64> {
        self.own_spelling()?.strip_prefix("barriers<")?.strip_suffix('>')?.parse().ok()
    }

    pub fn is_ring(self) -> bool {
        self.own_spelling() == Some("ring")
    }

    /// The inputs and results of a function type.
    pub fn as_function(self) -> Option<(Vec<Self>, Vec<Self>)> {
        let raw = self.raw;
        unsafe {
            mlirTypeIsAFunction(raw).then(|| {
                let inputs = (0..mlirFunctionTypeGetNumInputs(raw)).map(|i| mlirFunctionTypeGetInput(raw, i));
                let results = (0..mlirFunctionTypeGetNumResults(raw)).map(|i| mlirFunctionTypeGetResult(raw, i));
                (inputs.map(Self::wrap).collect(), results.map(Self::wrap).collect())
            })
        }
    }
}
