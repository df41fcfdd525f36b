//! The counters in Prometheus's text format.

use std::fmt::{Display, Write};
use std::time::Duration;

use super::allocations;
use super::stats::{Counter, SinkStats, Stats};
use crate::device::system::proc_bytes;

const LATENCY_BOUNDS_US: [u64; 14] =
    [25, 50, 100, 200, 350, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 200_000, 1_000_000];

/// The plain counters: the name without `arenaphy_` and `_total`, the meaning and the value.
#[rustfmt::skip]
pub(super) fn counters(stats: &Stats) -> [(&'static str, &'static str, u64); 23] {
    [
        ("samples_received", "Samples of one antenna that the source delivered.", stats.samples_received.get()),
        ("samples_processed", "Samples that the receiver took.", stats.samples_processed.get()),
        ("samples_lost", "Samples that never arrived.", stats.samples_lost.get()),
        ("samples_dropped", "Samples dropped because the receiver was behind.", stats.samples_dropped.get()),
        ("packets", "Datagrams or ZeroMQ messages received.", stats.packets.get()),
        ("packets_lost", "Datagrams that never arrived in time.", stats.packets_lost.get()),
        ("packets_repeated", "Datagrams that came twice, or too late.", stats.packets_repeated.get()),
        ("packets_reordered", "Datagrams that were put back in order.", stats.packets_reordered.get()),
        ("packets_malformed", "Packets with a wrong size or header.", stats.packets_malformed.get()),
        ("radio_overflows", "Overflows that the radio reported.", stats.radio_overflows.get()),
        ("source_retries", "Times that the source went away or failed to open.", stats.source_retries.get()),
        ("units", "Units of work done: slots, or windows and bursts.", stats.latency().count()),
        ("units_dropped", "Slots that a gap touched; for other waveforms, gaps.", stats.units_dropped.get()),
        ("bursts", "OFDM bursts found.", stats.bursts.get()),
        ("crc_passed", "Blocks and frames with a good CRC.", stats.crc_passed.get()),
        ("crc_failed", "Blocks and frames with a bad CRC.", stats.crc_failed.get()),
        ("payload_bytes", "Payload of bursts, and of blocks and frames with a good CRC.", stats.payload_bytes.get()),
        ("grants", "Grants that were scheduled.", stats.grants.get()),
        ("grants_refused", "Grants that were malformed, late or past the limits.", stats.grants_refused.get()),
        ("reloads", "Configs that were reloaded.", stats.reloads.get()),
        ("reloads_refused", "Reloads that kept the old config.", stats.reloads_refused.get()),
        ("model_faults", "Slots or windows lost to an overflow or a bad index in a model.", stats.model_faults.get()),
        ("gpu_faults", "Failed GPU calls.", stats.gpu_faults.get()),
    ]
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn describe(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP arenaphy_{name} {help}\n# TYPE arenaphy_{name} {kind}");
    }

    fn value(&mut self, series: &str, value: impl Display) {
        let _ = writeln!(self.0, "arenaphy_{series} {value}");
    }

    fn single(&mut self, name: &str, kind: &str, help: &str, value: u64) {
        self.describe(name, kind, help);
        self.value(name, value);
    }
}

pub(super) fn render(stats: &Stats) -> String {
    let mut page = Page::default();
    for (name, help, value) in counters(stats) {
        page.single(&format!("{name}_total"), "counter", help, value);
    }

    let help = "Heap allocations by the source, receiver and sink threads while streaming.";
    page.single("allocations_after_ready_total", "counter", help, allocations::watched_count());

    page.describe("latency_seconds", "histogram", "From a unit's last sample to its results.");
    let latency = stats.latency().clone();
    for bound in LATENCY_BOUNDS_US.map(Duration::from_micros) {
        let series = format!("latency_seconds_bucket{{le=\"{}\"}}", bound.as_secs_f64());
        page.value(&series, latency.count_within(bound));
    }
    page.value("latency_seconds_bucket{le=\"+Inf\"}", latency.count());
    page.value("latency_seconds_sum", latency.sum().as_secs_f64());
    page.value("latency_seconds_count", latency.count());

    let status = stats.status().clone();
    let mut per_sink = |name: &str, help: &str, counter: fn(&SinkStats) -> &Counter| {
        page.describe(name, "counter", help);
        for sink in &status.sinks {
            let label = sink.name.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            page.value(&format!("{name}{{sink=\"{label}\"}}"), counter(sink).get());
        }
    };
    per_sink("sink_written_total", "Results written.", |sink| &sink.written);
    per_sink("sink_dropped_total", "Results that a slow or failing sink missed.", |sink| {
        &sink.dropped
    });
    per_sink("sink_errors_total", "Failed opens and writes.", |sink| &sink.errors);

    let device = status.device.as_ref();
    for (name, help, value) in [
        ("healthy", "Whether /health answers 200.", status.ailment.is_none().into()),
        ("source_open", "Whether the source is open.", stats.source_open.get().into()),
        (
            "on_gpu",
            "Whether the receiver runs on a GPU.",
            device.is_some_and(|device| device.gpu().is_some()).into(),
        ),
        ("ring_bytes", "The size of the sample ring.", status.ring_bytes),
        ("ring_used_bytes", "What waits in it.", stats.backlog_bytes.get()),
        ("memory_planned_bytes", "The budget sheet's total.", status.planned_bytes),
        ("memory_arena_bytes", "The receiver's arena.", status.arena_bytes),
        (
            "memory_resident_bytes",
            "Resident memory now.",
            proc_bytes("/proc/self/status", "VmRSS").unwrap_or(0),
        ),
        (
            "memory_peak_bytes",
            "Peak resident memory, plus what the GPU holds.",
            device.map_or(0, |device| device.peak_bytes()),
        ),
    ] {
        page.single(name, "gauge", help, value);
    }
    page.0
}
