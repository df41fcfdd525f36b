//! A trace in the JSON format that Perfetto and Chrome open.

use serde_json::{Value, json};

use super::Breakdown;
use crate::error::Result;
use crate::io::OutputFile;

impl Breakdown {
    /// Writes the trace in the JSON format that Perfetto and Chrome open.
    pub fn write_trace(&self, file: &mut OutputFile) -> Result<()> {
        let Self { spans, titles, .. } = self;
        let track = |lane: Option<usize>| lane.map_or(1, |lane| lane + 2);
        let lanes = spans.iter().filter_map(|span| span.lane).max().map_or(0, |last| last + 1);
        let names = [None].into_iter().chain((0..lanes).map(Some)).map(|lane| {
        let name = lane.map_or("host".into(), |lane| format!("GPU lane {lane}"));
        json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": track(lane), "args": {"name": name}})
    });
        // Events round, so a command may seem to start before the last has ended. Perfetto drops those.
        let mut reached = vec![0; lanes + 2];
        let slices = spans.iter().map(|span| -> Value {
        let reached = &mut reached[track(span.lane)];
        let start = ((span.start - spans[0].start).as_nanos() as u64).max(*reached);
        *reached = start + span.length.as_nanos() as u64 + 1;
        json!({
            "ph": "X",
            "name": titles.of(&span.stage),
            "cat": format!("{:?}", span.activity),
            "pid": 1,
            "tid": track(span.lane),
            "ts": start as f64 / 1e3,
            "dur": span.length.as_nanos() as f64 / 1e3,
            "args": {"kernel": span.command.1, "flops": span.stage.flops, "bytes": span.stage.bytes},
        })
    });
        let process =
            json!({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "arenaphy"}});
        file.write(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
        for (index, event) in [process].into_iter().chain(names).chain(slices).enumerate() {
            file.write(format!("{}\n{event}", if index > 0 { "," } else { "" }).as_bytes())?;
        }
        file.write(b"\n]}\n")
    }
}
