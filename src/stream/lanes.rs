//! The units of work that a waveform has in flight.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::pipeline::{BoundPlan, LANES_MAX, Program};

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
