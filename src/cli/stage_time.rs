//! A line of `--stages`.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::StageCost;

#[derive(Serialize)]
#[serde(tag = "type", rename = "stage")]
pub(super) struct StageTime<'a> {
    name: &'static str,
    /// The node of a model that it computes.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub node: &'a str,
    time_us: f64,
    flops: u64,
    bytes: u64,
}

impl StageTime<'_> {
    pub(super) fn new(StageCost { name, flops, bytes, .. }: StageCost, time: Duration) -> Self {
        Self { name, node: "", time_us: time.as_nanos() as f64 / 1e3, flops, bytes }
    }
}

impl fmt::Display for StageTime<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, node, time_us, flops, .. } = self;
        let rate = *flops as f64 / time_us.max(1e-3) / 1e3;
        let line = format!("{time_us:>10.1} µs  {rate:>8.1} GFLOP/s  {name:<12}  {node}");
        f.write_str(line.trim_end())
    }
}
