//! Where a pipeline's memory and time go.

mod breakdown;
mod ceilings;
pub(crate) mod page;
pub(crate) mod perfetto;

use std::time::Duration;

pub(crate) use self::breakdown::Breakdown;
pub(crate) use self::ceilings::Ceilings;
use crate::Latency;

/// Two runs of one workload: a plain one for its speed, and a traced one for the reasons.
pub(crate) struct Profile {
    /// The GPU's name, or the CPU's instruction set and threads.
    pub processor: String,
    /// Of the plain run.
    pub latency: Latency,
    pub seconds_per_unit: f64,
    /// How long the samples of one unit last, where that is known.
    pub deadline: Option<Duration>,
    pub peak_bytes: u64,
    pub breakdown: Breakdown,
    pub ceilings: Ceilings,
}

impl Profile {
    /// The share of the units that took longer than the deadline.
    pub(crate) fn late_share(&self) -> Option<f64> {
        let on_time = self.latency.count_within(self.deadline?);
        Some(1.0 - on_time as f64 / self.latency.count().max(1) as f64)
    }

    /// One sentence.
    pub(crate) fn bottleneck(&self) -> String {
        let Breakdown { stages, host, gpu_busy, .. } = &self.breakdown;
        let slowest = stages.iter().max_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let chore = host.iter().max_by(|a, b| a.1.total_cmp(&b.1)).copied().unwrap_or_default();
        // Tracing slows the host, so a GPU is judged against the plain run's time.
        let stages_dominate = match *gpu_busy {
            Some(busy) => busy >= 0.6 * self.seconds_per_unit,
            None => slowest.is_some_and(|stage| stage.seconds >= chore.1),
        };
        let Some(stage) = slowest.filter(|_| stages_dominate) else {
            let idle = gpu_busy.map(|busy| {
                format!(
                    ", while the GPU works for {} of every {}",
                    time(busy),
                    time(self.seconds_per_unit)
                )
            });
            let (what, seconds) = chore;
            return format!(
                "The bottleneck is the host's {what}: {} a unit{}.",
                time(seconds),
                idle.unwrap_or_default()
            );
        };
        let share = 100.0 * stage.seconds / stages.iter().map(|stage| stage.seconds).sum::<f64>();
        let mut sentence = format!(
            "The bottleneck is “{}”: {} a unit, {share:.0} % of all stages",
            stage.name,
            time(stage.seconds)
        );
        if stage.flops + stage.bytes > 0.0 {
            let floor = self.ceilings.floor_seconds(stage.flops, stage.bytes);
            let limit = if floor > self.ceilings.floor_seconds(stage.flops, 0.0) {
                "bandwidth"
            } else {
                "arithmetic"
            };
            sentence +=
                &format!(", and {:.1} times what {limit} alone would take", stage.seconds / floor);
        }
        sentence + "."
    }
}

/// Three digits or so, in the unit that suits.
pub(crate) fn time(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..1e-3 => (seconds * 1e6, "µs"),
        ..1.0 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}
