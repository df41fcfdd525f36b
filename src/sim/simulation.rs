//! What to simulate, and how its memory is planned.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::checkpoint::{Checkpoint, STRAND_BYTES};
use super::run::{BoundSimulation, THREAD_STACK_BYTES};
use super::schedule::{Goal, Schedule};
use super::settings::Settings;
use super::{Link, Model};
use crate::Device;
use crate::error::{Error, Result, ensure, invalid};
use crate::memory::{Budget, ByteSize, Known, Purpose};

const POINTS_MAX: usize = 256;
const WORKERS_MAX: usize = 256;
const COUNT_MAX: u64 = 1 << 48;

/// One of several pieces of a simulation. Parses from `K/N`, with `K` from 1 to `N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub(super) index: usize,
    pub(super) count: usize,
}

impl Shard {
    /// Piece `k` of `n`, counted from 1.
    pub fn new(k: usize, n: usize) -> Result<Self> {
        ensure!((1..=n).contains(&k), "there is no shard {k}/{n}: give K/N, with K from 1 to N");
        Ok(Self { index: k - 1, count: n })
    }
}

impl Default for Shard {
    /// The whole.
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index + 1, self.count)
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.split_once('/').and_then(|(k, n)| k.parse().ok().zip(n.parse().ok()));
        let (k, n) =
            numbers.ok_or_else(|| invalid!("`{text}` is no shard: give K/N, such as 1/4"))?;
        Self::new(k, n)
    }
}

/// Error rates of a link over a channel, at several signal-to-noise ratios.
///
/// ```
/// use arenaphy::Device;
/// use arenaphy::ops::demap::Modulation;
/// use arenaphy::sim::{Link, Simulation, Uncoded};
///
/// let link = Link::Uncoded(Uncoded::new(Modulation::Qpsk, 1, 1));
/// let report = Simulation::new(link, vec![0.0]).bind(&[Device::cpu()])?.run(|_| true)?;
/// // Q(1)
/// assert!((report.points[0].counts.bit_rate().estimate - 0.1587).abs() < 0.002);
/// # Ok::<(), arenaphy::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Simulation {
    /// The transmitter and the receiver.
    pub link: Link,
    /// The channel: AWGN unless set.
    pub model: Model,
    /// At most 256 points: the power of one stream at one antenna, over the noise in its band.
    pub snr_db: Vec<f32>,
    /// Decides every payload, channel and noise sample.
    pub seed: u64,
    /// A point stops at this many block errors: 100 unless set. 0 sets no target.
    pub errors: u64,
    /// Or after this many units: 10,000 unless given, or 10,000,000 uncoded vectors.
    pub units: Option<u64>,
    /// The piece to run.
    pub shard: Shard,
    /// The limit on the whole process. It takes the place of the config's.
    pub budget: Option<ByteSize>,
    /// A file that is kept up to date while it runs, and that a later run goes on from.
    pub checkpoint: Option<PathBuf>,
}

impl Simulation {
    /// With the defaults above.
    pub fn new(link: Link, snr_db: Vec<f32>) -> Self {
        Self {
            link,
            model: Model::default(),
            snr_db,
            seed: 0,
            errors: 100,
            units: None,
            shard: Shard::default(),
            budget: None,
            checkpoint: None,
        }
    }

    /// Reserves a worker on each of `devices`, which may repeat. Refuses, before it reserves
    /// anything, if all of them together pass the budget.
    pub fn bind(&self, devices: &[Device]) -> Result<BoundSimulation> {
        let mut schedule = Schedule::new(self.snr_db.len(), self.goal()?, self.shard);
        ensure!(
            (1..=WORKERS_MAX).contains(&devices.len()),
            "a simulation runs on 1 to {WORKERS_MAX} workers"
        );
        let (mut arena_bytes, mut others) = (0, 0);
        let ordinal = |device: &Device| device.gpu().map(|gpu| gpu.ordinal);
        for (index, device) in devices.iter().enumerate().skip(1) {
            let target = device.target();
            let plan_worker = self.link.plan_worker(&self.model, &target)?;
            arena_bytes += plan_worker.arena_bytes;
            others += plan_worker.sheet.unshared_bytes();
            if devices[..index].iter().all(|other| ordinal(other) != ordinal(device)) {
                others += plan_worker.sheet.bytes_for(&[Purpose::Context]);
            }
        }
        let accounting_bytes =
            3 * STRAND_BYTES * schedule.strands.len() + THREAD_STACK_BYTES * devices.len();
        let mut target = (devices[0].target())
            .with_item_for(Purpose::BoundLater, "other workers", ByteSize(others), Known::Bounded)
            .with_item("counts and stacks", ByteSize(accounting_bytes as u64), Known::Bounded);
        if let Some(size) = self.budget.or(self.link.budget()) {
            target = target.with_budget(Budget::new(size, "as set"));
        }
        let first = self.link.plan_worker(&self.model, &target)?;
        first.verdict?;
        let settings = Settings::of(self)?;
        let digest = settings.digest();
        let open = |path| Checkpoint::open(path, self, settings, &mut schedule.strands);
        let checkpoint = self.checkpoint.as_deref().map(open).transpose()?;
        let mut workers = vec![(first.bind)(&devices[0])?];
        for device in &devices[1..] {
            workers.push((self.link.plan_worker(&self.model, &device.target())?.bind)(device)?);
        }
        Ok(BoundSimulation {
            workers,
            schedule: schedule.into(),
            checkpoint,
            snr_db: self.snr_db.clone(),
            seed: self.seed,
            digest,
            sheet: first.sheet,
            arena_bytes: arena_bytes + first.arena_bytes,
        })
    }

    fn goal(&self) -> Result<Goal> {
        let points = self.snr_db.len();
        ensure!(
            (1..=POINTS_MAX).contains(&points),
            "there are {points} SNR points: give 1 to {POINTS_MAX}"
        );
        for snr in &self.snr_db {
            ensure!((-100.0..=200.0).contains(snr), "an SNR is {snr} dB: use -100 to 200");
        }
        let (batch, default_units) = self.link.batch_and_units();
        let (errors, units) = (self.errors, self.units.unwrap_or(default_units));
        ensure!(
            (1..=COUNT_MAX).contains(&units),
            "a point cannot run {units} units: use 1 to 2^48"
        );
        ensure!(
            errors <= COUNT_MAX,
            "the error target is {errors}: use at most 2^48, or 0 for none"
        );
        Ok(Goal { errors, units, batch })
    }
}
