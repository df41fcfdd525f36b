//! The front end's stages on the CPU. A vector's lanes are subcarriers, pilots or modes.

// Loops over several small arrays at once read better with indices.
#![allow(clippy::needless_range_loop)]

pub(super) mod antennas;
pub(super) mod channel;
mod dc;
pub(super) mod demodulate;
pub(super) mod detect;
mod grid;
pub(super) mod leakage;
mod llr;
pub(super) mod noise;
pub(super) mod offsets;
pub(super) mod planar;
pub(super) mod scratch;
pub(super) mod second_pass;
mod slip;
