//! Methods and attributes that are written in C, looked up once. Python's own dispatch takes as long as they do.

use std::ffi::c_void;
use std::ptr::null_mut;

use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyBool;

/// A method without arguments.
pub struct Method {
    unbound: Py<PyAny>,
    /// `None` if it has another calling convention.
    function: Option<ffi::PyCFunction>,
}

impl Method {
    /// The method `name` of `class`, of which `instance` is one.
    pub fn new(class: &Bound<'_, PyAny>, name: &str, instance: &Bound<'_, PyAny>) -> PyResult<Self> {
        let unbound = class.getattr(name)?;
        let bound = unbound.call_method1("__get__", (instance,))?;
        // SAFETY: the object is live, and is asked for its flags and its function only if it is a C function.
        let function = unsafe {
            let pointer = bound.as_ptr();
            let is_plain =
                ffi::PyCFunction_Check(pointer) != 0 && ffi::PyCFunction_GetFlags(pointer) == ffi::METH_NOARGS;
            if is_plain { ffi::PyCFunction_GetFunction(pointer) } else { None }
        };
        Ok(Self { unbound: unbound.unbind(), function })
    }

    /// # Safety
    /// `object` must be an instance of the method's class.
    #[inline]
    pub unsafe fn call<'py>(&self, object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        match self.function {
            // SAFETY: this is the convention of `METH_NOARGS`, which gives a new reference or sets an error.
            Some(function) => unsafe {
                Bound::from_owned_ptr_or_err(object.py(), function(object.as_ptr(), null_mut()))
            },
            None => call_with(self.unbound.bind(object.py()), object),
        }
    }
}

/// An attribute that a descriptor computes.
pub struct Attribute {
    descriptor: Py<PyAny>,
    get: ffi::descrgetfunc,
}

impl Attribute {
    pub fn new(class: &Bound<'_, PyAny>, name: &str) -> PyResult<Self> {
        let descriptor = class.getattr(name)?;
        // SAFETY: this slot is null or holds a function of this type.
        let get = unsafe {
            let slot = ffi::PyType_GetSlot(descriptor.get_type_ptr(), ffi::Py_tp_descr_get);
            std::mem::transmute::<*mut c_void, Option<ffi::descrgetfunc>>(slot)
        };
        let get = get.ok_or_else(|| PyTypeError::new_err(format!("`{name}` of {class} is no descriptor")))?;
        Ok(Self { descriptor: descriptor.unbind(), get })
    }

    #[inline]
    pub fn get<'py>(&self, object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: a descriptor checks the type of its object, and gives a new reference or sets an error.
        unsafe {
            let value = (self.get)(self.descriptor.as_ptr(), object.as_ptr(), object.get_type_ptr().cast());
            Bound::from_owned_ptr_or_err(object.py(), value)
        }
    }
}

/// `function(argument)`, without the tuple that `call1` makes under the stable ABI.
#[inline]
pub fn call_with<'py>(function: &Bound<'py, PyAny>, argument: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the list of arguments ends in null, and the call gives a new reference or sets an error.
    unsafe {
        let end = null_mut::<ffi::PyObject>();
        let result = ffi::PyObject_CallFunctionObjArgs(function.as_ptr(), argument.as_ptr(), end);
        Bound::from_owned_ptr_or_err(function.py(), result)
    }
}

/// Whether the answer to a question that gives a `bool` is yes.
#[inline]
pub fn is_true(answer: PyResult<Bound<'_, PyAny>>) -> PyResult<bool> {
    let answer = answer?;
    if answer.is(PyBool::new(answer.py(), false)) { Ok(false) } else { answer.is_truthy() }
}
