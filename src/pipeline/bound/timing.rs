//! The time of each stage of a program.

use std::time::Duration;

use super::BoundPlan;
use crate::error::Result;
use crate::pipeline::{Program, StageCost, trace};

impl BoundPlan {
    /// Traces `repeats` runs of a program on lane 0, and gives each stage's mean time.
    pub(crate) fn time_stages(
        &mut self,
        program: Program,
        repeats: u32,
    ) -> Result<Vec<(StageCost, Duration)>> {
        (0..self.lanes()).try_for_each(|lane| self.wait(lane))?;
        let mut times: Vec<_> =
            self.outlines[program.0].costs.iter().map(|&it| (it, Duration::ZERO)).collect();
        // The launch and the wait are spans too.
        let capacity = self.outlines[program.0].commands + 2;
        for _ in 0..repeats {
            let (ran, spans) = trace::record(capacity, || self.run(0, program));
            ran?;
            let mut stage = 0;
            for span in spans.iter().filter(|span| span.is_stage()) {
                stage += usize::from(span.command.0 == 0);
                times[stage - 1].1 += span.length;
            }
        }
        Ok(times.into_iter().map(|(cost, time)| (cost, time / repeats.max(1))).collect())
    }
}
