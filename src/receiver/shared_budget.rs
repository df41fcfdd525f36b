//! One limit on a process that runs several receivers.

use std::sync::{Arc, Mutex, MutexGuard};

use super::Receiver;
use crate::error::Result;
use crate::lock::lock;
use crate::memory::{Budget, ByteSize, Item, Known};
use crate::{Config, Device};

/// A budget that receivers draw on when they are made, and return to when they are dropped.
/// The program, and each GPU's context and libraries, count once. Clones are the same budget.
///
/// ```
/// use arenaphy::memory::ByteSize;
/// use arenaphy::{Config, Device, SharedBudget};
///
/// let (budget, device) = (SharedBudget::new(ByteSize::mib(64)), Device::cpu());
/// let uplink = budget.receiver(&Config::load("examples/nr.toml")?, &device)?;
/// let with_one = budget.used_bytes();
/// let wifi = budget.receiver(&"[wifi]".parse()?, &device)?;
/// assert!(budget.used_bytes() > with_one);
/// drop(wifi);
/// assert_eq!(budget.used_bytes(), with_one);
/// # Ok::<(), arenaphy::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SharedBudget(Arc<Mutex<Books>>);

#[derive(Debug)]
struct Books {
    limit: ByteSize,
    /// What the live receivers hold for themselves.
    own_bytes: u64,
    /// What they have in common. It stays booked, as libraries are never unloaded.
    common: Vec<Common>,
}

#[derive(Debug)]
struct Common {
    name: String,
    /// The GPU that holds it, if it is on one.
    gpu: Option<usize>,
    bytes: u64,
}

impl Books {
    fn used_bytes(&self) -> u64 {
        self.own_bytes + self.common.iter().map(|common| common.bytes).sum::<u64>()
    }

    fn booked(&self, new: &Common) -> u64 {
        let same = self.common.iter().filter(|old| old.name == new.name && old.gpu == new.gpu);
        same.map(|old| old.bytes).sum::<u64>().min(new.bytes)
    }
}

impl SharedBudget {
    /// A limit on the whole process.
    pub fn new(limit: ByteSize) -> Self {
        Self(Arc::new(Mutex::new(Books { limit, own_bytes: 0, common: vec![] })))
    }

    /// As [`Receiver::new`], but refused unless it fits beside the others. This budget takes the
    /// place of the config's.
    pub fn receiver(&self, config: &Config, device: &Device) -> Result<Receiver> {
        let mut config = config.clone();
        config.memory.budget = None;
        // Held while binding, so that two threads cannot both take the last of the budget.
        let mut books = self.books();
        let target = device.target().with_budget(Budget::new(books.limit, "shared"));
        let alone = Receiver::plan(&config, &target)?;
        let common: Vec<Common> =
            alone.sheet().items().iter().filter_map(|item| common(item, device)).collect();
        drop(alone);

        let others = books.used_bytes() - common.iter().map(|new| books.booked(new)).sum::<u64>();
        let target = target.with_item("other receivers", ByteSize(others), Known::Bounded);
        let plan = Receiver::plan(&config, &target)?;
        let bytes = plan.planned_bytes() - others - common.iter().map(|new| new.bytes).sum::<u64>();
        let mut receiver = plan.bind(device)?;

        books.own_bytes += bytes;
        for new in common {
            let more = new.bytes - books.booked(&new);
            books.common.extend((more > 0).then_some(Common { bytes: more, ..new }));
        }
        receiver.share = Some(Share { budget: self.clone(), bytes });
        Ok(receiver)
    }

    /// The planned size of the process, with the receivers that are alive now.
    pub fn used_bytes(&self) -> u64 {
        self.books().used_bytes()
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.0)
    }
}

/// The line as the process holds it, unless every receiver has its own.
fn common(item: &Item, device: &Device) -> Option<Common> {
    let kind =
        ["CUDA context", "program", "cuFFT"].iter().position(|kind| item.name.starts_with(kind))?;
    let gpu = device.gpu().filter(|_| kind == 0).map(|gpu| gpu.ordinal);
    Some(Common { name: item.name.clone(), gpu, bytes: item.bytes })
}

/// One receiver's part of a budget.
pub(super) struct Share {
    budget: SharedBudget,
    bytes: u64,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.books().own_bytes -= self.bytes;
    }
}
