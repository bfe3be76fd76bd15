use std::borrow::Cow;

use mlir_sys::*;

use super::{Cx, Type, text};
use crate::Element;

handle! { Attribute(MlirAttribute) }
printed_by!(Attribute, mlirAttributePrint);

/// The bits of a constant's elements, zero-extended, in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Constant {
    Splat(u64),
    Elements(Vec<u64>),
}

impl<'m> Cx<'m> {
    /// The attribute with this spelling, which is ours and not a user's.
    pub fn attribute(self, spelling: &str) -> Attribute<'m> {
        self.parse_attribute(spelling).unwrap_or_else(|| panic!("`{spelling}` is not an attribute"))
    }

    pub(super) fn parse_attribute(self, spelling: &str) -> Option<Attribute<'m>> {
        let terminated = [spelling.as_bytes(), &[0]].concat();
        Attribute::non_null(unsafe { mlirAttributeParseGet(self.raw, text::to_raw(&terminated[..spelling.len()])) })
    }

    /// `#mgpu.` followed by `body`.
    pub fn mgpu_attribute(self, body: &str) -> Attribute<'m> {
        let (dialect, length) = (text::to_raw(b"mgpu"), body.len() as isize);
        Attribute::wrap(unsafe {
            mlirOpaqueAttrGet(self.raw, dialect, length, body.as_ptr().cast(), mlirNoneTypeGet(self.raw))
        })
    }

    pub fn unit(self) -> Attribute<'m> {
        Attribute::wrap(unsafe { mlirUnitAttrGet(self.raw) })
    }

    pub fn string(self, string: impl AsRef<[u8]>) -> Attribute<'m> {
        Attribute::wrap(unsafe { mlirStringAttrGet(self.raw, text::to_raw(string.as_ref())) })
    }

    pub fn symbol(self, name: &str) -> Attribute<'m> {
        Attribute::wrap(unsafe { mlirFlatSymbolRefAttrGet(self.raw, text::to_raw(name.as_bytes())) })
    }

    /// An `i64`, which is what a bare number in the text is.
    pub fn i64(self, value: i64) -> Attribute<'m> {
        self.integer(Element::I64, value)
    }

    pub fn integer(self, element: Element, value: i64) -> Attribute<'m> {
        assert!(!element.is_float(), "an integer of type {element}");
        let unused = 64 - element.bits();
        Attribute::wrap(unsafe { mlirIntegerAttrGet(self.scalar(element).raw, value << unused >> unused) })
    }

    /// The nearest value of the type.
    pub fn float(self, element: Element, value: f64) -> Attribute<'m> {
        assert!(element.is_float(), "a float of type {element}");
        // LLVM takes it for granted that the type has the value's sign, and its NaN.
        let value =
            if element.is_microscaling() { mgpu_artifact::Scalar::rounded(element, value).to_f64() } else { value };
        Attribute::wrap(unsafe { mlirFloatAttrDoubleGet(self.raw, self.scalar(element).raw, value) })
    }

    /// The scalar that has these bits.
    pub fn bits(self, element: Element, bits: u64) -> Attribute<'m> {
        match element.is_float() {
            true => self.attribute(&format!("{bits:#x} : {element}")),
            false => self.integer(element, bits as i64),
        }
    }

    /// A vector constant from one scalar for all elements, or one for each.
    pub fn dense(self, ty: Type<'m>, elements: &[Attribute<'m>]) -> Attribute<'m> {
        let scalar = self.scalar(ty.element().filter(|_| ty.is_vector()).expect("a vector type"));
        assert!(elements.len() == 1 || elements.len() as i64 == ty.element_count());
        assert!(elements.iter().all(|element| element.is_number() && element.ty() == scalar));
        let raw: Vec<_> = elements.iter().map(|element| element.raw).collect();
        Attribute::wrap(unsafe { mlirDenseElementsAttrGet(ty.raw, raw.len() as isize, raw.as_ptr()) })
    }

    pub fn array(self, elements: &[Attribute<'m>]) -> Attribute<'m> {
        let raw: Vec<_> = elements.iter().map(|element| element.raw).collect();
        Attribute::wrap(unsafe { mlirArrayAttrGet(self.raw, raw.len() as isize, raw.as_ptr()) })
    }

    /// The affine map from `inputs` dimensions to those that `results` names.
    pub fn projection(self, inputs: usize, results: &[usize]) -> Attribute<'m> {
        let names =
            |dims: &mut dyn Iterator<Item = usize>| dims.map(|d| format!("d{d}")).collect::<Vec<_>>().join(", ");
        self.attribute(&format!(
            "affine_map<({}) -> ({})>",
            names(&mut (0..inputs)),
            names(&mut results.iter().copied())
        ))
    }

    pub fn i32_array(self, values: &[i32]) -> Attribute<'m> {
        Attribute::wrap(unsafe { mlirDenseI32ArrayGet(self.raw, values.len() as isize, values.as_ptr()) })
    }

    pub fn i64_array(self, values: &[i64]) -> Attribute<'m> {
        Attribute::wrap(unsafe { mlirDenseI64ArrayGet(self.raw, values.len() as isize, values.as_ptr()) })
    }
}

impl<'m> From<Type<'m>> for Attribute<'m> {
    fn from(ty: Type<'m>) -> Self {
        Self::wrap(unsafe { mlirTypeAttrGet(ty.raw) })
    }
}

impl<'m> Attribute<'m> {
    pub fn cx(self) -> Cx<'m> {
        Cx::wrap(unsafe { mlirAttributeGetContext(self.raw) })
    }

    /// The type of a typed attribute; `none` for any other.
    pub fn ty(self) -> Type<'m> {
        Type::wrap(unsafe { mlirAttributeGetType(self.raw) })
    }

    pub fn is_unit(self) -> bool {
        unsafe { mlirAttributeIsAUnit(self.raw) }
    }

    fn is_number(self) -> bool {
        unsafe { mlirAttributeIsAInteger(self.raw) || mlirAttributeIsAFloat(self.raw) }
    }

    /// A signless integer or index, sign-extended; so `true` is -1.
    pub fn as_integer(self) -> Option<i64> {
        unsafe {
            (mlirAttributeIsAInteger(self.raw) && self.ty().as_scalar().is_some())
                .then(|| mlirIntegerAttrGetValueInt(self.raw))
        }
    }

    pub fn as_float(self) -> Option<f64> {
        unsafe { mlirAttributeIsAFloat(self.raw).then(|| mlirFloatAttrGetValueDouble(self.raw)) }
    }

    pub fn as_string(self) -> Option<Cow<'m, str>> {
        unsafe {
            mlirAttributeIsAString(self.raw)
                .then(|| String::from_utf8_lossy(text::bytes(mlirStringAttrGetValue(self.raw))))
        }
    }

    pub fn as_symbol(self) -> Option<Cow<'m, str>> {
        unsafe {
            mlirAttributeIsAFlatSymbolRef(self.raw)
                .then(|| String::from_utf8_lossy(text::bytes(mlirFlatSymbolRefAttrGetValue(self.raw))))
        }
    }

    /// The two names of `@outer::@inner`.
    pub fn as_nested_symbol(self) -> Option<(String, String)> {
        unsafe {
            let is_nested =
                mlirAttributeIsASymbolRef(self.raw) && mlirSymbolRefAttrGetNumNestedReferences(self.raw) == 1;
            let names = is_nested
                .then(|| [mlirSymbolRefAttrGetRootReference(self.raw), mlirSymbolRefAttrGetLeafReference(self.raw)])?;
            Some(names.map(|name| text::name(name).to_owned()).into())
        }
    }

    pub fn as_type(self) -> Option<Type<'m>> {
        unsafe { mlirAttributeIsAType(self.raw).then(|| Type::wrap(mlirTypeAttrGetValue(self.raw))) }
    }

    /// What follows `#mgpu.` in one of our attributes.
    pub fn as_mgpu(self) -> Option<&'m str> {
        unsafe {
            (mlirAttributeIsAOpaque(self.raw) && text::name(mlirOpaqueAttrGetDialectNamespace(self.raw)) == "mgpu")
                .then(|| text::name(mlirOpaqueAttrGetData(self.raw)))
        }
    }

    pub fn as_array(self) -> Option<Vec<Self>> {
        let raw = self.raw;
        unsafe {
            mlirAttributeIsAArray(raw).then(|| {
                (0..mlirArrayAttrGetNumElements(raw)).map(|i| Self::wrap(mlirArrayAttrGetElement(raw, i))).collect()
            })
        }
    }

    pub fn as_dictionary(self) -> Option<Vec<(&'m str, Self)>> {
        let raw = self.raw;
        unsafe {
            mlirAttributeIsADictionary(raw).then(|| {
                (0..mlirDictionaryAttrGetNumElements(raw))
                    .map(|i| Self::named(mlirDictionaryAttrGetElement(raw, i)))
                    .collect()
            })
        }
    }

    pub(super) fn named(raw: MlirNamedAttribute) -> (&'m str, Self) {
        (unsafe { text::name(mlirIdentifierStr(raw.name)) }, Self::wrap(raw.attribute))
    }

    /// `array<i64: ...>`, `array<i32: ...>` or `[1, 2]`.
    pub fn as_integers(self) -> Option<Vec<i64>> {
        let raw = self.raw;
        unsafe {
            let positions = || 0..mlirDenseArrayGetNumElements(raw);
            if mlirAttributeIsADenseI64Array(raw) {
                Some(positions().map(|i| mlirDenseI64ArrayGetElement(raw, i)).collect())
            } else if mlirAttributeIsADenseI32Array(raw) {
                Some(positions().map(|i| mlirDenseI32ArrayGetElement(raw, i).into()).collect())
            } else {
                self.as_array()?.into_iter().map(Self::as_integer).collect()
            }
        }
    }

    /// The input that each result of an affine map names, if each names just one.
    pub fn as_projection(self) -> Option<Vec<usize>> {
        unsafe {
            let map = mlirAttributeIsAAffineMap(self.raw).then(|| mlirAffineMapAttrGetValue(self.raw))?;
            let results = (0..mlirAffineMapGetNumResults(map)).map(|i| mlirAffineMapGetResult(map, i));
            results.map(|r| mlirAffineExprIsADim(r).then(|| mlirAffineDimExprGetPosition(r) as usize)).collect()
        }
    }

    /// The bits of a `dense<...>` tensor of `count` elements of this type, of which there is at least one.
    pub fn as_tensor(self, element: Element, count: i64) -> Option<Constant> {
        unsafe {
            let fits = mlirAttributeIsADenseElements(self.raw)
                && mlirShapedTypeGetElementType(self.ty().raw).ptr == self.cx().scalar(element).raw.ptr
                && mlirElementsAttrGetNumElements(self.raw) == count;
            let flat = || mlirDenseElementsAttrReshapeGet(self.raw, self.cx().vector(&[count], element).raw);
            Self::wrap(fits.then(flat)?).as_constant()
        }
    }

    /// The value of an `arith.constant`: a number or a `dense<...>` vector.
    pub fn as_constant(self) -> Option<Constant> {
        let element = self.ty().element()?;
        let mask = u64::MAX >> (64 - element.bits());
        if let Some(value) = self.as_integer() {
            return Some(Constant::Splat(value as u64 & mask));
        }
        if self.is_number() {
            // Only a dense attribute shows a float's exact bits.
            return self.cx().dense(self.cx().vector(&[1], element), &[self]).as_constant();
        }
        if !self.ty().is_vector() || !unsafe { mlirAttributeIsADenseElements(self.raw) } {
            return None;
        }
        let width = element.bits().div_ceil(8) as usize;
        let at = |i: i64| unsafe {
            if element == Element::I1 {
                return mlirDenseElementsAttrGetBoolValue(self.raw, i as isize).into();
            }
            let (data, mut bytes) = (mlirDenseElementsAttrGetRawData(self.raw).cast::<u8>(), [0; 8]);
            data.add(i as usize * width).copy_to_nonoverlapping(bytes.as_mut_ptr(), width);
            u64::from_le_bytes(bytes) & mask
        };
        Some(match unsafe { mlirDenseElementsAttrIsSplat(self.raw) } {
            true => Constant::Splat(at(0)),
            // MLIR takes a count that overflows for a small one.
            false if self.ty().element_count() == i64::MAX => return None,
            false => Constant::Elements((0..self.ty().element_count()).map(at).collect()),
        })
    }
}
