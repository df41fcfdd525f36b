//! The CPU: SIMD dispatch and the worker pool.

mod complex;
mod simd;

pub(crate) use complex::{Cx, lanes};
pub(crate) use simd::{Isa, with_simd};
