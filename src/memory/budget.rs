//! A limit on the whole process, and the refusal of a sheet that passes it.

use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::fmt;

use super::{ByteSize, Item, Sheet};

/// The most memory that the process may hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budget {
    /// The limit.
    pub bytes: u64,
    /// Where it comes from, such as `--budget` or `free on this machine`.
    pub source: String,
}

impl Budget {
    /// A limit of `size`, which messages attribute to `source`.
    pub fn new(size: ByteSize, source: impl Into<String>) -> Self {
        Self { bytes: size.0, source: source.into() }
    }

    /// The refusal of `sheet`, if it passes this budget.
    pub(crate) fn refuse(&self, sheet: &Sheet) -> Option<Refusal> {
        (sheet.total_bytes() > self.bytes).then(|| Refusal {
            sheet: sheet.clone(),
            budget: self.clone(),
            remedy: None,
        })
    }
}

/// A plan that does not fit. Prints the shortfall, the largest items and a setting that would fit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// What was planned.
    pub sheet: Sheet,
    /// What it had to fit.
    pub budget: Budget,
    /// A setting that was planned too, and fits.
    pub remedy: Option<String>,
}

impl Refusal {
    /// How far the plan is over the budget.
    pub fn shortfall_bytes(&self) -> u64 {
        self.sheet.total_bytes().saturating_sub(self.budget.bytes)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let needed = self.sheet.total_bytes();
        writeln!(
            f,
            "does not fit: needs {}, but the budget is {} ({}): short by {}",
            ByteSize(needed),
            ByteSize(self.budget.bytes),
            self.budget.source,
            ByteSize(self.shortfall_bytes()),
        )?;
        let mut largest: Vec<&Item> = self.sheet.items().iter().collect();
        largest.sort_by_key(|item| Reverse(item.bytes));
        f.write_str("largest items")?;
        for (rank, item) in largest.iter().take(3).enumerate() {
            let separator = if rank == 0 { ':' } else { ';' };
            write!(f, "{separator} {}, {}", item.name, ByteSize(item.bytes))?;
        }
        f.write_str("\nit would fit with ")?;
        if let Some(remedy) = &self.remedy {
            write!(f, "{remedy}, or with ")?;
        }
        write!(f, "a budget of {}MiB", needed.div_ceil(1 << 20))
    }
}

impl core::error::Error for Refusal {}
