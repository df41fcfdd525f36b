//! Constellations and soft demapping.

mod modulation;
pub(crate) mod simd;

pub use modulation::Modulation;
