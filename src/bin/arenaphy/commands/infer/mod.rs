//! `arenaphy infer`.

mod flags;
mod report;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use arenaphy::Latency;
use arenaphy::io::{OutputFile, same_file};
use arenaphy::nn::{self, BoundModel, ModelPlan};
use clap::Args;
use serde_json::json;

pub(super) use self::flags::{Inference, ModelFlags};
use super::output::Output;
use super::shared::{Shared, count};
use super::stage_time;
use super::summary::Planned;
use crate::error::{Result, ensure, invalid};

#[derive(Args)]
pub(super) struct Arguments {
    /// The ONNX file
    #[arg(required_unless_present = "operators")]
    model: Option<PathBuf>,
    /// The folder for the outputs: one NAME.npy each
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Run this many times, for timing
    #[arg(long, value_name = "N", default_value = "1", value_parser = count(1 << 30))]
    repeat: usize,
    /// First compare --precision with f32, layer by layer
    #[arg(long)]
    check: bool,
    /// Also time each stage
    #[arg(long)]
    stages: bool,
    /// List the ONNX operators that are supported
    #[arg(long, conflicts_with = "model")]
    operators: bool,
    #[command(flatten)]
    flags: ModelFlags,
}

pub(super) fn run(arguments: &Arguments, shared: &Shared) -> Result<()> {
    let mut output = Output::new(shared.json);
    let done = match &arguments.model {
        Some(path) => infer(arguments, path, shared, &mut output),
        None => {
            let names = nn::operators();
            output.either(&json!({"type": "operators", "names": names}), &names.join("\n"))
        }
    };
    // The table of a check explains the failure that follows it.
    output.flush().and(done)
}

fn infer(arguments: &Arguments, path: &Path, shared: &Shared, output: &mut Output) -> Result<()> {
    let device = shared.device()?;
    let job = arguments.flags.load(path, shared.target(Some(&device))?)?;
    let plan = job.model.plan(&job.options, &job.target)?;
    let missing =
        plan.inputs().map(|port| &port.name).filter(|name| !job.options.shapes.contains_key(*name));
    let missing: Vec<&String> = missing.collect();
    ensure!(
        missing.is_empty() || job.options.batch.is_some(),
        "the model also needs {missing:?}: give each with --input NAME=FILE.npy"
    );
    plan.check()?;
    let mut files = arguments
        .out
        .iter()
        .map(|folder| create(folder, &plan, &job))
        .collect::<Result<Vec<_>>>()?;
    if arguments.check {
        let fill = &mut |model: &mut BoundModel| job.fill(model);
        report::layers(&job.model.check_within(&job.options, &job.target, &device, fill)?, output)?;
    }

    let (planned, values) =
        (Planned::of(&plan), plan.inputs().map(|port| port.len() as u64).sum::<u64>());
    let (weight_bytes, stages) = (plan.weight_bytes(), arguments.stages.then(|| plan.titles()));
    let mut model = plan.bind(&device)?;
    job.fill(&mut model)?;
    let mut latency = Latency::default();
    let run = planned.ready();
    for _ in 0..arguments.repeat {
        let start = Instant::now();
        model.run()?;
        latency.record(start.elapsed());
    }
    let mut summary = run.end(&device, values * arguments.repeat as u64, &latency);
    summary.extra.insert("precision".into(), json!(job.options.precision));
    summary.extra.insert("weight_bytes".into(), weight_bytes.into());

    for ((port, _), file) in model.outputs().zip(files.iter_mut().flatten()) {
        arenaphy::io::write_array(file, port, model.output_bytes(&port.name)?)?;
    }
    OutputFile::finish_all(files.into_iter().flatten())?;
    for (port, _) in model.outputs() {
        report::result(port, model.output_bytes(&port.name)?, arguments.out.as_deref(), output)?;
    }
    if let Some(titles) = stages {
        let times = model.time_stages(arguments.repeat.min(100) as u32)?;
        stage_time::print(&times, &titles, output)?;
    }
    output.print(&summary)
}

/// One file for each output. None replaces its path until all are written.
fn create(folder: &Path, plan: &ModelPlan, job: &Inference) -> Result<Vec<OutputFile>> {
    std::fs::create_dir_all(folder)
        .map_err(|error| invalid!("cannot make {}: {error}", folder.display()))?;
    let mut taken = BTreeSet::new();
    let create = |port: &nn::Port| {
        let path = folder.join(report::file_name(&port.name));
        ensure!(
            taken.insert(path.clone()),
            "two outputs would both be {}: choose one with --output",
            path.display()
        );
        ensure!(
            !job.input_paths().iter().any(|input| same_file(input, &path)),
            "{} is an input: choose another folder",
            path.display()
        );
        OutputFile::create(&path)
    };
    plan.outputs().map(create).collect()
}

impl Inference {
    pub(super) fn input_paths(&self) -> Vec<PathBuf> {
        self.inputs.values().filter_map(|array| array.path().map(PathBuf::from)).collect()
    }

    pub(super) fn fill(&self, model: &mut BoundModel) -> Result<()> {
        for port in Vec::from_iter(model.inputs().cloned()) {
            if let Some(tensor) = self.inputs.get(&port.name) {
                tensor.copy_to(&port, model.input_bytes(&port.name)?)?;
            }
        }
        Ok(())
    }
}
