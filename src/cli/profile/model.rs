//! A model that runs on the same inputs again and again.

use std::time::{Duration, Instant};

use super::{Arguments, Prepare, Workload};
use crate::error::{Result, ensure};
use crate::nn::BoundModel;
use crate::{Device, Latency, Target};

struct Runner {
    model: BoundModel,
    latency: Latency,
}

pub(super) fn bind(
    arguments: &Arguments,
    (device, target): (&Device, &Target),
    prepare: Prepare<'_>,
) -> Result<Box<dyn Workload>> {
    ensure!(
        arguments.recording.is_none(),
        "a model takes no recording: give --input NAME=FILE.npy"
    );
    arguments.overrides.refuse_for_model()?;
    let job = arguments.model.load(&arguments.config, target.clone())?;
    let plan = job.model.plan(&job.options, &job.target)?;
    prepare(&plan, &job.input_paths())?;
    let mut model = plan.bind(device)?;
    job.fill(&mut model)?;
    Ok(Box::new(Runner { model, latency: Latency::default() }))
}

impl Workload for Runner {
    fn pass(&mut self) -> Result<Duration> {
        let start = Instant::now();
        self.model.run()?;
        self.latency.record(start.elapsed());
        Ok(start.elapsed())
    }

    fn latency(&self) -> &Latency {
        &self.latency
    }

    fn unit(&self) -> &'static str {
        "run"
    }

    fn unit_lasts(&self) -> Option<Duration> {
        None
    }
}
