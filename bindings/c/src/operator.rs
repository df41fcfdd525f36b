//! An operator or a model with its memory, and its operands by name.

use std::ffi::{c_char, c_void, CString};

use arenaphy::pipeline::{AnyTensor, Bound, Operand, Operator};
use arenaphy::{Error, Result};

use crate::setup::ArenaphyDevice;
use crate::status::{destroy, guard, required, set, slice, text, ArenaphyStatus};

/// An operator or a model with all its memory. Operands start as zeros, and stay on the device
/// between runs. After it is made, only a failing call allocates.
pub struct ArenaphyOperator {
    bound: Bound,
    /// Each operand's name and type.
    labels: Vec<[CString; 2]>,
}

/// One of an operator's arrays, in row-major order. Its pointers last as long as the operator.
#[repr(C)]
pub struct ArenaphyOperand {
    /// What `arenaphy_operator_write` and `arenaphy_operator_read` call it.
    pub name: *const c_char,
    /// Such as `f32`, `i8` or `cf32`, which is pairs of floats.
    pub dtype: *const c_char,
    /// The length of each axis, slowest first.
    pub shape: *const usize,
    /// The number of axes.
    pub rank: usize,
    /// The size of all its values.
    pub bytes: usize,
    /// Whether the operator writes it.
    pub is_output: bool,
}

impl ArenaphyOperator {
    pub(crate) fn new(operator: &impl Operator, device: Option<&ArenaphyDevice>) -> Result<Self> {
        let bound = operator.bind(&required(device, "device")?.0)?;
        let label = |operand: &Operand| {
            let name = CString::new(operand.name).map_err(|_| {
                Error::Invalid(format!("rename {:?}: it holds a NUL", operand.name))
            })?;
            Ok([name, CString::new(operand.dtype.name()).unwrap_or_default()])
        };
        Ok(Self { labels: bound.operands().iter().map(label).collect::<Result<_>>()?, bound })
    }

    fn tensor(&self, name: &str, bytes: usize) -> Result<AnyTensor> {
        match self.bound.tensor(name)? {
            tensor if tensor.bytes() == bytes => Ok(tensor),
            tensor => {
                Err(Error::Invalid(format!("{tensor} is {} bytes, not {bytes}", tensor.bytes())))
            }
        }
    }
}

/// The number of its operands; 0 for null.
#[no_mangle]
pub extern "C" fn arenaphy_operator_operands(op: Option<&ArenaphyOperator>) -> usize {
    op.map_or(0, |op| op.labels.len())
}

/// Describes an operand. The inputs come first.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_operator_operand(
    op: Option<&ArenaphyOperator>,
    index: usize,
    out: *mut ArenaphyOperand,
) -> ArenaphyStatus {
    guard(|| {
        let ArenaphyOperator { bound, labels } = required(op, "op")?;
        let missing = || Error::Invalid(format!("there is no operand {index} of {}", labels.len()));
        let (operand, [name, dtype]) =
            bound.operands().iter().zip(labels).nth(index).ok_or_else(missing)?;
        let about = ArenaphyOperand {
            name: name.as_ptr(),
            dtype: dtype.as_ptr(),
            shape: operand.shape.as_ptr(),
            rank: operand.shape.len(),
            bytes: operand.bytes(),
            is_output: operand.is_output,
        };
        // SAFETY: the header's rule for pointers.
        unsafe { set(out, about, "out") }
    })
}

/// Sets the whole of an input from host memory.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_operator_write(
    op: Option<&mut ArenaphyOperator>,
    name: *const c_char,
    values: *const c_void,
    bytes: usize,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    guard(|| unsafe {
        let (op, name) = (required(op, "op")?, text(name, "name")?);
        if op.bound.operands().iter().any(|operand| operand.name == name && operand.is_output) {
            return Err(Error::Invalid(format!("`{name}` is an output: it can only be read")));
        }
        let tensor = op.tensor(name, bytes)?;
        op.bound.pipeline().write(tensor, slice(values.cast(), bytes, "values")?)
    })
}

/// Runs it once, and waits. A model that overflows gives `ARENAPHY_STATUS_FAILED`, and can run again.
#[no_mangle]
pub extern "C" fn arenaphy_operator_run(op: Option<&mut ArenaphyOperator>) -> ArenaphyStatus {
    guard(|| required(op, "op")?.bound.pipeline().run())
}

/// Copies the whole of an operand to host memory.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_operator_read(
    op: Option<&mut ArenaphyOperator>,
    name: *const c_char,
    values: *mut c_void,
    bytes: usize,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    guard(|| unsafe {
        let op = required(op, "op")?;
        let tensor = op.tensor(text(name, "name")?, bytes)?;
        let values = required((!values.is_null()).then_some(values.cast()), "values")?;
        op.bound.pipeline().read(tensor, std::slice::from_raw_parts_mut(values, bytes))
    })
}

/// Zeroes the operands, and the history of a filter.
#[no_mangle]
pub extern "C" fn arenaphy_operator_reset(op: Option<&mut ArenaphyOperator>) -> ArenaphyStatus {
    guard(|| required(op, "op")?.bound.pipeline().reset())
}

/// Null is allowed.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_operator_free(op: *mut ArenaphyOperator) {
    // SAFETY: the header's rule for pointers.
    unsafe { destroy(op) }
}
