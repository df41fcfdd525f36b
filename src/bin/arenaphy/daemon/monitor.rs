//! Watches the counters for the health route, the watchdog and the log, so that the threads with
//! samples in hand never have to write a message.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use arenaphy::Undecoded;

use super::stats::{SinkStats, Stats};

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

fn is_due(last_report: Option<Instant>) -> bool {
    last_report.is_none_or(|time| time.elapsed() > REPORT_EVERY)
}

#[derive(Default)]
pub(super) struct Monitor {
    heartbeat: Seen,
    samples: Seen,
    results_dropped: HashMap<String, Seen>,
    stuck_sink_reported: Option<Instant>,
    reported: HashMap<String, Seen>,
    /// The fault that the log has last given, until results decode again.
    undecoded: Option<Undecoded>,
    undecoded_reported: Option<Instant>,
}

impl Monitor {
    /// Updates the daemon's health, and says whether the receiver's thread is alive.
    pub fn check(&mut self, stats: &Stats) -> bool {
        let alive = self.heartbeat.is_moving(stats.heartbeat.get());
        let flowing = self.samples.is_moving(stats.samples_received.get());
        let mut status = stats.status();
        self.results_dropped.retain(|name, _| status.sinks.iter().any(|sink| sink.name == *name));
        let sink_errors: Vec<_> =
            status.sinks.iter().filter_map(|it| self.sink_error(it)).collect();
        let stuck = status.sinks.iter().find(|sink| sink.stalled_for() > STALL);
        if let Some(sink) = stuck.filter(|_| is_due(self.stuck_sink_reported)) {
            log::warn!("sink {} has taken nothing for {:.0?}", sink.name, sink.stalled_for());
            self.stuck_sink_reported = Some(Instant::now());
        }
        // A sink that is waited for stops the samples too, so it is named before them.
        status.health_error = match () {
            () if !alive => Some("the receiver is not running".into()),
            () if !sink_errors.is_empty() => Some(sink_errors.join("; ")),
            () if !stats.source_open.get() => Some(match stats.source_retries.get() {
                0 => "the source is not open".into(),
                _ => format!("the source is not open: {}", stats.source_retries.latest()),
            }),
            () if !flowing => Some("no samples are arriving".into()),
            () => stats.undecoded().map(|undecoded| undecoded.to_string()),
        };
        alive
    }

    fn sink_error(&mut self, sink: &SinkStats) -> Option<String> {
        let dropped = self.results_dropped.entry(sink.name.clone()).or_default();
        let problem = match dropped.is_moving(sink.dropped.get()) {
            _ if sink.failing.get() => sink.last_error(),
            _ if sink.stalled_for() > STALL => "it is stuck, and takes no results".into(),
            true => "it does not keep up, and misses results".into(),
            false => return None,
        };
        Some(format!("sink {}: {problem}", sink.name))
    }

    /// Logs what has gone wrong since the last report; all of it, if this is the `last`.
    pub fn report(&mut self, stats: &Stats, last: bool) {
        self.report_undecoded(stats, last);
        let mut report = |trouble: &str, total: u64, detail: &dyn Fn() -> String| {
            let Seen(before, when) = self.reported.get(trouble).copied().unwrap_or_default();
            if total != before && (last || is_due(when)) {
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
        report("stray timestamps from the radio", stats.stray_timestamps.get(), &String::new);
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

    /// Says once that a signal does not decode, and again only if the likely cause changes.
    fn report_undecoded(&mut self, stats: &Stats, last: bool) {
        match stats.undecoded() {
            None => self.undecoded = None,
            Some(now)
                if Some(now) != self.undecoded && (last || is_due(self.undecoded_reported)) =>
            {
                log::warn!("{now}");
                (self.undecoded, self.undecoded_reported) = (Some(now), Some(Instant::now()));
            }
            Some(_) => {}
        }
    }
}
