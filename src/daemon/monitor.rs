//! Watches the counters for the health route, the watchdog and the log, so that the threads with
//! samples in hand never have to write a message.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::stats::Stats;

/// A source or a receiver that does nothing for this long is unhealthy.
const STALL: Duration = Duration::from_secs(2);
/// Each kind of trouble is logged at most this often.
const REPORT_EVERY: Duration = Duration::from_secs(10);

/// A counter's value, and when something last came of it.
#[derive(Clone, Copy, Default)]
struct Seen(u64, Option<Instant>);

impl Seen {
    /// Whether the counter has moved within `STALL`.
    fn is_moving(&mut self, value: u64) -> bool {
        if value != self.0 {
            *self = Self(value, Some(Instant::now()));
        }
        self.1.is_some_and(|moved| moved.elapsed() < STALL)
    }
}

#[derive(Default)]
pub(super) struct Monitor {
    heartbeat: Seen,
    samples: Seen,
    reported: HashMap<String, Seen>,
    first_sample: Option<Instant>,
    has_doubted_input: bool,
}

impl Monitor {
    /// Updates the daemon's health, and says whether the receiver's thread is alive.
    pub fn check(&mut self, stats: &Stats) -> bool {
        let alive = self.heartbeat.is_moving(stats.heartbeat.get());
        let flowing = self.samples.is_moving(stats.samples_received.get());
        let mut status = stats.status();
        status.ailment = match status.sinks.iter().find(|sink| sink.failing.get()) {
            _ if !alive => Some("the receiver is not running".into()),
            _ if !stats.source_open.get() => Some("the source is not open".into()),
            _ if !flowing => Some("no samples are arriving".into()),
            failing => failing.map(|sink| format!("sink {}: {}", sink.name, sink.last_error())),
        };
        alive
    }

    /// Logs what has gone wrong since the last report; all of it, if this is the `last`.
    pub fn report(&mut self, stats: &Stats, last: bool) {
        self.doubt_input(stats, last);
        let mut report = |trouble: &str, total: u64, detail: &dyn Fn() -> String| {
            let Seen(before, when) = self.reported.get(trouble).copied().unwrap_or_default();
            if total != before && (last || when.is_none_or(|when| when.elapsed() > REPORT_EVERY)) {
                log::warn!("{trouble}: {}{}", total.checked_sub(before).unwrap_or(total), detail());
                self.reported.insert(trouble.into(), Seen(total, Some(Instant::now())));
            }
        };
        report(
            "samples dropped because the receiver is behind",
            stats.samples_dropped.get(),
            &String::new,
        );
        report("samples lost before they arrived", stats.samples_lost.get(), &String::new);
        for (trouble, all) in [
            ("grants refused", &stats.grants_refused),
            ("model faults", &stats.model_faults),
            ("streams whose headers are taken for samples", &stats.stray_headers),
        ] {
            report(trouble, all.get(), &|| format!(" ({})", all.latest()));
        }
        report("malformed packets", stats.packets_malformed.get(), &|| {
            let size = match stats.last_malformed_bytes.get() {
                0 => String::new(),
                bytes => format!(" (one had {bytes} bytes)"),
            };
            format!("{size}: check the source's settings against the sender's")
        });
        let sinks = stats.status().sinks.clone();
        for sink in sinks {
            let name = &sink.name;
            report(&format!("errors of sink {name}"), sink.errors.get(), &|| {
                format!(" ({})", sink.last_error())
            });
            report(&format!("results dropped by sink {name}"), sink.dropped.get(), &String::new);
        }
    }

    /// A stream does not say what it holds, so a wrong `[input]` looks like a quiet channel.
    fn doubt_input(&mut self, stats: &Stats, last: bool) {
        let samples = stats.samples_received.get();
        if self.has_doubted_input || samples == 0 || stats.crc_passed.get() + stats.bursts.get() > 0
        {
            return;
        }
        let waited = self.first_sample.get_or_insert_with(Instant::now).elapsed();
        if last || waited > REPORT_EVERY {
            self.has_doubted_input = true;
            log::warn!(
                "nothing decoded from {samples} samples in {:.1} s: if there is a signal, check \
                 `format`, `sample_rate` and `antennas` in [input] against the sender's",
                waited.as_secs_f64()
            );
        }
    }
}
