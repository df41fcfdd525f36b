//! Which units are run, whoever runs them.
//!
//! Each point's steps are dealt out to *strands*, and each strand stops at its own share of the
//! error target. So no strand needs to know of another, and workers, shards and interruptions cannot
//! change what is counted. The statistics are those of one run to the whole target, because a sum of
//! negative binomial variables is negative binomial.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Counts, Point, Shard};

pub(super) const STRANDS_MAX: u64 = 256;

/// When a point stops.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    /// 0 for no target.
    pub errors: u64,
    pub units: u64,
    /// The units of one step.
    pub batch: u64,
}

/// What a strand has done.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(super) struct Strand {
    steps: u64,
    counts: Counts,
}

/// The next step of a strand.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    strand: usize,
    pub point: usize,
    pub first_unit: u64,
    pub units: u64,
}

pub(super) struct Schedule {
    goal: Goal,
    pub shard: Shard,
    /// The strands of one point.
    width: usize,
    pub strands: Vec<Strand>,
    /// Those that are neither done nor running.
    ready: VecDeque<usize>,
}

impl Schedule {
    pub(super) fn new(points: usize, goal: Goal, shard: Shard) -> Self {
        let most = if goal.errors == 0 { STRANDS_MAX } else { goal.errors.min(STRANDS_MAX) };
        let width = goal.units.div_ceil(goal.batch).min(most) as usize;
        let strands = vec![Strand::default(); points * width];
        Self { goal, shard, width, strands, ready: VecDeque::new() }
    }

    /// Queues every strand that has steps left. None may be running.
    pub(super) fn open(&mut self) {
        self.ready =
            self.own(0..self.strands.len()).filter(|&at| self.progress(at) < 1.0).collect();
    }

    pub(super) fn claim(&mut self) -> Option<Claim> {
        let strand = self.ready.pop_front()?;
        let step = self.strands[strand].steps * self.width as u64 + (strand % self.width) as u64;
        let first_unit = step * self.goal.batch;
        let units = self.goal.batch.min(self.goal.units - first_unit);
        Some(Claim { strand, point: strand / self.width, first_unit, units })
    }

    pub(super) fn record(&mut self, Claim { strand, .. }: Claim, counts: Counts) {
        self.strands[strand].steps += 1;
        self.strands[strand].counts += counts;
        if self.progress(strand) < 1.0 {
            self.ready.push_front(strand);
        }
    }

    pub(super) fn point(&self, index: usize, snr_db: f32) -> Point {
        let (mut counts, mut done, mut strands) = (Counts::default(), 0.0, 0.0);
        for at in self.own(index * self.width..(index + 1) * self.width) {
            counts += self.strands[at].counts;
            done += self.progress(at);
            strands += 1.0;
        }
        Point { snr_db, counts, progress: if done < strands { done / strands } else { 1.0 } }
    }

    fn own(&self, strands: std::ops::Range<usize>) -> impl Iterator<Item = usize> + use<> {
        let Shard { index, count } = self.shard;
        strands.filter(move |at| at % count == index)
    }

    fn progress(&self, at: usize) -> f64 {
        let (Strand { steps, counts }, Goal { errors, units, batch }) =
            (self.strands[at], self.goal);
        let share = |total: u64| {
            total.saturating_sub((at % self.width) as u64).div_ceil(self.width as u64) as f64
        };
        let by_errors = if errors == 0 { 0.0 } else { counts.blocks.errors as f64 / share(errors) };
        (steps as f64 / share(units.div_ceil(batch))).max(by_errors).min(1.0)
    }
}
