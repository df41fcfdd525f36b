//! From a candidate to a job: the headers and the channel.

use std::f32::consts::TAU;

use bytemuck::Zeroable;
use num_complex::Complex32;

use super::detect::Candidate;
use super::estimate::{Estimate, SILENCE, Spectra};
use super::header::{self, HeaderCode, Symbol};
use super::job::{Channels, Job};
use super::mode::Mode;
use super::planes::{Planes, Transform, advance, mix};
use super::signal::{Header, Skip};
use super::smoothing::Smoother;
use super::subcarriers::{
    ANTENNAS_MAX, BINS, HT_EDGE, LEGACY_EDGE, LEGACY_PREAMBLE, LONG_GUARD, STREAMS_MAX, SYMBOL,
    Spectrum, TO_TRAINING, TRAINING_SIGNS, long_training,
};
use super::sync::{self, Sync, Synchronizer};
use crate::device::cpu::Isa;
use crate::ops::equalize::Detector;

/// The samples that are read after a candidate: up to the second HT training symbol.
pub(super) const SAMPLES_AFTER: usize = sync::LATEST + LEGACY_PREAMBLE - TO_TRAINING + 5 * SYMBOL;
/// From the first training period to the SIGNAL symbol, past its guard.
const TO_SIGNAL: usize = 2 * BINS + LONG_GUARD;

/// How far an FFT window starts before the centre of the paths. Echoes come after it, mostly.
fn lead(guard: usize) -> usize {
    guard / 4 + 1
}

/// A frame whose headers are read.
#[derive(Clone)]
pub(super) struct Acquired {
    /// The frame's first sample. Zeros before the stream keep it from being negative.
    pub start: usize,
    pub header: Header,
    /// The first data symbol's FFT window, from `start`.
    pub to_data: usize,
    pub snr_db: f32,
    pub job: Job,
    /// As [`super::Frame::channel`].
    pub channel: [[Spectrum; STREAMS_MAX]; ANTENNAS_MAX],
}

impl Acquired {
    pub(super) fn empty() -> Self {
        let (header, channel) = (Header::new(Mode::SLOWEST, 0), Zeroable::zeroed());
        Self { start: 0, header, to_data: 0, snr_db: 0.0, job: Job::zeroed(), channel }
    }
}

pub(super) struct Acquirer {
    detector: Detector,
    pub max_frame_bytes: usize,
    transform: Transform<BINS>,
    synchronizer: Synchronizer,
    code: HeaderCode,
    legacy: Training,
    ht: Training,
}

struct Training {
    values: [f32; BINS],
    smoother: Smoother,
}

impl Training {
    fn new(edge: i32) -> Self {
        Self { values: long_training(edge).map(|value| value.re), smoother: Smoother::new(edge) }
    }
}

/// One frame's samples.
#[derive(Clone, Copy)]
struct Preamble<'a> {
    isa: Isa,
    planes: Planes<'a>,
    sync: Sync,
    transform: &'a Transform<BINS>,
}

impl Preamble<'_> {
    /// The symbol that begins `offset` samples after the first training period.
    fn spectra(&self, offset: usize, guard: usize) -> Spectra {
        let Sync { training, cfo, dc, .. } = self.sync;
        let offset = offset as isize - lead(guard) as isize;
        let mut spectra = SILENCE;
        for (antenna, spectrum) in spectra[..self.planes.antennas].iter_mut().enumerate() {
            let samples = &self.planes.antenna(antenna)[training.wrapping_add_signed(offset)..];
            mix(self.isa, samples, dc[antenna], (-cfo * offset as f32, -cfo), spectrum);
        }
        self.transform.run(&mut spectra[..self.planes.antennas]);
        spectra
    }

    /// The channel as one symbol of known signs shows it.
    fn view(&self, offset: usize, guard: usize, sent: &[f32; BINS]) -> Spectra {
        let mut spectra = self.spectra(offset, guard);
        for spectrum in &mut spectra[..self.planes.antennas] {
            spectrum.iter_mut().zip(sent).for_each(|(value, sent)| *value *= sent);
        }
        spectra
    }

    fn smooth(&self, training: &Training, channel: &mut Spectra, noise: &[f32], symbols: usize) {
        for (channel, noise) in channel[..self.planes.antennas].iter_mut().zip(noise) {
            training.smoother.run(self.isa, channel, noise / symbols as f32);
        }
    }
}

impl Acquirer {
    pub(super) fn new(detector: Detector, max_frame_bytes: usize) -> Self {
        let transform = Transform::new();
        Self {
            detector,
            max_frame_bytes,
            synchronizer: Synchronizer::new(&transform),
            transform,
            code: HeaderCode::new(),
            legacy: Training::new(LEGACY_EDGE),
            ht: Training::new(HT_EDGE),
        }
    }

    pub(super) fn synchronize(
        &self,
        isa: Isa,
        planes: Planes,
        candidate: Candidate,
    ) -> Option<Sync> {
        self.synchronizer.run(isa, planes, candidate)
    }

    /// Reads the headers and the channel into `frame`, which an error leaves untouched.
    pub(super) fn acquire(
        &self,
        isa: Isa,
        planes: Planes,
        sync: Sync,
        frame: &mut Acquired,
    ) -> Result<(), Skip> {
        let antennas = planes.antennas;
        let mut preamble = Preamble { isa, planes, sync, transform: &self.transform };
        let (mut header, estimate) = self.read_signal(&mut preamble)?;
        if header.mode == Mode::SLOWEST {
            let next = [1, 2].map(|index| self.header_symbol(&preamble, &estimate, index).1);
            header = header::classify(isa, header, next)?;
        }
        if header.mode.streams() > antennas {
            return Err(Skip::Streams);
        }
        if header.bytes > self.max_frame_bytes {
            return Err(Skip::TooLong);
        }
        let channels = match header.mode.mcs() {
            Some(_) => self.ht_channels(&preamble, &header, &estimate),
            None => [estimate.channel, SILENCE],
        };

        let Sync { training, cfo, dc, .. } = preamble.sync;
        frame.start = training - TO_TRAINING;
        frame.header = header;
        frame.to_data = header.preamble_samples() + header.guard() - lead(header.guard());
        frame.snr_db = 10.0 * estimate.snr.log10();
        let job = &mut frame.job;
        (job.cfo, job.dc, job.mode) = (cfo, dc, header.mode.index() as u32);
        job.carrier = (cfo * (frame.to_data - TO_TRAINING) as f32).fract();
        job.symbols = header.symbols() as u32;
        job.symbol_samples = header.symbol_samples() as u32;
        job.equalize(isa, self.detector, &channels, antennas, &estimate);
        for (antenna, streams) in frame.channel[..antennas].iter_mut().enumerate() {
            *streams = [0, 1].map(|stream| reported(isa, &channels[stream][antenna], &header));
        }
        Ok(())
    }

    /// SIGNAL, which once decoded sharpens the frequency offset and is a third training symbol.
    fn read_signal(&self, preamble: &mut Preamble) -> Result<(Header, Estimate), Skip> {
        let training = [(0, &self.legacy.values), (BINS, &self.legacy.values)];
        let estimate = self.estimate(preamble, training);
        let (combined, symbol) = self.header_symbol(preamble, &estimate, 0);
        if symbol.is_rotated() {
            let second = self.header_symbol(preamble, &estimate, 1).1;
            let greenfield = header::decode_checked(preamble.isa, &symbol, &second);
            return Err(greenfield.map_or(Skip::BadHeader, |_| Skip::Greenfield));
        }
        let bits = header::decode(preamble.isa, &[&symbol]).ok_or(Skip::BadHeader)?;
        let header = Header::from_signal(bits).ok_or(Skip::BadHeader)?;

        let sent = self.code.signal_values(bits);
        let turn: Complex32 = combined.iter().zip(sent).map(|(value, sent)| value * sent).sum();
        // This measurement has a quarter of the variance of the first.
        preamble.sync.cfo += 0.8 * turn.arg() / (TAU * (TO_SIGNAL - BINS / 2) as f32);
        Ok((header, self.estimate(preamble, [training[0], training[1], (TO_SIGNAL, &sent)])))
    }

    fn estimate<const N: usize>(
        &self,
        preamble: &Preamble,
        known: [(usize, &[f32; BINS]); N],
    ) -> Estimate {
        let views = known.map(|(offset, sent)| preamble.view(offset, LONG_GUARD, sent));
        let mut estimate = Estimate::new(preamble.planes.antennas, &views);
        preamble.smooth(&self.legacy, &mut estimate.channel, &estimate.noise, N);
        estimate
    }

    fn header_symbol(
        &self,
        preamble: &Preamble,
        estimate: &Estimate,
        index: usize,
    ) -> (Spectrum, Symbol) {
        let received = preamble.spectra(TO_SIGNAL + index * SYMBOL, LONG_GUARD);
        let combined = estimate.combine(preamble.planes.antennas, &received);
        (combined, self.code.symbol(&combined, index))
    }

    fn ht_channels(&self, preamble: &Preamble, header: &Header, estimate: &Estimate) -> Channels {
        let streams = header.mode.streams();
        let mut channels = [SILENCE; STREAMS_MAX];
        for symbol in 0..streams {
            let offset = TO_SIGNAL + (4 + symbol) * SYMBOL;
            let view = preamble.view(offset, header.guard(), &self.ht.values);
            let view = view[..preamble.planes.antennas].as_flattened();
            for (channel, signs) in channels[..streams].iter_mut().zip(TRAINING_SIGNS) {
                let share = signs[symbol] / streams as f32;
                channel.as_flattened_mut().iter_mut().zip(view).for_each(|(h, y)| *h += y * share);
            }
        }
        for channel in &mut channels[..streams] {
            preamble.smooth(&self.ht, channel, &estimate.noise, streams);
        }
        channels
    }
}

/// From the lowest subcarrier up, without the window's lead, and 1 for a signal of unit power.
fn reported(isa: Isa, channel: &Spectrum, header: &Header) -> Spectrum {
    let channel = advance(isa, channel, lead(header.guard()) as f32);
    let tones = 2 * header.mode.edge() as usize * header.mode.streams();
    let scale = (tones as f32).sqrt() / BINS as f32;
    std::array::from_fn(|index| channel[index ^ (BINS / 2)] * scale)
}
