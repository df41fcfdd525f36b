//! The CPU: SIMD dispatch, the worker pool and host memory.

mod complex;
pub(crate) mod elementary;
mod hands;
pub(crate) mod math;
mod phasor;
mod pool;
mod prefetch;
mod scattered;
mod simd;
mod slab;
pub(crate) mod transpose;
mod uncached;

pub(crate) use complex::{Cx, copy_scaled, inner, lanes, pair_sums};
pub(crate) use phasor::{cos_sin, phasors, ramp};
pub(crate) use pool::{Pool, WORKER_STACK_BYTES};
pub(crate) use prefetch::prefetch;
pub(crate) use scattered::Scattered;
pub(crate) use simd::{Isa, vectorize, with_simd};
pub(crate) use slab::HostSlab;
pub(crate) use uncached::copy_past_cache;
