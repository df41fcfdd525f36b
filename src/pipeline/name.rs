//! Names that are known only when the program runs.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::lock::lock;

/// A copy of `text` that lasts as long as the program, as the names of tensors and stages must.
/// Each distinct text is kept once.
pub fn lasting(text: &str) -> &'static str {
    static KEPT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut kept = lock(&KEPT);
    let text = kept.get(text).copied().unwrap_or_else(|| String::from(text).leak());
    kept.insert(text);
    text
}
