//! Measuring one config on a recording that is held in memory.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::Arguments;
use super::knee::{Point, Speed};
use crate::cli::shared::Shared;
use crate::cli::tx;
use crate::error::{Error, Result, ensure};
use crate::io::Recording;
use crate::memory::{ByteSize, Known};
use crate::{Config, Device, Receiver, Target};

/// Of a longer recording, only the start is played.
const HELD_BYTES_MAX: usize = 32 << 20;
const PIECE_BYTES: usize = 128 << 10;
const REPEATS: usize = 3;
/// Enough to fill the largest batch and the deepest queue.
const FRAMES: usize = 1024;
const SLOTS_OR_BURSTS: usize = 20;

pub(super) struct Trials {
    /// The recording's files.
    pub paths: Vec<PathBuf>,
    samples: Vec<u8>,
    stride: usize,
    each: Duration,
    device: Device,
    target: Target,
    /// Making a context takes longer than a trial, so one is kept between them.
    #[cfg(feature = "cuda")]
    _context: Option<crate::device::cuda::Context>,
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

impl Trials {
    /// Completes `config` with what the recording says of itself.
    pub(super) fn new(arguments: &Arguments, config: &mut Config, shared: &Shared) -> Result<Self> {
        let device = shared.device()?;
        let (_scratch, path) = match &arguments.input {
            Some(path) => (None, path.clone()),
            None => record(config).map(|(scratch, path)| (Some(scratch), path))?,
        };
        let recording = Recording::open_for(&path, config)?;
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
        let held = ByteSize(samples.len() as u64);
        Ok(Self {
            target: shared.target(Some(&device))?.with_item(
                "the recording, held",
                held,
                Known::Exact,
            ),
            #[cfg(feature = "cuda")]
            _context: device.gpu().map(crate::device::cuda::Context::primary).transpose()?,
            each: arguments.each,
            paths,
            samples,
            stride,
            device,
        })
    }

    pub(super) fn is_cuda(&self) -> bool {
        self.target.is_cuda()
    }

    /// On the sheet while tuning, but no part of the receiver.
    pub(super) fn held_bytes(&self) -> u64 {
        self.samples.len() as u64
    }

    /// The medians of several repeats, after a pass to warm up.
    pub(super) fn measure(&self, config: &Config, value: usize) -> Result<Point> {
        let plan = Receiver::plan(config, &self.target)?;
        let planned_bytes = plan.planned_bytes() - self.held_bytes();
        let mut receiver = plan.bind(&self.device)?;
        self.play(&mut receiver, Duration::ZERO)?;
        let repeats = (0..REPEATS).map(|_| self.play(&mut receiver, self.each / REPEATS as u32));
        let speeds = repeats.collect::<Result<Vec<Speed>>>()?;
        let median = |figure: fn(&Speed) -> f64| {
            let mut figures: Vec<f64> = speeds.iter().map(figure).collect();
            figures.sort_unstable_by(f64::total_cmp);
            figures[REPEATS / 2]
        };
        let (samples_per_s, p99_us) = (median(|it| it.samples_per_s), median(|it| it.p99_us));
        Ok(Point { value, planned_bytes, speed: Some(Speed { samples_per_s, p99_us }) })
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
        let samples = (passes * self.samples.len() / self.stride) as f64;
        Ok(Speed {
            samples_per_s: samples / start.elapsed().as_secs_f64(),
            p99_us: receiver.latency().quantile(0.99).as_secs_f64() * 1e6,
        })
    }
}
