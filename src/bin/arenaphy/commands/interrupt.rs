//! Ctrl-C, SIGTERM and SIGHUP.
//!
//! They end a command at once, and its temporary files are removed. After [`watch`] they only ask it
//! to stop, so that it can complete its outputs. A later one ends it then.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use arenaphy::io::remove_unfinished_outputs;
use libc::c_int;

use crate::error::{Error, Result};

/// How often blocked reads and writes are woken once a stop was asked for.
const TICK: libc::timeval = libc::timeval { tv_sec: 0, tv_usec: 100_000 };
/// `timeout` and a closing terminal each send their signal twice, which is still one request.
const REPEAT_TICKS: u32 = 3;

static WATCHED: AtomicBool = AtomicBool::new(false);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);
static TICKS: AtomicU32 = AtomicU32::new(0);

extern "C" fn on_signal(signal: c_int) {
    let is_insistent = signal != libc::SIGHUP && TICKS.load(Ordering::Relaxed) >= REPEAT_TICKS;
    if is_insistent || !WATCHED.load(Ordering::Relaxed) {
        remove_unfinished_outputs();
        // SAFETY: a handler may call both. The signal is delivered when this one returns.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    } else if !INTERRUPTED.swap(true, Ordering::Relaxed) {
        let timer = libc::itimerval { it_interval: TICK, it_value: TICK };
        // SAFETY: a plain system call, whose argument outlives it.
        unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &raw const timer, 0_usize) };
    }
}

extern "C" fn on_tick(_: c_int) {
    TICKS.fetch_add(1, Ordering::Relaxed);
}

/// Installs a handler without `SA_RESTART`, so that it makes a blocked system call return.
fn handle(signal: c_int, handler: extern "C" fn(c_int)) {
    // SAFETY: zeros are a valid `sigaction`, and both handlers do only what a handler may.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        // A background job ignores Ctrl-C and `nohup` ignores SIGHUP, and they should go on doing so.
        if action.sa_sigaction != libc::SIG_IGN || signal == libc::SIGALRM {
            (action.sa_sigaction, action.sa_flags) = (handler as libc::sighandler_t, 0);
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// Has the signals remove temporary files before they end the process.
pub(super) fn install() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        handle(signal, on_signal);
    }
}

/// From now on the signals ask for a stop, which the caller must look out for.
pub(super) fn watch() {
    handle(libc::SIGALRM, on_tick);
    WATCHED.store(true, Ordering::Relaxed);
}

pub(super) fn happened() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// `outcome`, unless it is a failure that the request to stop has caused: a read that was woken, or
/// a write to a terminal or a pipeline that has ended with the same signal.
pub(super) fn excuse(outcome: Result<()>) -> Result<()> {
    match &outcome {
        Err(error @ Error::Io { source, .. }) if happened() => {
            let is_woken = source.kind() == io::ErrorKind::Interrupted;
            if is_woken || super::output::is_about_listing(error) { Ok(()) } else { outcome }
        }
        _ => outcome,
    }
}

/// How a command ends once its outputs are complete. `advice` says what became of them.
pub(super) fn ending(advice: &str) -> Result<()> {
    if happened() { Err(Error::Device(format!("interrupted: {advice}"))) } else { Ok(()) }
}
