//! What the page says of a receiver that stays the same until a reload.

use std::time::Duration;

use arenaphy::{Config, Plan};
use serde::Serialize;

use super::plan::{LivePlan, has_symbols};
use crate::error::Result;

#[derive(Default, Serialize)]
pub(in crate::daemon) struct Overview {
    waveform: &'static str,
    unit: &'static str,
    device: &'static str,
    format: &'static str,
    antennas: usize,
    sample_rate: Option<f64>,
    shows_identities: bool,
    /// Why the constellation has no symbols, if it never will.
    no_symbols: Option<&'static str>,
    planned_bytes: u64,
    budget_bytes: Option<u64>,
    /// The name, the bytes and how they are known.
    sheet: Vec<(String, u64, &'static str)>,
    /// Of a unit, where the config or the waveform fixes that.
    #[serde(skip)]
    pub(super) deadline: Option<Duration>,
}

impl Overview {
    /// `plan` was made for `config`.
    pub fn new(live: &LivePlan, config: &Config, plan: &Plan) -> Result<Self> {
        let waveform = config.waveform()?;
        let on_air =
            waveform.workload(plan).deadline_us.map(|us| Duration::from_secs_f64(us / 1e6));
        let items = plan.sheet().items().iter();
        Ok(Self {
            waveform: waveform.name(),
            unit: waveform.unit(),
            device: if plan.is_cuda() { "GPU" } else { "CPU" },
            format: live.input.format.name(),
            antennas: live.input.antennas,
            sample_rate: live.input.sample_rate,
            shows_identities: live.shows_identities,
            no_symbols: why_no_symbols(live, config),
            planned_bytes: plan.planned_bytes(),
            budget_bytes: plan.budget().map(|budget| budget.bytes),
            sheet: items.map(|item| (item.name.clone(), item.bytes, item.known.name())).collect(),
            deadline: config.runtime.deadline.or(on_air),
        })
    }

    pub(super) fn has_symbols(&self) -> bool {
        self.no_symbols.is_none()
    }
}

/// `config` is the one that the receiver was planned with.
fn why_no_symbols(live: &LivePlan, config: &Config) -> Option<&'static str> {
    if !has_symbols(config) {
        Some("This receiver has no equalised symbols.")
    } else if !live.has_constellation {
        Some("The config turns the constellation off.")
    } else {
        (!config.output.symbols).then_some("The budget has no room for equalised symbols.")
    }
}
