//! The latest stored samples, addressed by their position in the stream.

use std::ops::Range;

use crate::SampleFormat;
use crate::pipeline::{BoundPlan, Buf, Planner};
use crate::sample::Input;

/// Room past the longest read, so that samples are moved down only now and then.
const SLACK_SAMPLES: usize = 8192;

pub(super) struct History {
    bytes: Buf<u8>,
    input: Input,
    /// The position of the first sample held.
    start: i64,
    held: usize,
}

impl History {
    /// Holds `span` samples from the oldest that is still needed.
    pub(super) fn plan(planner: &mut Planner, input: Input, span: usize) -> Self {
        let bytes = planner.host("sample history", (span + SLACK_SAMPLES) * input.stride());
        Self { bytes, input, start: 0, held: 0 }
    }

    /// The position after the last sample.
    pub(super) fn end(&self) -> i64 {
        self.start + self.held as i64
    }

    pub(super) fn restart(&mut self, position: i64) {
        (self.start, self.held) = (position, 0);
    }

    /// The free space. When there is none, samples before `needed` are dropped to make some.
    pub(super) fn room<'a>(&mut self, pipeline: &'a mut BoundPlan, needed: i64) -> &'a mut [u8] {
        let stride = self.input.stride();
        if self.held * stride == self.bytes.len() {
            let dropped = (needed - self.start).clamp(0, self.held as i64) as usize;
            pipeline.write(0, self.bytes).copy_within(dropped * stride.., 0);
            self.start += dropped as i64;
            self.held -= dropped;
        }
        &mut pipeline.write(0, self.bytes)[self.held * stride..]
    }

    pub(super) fn commit(&mut self, samples: usize) {
        self.held += samples;
    }

    /// Fills a lane's buffer from `position` on, with silence where nothing is held. Gives the
    /// samples of the buffer that were held.
    pub(super) fn load(
        &self,
        pipeline: &mut BoundPlan,
        lane: usize,
        to: Buf<u8>,
        position: i64,
    ) -> Range<usize> {
        let stride = self.input.stride();
        let wanted = (to.len() / stride) as i64;
        let [first, last] =
            [self.start, self.end()].map(|at| (at - position).clamp(0, wanted) as usize);
        if first < last {
            let skipped = (position + first as i64 - self.start) as usize;
            let from = self.bytes.slice(skipped * stride..(skipped + last - first) * stride);
            pipeline.copy((lane, from), (lane, to.slice(first * stride..last * stride)));
        }
        let silence = if self.input.format == SampleFormat::Cu8 { 128 } else { 0 };
        let to = pipeline.write(lane, to);
        to[..first * stride].fill(silence);
        to[last * stride..].fill(silence);
        first..last
    }
}
