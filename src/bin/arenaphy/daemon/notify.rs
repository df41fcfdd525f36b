//! systemd's readiness and watchdog messages. They go nowhere unless systemd started the daemon.

use std::time::{Duration, Instant};

use sd_notify::NotifyState;

/// Binding a receiver may compile kernels, and must not be taken for a hang.
pub(super) const RELOADING: [NotifyState<'static>; 2] =
    [NotifyState::Reloading, NotifyState::ExtendTimeoutUsec(300_000_000)];

pub(super) fn send(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        log::debug!("cannot notify systemd: {error}");
    }
}

pub(super) struct Watchdog {
    period: Option<Duration>,
    last_sent: Instant,
}

impl Watchdog {
    pub fn from_environment() -> Self {
        Self { period: sd_notify::watchdog_enabled(), last_sent: Instant::now() }
    }

    /// Says that the receiver is alive, four times in each period.
    pub fn keep_alive(&mut self) {
        if self.period.is_some_and(|period| self.last_sent.elapsed() >= period / 4) {
            send(&[NotifyState::Watchdog]);
            self.last_sent = Instant::now();
        }
    }
}
