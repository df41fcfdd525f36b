//! The order of the steps, which is the same on every device.

use crate::pipeline::Planner;

/// Which time round the loop of steps 3 to 5 it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pass {
    /// Tracks from symbol to symbol.
    First,
    /// Starts each symbol from what the pass before found for it.
    Later,
}

/// Each device's way of adding the steps to a program.
pub(super) trait Steps {
    /// Steps 1 and 2.
    fn acquire(&self, planner: &mut Planner);
    fn detect(&self, planner: &mut Planner);
    fn track(&self, planner: &mut Planner, pass: Pass);
    fn refine(&self, planner: &mut Planner);
    /// Step 6, and the report.
    fn conclude(&self, planner: &mut Planner);

    fn add_all(&self, planner: &mut Planner, refinements: usize) {
        self.acquire(planner);
        self.detect(planner);
        self.track(planner, Pass::First);
        for _ in 0..refinements {
            self.refine(planner);
            self.detect(planner);
            self.track(planner, Pass::Later);
        }
        self.conclude(planner);
    }
}
