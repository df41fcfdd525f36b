//! The line that ends a simulation.

use std::fmt;

use arenaphy::memory::ByteSize;
use serde::Serialize;

#[derive(Serialize)]
#[serde(tag = "type", rename = "summary")]
pub(super) struct Summary {
    pub device: &'static str,
    pub workers: usize,
    /// In this run.
    pub units: u64,
    /// From the checkpoint.
    pub resumed_units: u64,
    pub seconds: f64,
    pub units_per_second: f64,
    pub memory: Memory,
}

#[derive(Serialize)]
pub(super) struct Memory {
    pub arena_bytes: u64,
    pub planned_bytes: u64,
    #[serde(flatten)]
    pub peak: arenaphy::Peak,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, workers, units, resumed_units, seconds, units_per_second, memory } =
            self;
        write!(
            f,
            "{units} units in {seconds:.2} s ({units_per_second:.1} a second) by {workers} worker(s) on {device}"
        )?;
        if *resumed_units > 0 {
            write!(f, ", after {resumed_units} from the checkpoint")?;
        }
        let [arena, planned] = [memory.arena_bytes, memory.planned_bytes].map(ByteSize);
        write!(f, "\nmemory: arena {arena}, planned {planned}, peak {}", memory.peak)
    }
}
