//! What every waveform's receiver does with an endless stream of samples.

use std::time::{Duration, Instant};

use super::{BoundPlan, LANES_MAX, Program};
use crate::error::Result;
use crate::ops::equalize::Detector;
use crate::ops::search::Search;
use crate::sample::Input;

/// What every waveform is told, besides its own table of the config.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Setup {
    pub input: Input,
    /// Always linear: MMSE where there is a `search`.
    pub detector: Detector,
    /// What gives the LLRs, if not `detector`.
    pub search: Option<Search>,
    pub in_flight: usize,
    /// Which optional results are wanted.
    pub symbols: bool,
    pub llrs: bool,
    pub channels: bool,
}

/// Samples go in through `room` and `commit`; results come out through `advance`, and are read
/// with the waveform's own `current`. No method allocates.
pub(crate) trait Stream: Send {
    /// Where the next samples go: interleaved, in the input's format, a whole number of strides.
    /// It is empty only while results are waiting, which `advance(true)` clears.
    fn room(&mut self) -> Result<&mut [u8]>;

    /// Whether the room crosses a bus to the GPU as it is, and the host never reads it.
    fn uploads_room(&self) -> bool {
        false
    }

    /// The first `samples` of the room are filled. Starts a unit of work if that completes one.
    fn commit(&mut self, samples: usize) -> Result<()>;

    /// This many samples were lost here, or none at a retune. Later samples keep their true
    /// positions. Called only when there is room. Its work must not grow with `samples`.
    fn gap(&mut self, samples: u64) -> Result<()>;

    /// The input has ended: what is buffered comes out of the next calls to `advance(true)`. After
    /// those, the stream takes a new input that starts at sample 0.
    fn finish(&mut self) -> Result<()>;

    /// Moves to the next result, and says whether there is one. With `wait`, false means that
    /// nothing is in flight and there is room; without, only that nothing is ready yet.
    fn advance(&mut self, wait: bool) -> Result<bool>;

    fn lanes(&self) -> &Lanes;

    fn lanes_mut(&mut self) -> &mut Lanes;
}

/// A pipeline's lanes as a queue: units are submitted in turn, and retired in the same order.
pub(crate) struct Lanes {
    pub pipeline: BoundPlan,
    oldest: usize,
    in_flight: usize,
    submitted_at: [Option<Instant>; LANES_MAX],
    /// From submission to completion, of units that nobody has asked about yet.
    latencies: heapless::Deque<Duration, 64>,
}

impl Lanes {
    pub(crate) fn new(pipeline: BoundPlan) -> Self {
        let latencies = heapless::Deque::new();
        Self { pipeline, oldest: 0, in_flight: 0, submitted_at: [None; LANES_MAX], latencies }
    }

    /// The lane that the next unit goes in, unless all are taken.
    pub(crate) fn free(&self) -> Option<usize> {
        let lanes = self.pipeline.lanes();
        (self.in_flight < lanes).then_some((self.oldest + self.in_flight) % lanes)
    }

    /// Starts a unit in the [`free`](Self::free) lane.
    pub(crate) fn submit(&mut self, program: Program) -> Result<()> {
        let lane = self.free().expect("a lane is free");
        self.submitted_at[lane] = Some(Instant::now());
        self.in_flight += 1;
        self.pipeline.submit(lane, program)
    }

    /// The oldest unit's lane, if it is done or `wait` is set. It stays so until it is retired, and
    /// may run further programs meanwhile.
    pub(crate) fn done(&mut self, wait: bool) -> Result<Option<usize>> {
        if self.in_flight == 0 || !(wait || self.pipeline.is_done(self.oldest)?) {
            return Ok(None);
        }
        self.pipeline.wait(self.oldest)?;
        Ok(Some(self.oldest))
    }

    /// The oldest unit's results are in host memory: notes its latency, once. `retire` does so
    /// too, but later than the first result is seen.
    pub(crate) fn complete(&mut self) {
        if let Some(start) = self.submitted_at[self.oldest].take() {
            if self.latencies.is_full() {
                self.latencies.pop_front();
            }
            let _ = self.latencies.push_back(start.elapsed());
        }
    }

    /// Frees the oldest unit's lane.
    pub(crate) fn retire(&mut self) {
        assert!(self.in_flight > 0, "no unit is in flight");
        self.complete();
        self.oldest = (self.oldest + 1) % self.pipeline.lanes();
        self.in_flight -= 1;
    }

    pub(crate) fn take_latency(&mut self) -> Option<Duration> {
        self.latencies.pop_front()
    }
}
