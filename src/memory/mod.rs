//! Byte sizes, budgets, layouts, the arena and its ledger. Needs `core` and `alloc` only.

pub mod layout;
