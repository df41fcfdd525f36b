//! The itemised list of what a process will hold.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use super::ByteSize;

/// How a figure on the sheet is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Known {
    /// Computed to the byte.
    Exact,
    /// An upper limit.
    Bounded,
    /// Measured on this machine, by calibration.
    Measured,
    /// Taken from other machines.
    Estimated,
}

impl Known {
    /// The word on the sheet and in JSON.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Bounded => "bounded",
            Self::Measured => "measured",
            Self::Estimated => "estimated",
        }
    }
}

/// One line of a [`Sheet`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item {
    /// What holds the memory.
    pub name: String,
    /// How much.
    pub bytes: u64,
    /// How that is known.
    pub known: Known,
}

/// Everything that a process will hold at its peak. Prints as a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sheet {
    items: Vec<Item>,
}

impl Sheet {
    /// Adds a line, or adds to the line of that name. Zero bytes make no line.
    pub(crate) fn add(&mut self, name: &str, bytes: u64, known: Known) {
        match self.items.iter_mut().find(|item| item.name == name && item.known == known) {
            Some(item) => item.bytes = item.bytes.saturating_add(bytes),
            None if bytes > 0 => self.items.push(Item { name: name.into(), bytes, known }),
            None => {}
        }
    }

    /// The lines, in the order in which they were added.
    pub fn items(&self) -> &[Item] {
        &self.items
    }

    /// The sum of all lines.
    pub fn total_bytes(&self) -> u64 {
        self.items.iter().fold(0, |sum, item| sum.saturating_add(item.bytes))
    }
}

impl fmt::Display for Sheet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.items.iter().map(|item| item.name.chars().count()).fold(5, usize::max);
        for Item { name, bytes, known } in &self.items {
            writeln!(f, "{name:<width$}  {:>11}  {}", ByteSize(*bytes), known.name())?;
        }
        write!(f, "{:<width$}  {:>11}", "total", ByteSize(self.total_bytes()))
    }
}
