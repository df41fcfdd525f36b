//! The system's spare RAM before the driver was loaded, against which a Jetson's GPU is measured.

use std::sync::OnceLock;

use crate::board::Machine;

static SPARE_AT_START: OnceLock<u64> = OnceLock::new();

/// Call this before the driver is loaded.
pub(super) fn note_start() {
    SPARE_AT_START.get_or_init(|| spare_bytes(&Machine::here()));
}

/// The RAM that is available, or in this process's own pages. What a Jetson's GPU takes is neither.
fn spare_bytes(machine: &Machine) -> u64 {
    let own = ["RssAnon", "RssShmem"].map(|name| machine.own(name));
    own.into_iter().chain([machine.available_bytes()]).flatten().sum()
}

/// How far the spare RAM has fallen since [`note_start`].
pub(super) fn fall_bytes(machine: &Machine) -> u64 {
    let spare = spare_bytes(machine);
    SPARE_AT_START.get_or_init(|| spare).saturating_sub(spare)
}
