//! The settings that trade memory and latency for throughput, and change no result.

use crate::Config;
use crate::device::THREADS_MAX;
use crate::pipeline::LANES_MAX;

pub(super) enum Knob {
    /// Wi-Fi frames that are decoded together. A slot or a burst is a batch in itself.
    Batch,
    InFlight,
    Threads {
        most: usize,
    },
}

impl Knob {
    /// In the order in which they are turned. `threads` is the most that may be used.
    pub(super) fn all(config: &Config, is_cuda: bool, threads: Option<usize>) -> Vec<Self> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let most = threads.unwrap_or_else(cores).min(THREADS_MAX);
        let parallelism = if is_cuda { Self::InFlight } else { Self::Threads { most } };
        config.wifi.iter().map(|_| Self::Batch).chain([parallelism]).collect()
    }

    pub(super) fn key(&self) -> &'static str {
        match self {
            Self::Batch => "wifi.frames_in_flight",
            Self::InFlight => "runtime.in_flight",
            Self::Threads { .. } => "runtime.threads",
        }
    }

    /// Ascending.
    pub(super) fn values(&self) -> Vec<usize> {
        let powers = (0..=10).map(|exponent| 1 << exponent);
        let most = match *self {
            Self::Batch => return powers.collect(),
            Self::InFlight => LANES_MAX,
            Self::Threads { most } => most,
        };
        let steps = powers.flat_map(|power| [power, power + power / 2]);
        let mut values: Vec<usize> = steps.filter(|&value| value < most).chain([most]).collect();
        values.dedup();
        values
    }

    /// The value at which it hides least of another setting's effect.
    pub(super) fn while_others_turn(&self, has_deadline: bool) -> usize {
        match *self {
            Self::InFlight if !has_deadline => 2,
            Self::Batch | Self::InFlight => 1,
            Self::Threads { most } => most,
        }
    }

    pub(super) fn set(&self, config: &mut Config, value: usize) {
        match self {
            Self::Batch => config.wifi.iter_mut().for_each(|wifi| wifi.frames_in_flight = value),
            Self::InFlight => config.runtime.in_flight = value,
            Self::Threads { .. } => config.runtime.threads = Some(value),
        }
    }
}
