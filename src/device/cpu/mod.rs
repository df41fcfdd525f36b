//! The CPU: SIMD dispatch and the worker pool.

mod simd;

pub(crate) use simd::{Isa, with_simd};
