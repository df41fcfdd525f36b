//! One measurement, made in a process of its own because a peak never goes down.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::device::system::peak_resident_bytes;
use crate::error::Result;
use crate::memory::{ByteSize, Sheet};
use crate::ops::fft::Fft;
use crate::{Config, Device, Plan, Receiver};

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

const RECEIVERS: [&str; 3] = [include_str!("../../../examples/ofdm.toml"), "[wifi]", WIDE_CELL];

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

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Reading {
    /// Resident before any device was opened.
    pub start: u64,
    pub resident: u64,
    /// The process's peak, GPU included, less its arena.
    pub overhead: u64,
    pub uses_cufft: bool,
}

pub(super) fn measure(
    workload: &Workload,
    open: impl FnOnce() -> Result<Device>,
) -> Result<Reading> {
    touch_own_code();
    let start = peak_resident_bytes();
    let device = open()?;
    let read = |(arena_bytes, uses_cufft): (u64, bool)| Reading {
        start,
        resident: peak_resident_bytes(),
        overhead: device.peak_bytes().saturating_sub(arena_bytes),
        uses_cufft,
    };
    let facts = |plan: &Plan| (plan.arena_bytes(), mentions_cufft(plan.sheet()));
    let receive = |mut config: Config| {
        config.memory.budget = None;
        let plan = Receiver::plan(&config, &device.target())?;
        let facts = facts(&plan);
        plan.bind(&device).map(|_receiver| read(facts))
    };
    match workload {
        Workload::Nothing => {
            #[cfg(feature = "cuda")]
            let _context = device.gpu().map(crate::device::cuda::Context::primary).transpose()?;
            Ok(read((0, false)))
        }
        &Workload::Fft { rows, columns, batch } => {
            let fft = Fft::new_2d(rows, columns).with_cufft().with_batch(batch);
            let facts = facts(&fft.plan(&device.target())?);
            fft.bind(&device).map(|_bound| read(facts))
        }
        Workload::Text(text) => receive(text.parse()?),
        Workload::File(path) => receive(Config::load(path)?),
    }
}

fn mentions_cufft(sheet: &Sheet) -> bool {
    sheet.items().iter().any(|item| item.name == "cuFFT")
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
