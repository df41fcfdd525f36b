//! `bench ceilings`.

use arenaphy::profile::Ceilings;
use serde_json::json;

use super::Bench;
use crate::commands::output::Output;
use crate::error::Result;

pub(super) fn run(bench: &Bench, json: bool) -> Result<()> {
    let ceilings = Ceilings::measure(&bench.device, &bench.target)?;
    let [gflops, gigabytes] =
        [ceilings.flops_per_second, ceilings.bytes_per_second].map(|rate| rate / 1e9);
    let mut output = Output::new(json);
    output.either(
        &json!({"type": "ceilings", "gflop_per_s": gflops, "gb_per_s": gigabytes}),
        &format_args!("{gflops:.0} GFLOP/s, and {gigabytes:.1} GB/s read plus written"),
    )?;
    output.flush()
}
