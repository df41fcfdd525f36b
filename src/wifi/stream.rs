//! The running receiver: found frames go into batches, and decoded batches come out as MPDUs.

use std::ops::Range;

use num_complex::Complex32;

use super::Config;
use super::acquire::{Acquired, Acquirer};
use super::finder::Finder;
use super::frame::{Format, Frame, Skipped};
use super::job::{FrameJob, POINTS, SLIP_MAX};
use super::mode::{SERVICE_BITS, TAIL_BITS};
use super::mpdu;
use super::plan::{CHUNK, PlannedFrames, plan};
use super::scrambler::scramble;
use super::signal::Header;
use super::subcarriers::{BINS, STREAMS_MAX};
use crate::device::cpu::Isa;
use crate::error::Result;
use crate::ops::convert::cpu::sanitize;
use crate::ops::viterbi::Span;
use crate::pipeline::trace::{Activity, timed};
use crate::pipeline::{BoundPlan, Buf, Planner, Program, Scope};
use crate::stream::{Lanes, SampleWindow, Setup};
use crate::waveform::{BuiltIn, Room, Start, WaveformStream};

/// What the host keeps of a frame while its data is decoded.
#[derive(Clone)]
pub(super) struct Record {
    sample: u64,
    header: Header,
    snr_db: f32,
    cfo: f32,
    /// In the batch's decoded bytes: the SERVICE field and as much of the PSDU as was received.
    bytes: Range<usize>,
    /// Its place among the batch's symbols, if its points are kept.
    symbols: Option<Range<usize>>,
}

impl Record {
    /// Where the PSDU lies among the bytes of the frame on loan.
    fn psdu(&self) -> Range<usize> {
        SERVICE_BITS / 8..self.bytes.len()
    }
}

/// How much of the free lane is filled.
#[derive(Default)]
struct Filling {
    frames: usize,
    samples: usize,
    words: usize,
    symbols: usize,
}

/// The latest result: a part of the PSDU of the frame that is on loan.
#[derive(Default)]
struct Mpdu {
    bytes: Range<usize>,
    fcs_ok: bool,
    /// The symbols on loan, which go with a frame's first MPDU.
    symbols: usize,
}

pub(crate) struct FrameStream {
    planned: PlannedFrames,
    lanes: Lanes,
    isa: Isa,
    finder: Finder,
    /// Whether the finder has samples that it has not been through.
    searching: bool,
    /// The number of the sample after a gap or the end, once the finder is through with the rest.
    resume_at: Option<u64>,
    filling: Filling,
    batch_frames: usize,
    records: Vec<Vec<Record>>,
    mpdu: Mpdu,
}

impl BuiltIn for Config {
    type Stream = FrameStream;
    type Event<'a> = Frame<'a>;

    fn plan(&self, planner: &mut Planner, setup: &Setup) -> Result<Start<FrameStream>> {
        let (planned, window) = plan(planner, self, setup)?;
        Ok(Box::new(|pipeline| FrameStream::new(planned, window, pipeline)))
    }

    fn current(stream: &FrameStream) -> Frame<'_> {
        stream.frame()
    }

    fn reconfigure(&self, stream: &mut FrameStream, new: &Self) -> bool {
        let fits = new.bandwidth_mhz == self.bandwidth_mhz
            && (14..=self.max_frame_bytes).contains(&new.max_frame_bytes)
            && (1..=self.frames_in_flight).contains(&new.frames_in_flight);
        if fits {
            stream.finder.acquirer.max_frame_bytes = new.max_frame_bytes;
            stream.batch_frames = new.frames_in_flight;
        }
        fits
    }
}

impl FrameStream {
    fn new(
        planned: PlannedFrames,
        window: SampleWindow<Complex32>,
        mut pipeline: BoundPlan,
    ) -> Self {
        let acquirer = Acquirer::new(planned.setup, planned.config.max_frame_bytes);
        let records = || Vec::with_capacity(planned.config.frames_in_flight);
        let mut finder = Finder::new(acquirer, planned.batch.antennas, window);
        finder.restart(&mut pipeline, 0);
        let isa = pipeline.view(0).isa();
        Self {
            isa,
            finder,
            searching: false,
            resume_at: None,
            filling: Filling::default(),
            batch_frames: planned.config.frames_in_flight,
            records: std::iter::repeat_with(records).take(pipeline.lanes()).collect(),
            mpdu: Mpdu::default(),
            lanes: Lanes::new(pipeline),
            planned,
        }
    }

    fn frame(&self) -> Frame<'_> {
        let (lane, frame) = self.lanes.current().expect("`advance` has found a result");
        let record @ Record { header, .. } = &self.records[lane][frame];
        let psdu = &self.lanes.pipeline.read(lane, self.planned.frame)[record.psdu()];
        let sample_rate = self.planned.config.sample_rate();
        let ht = |mcs| Format::Ht { mcs, short_gi: header.short_gi };
        Frame {
            sample: record.sample,
            format: header.mode.mcs().map_or(Format::Legacy, ht),
            rate_mbps: header.mode.rate_mbps(sample_rate, header.short_gi),
            aggregated: header.aggregated,
            fcs_ok: self.mpdu.fcs_ok,
            payload: &psdu[self.mpdu.bytes.clone()],
            snr_db: record.snr_db,
            cfo_hz: record.cfo * sample_rate as f32,
            symbols: &self.lanes.pipeline.read(lane, self.planned.symbols)[..self.mpdu.symbols],
            channel: self.lanes.pipeline.read(lane, channel_of(&self.planned, lane, frame)),
        }
    }

    /// What was not decoded, since the receiver was bound.
    pub(crate) fn skipped(&self) -> Skipped {
        self.finder.skipped
    }

    /// Searches until the samples or the lanes run out. An idle device is given what there is at
    /// once; while it is busy, the next batch grows.
    fn search(&mut self) -> Result<()> {
        while self.searching {
            let pipeline = &self.lanes.pipeline;
            let found =
                timed(Activity::Compute, "find frames", || self.finder.next(self.isa, pipeline));
            let Some(frame) = found else {
                self.searching = false;
                break;
            };
            let Some(lane) = self.lanes.free() else { return Ok(()) };
            if self.filling.frames >= self.batch_frames
                || !self.filling.has_room(&self.planned, &frame.job)
            {
                assert!(self.filling.frames > 0, "a batch has room for the longest frame");
                self.submit(lane)?;
                continue;
            }
            let (view, keeps_points) = (self.lanes.pipeline.view(lane), !self.lanes.skips_symbols);
            let mut record = self.filling.add(&self.planned, &view, lane, frame, keeps_points);
            record.sample = self.finder.sample_at(record.sample as usize);
            self.records[lane].push(record);
            self.finder.take();
        }
        if let Some(lane) = self.lanes.idle().filter(|_| self.filling.frames > 0) {
            self.submit(lane)?;
        }
        if let Some(sample) = self.resume_at.take() {
            self.finder.restart(&mut self.lanes.pipeline, sample);
        }
        Ok(())
    }

    fn submit(&mut self, lane: usize) -> Result<()> {
        let used = std::mem::take(&mut self.filling).frames;
        let (view, batch) = (self.lanes.pipeline.view(lane), &self.planned.batch);
        view.write(batch.jobs)[used..].iter_mut().for_each(|job| job.symbols = 0);
        view.write(batch.code.spans)[used..].iter_mut().for_each(|span| span.steps = 0);
        drop(view);
        self.lanes.submit_batch(Program::FIRST, used)
    }

    /// Descrambles a frame, and gives its first MPDU. One with no good delimiter is given whole.
    fn first_mpdu(&mut self, lane: usize, frame: usize) -> Mpdu {
        let record = &self.records[lane][frame];
        let decoded = self.planned.batch.code.words.cast::<u8>().slice(record.bytes.clone());
        let on_loan = self.planned.frame.slice(0..decoded.len());
        self.lanes.pipeline.copy((lane, decoded), (lane, on_loan));
        let bytes = self.lanes.pipeline.write(lane, on_loan);
        // SERVICE begins with zeros, so its first bits are the scrambler's own.
        scramble(bytes, bytes[0]);
        let psdu = &bytes[record.psdu()];
        let subframe = record.header.aggregated.then(|| mpdu::next_subframe(psdu, 0)).flatten();
        Mpdu::checked(psdu, subframe.unwrap_or(0..psdu.len()))
    }

    /// Gathers a frame's data subcarriers if they are wanted, and counts them.
    fn lend_symbols(&mut self, lane: usize, frame: usize) -> usize {
        let Record { header: Header { mode, .. }, symbols, .. } = &self.records[lane][frame];
        let Some((points, symbols)) = self.planned.batch.points.zip(symbols.clone()) else {
            return 0;
        };
        let points = points.slice(symbols.start * POINTS..symbols.end * POINTS);
        let (points, lent) =
            self.lanes.pipeline.read_and_write((lane, points), (lane, self.planned.symbols));
        let rows =
            points.chunks_exact(POINTS).flat_map(|it| it.chunks_exact(BINS).take(mode.streams()));
        let data = rows.flat_map(|row| mode.data_bins().map(|bin| row[bin]));
        let scale = mode.half_spacing();
        lent.iter_mut().zip(data).map(|(to, point)| *to = point * scale).count()
    }

    /// The next MPDU of the frame that is on loan, if there is one.
    fn next_mpdu(&self) -> Option<Mpdu> {
        let (lane, frame) = self.lanes.current()?;
        let record = Some(&self.records[lane][frame]).filter(|it| it.header.aggregated)?;
        let psdu = &self.lanes.pipeline.read(lane, self.planned.frame)[record.psdu()];
        // Noise can forge a delimiter, whose length would hide the MPDUs after it.
        let from = if self.mpdu.fcs_ok { self.mpdu.bytes.end } else { self.mpdu.bytes.start };
        Some(Mpdu::checked(psdu, mpdu::next_subframe(psdu, from)?))
    }

    fn interrupt(&mut self, resume_at: u64) -> Result<()> {
        self.resume_at = Some(resume_at);
        self.searching = true;
        self.finder.finish(&mut self.lanes.pipeline);
        self.search()
    }
}

impl Mpdu {
    fn checked(psdu: &[u8], bytes: Range<usize>) -> Self {
        Self { fcs_ok: mpdu::fcs_ok(&psdu[bytes.clone()]), bytes, symbols: 0 }
    }
}

impl Filling {
    fn has_room(&self, planned: &PlannedFrames, job: &FrameJob) -> bool {
        let batch = &planned.batch;
        self.samples + job.samples() <= batch.plane_len()
            && self.words + job.words() <= batch.code.words.len()
    }

    /// Adds a frame to the batch. The `sample` of the record that it gives is still a place in the
    /// window.
    fn add(
        &mut self,
        planned: &PlannedFrames,
        view: &Scope<'_>,
        lane: usize,
        frame: &Acquired,
        keeps_points: bool,
    ) -> Record {
        let Acquired { start, header, to_data, snr_db, ref job, ref channel } = *frame;
        let (batch, mut first_sample) = (&planned.batch, start + to_data);
        if batch.is_copied {
            let window = view.read(planned.window);
            let planes = view.write(batch.samples).chunks_mut(batch.plane_len());
            for (plane, window) in planes.zip(window.chunks(window.len() / batch.antennas)) {
                let samples = &window[first_sample - SLIP_MAX..][..job.samples()];
                plane[self.samples..][..job.samples()].copy_from_slice(samples);
            }
            first_sample = self.samples + SLIP_MAX;
        }
        let first_word = self.words as u32;
        let slot = &mut view.write(batch.jobs)[self.frames];
        *slot = *job;
        (slot.first_sample, slot.first_word) = (first_sample as u32, first_word);
        (slot.first_symbol, slot.keeps_points) = (self.symbols as u32, keeps_points.into());
        let whole = SERVICE_BITS + 8 * header.bytes + TAIL_BITS;
        let steps = whole.min(job.symbols as usize * header.mode.data_bits());
        let span = Span { first_word, steps: steps as u32, terminated: (steps == whole).into() };
        view.write(batch.code.spans)[self.frames] = span;
        let kept = view.write(channel_of(planned, lane, self.frames));
        kept.copy_from_slice(&channel.as_flattened().as_flattened()[..kept.len()]);

        let bytes = 4 * self.words..4 * self.words + steps / 8;
        let symbols = self.symbols..self.symbols + job.symbols as usize;
        self.frames += 1;
        self.symbols = symbols.end;
        self.samples += job.samples();
        self.words += job.words();
        let symbols = keeps_points.then_some(symbols);
        Record { sample: start as u64, header, snr_db, cfo: job.cfo, bytes, symbols }
    }
}

fn channel_of(planned: &PlannedFrames, lane: usize, frame: usize) -> Buf<Complex32> {
    let len = usize::from(planned.setup.channels) * planned.batch.antennas * STREAMS_MAX * BINS;
    let index = lane * planned.batch.jobs.len() + frame;
    planned.channels.slice(index * len..(index + 1) * len)
}

impl WaveformStream for FrameStream {
    fn room(&mut self) -> Result<Option<Room>> {
        if self.searching {
            return Ok(None);
        }
        self.finder.make_room(&mut self.lanes.pipeline);
        let (window, held) = (self.planned.window, self.finder.window.held());
        let bytes = self.planned.stored.unwrap_or_else(|| window.slice(held..held + CHUNK).cast());
        Ok(Some(Room { lane: 0, bytes }))
    }

    fn commit(&mut self, samples: usize) -> Result<()> {
        let (input, window) = (self.planned.setup.input, &mut self.finder.window);
        let pipeline = &mut self.lanes.pipeline;
        if let Some(stored) = self.planned.stored {
            let stored = stored.slice(0..samples * input.stride());
            window.append(pipeline, self.isa, input, stored, |_, _| {});
        } else {
            sanitize(self.isa, &mut pipeline.write(0, window.buf())[window.held()..][..samples]);
            window.commit(samples);
        }
        self.searching = true;
        self.search()
    }

    fn gap(&mut self, samples: u64) -> Result<()> {
        self.interrupt(self.finder.position().saturating_add(samples))
    }

    fn finish(&mut self) -> Result<()> {
        self.interrupt(0)
    }

    fn advance(&mut self, wait: bool) -> Result<bool> {
        if let Some(mpdu) = self.next_mpdu() {
            self.mpdu = mpdu;
            return Ok(true);
        }
        if let Some(lane) = self.lanes.retire_if_read() {
            self.records[lane].clear();
            self.search()?;
        }
        let Some((lane, frame)) = self.lanes.advance(wait)? else { return Ok(false) };
        self.mpdu =
            Mpdu { symbols: self.lend_symbols(lane, frame), ..self.first_mpdu(lane, frame) };
        Ok(true)
    }

    fn unsupported(&self) -> u64 {
        self.finder.skipped.unsupported()
    }

    fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    fn lanes_mut(&mut self) -> &mut Lanes {
        &mut self.lanes
    }
}
