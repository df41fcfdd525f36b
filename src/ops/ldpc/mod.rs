//! The LDPC codes of 5G NR (TS 38.212 5.3.2): both base graphs and all 51 lifting sizes.
//!
//! ```
//! use arenaphy::Device;
//! use arenaphy::ops::ldpc::{BaseGraph, Code, Decoder, Encoder};
//!
//! let (device, code) = (Device::cpu(), Code::new(BaseGraph::Two, 8)?);
//! let message: Vec<u8> = (0..code.message_bits()).map(|n| n as u8 & 1).collect();
//! let mut encoder = Encoder::new(code).bind(&device)?;
//! let codeword = encoder.run(&message)?;
//!
//! // The first 2 Z bits are never sent. Send the next 160, and get one of them wrong.
//! let mut llrs: Vec<i8> = codeword[16..176].iter().map(|&bit| 24 - 48 * bit as i8).collect();
//! llrs[5] = -llrs[5];
//!
//! let mut decoder = Decoder::new(code, llrs.len()).bind(&device)?;
//! let (mut decoded, mut outcomes) = ([0; 10], [Default::default()]);
//! decoder.write(&llrs)?;
//! decoder.run()?;
//! decoder.read(&mut decoded, &mut outcomes)?;
//! assert!(outcomes[0].converged() && decoded == [0b0101_0101; 10]);
//! # Ok::<(), arenaphy::Error>(())
//! ```

mod code;
pub(crate) mod cpu;
pub(crate) mod cuda;
mod decoder;
mod encoder;
#[cfg(test)]
mod reference;
mod tables;
mod task;
#[cfg(test)]
mod tests;

pub use code::{BaseGraph, Code, PUNCTURED_COLUMNS};
pub use decoder::{BoundDecoder, Decoder};
pub use encoder::{BoundEncoder, Encoder, encode_in_place};
pub use task::Outcome;
pub(crate) use task::{ITERATIONS_DEFAULT, Rows, Task, check_iterations};

/// Steps of an 8-bit LLR in one nat: the decoder reads `round(LLR_SCALE * ln(P(0) / P(1)))`.
pub const LLR_SCALE: f32 = 8.0;

/// The most codewords in a batch.
const BATCH_MAX: usize = 1 << 20;

fn check_batch(batch: usize) -> crate::Result<()> {
    crate::error::ensure!(
        (1..=BATCH_MAX).contains(&batch),
        "a batch of {batch} codewords is not possible: give 1 to {BATCH_MAX}"
    );
    Ok(())
}
