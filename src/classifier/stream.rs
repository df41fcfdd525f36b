//! Cuts a stream of samples into windows, and hands out their scores.

use super::plan::{PlannedWindows, plan};
use super::{Classifier, Window};
use crate::error::Result;
use crate::nn::Fault;
use crate::pipeline::{Buf, Planner, Program};
use crate::resident;
use crate::stream::{Lanes, Position, Setup, timestamp};
use crate::waveform::{BuiltIn, Room, Start, WaveformStream};

pub(crate) struct WindowStream {
    layout: PlannedWindows,
    lanes: Lanes,
    /// Windows in the batch that is being filled.
    filled: usize,
    /// The first sample of each window, as `[lane][batch]`.
    starts: Vec<u64>,
    /// The first sample of the next window.
    start: Position,
}

impl BuiltIn for Classifier {
    type Stream = WindowStream;
    type Event<'a> = Window<'a>;

    fn plan(&self, planner: &mut Planner, setup: &Setup) -> Result<Start<WindowStream>> {
        let layout = plan(planner, self, setup)?;
        Ok(Box::new(|pipeline| {
            let starts = resident::zeros(pipeline.lanes() * layout.batch);
            WindowStream { layout, lanes: Lanes::new(pipeline), filled: 0, starts, start: 0 }
        }))
    }

    fn current(stream: &WindowStream) -> Window<'_> {
        let WindowStream { layout, lanes, starts, .. } = stream;
        let (lane, index) = lanes.current().expect("`advance` has found a result");
        let classes = layout.scores.len() / layout.batch;
        let scores = &lanes.pipeline.read(lane, layout.scores)[index * classes..][..classes];
        let class =
            (0..scores.len()).fold(0, |best, at| if scores[at] > scores[best] { at } else { best });
        let label = layout.labels.get(class).map(String::as_str);
        Window { sample: starts[lane * layout.batch + index], class, label, scores }
    }
}

impl WindowStream {
    /// The samples of these windows of a batch.
    fn samples_of(&self, windows: std::ops::Range<usize>) -> Buf<u8> {
        let bytes = self.layout.filling.buf().len();
        self.layout.samples.slice(windows.start * bytes..windows.end * bytes)
    }

    /// Runs the batch. The rest of a short one is cleared, so that no old window can fault again.
    fn submit(&mut self) -> Result<()> {
        let lane = self.lanes.free().expect("its windows went into a free lane");
        let unused = self.samples_of(self.filled..self.layout.batch);
        self.lanes.pipeline.write(lane, unused).fill(0);
        self.layout.network.forget_faults(&mut self.lanes.pipeline, lane);
        self.lanes.submit_batch(Program::FIRST, std::mem::take(&mut self.filled))
    }
}

impl WaveformStream for WindowStream {
    fn room(&mut self) -> Result<Option<Room>> {
        self.lanes.retire_if_read();
        let Some(lane) = self.lanes.free() else { return Ok(None) };
        let bytes = self.layout.filling.room(&mut self.lanes.pipeline, self.start);
        Ok(Some(Room { lane, bytes }))
    }

    fn commit(&mut self, samples: usize) -> Result<()> {
        let PlannedWindows { window, hop, batch, .. } = self.layout;
        self.layout.filling.commit(samples);
        if self.layout.filling.end() - self.start < window as Position {
            return Ok(());
        }
        let lane = self.lanes.free().expect("there was room");
        let place = self.samples_of(self.filled..self.filled + 1);
        self.layout.filling.load(&mut self.lanes.pipeline, lane, place, self.start);
        self.starts[lane * batch + self.filled] = timestamp(self.start);
        (self.filled, self.start) = (self.filled + 1, self.start + Position::from(hop));
        if self.filled == batch { self.submit() } else { Ok(()) }
    }

    /// Windows that the gap touches are dropped, and the others stay where they would have been.
    fn gap(&mut self, samples: u64) -> Result<()> {
        let position = self.layout.filling.end() + Position::from(samples);
        self.layout.filling.restart(position);
        self.start = self.start.max(position + (-position).rem_euclid(self.layout.hop.into()));
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.layout.filling.restart(0);
        self.start = 0;
        if self.filled > 0 { self.submit() } else { Ok(()) }
    }

    fn advance(&mut self, wait: bool) -> Result<bool> {
        Ok(self.lanes.advance(wait)?.is_some())
    }

    /// A fault costs every window of its batch.
    fn fault(&self) -> Option<Fault<'_>> {
        let (lane, index) = self.lanes.current()?;
        let fault = self.layout.network.fault(&self.lanes.pipeline, lane)?;
        Some(Fault { sample: Some(self.starts[lane * self.layout.batch + index]), ..fault })
    }

    fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    fn lanes_mut(&mut self) -> &mut Lanes {
        &mut self.lanes
    }
}
