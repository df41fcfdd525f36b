//! `arenaphy tune`: each setting is swept in turn, and the smallest good value is kept.

mod knee;
mod knob;
mod trial;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use serde_json::json;

use self::knee::{Choice, Point};
use self::knob::Knob;
use self::trial::Trials;
use super::output::Output;
use super::shared::{Overrides, Shared, duration, refuse_clash};
use crate::error::{Error, Result};
use crate::io::OutputFile;
use crate::{Config, typed_file};

#[derive(Args)]
pub(super) struct Arguments {
    /// The receiver's TOML file
    config: PathBuf,
    /// A recording of typical traffic [default: one made as by `arenaphy tx`]
    input: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    /// The longest that 99 % of the units may take, such as 500us
    #[arg(long, value_name = "TIME", value_parser = duration)]
    deadline: Option<Duration>,
    /// How long each value is measured
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "300ms")]
    each: Duration,
    /// Write the config, with the chosen settings, to this file
    #[arg(long, value_name = "FILE.toml")]
    out: Option<PathBuf>,
}

pub(super) fn run(arguments: &Arguments, shared: &Shared) -> Result<()> {
    let mut config = arguments.overrides.load(&arguments.config, shared)?;
    let trials = Trials::new(arguments, &mut config, shared)?;
    refuse_clash(&arguments.out, trials.paths.iter().chain([&arguments.config]))?;
    let knobs = Knob::all(&config, trials.is_cuda(), shared.threads);
    for knob in &knobs {
        knob.set(&mut config, knob.while_others_turn(arguments.deadline.is_some()));
    }

    let mut output = Output::new(shared.json);
    let mut chosen = Vec::new();
    for knob in &knobs {
        let points = sweep(knob, &config, &trials)?;
        let choice = Choice::among(knob.key(), points, arguments.deadline);
        output.print(&choice)?;
        output.flush()?;
        knob.set(&mut config, choice.value);
        chosen.push(choice);
    }
    let last = chosen.last().expect("every device has a setting");
    if !last.meets_deadline {
        return Err(Error::Device(
            "no setting meets the deadline: raise it, or lighten the receiver".into(),
        ));
    }
    if let Some(out) = &arguments.out {
        write_config(&arguments.config, &chosen, out)?;
    }
    let settings = chosen.iter().map(|choice| (choice.setting.to_owned(), choice.value.into()));
    let lines: Vec<_> = chosen.iter().map(|it| format!("{} = {}", it.setting, it.value)).collect();
    let json = json!({"type": "tuned", "settings": serde_json::Map::from_iter(settings)});
    output.either(&json, &lines.join("\n"))?;
    output.flush()
}

/// Larger values only need more memory, so the first that does not fit ends the sweep.
fn sweep(knob: &Knob, config: &Config, trials: &Trials) -> Result<Vec<Point>> {
    let (mut config, mut points) = (config.clone(), Vec::new());
    for value in knob.values() {
        knob.set(&mut config, value);
        match trials.measure(&config, value) {
            Err(Error::DoesNotFit(refusal)) if !points.is_empty() => {
                let planned_bytes = refusal.sheet.total_bytes() - trials.held_bytes();
                points.push(Point { value, planned_bytes, speed: None });
                break;
            }
            point => points.push(point?),
        }
    }
    Ok(points)
}

fn write_config(original: &Path, chosen: &[Choice], out: &Path) -> Result<()> {
    let text = typed_file::read(original)?;
    let mut config: toml::Table = typed_file::parse_toml(&text, &original.display().to_string())?;
    for Choice { setting, value, .. } in chosen {
        let (table, key) = setting.split_once('.').expect("a setting is in a table");
        if let toml::Value::Table(table) = config.entry(table).or_insert(toml::Table::new().into())
        {
            table.insert(key.into(), (*value as i64).into());
        }
    }
    let mut file = OutputFile::create(out)?;
    file.write(config.to_string().as_bytes())?;
    file.finish()
}
