//! Where a NumPy array lies. Before NumPy 2.1 its DLPack refuses one that is read-only, such as a
//! mapped file, so this reads the array interface.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

use super::{Array, Number};

/// None unless `object` is an `ndarray`.
pub(super) fn borrow(object: &Bound<'_, PyAny>) -> PyResult<Option<Array>> {
    static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = object.py();
    if !object.is_instance(NDARRAY.import(py, "numpy", "ndarray")?)? {
        return Ok(None);
    }
    let interface = object.getattr(intern!(py, "__array_interface__"))?;
    let (address, is_read_only): (usize, bool) =
        interface.get_item(intern!(py, "data"))?.extract()?;
    let shape: Vec<usize> = interface.get_item(intern!(py, "shape"))?.extract()?;
    let strides: Option<Vec<i64>> = interface.get_item(intern!(py, "strides"))?.extract()?;
    let code: String = interface.get_item(intern!(py, "typestr"))?.extract()?;
    let number = number(&code).unwrap_or(Number::OTHER);
    Ok(Some(Array {
        address,
        gpu: None,
        is_contiguous: super::is_contiguous(&shape, &strides.unwrap_or_default(), number.bytes()),
        is_writable: !is_read_only,
        number,
        shape,
        _owner: object.clone().unbind(),
    }))
}

/// From a code such as `<c8`: the byte order, the kind and the bytes.
fn number(code: &str) -> Option<Number> {
    let own_order = if cfg!(target_endian = "little") { '<' } else { '>' };
    let (letter, bytes) = code.strip_prefix([own_order, '|'])?.split_at_checked(1)?;
    let kinds = [("i", "int"), ("u", "uint"), ("f", "float"), ("c", "complex"), ("b", "bool")];
    let (_, kind) = kinds.into_iter().find(|kind| kind.0 == letter)?;
    Some(Number { kind, bits: 8 * usize::from(bytes.parse::<u8>().ok()?) })
}
