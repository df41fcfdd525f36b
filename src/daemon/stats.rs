//! What the daemon's threads count, for the metrics, the log and the summary.

use std::fmt::{Display, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use super::threads::Flag;
use crate::lock::lock;
use crate::{Device, Latency, Receiver};

#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A counter that also keeps the reason for the latest, without allocating or waiting.
#[derive(Default)]
pub(super) struct Troubles {
    count: Counter,
    latest: Mutex<heapless::String<256>>,
}

impl Troubles {
    pub fn add(&self, reason: impl Display) {
        if let Ok(mut latest) = self.latest.try_lock() {
            latest.clear();
            let _ = write!(latest, "{reason}");
        }
        self.count.add(1);
    }

    pub fn get(&self) -> u64 {
        self.count.get()
    }

    pub fn latest(&self) -> String {
        lock(&self.latest).as_str().into()
    }
}

#[derive(Default)]
pub(super) struct Stats {
    pub source_open: Flag,
    pub source_retries: Counter,
    pub samples_received: Counter,
    /// Samples that never arrived.
    pub samples_lost: Counter,
    /// Samples that arrived when the ring was full.
    pub samples_dropped: Counter,
    pub samples_processed: Counter,
    pub radio_overflows: Counter,
    /// Datagrams and ZeroMQ messages.
    pub packets: Counter,
    pub packets_lost: Counter,
    pub packets_repeated: Counter,
    pub packets_reordered: Counter,
    pub packets_malformed: Counter,
    pub last_malformed_bytes: Counter,
    /// Streams whose sender writes a header that the config does not expect, with the cure.
    pub stray_headers: Troubles,
    pub backlog_bytes: Counter,
    /// Turns of the receiver's loop, which stop only if it hangs.
    pub heartbeat: Counter,
    pub units_dropped: Counter,
    pub bursts: Counter,
    pub crc_passed: Counter,
    pub crc_failed: Counter,
    pub payload_bytes: Counter,
    pub grants: Counter,
    pub grants_refused: Troubles,
    pub reloads: Counter,
    pub reloads_refused: Counter,
    pub gpu_faults: Counter,
    pub model_faults: Troubles,
    latency: Mutex<Latency>,
    status: Mutex<Status>,
}

/// What the supervisor publishes. The threads that handle samples never lock it.
#[derive(Clone, Default)]
pub(super) struct Status {
    pub sinks: Vec<Arc<SinkStats>>,
    pub device: Option<Device>,
    pub planned_bytes: u64,
    pub arena_bytes: u64,
    pub ring_bytes: u64,
    /// What is wrong, if anything.
    pub ailment: Option<String>,
}

impl Stats {
    pub fn status(&self) -> MutexGuard<'_, Status> {
        lock(&self.status)
    }

    pub fn reject_packet(&self, bytes: u64) {
        self.last_malformed_bytes.set(bytes);
        self.packets_malformed.add(1);
    }

    pub fn latency(&self) -> MutexGuard<'_, Latency> {
        lock(&self.latency)
    }

    /// Takes over what `receiver` has counted. Unless it may `wait`, a scrape postpones that.
    pub fn collect(&self, receiver: &mut Receiver, wait: bool) {
        if let Some(mut total) =
            if wait { Some(self.latency()) } else { self.latency.try_lock().ok() }
        {
            self.units_dropped.add(receiver.move_counts(&mut total));
        }
    }
}

#[derive(Default)]
pub(super) struct SinkStats {
    pub name: String,
    pub written: Counter,
    pub dropped: Counter,
    pub errors: Counter,
    last_error: Mutex<String>,
    pub failing: Flag,
    pub opened: Flag,
    /// Asks the writer to open its file again, as after a log rotation.
    pub reopen: Flag,
}

impl SinkStats {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn fail(&self, error: &std::io::Error) {
        *lock(&self.last_error) = error.to_string();
        self.errors.add(1);
        self.failing.set(true);
    }

    pub fn last_error(&self) -> String {
        lock(&self.last_error).clone()
    }
}
