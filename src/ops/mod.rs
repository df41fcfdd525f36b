//! Operators: the building blocks of every pipeline.

pub mod convert;
pub(crate) mod crc;
pub mod demap;
pub mod equalize;
pub mod fft;
pub mod ldpc;
pub mod matmul;
pub mod ofdm;
pub(crate) mod rate_match;
pub mod resample;
pub(crate) mod scramble;
pub mod viterbi;
