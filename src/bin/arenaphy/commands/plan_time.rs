//! The estimate of time in `plan --board`.

use std::fmt;

use arenaphy::waveform::Workload;
use arenaphy::{Config, Plan};
use serde::Serialize;

use super::output::note;
use super::shared::Shared;
use crate::error::Result;

#[derive(Serialize)]
pub(super) struct Estimate {
    known: &'static str,
    unit: &'static str,
    /// The shortest and the longest.
    unit_us: [f64; 2],
    /// How long the unit lasts on the air, where that is fixed.
    deadline_us: Option<f64>,
    stages: Vec<Stage>,
}

#[derive(Serialize)]
struct Stage {
    name: String,
    flops: u64,
    bytes: u64,
    time_us: [f64; 2],
}

impl Estimate {
    /// `None` unless the plan is for the GPU of a board whose speed is known. A model by itself
    /// has no `config`.
    pub(super) fn of(
        plan: &Plan,
        config: Option<&Config>,
        shared: &Shared,
    ) -> Result<Option<Self>> {
        let Some(board) = shared.board()?.filter(|_| plan.is_cuda()) else { return Ok(None) };
        let titles = plan.titles();
        let Workload { unit, stages: costs, deadline_us, .. } = match config {
            Some(config) => config.waveform()?.workload(plan),
            None => Workload::of_all_stages("run, without tensor cores", plan),
        };
        let times = board
            .estimate(&costs)
            .inspect_err(|why| note(format_args!("no estimate of time: {why}")));
        let Ok(times) = times else { return Ok(None) };
        let micros = |seconds: f64| (seconds * 1e7).round() / 10.0;
        let stages = costs.iter().zip(&times).map(|(cost, times)| Stage {
            name: titles.of(cost).into(),
            flops: cost.flops,
            bytes: cost.bytes,
            time_us: times.map(micros),
        });
        let unit_us = [0, 1].map(|end| micros(times.iter().map(|times| times[end]).sum()));
        Ok(Some(Self { known: "estimated", unit, unit_us, deadline_us, stages: stages.collect() }))
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { unit, unit_us: [best, worst], .. } = self;
        write!(f, "time (an estimate, not a measurement): {best:.0} to {worst:.0} µs a {unit}")?;
        if let Some(deadline) = self.deadline_us {
            let verdict = match deadline {
                _ if *worst <= deadline => "should keep up",
                _ if *best > deadline => "should not be expected to keep up",
                _ => "may keep up; measure it there",
            };
            write!(f, ", which lasts {deadline:.0} µs: it {verdict}")?;
        }
        let longest = self.stages.iter().max_by(|a, b| a.time_us[1].total_cmp(&b.time_us[1]));
        longest.map_or(Ok(()), |stage| write!(f, "\nlongest stage: {}", stage.name))
    }
}
