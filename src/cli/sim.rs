//! `arenaphy sim`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Instant;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::channel::ChannelOptions;
use super::output::Output;
use super::rx::interrupt;
use super::shared::{Shared, count, refuse_clash};
use crate::error::{Error, Result, ensure, invalid};
use crate::io::OutputFile;
use crate::memory::ByteSize;
use crate::ops::demap::Modulation;
use crate::ops::equalize::Detector;
use crate::sim::{BoundSimulation, Frames, Link, Report, Shard, Simulation, Uncoded};
use crate::{Config, Device, DeviceChoice};

const BAR_STEPS: u64 = 10_000;

#[derive(Args)]
pub(super) struct Arguments {
    /// The receiver's TOML file
    #[arg(required_unless_present = "uncoded", conflicts_with_all = ["uncoded", "streams"])]
    config: Option<PathBuf>,
    /// The points in dB, from A to B inclusive, or a list such as 0,3,10
    #[arg(long, value_name = "A:B:STEP", allow_hyphen_values = true)]
    snr: Points,
    /// Stop a point at this many block errors; 0 sets no target
    #[arg(long, value_name = "N", default_value = "100", value_parser = whole)]
    errors: u64,
    /// Or after this many slots, bursts or frames [default: 1e4, or 1e7 uncoded vectors]
    #[arg(long, visible_aliases = ["slots", "frames", "bursts"], value_name = "N", value_parser = whole)]
    units: Option<u64>,
    /// The same seed gives the same payloads, channels and noise
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Receive antennas [default: the config's, or one for each stream]
    #[arg(long, value_name = "N", value_parser = count(64))]
    antennas: Option<usize>,
    /// mf, zf, mmse, ml, kbest or ep
    #[arg(long)]
    detector: Option<Detector>,
    /// Write the counts, and a plot beside them. The same command resumes an interrupted run
    #[arg(long, value_name = "FILE.csv")]
    out: Option<PathBuf>,
    /// Where the plot goes [default: --out, as .svg]
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Resume from this file, and keep it [default: --out, plus .resume, until the run is done]
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Run piece K of N. The pieces' counts add up to the whole run's
    #[arg(long, value_name = "K/N", default_value = "1/1")]
    shard: Shard,
    /// Split the run over several devices, such as cuda:0,cuda:1, each with --threads workers
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    devices: Vec<DeviceChoice>,
    #[command(flatten)]
    channel: ChannelOptions,
    /// In place of a config: symbols of bpsk to qam256 into a detector that knows the channel
    #[arg(long, value_name = "MODULATION", help_heading = "Uncoded link")]
    uncoded: Option<Modulation>,
    /// Streams sent at once [default: 1]
    #[arg(long, value_name = "N", value_parser = count(16), help_heading = "Uncoded link")]
    streams: Option<usize>,
    /// A legacy rate [default: the lowest]
    #[arg(long, value_name = "MBPS", conflicts_with_all = ["mcs", "uncoded"], help_heading = "Wi-Fi")]
    rate: Option<f32>,
    /// An HT MCS, 0 to 15
    #[arg(long, value_name = "N", conflicts_with = "uncoded", help_heading = "Wi-Fi")]
    mcs: Option<u8>,
    /// The length of each frame, with its FCS [default: 500]
    #[arg(long, value_name = "N", conflicts_with = "uncoded", help_heading = "Wi-Fi")]
    bytes: Option<usize>,
}

#[derive(Clone)]
struct Points(Vec<f32>);

impl FromStr for Points {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = || invalid!("give A:B:STEP such as 0:20:2, or a list such as 0,3,10");
        let mut points = Vec::new();
        for part in text.split(',') {
            let numbers =
                part.split(':').map(|number| number.trim().parse::<f64>().map_err(|_| wrong()));
            let (first, last, step) = match numbers.collect::<Result<Vec<_>>>()?[..] {
                [only] => (only, only, 1.0),
                [first, last] => (first, last, 1.0),
                [first, last, step] => (first, last, step),
                _ => return Err(wrong()),
            };
            let steps = (last - first) / step + 1e-6;
            ensure!(
                steps >= 0.0 && step.is_finite(),
                "steps of {step} never lead from {first} to {last}"
            );
            ensure!(steps < 1e4, "that is too many points: use a larger step");
            points.extend((0..=steps as u32).map(|index| (first + f64::from(index) * step) as f32));
        }
        Ok(Self(points))
    }
}

/// Also takes `1e6`.
fn whole(text: &str) -> Result<u64> {
    let number = text.parse::<f64>().ok().filter(|number| *number >= 0.0 && number.fract() == 0.0);
    number
        .map(|number| number as u64)
        .ok_or_else(|| invalid!("give a whole number, such as 500 or 1e6"))
}

impl Arguments {
    /// With its name, for the plot.
    fn link(&self) -> Result<(Link, String)> {
        let Some(path) = &self.config else {
            let (modulation, streams) =
                (self.uncoded.expect("clap requires it"), self.streams.unwrap_or(1));
            let mut link = Uncoded::new(modulation, self.antennas.unwrap_or(streams), streams);
            link.detector.kind = self.detector.unwrap_or_default();
            let name = format!(
                "uncoded {modulation}, {} × {streams}, {}",
                link.antennas, link.detector.kind
            );
            return Ok((Link::Uncoded(link), name));
        };
        let mut config = Config::load(path)?;
        config.input.antennas = self.antennas.or(config.input.antennas);
        config.detector.kind = self.detector.unwrap_or(config.detector.kind);
        let name =
            format!("{}, {}", path.file_name().unwrap_or_default().display(), config.detector.kind);
        let frames = Frames { rate_mbps: self.rate, mcs: self.mcs, bytes: self.bytes };
        Ok((Link::Receiver(config.into(), frames), name))
    }

    fn devices(&self, shared: &Shared) -> Result<Vec<Device>> {
        let both = !self.devices.is_empty() && shared.device != DeviceChoice::Auto;
        ensure!(!both, "give --device or --devices, not both");
        let choices = if self.devices.is_empty() { &[shared.device][..] } else { &self.devices };
        let mut devices = Vec::new();
        for &choice in choices {
            let device = shared.configure(Device::open(choice)?)?.with_threads(1);
            devices.extend(std::iter::repeat_n(device, shared.threads.unwrap_or(1)));
        }
        Ok(devices)
    }

    /// The table, the plot and the checkpoint.
    fn outputs(&self) -> Result<[Option<PathBuf>; 3]> {
        let is_file = |path: &&Path| {
            path.metadata().map_or(true, |it| it.is_file()) && !path.starts_with("/dev")
        };
        let beside = self.out.as_deref().filter(is_file);
        let resume =
            |path: &Path| PathBuf::from([path.as_os_str(), ".resume".as_ref()].join("".as_ref()));
        let outputs = [
            self.out.clone(),
            self.plot.clone().or(beside.map(|path| path.with_extension("svg"))),
            self.checkpoint.clone().or(beside.map(resume)),
        ];
        refuse_clash(outputs.iter().flatten(), self.config.iter().chain(&self.channel.file()))?;
        for path in outputs.iter().flatten() {
            // Better to fail now than after the run.
            if is_file(&path.as_path()) {
                OutputFile::create(path)?;
            }
        }
        Ok(outputs)
    }
}

pub(super) fn run(arguments: &Arguments, shared: &Shared) -> Result<()> {
    let ((link, name), [table, plot, checkpoint]) = (arguments.link()?, arguments.outputs()?);
    let Arguments { seed, errors, units, shard, .. } = *arguments;
    let (model, snr_db, budget) =
        (arguments.channel.model(), arguments.snr.0.clone(), shared.budget);
    let simulation =
        Simulation { link, model, snr_db, seed, errors, units, shard, budget, checkpoint };
    let devices = arguments.devices(shared)?;
    let mut bound = simulation.bind(&devices)?;
    let total_units =
        |report: &Report| report.points.iter().map(|point| point.counts.units).sum::<u64>();
    let (resumed_units, start) = (total_units(&bound.report()), Instant::now());
    let mut output = Output::new(shared.json);
    let (report, printed) = watch(&mut bound, &mut output)?;
    let (seconds, units) = (start.elapsed().as_secs_f64(), total_units(&report) - resumed_units);

    let title = format!("{name}, {}", simulation.model.channel);
    for (path, text) in [(table, report.to_csv()), (plot, report.to_svg(&title))] {
        let Some(mut file) = path.as_deref().map(OutputFile::create).transpose()? else { continue };
        file.write(text.as_bytes())?;
        file.finish()?;
    }
    if let (Some(path), None, true) =
        (&simulation.checkpoint, &arguments.checkpoint, report.is_complete())
    {
        std::fs::remove_file(path).map_err(Error::io(path))?;
    }
    let mut started =
        report.points[printed..].iter().filter(|it| it.is_complete() || it.counts.units > 0);
    started.try_for_each(|point| output.print(point))?;
    let memory = Memory {
        arena_bytes: bound.arena_bytes,
        planned_bytes: bound.sheet().total_bytes(),
        peak_bytes: devices.iter().map(Device::peak_bytes).max().unwrap_or(0),
    };
    let (device, workers, units_per_second) =
        (devices[0].kind(), devices.len(), units as f64 / seconds);
    output.print(&Summary {
        device,
        workers,
        units,
        resumed_units,
        seconds,
        units_per_second,
        memory,
    })?;
    output.flush()?;
    let advice = match simulation.checkpoint {
        Some(_) => "the same command goes on from here",
        None => "a run with --out or --checkpoint can be resumed",
    };
    if report.is_complete() { Ok(()) } else { Err(Error::Device(format!("interrupted: {advice}"))) }
}

/// Runs with a progress bar, printing points in order as they are completed. Says how many it did.
fn watch(bound: &mut BoundSimulation, output: &mut Output) -> Result<(Report, usize)> {
    let style = ProgressStyle::with_template("{bar:30} {percent:>3} % {elapsed:>4}  {msg}");
    let bar = ProgressBar::new(BAR_STEPS).with_style(style.expect("the template is valid"));
    let (mut printed, mut printing) = (0, Ok(()));
    interrupt::watch();
    let report = bound.run(|Report { points }| {
        while let Some(point) =
            points.get(printed).filter(|it| it.is_complete() && printing.is_ok())
        {
            printing = bar.suspend(|| output.print(point).and_then(|()| output.flush()));
            printed += 1;
        }
        let done = points.iter().map(|point| point.progress).sum::<f64>() / points.len() as f64;
        bar.set_position((done * BAR_STEPS as f64) as u64);
        if let Some(point) = points.get(printed) {
            let blocks = point.counts.blocks;
            bar.set_message(format!(
                "{} dB: {} of {} blocks wrong",
                point.snr_db, blocks.errors, blocks.sent
            ));
        }
        printing.is_ok() && !interrupt::happened()
    });
    bar.finish_and_clear();
    printing.and(report).map(|report| (report, printed))
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "summary")]
struct Summary {
    device: &'static str,
    workers: usize,
    /// In this run.
    units: u64,
    /// From the checkpoint.
    resumed_units: u64,
    seconds: f64,
    units_per_second: f64,
    memory: Memory,
}

#[derive(Serialize)]
struct Memory {
    arena_bytes: u64,
    planned_bytes: u64,
    peak_bytes: u64,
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
        let [arena, planned, peak] =
            [memory.arena_bytes, memory.planned_bytes, memory.peak_bytes].map(ByteSize);
        write!(f, "\nmemory: arena {arena}, planned {planned}, peak {peak}")
    }
}
