//! Cuts a stream of samples into windows, and hands out their scores.

use super::{PlannedWindows, Window};
use crate::error::Result;
use crate::nn::Fault;
use crate::pipeline::{BoundPlan, Program};
use crate::stream::{Lanes, WaveformStream};

pub(crate) struct WindowStream {
    layout: PlannedWindows,
    lanes: Lanes,
    /// Windows in the batch that is being filled.
    filled: usize,
    /// For each lane, the first sample of each window in its batch.
    starts: Vec<Vec<u64>>,
    /// The first sample of the next window, and the next sample to come.
    start: u64,
    position: u64,
    /// The lane and the window of the result that was handed out last.
    current: Option<(usize, usize)>,
}

impl WindowStream {
    pub(super) fn new(layout: PlannedWindows, pipeline: BoundPlan) -> Self {
        let starts = (0..pipeline.lanes()).map(|_| Vec::with_capacity(layout.batch)).collect();
        let lanes = Lanes::new(pipeline);
        Self { layout, lanes, filled: 0, starts, start: 0, position: 0, current: None }
    }

    /// A fault costs every window of its batch.
    pub(crate) fn current(&self) -> Result<Window<'_>, Fault<'_>> {
        let (lane, index) = self.current.expect("`advance` has found a result");
        let (sample, pipeline) = (self.starts[lane][index], &self.lanes.pipeline);
        if let Some(fault) = self.layout.network.fault(pipeline, lane) {
            return Err(Fault { sample: Some(sample), ..fault });
        }
        let classes = self.layout.scores.len() / self.layout.batch;
        let scores = &pipeline.read(lane, self.layout.scores)[index * classes..][..classes];
        let class =
            (0..scores.len()).fold(0, |best, at| if scores[at] > scores[best] { at } else { best });
        let label = self.layout.labels.get(class).map(String::as_str);
        Ok(Window { sample, class, label, scores })
    }

    fn retire_if_read(&mut self) {
        let is_last =
            |&mut (lane, index): &mut (usize, usize)| index + 1 == self.starts[lane].len();
        if let Some((lane, _)) = self.current.take_if(is_last) {
            self.starts[lane].clear();
            self.lanes.retire();
        }
    }

    /// Runs the batch. The rest of a short one is cleared, so that no old window can fault again.
    fn submit(&mut self) -> Result<()> {
        let lane = self.lanes.free().expect("its windows went into a free lane");
        let PlannedWindows { window, stride, samples, ref network, .. } = self.layout;
        let used = std::mem::take(&mut self.filled) * window * stride;
        self.lanes.pipeline.write(lane, samples)[used..].fill(0);
        network.forget_faults(&mut self.lanes.pipeline, lane);
        self.lanes.submit(Program::FIRST)
    }
}

impl WaveformStream for WindowStream {
    fn room(&mut self) -> Result<&mut [u8]> {
        self.retire_if_read();
        let Some(lane) = self.lanes.free() else { return Ok(&mut []) };
        let PlannedWindows { window, stride, filling, .. } = self.layout;
        // Samples between windows land here too, and are overwritten.
        let samples = match self.position.checked_sub(self.start) {
            Some(filled) => filled as usize..window,
            None => 0..(self.start - self.position).min(window as u64) as usize,
        };
        Ok(&mut self.lanes.pipeline.write(lane, filling)
            [samples.start * stride..samples.end * stride])
    }

    fn commit(&mut self, count: usize) -> Result<()> {
        let PlannedWindows { window, hop, batch, stride, filling, samples, .. } = self.layout;
        self.position = self.position.saturating_add(count as u64);
        if self.position.saturating_sub(self.start) < window as u64 {
            return Ok(());
        }
        let (lane, bytes) = (self.lanes.free().expect("there was room"), window * stride);
        let place = samples.slice(self.filled * bytes..(self.filled + 1) * bytes);
        self.lanes.pipeline.copy((lane, filling), (lane, place));
        self.lanes
            .pipeline
            .write(lane, filling)
            .copy_within(hop.min(window as u64) as usize * stride.., 0);
        self.starts[lane].push(self.start);
        (self.filled, self.start) = (self.filled + 1, self.start.saturating_add(hop));
        if self.filled == batch { self.submit() } else { Ok(()) }
    }

    /// Windows that the gap touches are dropped, and the others stay where they would have been.
    fn gap(&mut self, samples: u64) -> Result<()> {
        self.position = self.position.saturating_add(samples);
        let next = self.position.checked_next_multiple_of(self.layout.hop).unwrap_or(u64::MAX);
        self.start = self.start.max(next);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        (self.start, self.position) = (0, 0);
        if self.filled > 0 { self.submit() } else { Ok(()) }
    }

    fn advance(&mut self, wait: bool) -> Result<bool> {
        self.retire_if_read();
        if let Some((_, index)) = &mut self.current {
            *index += 1;
            return Ok(true);
        }
        let Some(lane) = self.lanes.done(wait)? else { return Ok(false) };
        self.lanes.complete();
        self.current = Some((lane, 0));
        Ok(true)
    }

    fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    fn lanes_mut(&mut self) -> &mut Lanes {
        &mut self.lanes
    }
}
