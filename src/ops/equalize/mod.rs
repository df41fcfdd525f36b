//! Linear MIMO detectors.

mod detector;
pub(crate) mod simd;

pub use detector::Detector;
