//! The CPU: SIMD dispatch, the worker pool and host memory.

mod complex;
pub(crate) mod math;
mod phasor;
mod pool;
mod simd;
mod slab;
pub(crate) mod transpose;

pub(crate) use complex::{Cx, lanes, pair_sums};
pub(crate) use phasor::{cos_sin, phasors, ramp};
pub(crate) use pool::{Pool, WORKER_STACK_BYTES};
pub(crate) use simd::{Isa, with_simd};
pub(crate) use slab::HostSlab;
