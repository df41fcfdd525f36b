//! A model that runs on the same inputs again and again.

use arenaphy::profile::Runs;
use arenaphy::{Device, Target};

use super::{Arguments, Prepare, Workload};
use crate::error::{Result, ensure};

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
    Ok(Box::new(Runs::new(move || model.run())))
}
