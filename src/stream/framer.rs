//! Cuts samples into frames, straight into a pipeline's input.

use super::{Frame, Framing, Intake, Waveform};
use crate::error::{Result, ensure, invalid};
use crate::pipeline::{AnyTensor, Buf, LANES_MAX, Pipeline, Planner, Value};
use crate::sample::Input;
use crate::{Plan, Target};

const HOP_MAX: u64 = 1 << 40;

/// A waveform and its handles, waiting for their pipeline.
pub(super) struct Planned<W: Waveform> {
    waveform: W,
    outputs: W::Outputs,
    framing: Framing,
    pub input: Input,
    frame: AnyTensor,
    /// The end of the last frame, if the next begins with it.
    overlap: Option<Buf<u8>>,
}

impl<W: Waveform> Planned<W> {
    pub(super) fn new(waveform: W, target: &Target) -> Result<(Plan, Self)> {
        let (framing, dtype) = (waveform.framing(), W::Sample::DTYPE);
        let Framing { len, hop, antennas, in_flight, .. } = framing;
        let format = dtype.name().parse().map_err(|_| {
            invalid!("a waveform's `Sample` is {dtype}: use a `Complex` of f32, i16, i8 or u8")
        })?;
        let input = Input { format, antennas, sample_rate: None };
        let mut planner = Planner::new(target).with_units_in_flight(in_flight);
        let frame = planner.input("frame", &[len, antennas])?;
        ensure!((1..=HOP_MAX).contains(&(hop as u64)), "the hop is {hop} samples: use 1 to 2^40");
        ensure!(
            (1..=LANES_MAX).contains(&in_flight),
            "{in_flight} frames cannot be in flight: use 1 to {LANES_MAX}"
        );
        let overlap = (hop < len).then(|| planner.host("overlap", (len - hop) * input.stride()));
        let outputs = waveform.plan(&mut planner, frame)?;
        let planned = Self { waveform, outputs, framing, input, frame: frame.into(), overlap };
        Ok((planner.finish()?, planned))
    }
}

pub(super) struct Framer<W: Waveform> {
    planned: Planned<W>,
    pub pipeline: Pipeline,
    /// The first sample and the length of each frame in flight.
    in_flight: heapless::Deque<(u64, usize), LANES_MAX>,
    /// The first sample of the next frame, and the next sample to come.
    start: u64,
    position: u64,
    /// The sample after the last that a frame has held.
    covered: u64,
    next: Next,
}

/// What has to be done before samples are taken.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    /// The pipeline's state is of other samples.
    Restart,
    LoadOverlap,
    Fill,
}

impl<W: Waveform> Framer<W> {
    pub(super) fn new(planned: Planned<W>, pipeline: Pipeline) -> Self {
        let (in_flight, next) = (heapless::Deque::new(), Next::Restart);
        Self { planned, pipeline, in_flight, start: 0, position: 0, covered: 0, next }
    }

    pub(super) fn waveform(&mut self) -> &mut W {
        &mut self.planned.waveform
    }

    /// The result of the oldest frame in flight, if it is done or `wait` is set.
    pub(super) fn result(&mut self, wait: bool) -> Result<Option<W::Event<'_>>> {
        let is_done = if wait { self.pipeline.wait() } else { self.pipeline.poll() };
        // A frame that failed has left the pipeline too.
        let has_left = self.in_flight.len() > self.pipeline.in_flight();
        let oldest = has_left.then(|| self.in_flight.pop_front()).flatten();
        let (true, Some((sample, len))) = (is_done?, oldest) else { return Ok(None) };
        let Planned { waveform, outputs, .. } = &mut self.planned;
        waveform.read(outputs, Frame { sample, len, pipeline: &self.pipeline }).map(Some)
    }

    /// Ends the samples that follow on from one another. The next will have `timestamp`.
    pub(super) fn resume_at(&mut self, timestamp: u64) -> Result<()> {
        let Framing { hop, is_slotted, .. } = self.planned.framing;
        // A sample that no frame has held was put in a free lane, which is still free.
        if !is_slotted && self.position > self.covered.max(self.start) {
            self.submit()?;
        }
        self.start = if is_slotted { timestamp.next_multiple_of(hop as u64) } else { timestamp };
        (self.position, self.covered, self.next) = (timestamp, timestamp, Next::Restart);
        Ok(())
    }

    fn submit(&mut self) -> Result<()> {
        let Planned { frame, overlap, input, framing: Framing { hop, .. }, .. } = self.planned;
        let len = (self.position - self.start) as usize;
        self.pipeline.input(frame)?[len * input.stride()..].fill(input.format.silence());
        if let Some(overlap) = overlap {
            let (lane, bytes) = self.pipeline.next_input(frame)?;
            let end = bytes.slice(hop * input.stride()..bytes.len());
            self.pipeline.bound.copy((lane, end), (lane, overlap));
            self.next = Next::LoadOverlap;
        }
        self.pipeline.submit()?;
        self.in_flight.push_back((self.start, len)).expect("each frame has a lane");
        (self.start, self.covered) = (self.start + hop as u64, self.position);
        Ok(())
    }
}

impl<W: Waveform> Intake for Framer<W> {
    fn room(&mut self) -> Result<&mut [u8]> {
        let Planned { frame, overlap, input, framing: Framing { len, .. }, .. } = self.planned;
        if !self.pipeline.has_room() || self.next == Next::Restart && !self.in_flight.is_empty() {
            return Ok(&mut []);
        }
        if self.next == Next::Restart {
            self.pipeline.reset()?;
            self.planned.waveform.start(&self.planned.outputs, &mut self.pipeline)?;
        } else if let (Next::LoadOverlap, Some(overlap)) = (self.next, overlap) {
            let (lane, bytes) = self.pipeline.next_input(frame)?;
            self.pipeline.bound.copy((lane, overlap), (lane, bytes.slice(0..overlap.len())));
        }
        self.next = Next::Fill;
        // Samples between frames land here too, and are overwritten.
        let samples = match self.position.checked_sub(self.start) {
            Some(filled) => filled as usize..len,
            None => 0..(self.start - self.position).min(len as u64) as usize,
        };
        let stride = input.stride();
        Ok(&mut self.pipeline.input(frame)?[samples.start * stride..samples.end * stride])
    }

    fn uploads_room(&self) -> bool {
        // Asking a full pipeline for its input would allocate an error.
        let Self { pipeline, planned, .. } = self;
        (planned.overlap.is_none() && pipeline.has_room())
            && pipeline.next_input(planned.frame).is_ok_and(|(_, buf)| pipeline.bound.uploads(buf))
    }

    fn commit(&mut self, position: u64, samples: usize) -> Result<()> {
        self.position = position + samples as u64;
        let is_whole = self.position == self.start + self.planned.framing.len as u64;
        if is_whole { self.submit() } else { Ok(()) }
    }

    fn gap(&mut self, samples: u64) -> Result<()> {
        self.resume_at(self.position + samples)
    }
}
