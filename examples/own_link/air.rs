//! The test signal: random payloads, sent through a channel with an echo, and some noise.

use std::f32::consts::TAU;

use arenaphy::ops::bits::Unpack;
use arenaphy::ops::crc::{AppendCrc, Crc};
use arenaphy::ops::demap::{Map, Modulation};
use arenaphy::ops::ldpc::Encoder;
use arenaphy::ops::matmul::Matmul;
use arenaphy::ops::ofdm::Ofdm;
use arenaphy::ops::rate_match::RateMatch;
use arenaphy::pipeline::Planner;
use arenaphy::{Complex, Complex32, Device, Result};

use crate::chain::*;

pub struct Air {
    pub samples: Vec<Complex<i16>>,
    pub messages: Vec<u8>,
    pub sent_bits: Vec<u8>,
}

pub fn transmit() -> Result<Air> {
    let (device, code, mut rng) = (Device::cpu(), code()?, fastrand::Rng::with_seed(1));
    let (mut planner, bytes) = (Planner::new(&device.target()), code.message_bits() / 8);
    let payloads = planner.input::<u8>("payloads", &[CODEWORDS, bytes - 3])?;
    let messages =
        planner.add(AppendCrc::new(Crc::B24, bytes - 3).with_batch(CODEWORDS), payloads)?;
    let bits = planner.add(Unpack::new(8 * bytes).with_batch(CODEWORDS), messages)?;
    let codewords = planner.add(Encoder::new(code).with_batch(CODEWORDS), bits)?;
    let sent_bits =
        planner.add(RateMatch::new(code, SENT_BITS).with_batch(CODEWORDS), codewords)?;
    let count = sent_bits.values() / 4;
    let data = planner.add(Map::new(Modulation::Qam16, count), sent_bits.reshape(&[count, 4])?)?;

    let sent = planner.input::<Complex32>("grid", &[SYMBOLS, BINS, STREAMS, 1])?;
    planner.assign(sent.slice(0, 1..)?, data.reshape(&[SYMBOLS - 1, BINS, STREAMS, 1])?)?;
    let channels = planner.input::<Complex32>("channels", &[BINS, ANTENNAS, STREAMS])?;
    let grid = planner.add(Matmul::new(channels.shape(), sent.shape())?, (channels, sent))?;
    let modulator = Ofdm::modulator(4096, &[288; SYMBOLS]).with_bins(bins()).with_batch(ANTENNAS);
    let rows = planner.add(modulator, grid.index(3, 0)?.permute(&[2, 0, 1])?)?;
    let (samples, messages, sent_bits) =
        planner.output((rows.permute(&[1, 0])?, messages, sent_bits))?;

    let mut pipeline = planner.finish()?.bind(&device)?;
    rng.fill(pipeline.input(payloads)?);
    for bin in 0..BINS {
        pipeline.input(sent)?[bin * STREAMS + bin % STREAMS] = pilot(bin);
    }
    let paths = [(); ANTENNAS * STREAMS].map(|()| [rng.f32(), rng.f32()]);
    for (at, channel) in pipeline.input(channels)?.iter_mut().enumerate() {
        let ([direct, echo], bin) = (paths[at % paths.len()], (at / paths.len()) as f32);
        *channel = Complex32::from_polar(0.05, TAU * direct)
            + Complex32::from_polar(0.015, TAU * (echo - 3.0 * bin / 4096.0));
    }
    pipeline.run()?;
    let mut digitize = |part: f32| {
        let noise = (rng.f32() - 0.5) * (6.0 * NOISE_VARIANCE).sqrt();
        ((part + noise) * 32768.0).round() as i16
    };
    let samples = pipeline.output(samples)?.iter();
    Ok(Air {
        samples: samples.map(|it| Complex::new(digitize(it.re), digitize(it.im))).collect(),
        messages: pipeline.output(messages)?.to_vec(),
        sent_bits: pipeline.output(sent_bits)?.to_vec(),
    })
}
