//! Ctrl-C ends the input, so that output files are completed. A second one ends the process.

use std::sync::atomic::{AtomicBool, Ordering};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

extern "C" fn on_signal(signal: libc::c_int) {
    INTERRUPTED.store(true, Ordering::Relaxed);
    // SAFETY: `signal` may be called from a handler.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

pub(super) fn watch() {
    // SAFETY: the handler does only what a handler may.
    unsafe {
        // A shell's background job ignores the signal, and should go on doing so.
        if libc::signal(libc::SIGINT, on_signal as *const () as libc::sighandler_t) == libc::SIG_IGN
        {
            libc::signal(libc::SIGINT, libc::SIG_IGN);
        }
    }
}

pub(super) fn happened() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}
