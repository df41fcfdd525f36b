//! The receiver: 8 antennas, 4 streams and 16-QAM, with pilots in the first of 14 OFDM symbols.

use arenaphy::ops::convert::Convert;
use arenaphy::ops::crc::{CheckCrc, Crc};
use arenaphy::ops::demap::{Demap, Modulation};
use arenaphy::ops::equalize::Equalize;
use arenaphy::ops::ldpc::{BaseGraph, Code, Decoder};
use arenaphy::ops::ofdm::Ofdm;
use arenaphy::pipeline::{Launch, Planner, Source, Stage, Tensor};
use arenaphy::{Complex, Complex32, Result, SampleFormat};

pub const ANTENNAS: usize = 8;
pub const STREAMS: usize = 4;
pub const BINS: usize = 3276;
pub const SYMBOLS: usize = 14;
pub const SAMPLES: usize = SYMBOLS * (4096 + 288);
/// Four codewords to a data symbol, each at a rate of about 2/3.
pub const CODEWORDS: usize = 4 * (SYMBOLS - 1);
pub const SENT_BITS: usize = BINS * STREAMS;
pub const NOISE_VARIANCE: f32 = 1e-6;

pub fn code() -> Result<Code> {
    Code::new(BaseGraph::One, 384)
}

pub fn bins() -> impl Iterator<Item = i32> {
    -(BINS as i32) / 2..BINS as i32 / 2
}

/// Bin `k` of the first symbol carries this on stream `k % 4`, and nothing on the others.
pub fn pilot(bin: usize) -> Complex32 {
    Complex32::I.powu((bin * bin / 7 % 4) as u32)
}

const ESTIMATE: Source = Source::new(
    "estimate.cu",
    r#"#include "complex.cuh"
    extern "C" __global__ void estimate(const float2* grid, const float2* pilots, float2* channels,
                                        unsigned antenna_stride) {
        const unsigned antenna = threadIdx.x / 4, stream = threadIdx.x % 4;
        const unsigned bin = 4 * blockIdx.x + threadIdx.y, pilot = 4 * blockIdx.x + stream;
        channels[32 * bin + threadIdx.x] = mul_conj(grid[antenna * antenna_stride + pilot], pilots[pilot]);
    }"#,
);

/// A stage of our own: each group of four bins takes the channel that its four pilots saw.
fn estimate(planner: &mut Planner, seen: Tensor<Complex32>) -> Result<Tensor<Complex32>> {
    let fill = |pilots: &mut [Complex32]| (0..BINS).for_each(|bin| pilots[bin] = pilot(bin));
    let pilots = planner.constant("pilots", &[BINS], fill)?;
    let channels = planner.scratch("channels", &[BINS, ANTENNAS, STREAMS])?;
    let (grid, antenna_stride) = (seen.storage(), seen.strides()[0]);

    let stage =
        Stage::new("estimate").reads(grid).reads(pilots).writes(channels).cpu(move |scope| {
            let (grid, pilots) = (scope.read(grid), scope.read(pilots));
            for (at, channel) in scope.write(channels).iter_mut().enumerate() {
                let (bin, antenna, stream) = (at / 32, at / 4 % 8, at % 4);
                let pilot = bin / 4 * 4 + stream;
                *channel = grid[antenna * antenna_stride + pilot] * pilots[pilot].conj();
            }
        });
    let launch = Launch::new(ESTIMATE, "estimate").grid([BINS / 4]).block([32, 4]);
    let launch = launch.reads(grid).reads(pilots).writes(channels).value(antenna_stride as u32);
    // SAFETY: the arguments are the kernel's parameters, and there is a thread for each channel.
    planner.add_stage(unsafe { stage.kernel(launch) })?;
    Ok(channels)
}

/// From interleaved samples to the decoder's LLRs.
pub fn detect(planner: &mut Planner, samples: Tensor<Complex<i16>>) -> Result<Tensor<i8>> {
    let rows = planner.add(Convert::new(SampleFormat::Ci16, ANTENNAS, SAMPLES), samples.into())?;
    let demodulator = Ofdm::demodulator(4096, &[288; SYMBOLS]).with_bins(bins());
    let grid = planner.add(demodulator.with_batch(ANTENNAS), rows)?;
    let channels = estimate(planner, grid.index(1, 0)?)?;
    let data = grid.slice(1, 1..)?.permute(&[1, 2, 0])?;
    let noise = planner.constant("noise", &[1], |noise| noise[0] = NOISE_VARIANCE)?;
    let mmse = Equalize::new(BINS, ANTENNAS, STREAMS).with_symbols(SYMBOLS - 1);
    let (symbols, variances) = planner.add(mmse, (channels, data, noise.into()))?;
    let demapper = Demap::new(Modulation::Qam16, symbols.values()).quantized();
    planner.add(demapper, (symbols, variances))?.reshape(&[CODEWORDS, SENT_BITS])
}

/// From LLRs to the messages, and for each a 1 if its CRC passed.
pub fn decode(planner: &mut Planner, llrs: Tensor<i8>) -> Result<(Tensor<u8>, Tensor<u8>)> {
    let decoder = Decoder::new(code()?, SENT_BITS).with_batch(CODEWORDS);
    let (messages, _outcomes) = planner.add(decoder, llrs)?;
    let check = CheckCrc::new(Crc::B24, decoder.message_bytes()).with_batch(CODEWORDS);
    Ok((messages, planner.add(check, messages)?))
}
