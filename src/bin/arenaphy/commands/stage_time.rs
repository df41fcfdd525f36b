//! The lines of `--stages`.

use std::fmt;
use std::time::Duration;

use arenaphy::StageCost;
use arenaphy::pipeline::Titles;
use serde::Serialize;

use super::output::Output;
use crate::error::Result;

#[derive(Serialize)]
#[serde(tag = "type", rename = "stage")]
struct StageTime<'a> {
    name: &'static str,
    /// The node of a model that it computes.
    #[serde(skip_serializing_if = "str::is_empty")]
    node: &'a str,
    time_us: f64,
    flops: u64,
    bytes: u64,
}

pub(super) fn print(
    times: &[(StageCost, Duration)],
    titles: &Titles,
    output: &mut Output,
) -> Result<()> {
    times.iter().try_for_each(|(cost, time)| {
        let StageCost { name, flops, bytes, .. } = *cost;
        let (node, time_us) = (titles.node(cost).unwrap_or(""), time.as_nanos() as f64 / 1e3);
        output.print(&StageTime { name, node, time_us, flops, bytes })
    })
}

impl fmt::Display for StageTime<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, node, time_us, flops, .. } = self;
        let rate = *flops as f64 / time_us.max(1e-3) / 1e3;
        let line = format!("{time_us:>10.1} µs  {rate:>8.1} GFLOP/s  {name:<12}  {node}");
        f.write_str(line.trim_end())
    }
}
