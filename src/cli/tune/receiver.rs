//! Measuring one config on a recording that is held in memory.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::knee::{Choice, Point, Speed};
use super::knob::Knob;
use super::{Arguments, Subject};
use crate::cli::shared::Shared;
use crate::cli::tx;
use crate::error::{Error, Result, ensure};
use crate::io::Recording;
use crate::memory::{ByteSize, Known};
use crate::{Config, Device, Receiver, Target, text};

/// Of a longer recording, only the start is played.
const HELD_BYTES_MAX: usize = 32 << 20;
const PIECE_BYTES: usize = 128 << 10;
/// Enough to fill the largest batch and the deepest queue.
const FRAMES: usize = 1024;
const SLOTS_OR_BURSTS: usize = 20;
#[cfg(feature = "nn")]
const SILENCE_SAMPLES: usize = 1 << 20;

pub(super) struct Trials {
    config: Config,
    /// What its waveform runs several of at once.
    batch: Option<Knob>,
    /// The recording's files.
    paths: Vec<PathBuf>,
    samples: Vec<u8>,
    stride: usize,
    each: Duration,
    device: Device,
    target: Target,
}

/// A folder of our own, removed with this.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

fn record(config: &Config) -> Result<(Scratch, PathBuf)> {
    let folder = std::env::temp_dir().join(format!("arenaphy-tune-{:016x}", fastrand::u64(..)));
    std::fs::create_dir(&folder).map_err(Error::io(&folder))?;
    let (path, scratch) = (folder.join("tune.sigmf-meta"), Scratch(folder));
    tx::record(config, &path, if config.wifi.is_some() { FRAMES } else { SLOTS_OR_BURSTS })?;
    Ok((scratch, path))
}

/// The start of a recording, its stride and its files.
type Held = (Vec<u8>, usize, Vec<PathBuf>);

/// Completes `config` with what the recording says of itself.
fn hold(path: &Path, config: &mut Config) -> Result<Held> {
    let recording = Recording::open_for(path, config)?;
    let (paths, stride) = (recording.paths().to_vec(), recording.input().stride());
    let most = recording.bytes().map_or(HELD_BYTES_MAX, |all| HELD_BYTES_MAX.min(all as usize));
    let most = most - most % stride;
    let (mut reader, mut samples) = (recording.start(), Vec::with_capacity(most));
    while samples.len() < most
        && let Some(chunk) = reader.next()?
    {
        samples.extend_from_slice(&chunk[..chunk.len().min(most - samples.len())]);
    }
    ensure!(!samples.is_empty(), "{} holds no samples", path.display());
    Ok((samples, stride, paths))
}

fn made_up(config: &mut Config) -> Result<Held> {
    #[cfg(feature = "nn")]
    if config.classifier.is_some() {
        // A model takes the same time for any samples.
        let stride = config.setup()?.input.stride();
        return Ok((
            vec![0; SILENCE_SAMPLES.min(HELD_BYTES_MAX / stride) * stride],
            stride,
            vec![],
        ));
    }
    let (_scratch, path) = record(config)?;
    hold(&path, config)
}

impl Trials {
    pub(super) fn new(arguments: &Arguments, shared: &Shared, device: Device) -> Result<Self> {
        let mut config = arguments.overrides.load(&arguments.config, shared)?;
        let (samples, stride, paths) = match &arguments.input {
            Some(path) => hold(path, &mut config)?,
            None => made_up(&mut config)?,
        };
        let (target, held) = (shared.target(Some(&device))?, ByteSize(samples.len() as u64));
        let target = target.with_item("the recording, held", held, Known::Exact);
        let batch = config.wifi.as_ref().map(|_| Knob::Frames);
        #[cfg(feature = "nn")]
        let batch = match &config.classifier {
            Some(table) => {
                crate::nn::Model::load(&table.path)?.takes_batches().then_some(Knob::Batch)
            }
            None => batch,
        };
        let paths = [paths, config.files(&arguments.config)].concat();
        Ok(Self { config, batch, paths, samples, stride, each: arguments.duration, device, target })
    }

    /// Plays the recording as fast as it is taken, at least once.
    fn play(&self, receiver: &mut Receiver, time: Duration) -> Result<Speed> {
        receiver.forget_latency();
        let (start, mut passes, mut results) = (Instant::now(), 0, 0_u64);
        while passes == 0 || start.elapsed() < time {
            for piece in self.samples.chunks(PIECE_BYTES.next_multiple_of(self.stride)) {
                receiver.feed(piece, |_| {
                    results += 1;
                    Ok(())
                })?;
            }
            receiver.finish()?;
            while receiver.wait()?.is_some() {
                results += 1;
            }
            passes += 1;
        }
        ensure!(
            results > 0,
            "the receiver finds nothing in the recording: tune on one with traffic"
        );
        let samples = passes * self.samples.len() / self.stride;
        Ok(Speed::new(samples as u64, start.elapsed(), receiver.latency()))
    }
}

impl Subject for Trials {
    fn knobs(&self, threads: Option<usize>) -> Vec<Knob> {
        let sharing = if self.target.is_cuda() { Knob::InFlight } else { Knob::threads(threads) };
        self.batch.into_iter().chain([sharing]).collect()
    }

    fn name(&self, knob: Knob) -> &'static str {
        match knob {
            Knob::Frames => "wifi.frames_in_flight",
            Knob::Batch => "classifier.batch",
            Knob::InFlight => "runtime.in_flight",
            Knob::Threads { .. } => "runtime.threads",
        }
    }

    fn set(&mut self, knob: Knob, value: usize) {
        let config = &mut self.config;
        match knob {
            Knob::Frames => config.wifi.iter_mut().for_each(|wifi| wifi.frames_in_flight = value),
            Knob::Batch => {
                #[cfg(feature = "nn")]
                config.classifier.iter_mut().for_each(|table| table.batch = Some(value));
            }
            Knob::InFlight => config.runtime.in_flight = value,
            Knob::Threads { .. } => config.runtime.threads = Some(value),
        }
    }

    fn measure(&self, value: usize) -> Result<Point> {
        let plan = Receiver::plan(&self.config, &self.target)?;
        let planned_bytes = plan.planned_bytes() - self.held_bytes();
        let mut receiver = plan.bind(&self.device)?;
        let speed = Speed::measure(self.each, |time| self.play(&mut receiver, time))?;
        Ok(Point { value, planned_bytes, speed: Some(speed) })
    }

    fn held_bytes(&self) -> u64 {
        self.samples.len() as u64
    }

    fn inputs(&self) -> Vec<PathBuf> {
        self.paths.clone()
    }

    fn summary(&self, chosen: &[Choice]) -> String {
        let keys: Vec<_> =
            chosen.iter().map(|it| format!("{} = {}", it.setting, it.value)).collect();
        keys.join("\n")
    }

    fn settings_file(&self, [original, out]: [&Path; 2], chosen: &[Choice]) -> Result<String> {
        let (text, name) = (text::read_file(original)?, original.display().to_string());
        let mut config: toml::Table = text::parse_toml(&text, &name)?;
        for Choice { setting, value, .. } in chosen {
            let (table, key) = setting.split_once('.').expect("a setting is in a table");
            let table = config.entry(table).or_insert(toml::Table::new().into());
            if let toml::Value::Table(table) = table {
                table.insert(key.into(), (*value as i64).into());
            }
        }
        // A model's path starts at the config's folder.
        for (key, table) in config.iter_mut().filter(|_| out.parent() != original.parent()) {
            let table = if key == "nr" { table.get_mut("model") } else { Some(table) };
            if let Some(toml::Value::String(path)) = table.and_then(|table| table.get_mut("path")) {
                let whole = std::path::absolute(original.with_file_name(&path));
                *path = whole.map_err(Error::io(original))?.display().to_string();
            }
        }
        Ok(config.to_string())
    }
}
