//! Cuts a stream of samples into windows, and hands out their scores.

use super::{Layout, Window};
use crate::error::Result;
use crate::pipeline::{LANES_MAX, Lanes, Pipeline, Program, Stream};

pub(crate) struct WindowStream {
    layout: Layout,
    lanes: Lanes,
    /// The first sample of each lane's window.
    starts: [u64; LANES_MAX],
    /// The first sample of the next window, and the next sample to come.
    start: u64,
    position: u64,
    /// The lane whose result was handed out last.
    current: Option<usize>,
}

impl WindowStream {
    pub(super) fn new(layout: Layout, pipeline: Pipeline) -> Self {
        let lanes = Lanes::new(pipeline);
        Self { layout, lanes, starts: [0; LANES_MAX], start: 0, position: 0, current: None }
    }

    pub(crate) fn current(&self) -> Window<'_> {
        let lane = self.current.expect("`advance` has found a result");
        let scores = self.lanes.pipeline.read(lane, self.layout.scores);
        let class =
            (0..scores.len()).fold(0, |best, at| if scores[at] > scores[best] { at } else { best });
        let label = self.layout.labels.get(class).map(String::as_str);
        Window { sample: self.starts[lane], class, label, scores }
    }

    fn retire_if_read(&mut self) {
        if self.current.take().is_some() {
            self.lanes.retire();
        }
    }
}

impl Stream for WindowStream {
    fn room(&mut self) -> Result<&mut [u8]> {
        self.retire_if_read();
        let Some(lane) = self.lanes.free() else { return Ok(&mut []) };
        let Layout { window, stride, filling, .. } = self.layout;
        // Samples between windows land here too, and are overwritten.
        let samples = match self.position.checked_sub(self.start) {
            Some(filled) => filled as usize..window,
            None => 0..(self.start - self.position).min(window as u64) as usize,
        };
        Ok(&mut self.lanes.pipeline.write(lane, filling)
            [samples.start * stride..samples.end * stride])
    }

    fn commit(&mut self, count: usize) -> Result<()> {
        let Layout { window, hop, stride, filling, samples, .. } = self.layout;
        self.position = self.position.saturating_add(count as u64);
        if self.position.saturating_sub(self.start) < window as u64 {
            return Ok(());
        }
        let lane = self.lanes.free().expect("there was room");
        self.lanes.pipeline.copy((lane, filling), (lane, samples));
        self.lanes
            .pipeline
            .write(lane, filling)
            .copy_within(hop.min(window as u64) as usize * stride.., 0);
        (self.starts[lane], self.start) = (self.start, self.start.saturating_add(hop));
        self.lanes.submit(Program::FIRST)
    }

    /// Windows that the gap touches are dropped, and the others stay where they would have been.
    fn gap(&mut self, samples: u64) -> Result<()> {
        if samples > 0 {
            self.position = self.position.saturating_add(samples);
            let next = self.position.checked_next_multiple_of(self.layout.hop).unwrap_or(u64::MAX);
            self.start = self.start.max(next);
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        (self.start, self.position) = (0, 0);
        Ok(())
    }

    fn advance(&mut self, wait: bool) -> Result<bool> {
        self.retire_if_read();
        let Some(lane) = self.lanes.done(wait)? else { return Ok(false) };
        self.lanes.complete();
        self.current = Some(lane);
        self.layout.network.check(&mut self.lanes.pipeline, lane).map(|()| true)
    }

    fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    fn lanes_mut(&mut self) -> &mut Lanes {
        &mut self.lanes
    }
}
