//! The receiver's buffers and stages.
//!
//! The host finds frames and reads their headers, which is serial and a small part of the work. The
//! device takes their data symbols in batches.

use num_complex::Complex32;

use super::deinterleave;
use super::demodulate::{Demodulator, Scratch};
use super::job::{FrameJob, POINTS, SLIP_MAX};
use super::mode::{Mode, SERVICE_BITS, TAIL_BITS};
use super::planes::Planes;
use super::signal::DATA_SAMPLES_MAX;
use super::spectra::LaneFft;
use super::stream::Record;
use super::subcarriers::{ANTENNAS_MAX, BINS, LEGACY_PREAMBLE, STREAMS_MAX, SYMBOL};
use super::{Config, cuda, finder};
use crate::SampleFormat;
use crate::error::{Result, ensure};
use crate::memory::Known;
use crate::ops::demap::Modulation;
use crate::ops::search::Search;
use crate::ops::viterbi::{self, WORD_BITS};
use crate::pipeline::{Buf, Planner, Scope, Stage};
use crate::stream::{SampleWindow, Setup};

/// The most samples that are taken at a time.
pub(super) const CHUNK: usize = 32_768;
/// HT-SIG, the short training symbol and up to six long ones.
const HT_PREAMBLE_MAX: usize = 9 * SYMBOL;
/// The samples in a symbol with the short guard interval.
const SYMBOL_MIN: usize = 72;
/// FFT tables, smoothing bases and the two frames being acquired.
const TABLE_BYTES: usize = 96 << 10;

/// One lane's buffers.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub antennas: usize,
    pub jobs: Buf<FrameJob>,
    /// The frames' data symbols, in a plane for each antenna.
    pub samples: Buf<Complex32>,
    /// Whether the samples are copied to that buffer, one frame after another, as they are for a
    /// GPU. The CPU is through with a batch before the search window moves, so it reads them from
    /// the window.
    pub is_copied: bool,
    pub code: viterbi::Buffers,
    /// The most symbols, over all its frames.
    pub symbols_max: usize,
    /// Each symbol's [`POINTS`], if they are wanted.
    pub points: Option<Buf<Complex32>>,
}

impl Batch {
    pub(super) fn plane_len(&self) -> usize {
        self.samples.len() / self.antennas
    }
}

/// The handles that a running receiver works with.
pub(super) struct PlannedFrames {
    pub(super) config: Config,
    pub(super) setup: Setup,
    /// Where samples wait to be converted; `None` if they are stored as the search window holds them.
    pub(super) stored: Option<Buf<u8>>,
    pub(super) window: Buf<Complex32>,
    /// `[lane][frame][antenna][stream][subcarrier]`; empty unless they are wanted.
    pub(super) channels: Buf<Complex32>,
    /// The frame on loan, from SERVICE on. It is descrambled and checked here, because the CPUs of
    /// the Nano and the TX2 do not cache pinned memory.
    pub(super) frame: Buf<u8>,
    /// Its points on data subcarriers; empty unless they are wanted.
    pub(super) symbols: Buf<Complex32>,
    pub(super) batch: Batch,
}

/// Plans the receiver, and gives its search window too.
pub(super) fn plan(
    planner: &mut Planner,
    config: &Config,
    setup: &Setup,
) -> Result<(PlannedFrames, SampleWindow<Complex32>)> {
    config.validate()?;
    let antennas = setup.input.antennas;
    ensure!(
        (1..=ANTENNAS_MAX).contains(&antennas),
        "[wifi] takes 1 to {ANTENNAS_MAX} antennas, and the input has {antennas}"
    );
    setup.search.map(|search| search.check(STREAMS_MAX, Modulation::Qam64)).transpose()?;
    let (frames, bytes) = (config.frames_in_flight, config.max_frame_bytes);
    let data_samples = (Mode::SLOWEST.symbols(bytes) * SYMBOL).min(DATA_SAMPLES_MAX);
    let steps = SERVICE_BITS + 8 * bytes + TAIL_BITS;
    let padding = Mode::all().map(Mode::data_bits).max().unwrap_or(0);
    // However short the longest frame is, a batch has room for many ordinary ones.
    let words = (steps + padding).div_ceil(WORD_BITS).max(32 * frames);
    let plane_len = (data_samples + 2 * SLIP_MAX).max(512 * frames).next_multiple_of(16);

    let window_len = finder::window_len(LEGACY_PREAMBLE + HT_PREAMBLE_MAX + data_samples, CHUNK);
    let is_plain = antennas == 1 && setup.input.format == SampleFormat::Cf32;
    let samples = SampleWindow::planar(planner, "search window", antennas, window_len);
    let stored = (!is_plain).then(|| planner.host("stored samples", CHUNK * setup.input.stride()));
    let (window, is_copied) = (samples.buf(), planner.is_cuda());
    let search = setup.search.filter(|_| antennas > 1);
    let symbols_max = plane_len / SYMBOL_MIN + 1;
    let points = usize::from(setup.symbols) * symbols_max * POINTS;
    let batch = Batch {
        antennas,
        symbols_max,
        points: setup.symbols.then(|| planner.mapped("equalised points", points)),
        is_copied,
        // A search reads a frame's description for each of its symbols.
        jobs: match search {
            Some(_) => planner.reread_input_buf("frame descriptions", frames),
            None => planner.mapped("frame descriptions", frames),
        },
        samples: if is_copied {
            planner.mapped("data symbols", antennas * plane_len)
        } else {
            window
        },
        code: viterbi::Buffers {
            spans: planner.reread_input_buf("frame lengths", frames),
            soft: planner.scratch_buf("soft bits", 2 * WORD_BITS * words),
            words: planner.output_buf("decoded bits", words),
        },
    };
    add_demodulation(planner, batch, search);
    batch.code.add_stage(planner, steps);

    let records = planner.lanes() * frames;
    let channels = usize::from(setup.channels) * records * antennas * STREAMS_MAX * BINS;
    planner.account("Wi-Fi tables", TABLE_BYTES + records * size_of::<Record>(), Known::Bounded);
    let planned = PlannedFrames {
        config: config.clone(),
        setup: *setup,
        stored,
        window,
        channels: planner.host("channel estimates", channels),
        frame: planner.host("frame on loan", steps / 8),
        symbols: planner.host("symbols on loan", points),
        batch,
    };
    Ok((planned, samples))
}

fn add_demodulation(planner: &mut Planner, batch: Batch, search: Option<Search>) {
    let Batch { jobs, samples, code: viterbi::Buffers { soft, .. }, antennas, .. } = batch;
    let places =
        planner.constant_buf("deinterleaver", deinterleave::TABLE_LEN, deinterleave::fill_table);
    // For a full batch: an FFT, two complex products and a detector's share for each sample.
    let stage = Stage::new("demodulate").cost(50 * samples.len(), 8 * samples.len() + soft.len());
    if planner.is_cuda() {
        let launches = cuda::launches(planner, &batch, places, search);
        return planner.stage(launches.into_iter().fold(stage, Stage::cuda));
    }
    let scratch = planner.scratch_buf::<Scratch>("demodulator scratch", planner.threads());
    let routine = move |fft: &LaneFft, scope: &Scope<'_>| {
        let (isa, jobs, mut rest) = (scope.isa(), scope.read(jobs), scope.write(soft));
        let planes = Planes { samples: scope.read(samples), antennas };
        let (places, scratch) = (scope.read(places), scope.write(scratch).iter_mut());
        let mut points = batch.points.map(|points| scope.write(points)).unwrap_or_default();
        let frames = jobs[..jobs.partition_point(|job| job.symbols > 0)].iter().map(|job| {
            let soft = rest.split_off_mut(..2 * WORD_BITS * job.words()).expect("the batch fits");
            let own = points.split_off_mut(..POINTS * job.symbols as usize);
            (job, soft, own.filter(|_| job.keeps_points == 1).unwrap_or_default())
        });
        let demodulator = Demodulator { isa, fft, places, search, planes };
        scope.for_each_with(scratch, frames, |scratch, (job, soft, points)| {
            demodulator.run(job, soft, points, scratch)
        });
    };
    let stage = stage.reads(jobs).reads(samples).reads(places).writes(soft).writes(scratch);
    let stage = batch.points.into_iter().fold(stage, Stage::writes);
    planner.stage(stage.cpu_with(|| Ok(LaneFft::new()), routine));
}
