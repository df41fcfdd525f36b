//! An ONNX model as an operator.

use std::ffi::c_char;

use arenaphy::nn::{Model, Options};

use crate::operator::ArenaphyOperator;
use crate::setup::ArenaphyDevice;
use crate::status::{create, required, slice, text, ArenaphyStatus};

/// The shape of a model's input that has dynamic axes.
#[repr(C)]
pub struct ArenaphyShape {
    /// Its name in the model.
    pub input: *const c_char,
    /// The length of each axis.
    pub shape: *const usize,
    /// The number of axes.
    pub rank: usize,
}

/// The ONNX model at `path`, whose operands are its inputs and outputs. `precision` is `f32`, `f16` or
/// `bf16`. `shapes` may be null if `shape_count` is 0. It needs the feature `nn`.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_model_new(
    device: Option<&ArenaphyDevice>,
    path: *const c_char,
    precision: *const c_char,
    shapes: *const ArenaphyShape,
    shape_count: usize,
    out: *mut *mut ArenaphyOperator,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    unsafe {
        create(out, || {
            let mut options = Options::new().with_precision(text(precision, "precision")?.parse()?);
            for ArenaphyShape { input, shape, rank } in slice(shapes, shape_count, "shapes")? {
                options =
                    options.with_shape(text(*input, "input")?, slice(*shape, *rank, "shape")?);
            }
            let (model, target) =
                (Model::load(text(path, "path")?)?, required(device, "device")?.0.target());
            ArenaphyOperator::new(&model.operator(&options, &target)?, device)
        })
    }
}
