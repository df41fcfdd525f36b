//! The decoder's sizes and buffers, which are the same on both devices.
//!
//! The last axis of most buffers is the *tone*: the data bins, the pilot bins, then padding to a
//! whole vector.

use bytemuck::Pod;
use num_complex::Complex32;

use crate::device::cpu::Isa;
use crate::ofdm::Config;
use crate::ofdm::config::STREAMS_MAX;
use crate::ops::demap::Modulation;
use crate::ops::equalize::Detector;
use crate::ops::search::Search;
use crate::pipeline::{Buf, Planner, record};
use crate::stream::Setup;

#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub antennas: usize,
    pub streams: usize,
    pub repeats: usize,
    pub symbols: usize,
    pub fft_size: usize,
    pub cyclic_prefix: usize,
    /// The samples of one antenna in the burst.
    pub samples: usize,
    pub data_tones: usize,
    /// The data tones and the pilots.
    pub used_tones: usize,
    /// The used tones and the padding.
    pub tones: usize,
    /// Whether bin 0 is used, so that the signal has a mean of its own.
    pub uses_centre: bool,
    pub modulation: Modulation,
    pub detector: Detector,
    /// With one stream, every search gives what the linear detector does.
    pub search: Option<Search>,
}

impl Shape {
    pub(super) fn new(config: &Config, setup: &Setup) -> Self {
        let used_tones = config.used_bins().count();
        Self {
            antennas: setup.input.antennas,
            streams: config.streams,
            repeats: config.training.repeats,
            symbols: config.symbols,
            fft_size: config.fft_size,
            cyclic_prefix: config.cyclic_prefix,
            samples: config.burst_samples(),
            data_tones: config.data_bins.len(),
            used_tones,
            tones: used_tones.next_multiple_of(Isa::LANES_MAX),
            uses_centre: config.used_bins().any(|bin| bin == 0),
            modulation: config.modulation,
            detector: setup.detector,
            search: setup.search.filter(|_| config.streams > 1),
        }
    }

    /// The FFTs of one antenna: every stream's training symbols, then the data symbols.
    pub(super) fn windows(&self) -> usize {
        self.streams * self.repeats + self.symbols
    }

    /// Data symbols of all streams.
    pub(super) fn points(&self) -> usize {
        self.streams * self.symbols * self.data_tones
    }

    pub(super) fn bits(&self) -> usize {
        self.points() * self.modulation.bits()
    }

    /// Flops and bytes of a pass that multiplies every received tone with every stream.
    pub(super) fn matrix_cost(&self, passes: usize) -> (usize, usize) {
        let received = self.antennas * self.symbols * self.tones;
        (
            8 * passes * self.streams * received,
            8 * (received + self.streams * self.symbols * self.tones),
        )
    }
}

record! {
    /// One FFT window, and the samples before it that should come again one FFT later.
    pub(super) struct Window {
        pub start: u32,
        pub pairs_start: u32,
        pub pairs: u32,
    }
}

record! {
    /// What one antenna's pairs say.
    pub(super) struct Pairs {
        /// Their correlation, weighted so that the sum over antennas of any noise has the best phase.
        pub correlation: Complex32,
        pub dc: Complex32,
        /// The power that they do not share.
        pub noise: f32,
        pub padding: f32,
    }
}

/// What is known of each tone, as rows of `tones` values.
#[derive(Clone, Copy)]
pub(super) struct Tones {
    pub bins: Buf<u32>,
    /// The training symbol; zero in the padding.
    pub training: Buf<Complex32>,
    /// Zero in data tones.
    pub pilots: Buf<Complex32>,
    /// The frequency in cycles a sample, less its mean.
    pub tilts: Buf<f32>,
}

record! {
    /// What the tracker found for one symbol of one stream.
    pub(super) struct Track {
        /// The phase and gain that are left after detection.
        pub gain: Complex32,
        /// In samples.
        pub delay: f32,
        /// The squared distances from the data tones to their decisions.
        pub error: f32,
    }
}

record! {
    pub(super) struct Report {
        pub cfo_subcarriers: f32,
        pub snr_db: f32,
        pub evm_db: [f32; STREAMS_MAX],
    }
}

#[derive(Clone, Copy)]
pub(super) struct Buffers {
    pub raw: Buf<u8>,
    pub windows: Buf<Window>,
    pub tones: Tones,
    /// `[antenna][sample]`.
    pub samples: Buf<Complex32>,
    /// `[antenna]`.
    pub pairs: Buf<Pairs>,
    /// `[antenna][window][tone]`.
    pub received: Buf<Complex32>,
    /// `[antenna][stream][tone]`.
    pub channel: Buf<Complex32>,
    /// `[antenna][tone]`: each tone's estimate of its antenna's noise.
    pub noise: Buf<f32>,
    /// `[stream][tone]`: the reciprocal of the noise after detection.
    pub precision: Buf<f32>,
    /// `[stream][symbol][tone]`: detected, and then corrected by the tracker.
    pub symbols: Buf<Complex32>,
    /// `[stream][symbol][tone]`: with the phase that the tracker took out put back.
    pub decisions: Buf<Complex32>,
    /// `[stream][symbol]`.
    pub tracks: Buf<Track>,
    /// `[stream][symbol][bit][tone]`: the LLRs of a search, or empty.
    pub searched: Buf<f32>,
    pub report: Buf<Report>,
    /// In whole groups of eight points.
    pub payload: Buf<u8>,
    /// These three are empty unless they are wanted.
    pub symbols_out: Buf<Complex32>,
    pub llrs_out: Buf<f32>,
    pub channel_out: Buf<Complex32>,
    /// Holds 1 if this burst does without `symbols_out`. It is empty if that is.
    pub skips_symbols: Buf<u8>,
}

impl Buffers {
    pub(super) fn plan(
        planner: &mut Planner,
        config: &Config,
        setup: &Setup,
        shape: &Shape,
    ) -> Self {
        let Shape { antennas, streams, symbols, tones, .. } = *shape;
        let wanted = |wanted: bool, len: usize| if wanted { len } else { 0 };
        Self {
            raw: planner.input_buf("burst", shape.samples * setup.input.stride()),
            windows: planner.table("FFT windows", windows(config)),
            tones: Tones::plan(planner, config, tones),
            samples: planner.scratch_buf("samples", antennas * shape.samples),
            pairs: planner.scratch_buf("offset sums", antennas),
            received: planner.scratch_buf("received tones", antennas * shape.windows() * tones),
            channel: planner.scratch_buf("channel", antennas * streams * tones),
            noise: planner.scratch_buf("noise", antennas * tones),
            precision: planner.scratch_buf("precision", streams * tones),
            symbols: planner.scratch_buf("symbols", streams * symbols * tones),
            decisions: planner.scratch_buf("decisions", streams * symbols * tones),
            tracks: planner.scratch_buf("tracks", streams * symbols),
            searched: planner.scratch_buf(
                "searched LLRs",
                wanted(shape.search.is_some(), streams * symbols * shape.modulation.bits() * tones),
            ),
            report: planner.mapped("report", 1),
            payload: planner
                .output_buf("payload", shape.points().div_ceil(8) * shape.modulation.bits()),
            // Mapped, so that a burst which skips them pays for no copy.
            symbols_out: planner.mapped("symbols out", wanted(setup.symbols, shape.points())),
            llrs_out: planner.output_buf("LLRs out", wanted(setup.llrs, shape.bits())),
            channel_out: planner.output_buf(
                "channel out",
                wanted(setup.channels, antennas * streams * shape.data_tones),
            ),
            skips_symbols: planner.mapped("whether to skip the symbols", setup.symbols.into()),
        }
    }
}

/// The first half of a prefix holds echoes of the symbol before, so no pair starts there.
fn windows(config: &Config) -> Vec<Window> {
    let Config { fft_size, cyclic_prefix, .. } = *config;
    let window = |body: usize, clean_before: usize| Window {
        start: (body - config.backoff()) as u32,
        pairs_start: (body - clean_before - config.backoff() / 2) as u32,
        pairs: clean_before as u32,
    };
    let clean = |prefix: usize| prefix - prefix / 2 - config.backoff() / 2;
    let training = (0..config.streams).flat_map(|stream| {
        let first = stream * config.training_samples() + config.training.prefix;
        (0..config.training.repeats).map(move |repeat| {
            window(
                first + repeat * fft_size,
                if repeat > 0 { fft_size } else { clean(config.training.prefix) },
            )
        })
    });
    let first = config.streams * config.training_samples() + cyclic_prefix;
    let bodies = (0..config.symbols).map(|symbol| first + symbol * (cyclic_prefix + fft_size));
    training.chain(bodies.map(|body| window(body, clean(cyclic_prefix)))).collect()
}

impl Tones {
    fn plan(planner: &mut Planner, config: &Config, tones: usize) -> Self {
        fn padded<T: Pod>(values: impl Iterator<Item = T>, len: usize) -> Vec<T> {
            values.chain(std::iter::repeat(T::zeroed())).take(len).collect()
        }
        let size = config.fft_size as f32;
        let frequencies = config.used_bins().map(|bin| (bin as f32 / size + 0.5).fract() - 0.5);
        let mean = frequencies.clone().sum::<f32>() / config.used_bins().count() as f32;
        let no_pilots = config.data_bins.iter().map(|_| Complex32::ZERO);
        let training = config.used_bins().map(|bin| config.training.values[bin]);
        Self {
            bins: planner.table("bins", padded(config.used_bins().map(|bin| bin as u32), tones)),
            training: planner.table("training", padded(training, tones)),
            pilots: planner
                .table("pilots", padded(no_pilots.chain(config.pilot_values.clone()), tones)),
            tilts: planner
                .table("tilts", padded(frequencies.map(|frequency| frequency - mean), tones)),
        }
    }
}
