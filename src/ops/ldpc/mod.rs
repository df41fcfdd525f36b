//! The LDPC codes of 5G NR (TS 38.212 5.3.2): both base graphs and all 51 lifting sizes.

mod code;
mod encode;
mod tables;

pub(crate) use code::PUNCTURED_COLUMNS;
pub use code::{BaseGraph, Code};
pub(crate) use encode::encode_in_place;

/// Steps of an 8-bit LLR in one nat: the decoder reads `round(LLR_SCALE * ln(P(0) / P(1)))`.
pub const LLR_SCALE: f32 = 8.0;
