//! Timing a bound job, and printing its summary.

use std::time::{Duration, Instant};

use arenaphy::{Device, Latency, Plan, Target};

use crate::commands::output::Output;
use crate::commands::shared::Shared;
use crate::commands::summary::{Planned, Summary};
use crate::error::Result;

const TIME_BY_DEFAULT: Duration = Duration::from_millis(500);
const RUNS_MIN: u64 = 5;
/// Long enough for an idle processor to raise its clock.
const WARM_UP: Duration = Duration::from_millis(50);
const QUEUE_MAX: u64 = 200;

/// Something bound, with its input in place.
pub(super) trait Timed {
    /// Starts one run.
    fn start(&mut self) -> Result<()>;

    fn wait(&mut self) -> Result<()>;
}

pub(super) struct Bench {
    pub device: Device,
    pub target: Target,
    repeat: Option<usize>,
    json: bool,
}

impl Bench {
    pub(super) fn new(shared: &Shared, repeat: Option<usize>) -> Result<Self> {
        let device = shared.device()?;
        Ok(Self { target: shared.target(Some(&device))?, device, repeat, json: shared.json })
    }

    /// Times runs one by one, each with its wait. One run does `items` items and all of `plan`.
    pub(super) fn time(&self, plan: &Plan, items: usize, job: &mut dyn Timed) -> Result<Summary> {
        job.start().and_then(|()| job.wait())?;
        let held_at_first = self.device.gpu_held_bytes();
        let warming = Instant::now();
        while warming.elapsed() < WARM_UP {
            job.start().and_then(|()| job.wait())?;
        }

        let mut latency = Latency::default();
        let (run, began) = (Planned::of(plan).ready(), Instant::now());
        let more = |done: u64| match self.repeat {
            Some(repeat) => done < repeat as u64,
            None => done < RUNS_MIN || began.elapsed() < TIME_BY_DEFAULT,
        };
        while more(latency.count()) {
            let start = Instant::now();
            job.start().and_then(|()| job.wait())?;
            latency.record(start.elapsed());
        }
        let samples = (items as u64).saturating_mul(latency.count());
        let mut summary = run.end(&self.device, samples, &latency);

        let mut each = latency.quantile(0.5);
        if self.device.gpu().is_some() {
            each = back_to_back(job, latency.count().min(QUEUE_MAX) as u32)?;
            let held = [held_at_first, self.device.gpu_held_bytes()];
            summary.extra.insert("gpu_bytes_first_and_last".into(), held.to_vec().into());
            summary.extra.insert("back_to_back_us".into(), rounded(each.as_secs_f64() * 1e6));
        }
        let rate = |count: u64| rounded(count as f64 / each.as_secs_f64() / 1e9);
        let flops: u64 = plan.stages().map(|stage| stage.flops).sum();
        let bytes: u64 = plan.stages().map(|stage| stage.bytes).sum();
        summary.extra.extend([
            ("flops".into(), flops.into()),
            ("bytes".into(), bytes.into()),
            ("gflop_per_s".into(), rate(flops)),
            ("gb_per_s".into(), rate(bytes)),
        ]);
        Ok(summary)
    }

    pub(super) fn print(&self, summary: &Summary) -> Result<()> {
        let mut output = Output::new(self.json);
        output.print(summary)?;
        output.flush()
    }
}

/// The mean time of runs that are queued together, so that launches and waits are hidden.
fn back_to_back(job: &mut dyn Timed, runs: u32) -> Result<Duration> {
    let start = Instant::now();
    (0..runs).try_for_each(|_| job.start())?;
    job.wait()?;
    Ok(start.elapsed() / runs)
}

pub(super) fn rounded(value: f64) -> serde_json::Value {
    ((value * 100.0).round() / 100.0).into()
}

/// Uniform parts of complex values that have zero mean and unit power.
pub(super) fn random_part(rng: &mut fastrand::Rng) -> f32 {
    (rng.f32() - 0.5) * 6_f32.sqrt()
}
