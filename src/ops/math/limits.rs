//! How large an expression may be.

/// The most operations on the way from a tensor to an expression's result.
pub const DEPTH_MAX: usize = 64;
/// The most operations on real numbers in an expression, on either side of a reduction.
pub const TERMS_MAX: usize = 256;
/// The most views of tensors that an expression reads, on either side of a reduction.
pub const TENSORS_MAX: usize = 16;
