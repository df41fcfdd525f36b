//! The operators that C can make.

use std::ffi::c_char;

use arenaphy::ops::channelize::Channelize;
use arenaphy::ops::demap::Demap;
use arenaphy::ops::equalize::Equalize;
use arenaphy::ops::fft::Fft;
use arenaphy::ops::fir::Fir;
use arenaphy::ops::ldpc::{BaseGraph, Code, Decoder, Encoder};
use arenaphy::ops::ofdm::Ofdm;
use arenaphy::{Complex32, Error, Result};

use crate::operator::ArenaphyOperator;
use crate::setup::ArenaphyDevice;
use crate::status::{create, slice, text, ArenaphyStatus};

fn code(graph: usize, lifting: usize) -> Result<Code> {
    match graph {
        1 => Code::new(BaseGraph::One, lifting),
        2 => Code::new(BaseGraph::Two, lifting),
        _ => Err(Error::Invalid(format!("there is no base graph {graph}: use 1 or 2"))),
    }
}

/// `batch` FFTs of `len` points, from `values` to `transform`. The inverse divides by `len`.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_fft_new(
    device: Option<&ArenaphyDevice>,
    len: usize,
    batch: usize,
    inverse: bool,
    out: *mut *mut ArenaphyOperator,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    unsafe {
        create(out, || {
            let fft = Fft::new(len).with_batch(batch);
            ArenaphyOperator::new(&if inverse { fft.inverse() } else { fft }, device)
        })
    }
}

/// OFDM from `samples` to `grid`, or back if it `modulates`. Each of `symbols` has its own prefix, and
/// the grid holds the `used` bins, counted from the centre.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_ofdm_new(
    device: Option<&ArenaphyDevice>,
    fft_size: usize,
    prefixes: *const usize,
    symbols: usize,
    bins: *const i32,
    used: usize,
    batch: usize,
    modulates: bool,
    out: *mut *mut ArenaphyOperator,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    unsafe {
        create(out, || {
            let new = if modulates { Ofdm::modulator } else { Ofdm::demodulator };
            let ofdm = new(fft_size, slice(prefixes, symbols, "prefixes")?).with_batch(batch);
            ArenaphyOperator::new(
                &ofdm.with_bins(slice(bins, used, "bins")?.iter().copied()),
                device,
            )
        })
    }
}

/// MIMO detection with `mmse`, `zf` or `mf`: from `channels`, `received` and one `noise` variance to
/// `symbols` and their `variances`.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_equalize_new(
    device: Option<&ArenaphyDevice>,
    detector: *const c_char,
    batch: usize,
    antennas: usize,
    streams: usize,
    out: *mut *mut ArenaphyOperator,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    unsafe {
        create(out, || {
            let detector = text(detector, "detector")?.parse()?;
            ArenaphyOperator::new(
                &Equalize::new(batch, antennas, streams).with_detector(detector),
                device,
            )
        })
    }
}

/// From `symbols` and `variances` to `llrs`: floats, or if `quantized` the bytes that the LDPC decoder
/// takes. `modulation` is such as `qpsk` or `qam16`.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_demap_new(
    device: Option<&ArenaphyDevice>,
    modulation: *const c_char,
    symbols: usize,
    quantized: bool,
    out: *mut *mut ArenaphyOperator,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    unsafe {
        create(out, || {
            let demap = Demap::new(text(modulation, "modulation")?.parse()?, symbols);
            match quantized {
                true => ArenaphyOperator::new(&demap.quantized(), device),
                false => ArenaphyOperator::new(&demap, device),
            }
        })
    }
}

/// 5G LDPC on base graph 1 or 2, from `messages` to `codewords`, with a byte for each bit. A codeword
/// includes its first `2 * lifting` bits, which are never sent.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_ldpc_encoder_new(
    device: Option<&ArenaphyDevice>,
    graph: usize,
    lifting: usize,
    batch: usize,
    out: *mut *mut ArenaphyOperator,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    unsafe {
        create(out, || {
            ArenaphyOperator::new(&Encoder::new(code(graph, lifting)?).with_batch(batch), device)
        })
    }
}

/// From `llrs` of each codeword to packed `messages`, and `outcomes` that say if each converged.
/// LLRs start at the first bit that is sent, and are positive for a 0.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_ldpc_decoder_new(
    device: Option<&ArenaphyDevice>,
    graph: usize,
    lifting: usize,
    llrs: usize,
    batch: usize,
    iterations: usize,
    out: *mut *mut ArenaphyOperator,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    unsafe {
        create(out, || {
            let decoder = Decoder::new(code(graph, lifting)?, llrs).with_batch(batch);
            ArenaphyOperator::new(&decoder.with_iterations(iterations), device)
        })
    }
}

/// A filter with real taps, from a `block` of complex `samples` of each of `batch` streams to
/// `filtered`. It keeps its history from run to run.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_fir_new(
    device: Option<&ArenaphyDevice>,
    taps: *const f32,
    tap_count: usize,
    block: usize,
    decimation: usize,
    batch: usize,
    out: *mut *mut ArenaphyOperator,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    unsafe {
        create(out, || {
            let fir = Fir::<Complex32>::new(slice(taps, tap_count, "taps")?, block);
            ArenaphyOperator::new(&fir.with_decimation(decimation).with_batch(batch), device)
        })
    }
}

/// A polyphase channeliser, from a `block` of `samples` to `channels`. It keeps its history.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_channelize_new(
    device: Option<&ArenaphyDevice>,
    channels: usize,
    block: usize,
    out: *mut *mut ArenaphyOperator,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    unsafe { create(out, || ArenaphyOperator::new(&Channelize::new(channels, block), device)) }
}
