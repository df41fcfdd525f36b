//! One measurement, made in a process of its own because a peak never goes down.

use std::any::Any;
use std::path::PathBuf;

use arenaphy::board::peak_resident_bytes;
use arenaphy::memory::{ByteSize, Purpose, Sheet};
use arenaphy::ops::fft::Fft;
use arenaphy::{Certainty, Config, Device, Receiver, Target};
use serde::{Deserialize, Serialize};

use crate::error::Result;

/// Something to bind. Binding runs it too, so whatever loads lazily is counted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Workload {
    /// A context and nothing in it.
    Nothing,
    Fft {
        rows: usize,
        columns: usize,
        batch: usize,
    },
    Text(String),
    File(PathBuf),
}

impl Workload {
    /// Small and large transforms, and a receiver of each waveform.
    pub(super) fn built_in() -> Vec<Self> {
        let transforms = [(1024, 1024, 1), (1000, 1000, 1), (1, 1200, 56)];
        let transforms =
            transforms.map(|(rows, columns, batch)| Self::Fft { rows, columns, batch });
        transforms.into_iter().chain(RECEIVERS.map(|text| Self::Text(text.into()))).collect()
    }
}

const RECEIVERS: [&str; 3] =
    [include_str!("../../../../../examples/ofdm.toml"), "[wifi]", WIDE_CELL];

/// 100 MHz and four layers, whose kernels are the largest.
const WIDE_CELL: &str = "
input.antennas = 4
[nr]
subcarrier_spacing_khz = 30
prbs = 273
fft_size = 4096
[[nr.pusch]]
rnti = 1
scrambling_id = 1
first_prb = 0
prbs = 273
mcs = 22
dmrs = { ports = [0, 1, 2, 3], additional_position = 1 }
";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Reading {
    /// Resident before any device was opened.
    pub start: u64,
    pub resident: u64,
    /// The process's peak, GPU included, less its arena.
    pub overhead: u64,
    pub certainty: Certainty,
    pub uses_cufft: bool,
}

/// Something that is bound for as long as it is kept.
type Bind = Box<dyn FnOnce(&Device) -> Result<Box<dyn Any>>>;

impl Workload {
    /// Its sheet and the way to bind it, unless it passes the target's budget.
    pub(super) fn plan(&self, target: &Target) -> Result<(Sheet, Bind)> {
        let receiver = |mut config: Config| -> Result<(Sheet, Bind)> {
            // The point of calibrating may be to fit this.
            config.memory.budget = None;
            let plan = Receiver::plan(&config, target)?;
            plan.check()?;
            Ok((plan.sheet().clone(), Box::new(|device| Ok(Box::new(plan.bind(device)?)))))
        };
        match self {
            Self::Nothing => {
                Ok((Sheet::default(), Box::new(|device| Ok(Box::new(device.hold_context()?)))))
            }
            &Self::Fft { rows, columns, batch } => {
                let fft = Fft::new_2d(rows, columns).with_cufft().with_batch(batch);
                let plan = fft.plan(target)?;
                plan.check()?;
                Ok((plan.sheet().clone(), Box::new(move |device| Ok(Box::new(fft.bind(device)?)))))
            }
            Self::Text(text) => receiver(text.parse()?),
            Self::File(path) => receiver(Config::load(path)?),
        }
    }
}

pub(super) fn measure(
    workload: &Workload,
    open: impl FnOnce() -> Result<Device>,
) -> Result<Reading> {
    touch_own_code();
    let start = peak_resident_bytes();
    let device = open()?;
    let (sheet, bind) = workload.plan(&device.target())?;
    let _bound = bind(&device)?;
    let peak = device.peak_for_calibration();
    Ok(Reading {
        start,
        resident: peak_resident_bytes(),
        overhead: peak.bytes.saturating_sub(sheet.bytes_for(&[Purpose::Arena])),
        certainty: peak.certainty,
        uses_cufft: sheet.bytes_for(&[Purpose::Cufft]) > 0,
    })
}

/// Makes all of this program resident, since real input runs code that a warm-up does not.
fn touch_own_code() {
    let (Ok(program), Ok(maps)) =
        (std::env::current_exe(), std::fs::read_to_string("/proc/self/maps"))
    else {
        return;
    };
    let program = program.to_string_lossy();
    let read_only = |line: &&str| line.contains(" r--p ") || line.contains(" r-xp ");
    for line in maps.lines().filter(|line| line.ends_with(&*program)).filter(read_only) {
        let mut bounds = line.split(['-', ' ']).map(|hex| usize::from_str_radix(hex, 16));
        let (Some(Ok(start)), Some(Ok(end))) = (bounds.next(), bounds.next()) else { continue };
        for page in (start..end).step_by(ByteSize::kib(4).0 as usize) {
            // SAFETY: the kernel lists this page as readable, and the program is never unmapped.
            unsafe { std::ptr::with_exposed_provenance::<u8>(page).read_volatile() };
        }
    }
}
