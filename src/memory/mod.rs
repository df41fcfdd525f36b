//! Byte sizes, budgets, layouts, the arena and its ledger. Needs `core` and `alloc` only.

pub(crate) mod arena;
mod budget;
pub mod layout;
mod ledger;
mod sheet;
mod size;
mod storage;

pub use arena::Region;
pub use budget::{Budget, Refusal};
pub use ledger::{Change, Entry, Ledger, Usage};
pub use sheet::{Item, Known, Purpose, Sheet};
pub use size::{ByteSize, ParseSizeError};
pub use storage::StaticArena;
