//! One limit on a process that runs several receivers.

use super::Receiver;
use crate::error::Result;
use crate::memory::{Budget, ByteSize};
use crate::target::Account;
use crate::{Config, Device};

/// A limit that a new receiver must fit beside all that the process has bound and not yet dropped.
/// The program, and each GPU's context and libraries, count once.
///
/// [`Device::with_budget`] does the same for operators and models too.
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
pub struct SharedBudget(ByteSize);

impl SharedBudget {
    /// A limit on the whole process.
    pub fn new(limit: ByteSize) -> Self {
        Self(limit)
    }

    /// As [`Receiver::new`], but this budget takes the place of the config's.
    pub fn receiver(&self, config: &Config, device: &Device) -> Result<Receiver> {
        let mut config = config.clone();
        config.memory.budget = None;
        let target = device.target_beside_bound().with_budget(Budget::new(self.0, "shared"));
        Receiver::plan(&config, &target)?.bind(device)
    }

    /// The planned size of the process, with all that is bound now.
    pub fn used_bytes(&self) -> u64 {
        Account::of_process().holdings(None).total_bytes()
    }
}
