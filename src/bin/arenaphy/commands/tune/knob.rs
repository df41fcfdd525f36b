//! The settings that trade memory and latency for throughput.

use std::time::Duration;

use arenaphy::THREADS_MAX;
use arenaphy::pipeline::LANES_MAX;
use arenaphy::waveform::Batching;

/// A batch that takes this long is far past filling any device.
const BATCH_TIME_MAX: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Knob {
    /// How many rows, windows or frames run together. A slot or a burst is a batch in itself.
    Batch(Batching),
    InFlight,
    Threads {
        most: usize,
    },
}

impl Knob {
    /// Up to `most`, or to every core.
    pub(super) fn threads(most: Option<usize>) -> Self {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        Self::Threads { most: most.unwrap_or_else(cores).min(THREADS_MAX) }
    }

    /// Ascending.
    pub(super) fn values(self) -> Vec<usize> {
        let powers = |last: u32| (0..=last).map(|exponent| 1 << exponent);
        let most = match self {
            Self::Batch(batching) => return powers(batching.most.ilog2()).collect(),
            Self::InFlight => LANES_MAX,
            Self::Threads { most } => most,
        };
        let steps = powers(10).flat_map(|power| [power, power + power / 2]);
        let mut values: Vec<usize> = steps.filter(|&value| value < most).chain([most]).collect();
        values.dedup();
        values
    }

    /// Whether no larger value is worth measuring, after one with this latency. A batch that is
    /// just over the deadline may have met a hiccup.
    pub(super) fn ends_at(self, latency: Duration, deadline: Option<Duration>) -> bool {
        matches!(self, Self::Batch(Batching { waits_until_full: true, .. }))
            && latency > deadline.map_or(BATCH_TIME_MAX, |limit| BATCH_TIME_MAX.min(2 * limit))
    }

    /// The value at which it hides least of another setting's effect.
    pub(super) fn while_others_turn(self, has_deadline: bool) -> usize {
        match self {
            Self::InFlight if !has_deadline => 2,
            Self::Batch(_) | Self::InFlight => 1,
            Self::Threads { most } => most,
        }
    }
}
