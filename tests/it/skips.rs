//! Counts the tests that could not do all their work, and prints that after the results.
//!
//! The test harness hides what a passing test prints, so a plain message would go unseen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, Once};

/// For each reason, the names of the tests.
static SKIPS: Mutex<BTreeMap<String, BTreeSet<String>>> = Mutex::new(BTreeMap::new());

/// Notes that the running test skips something. `reason` completes "3 tests skipped ...".
pub fn note(reason: impl ToString) {
    static REPORT_AT_EXIT: Once = Once::new();
    // SAFETY: `report` takes no arguments and does not unwind.
    REPORT_AT_EXIT.call_once(|| assert_eq!(unsafe { libc::atexit(report) }, 0));
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    SKIPS.lock().unwrap().entry(reason.to_string()).or_default().insert(test);
}

extern "C" fn report() {
    for (reason, tests) in SKIPS.lock().iter().flat_map(|skips| skips.iter()) {
        eprintln!("{} tests skipped {reason}", tests.len());
    }
}
