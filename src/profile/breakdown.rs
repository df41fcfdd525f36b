//! From a trace to mean times for one unit of work.

use std::time::Instant;

use serde::{Serialize, Serializer};

use crate::pipeline::Titles;
use crate::pipeline::trace::{Activity, Span};

/// Every figure is for one unit, and every time is in seconds.
pub struct Breakdown {
    /// In the order in which they first ran. Stages of one title are added up.
    pub stages: Vec<StageTime>,
    /// What the calling thread does besides stages, launches and waiting.
    pub host: [(&'static str, f64); 3],
    /// The time during which there is any reading, any copying and any computing.
    pub activities: [(&'static str, f64); 3],
    /// How much of those three goes on at the same time.
    pub overlap: f64,
    /// The time during which a GPU has work.
    pub gpu_busy: Option<f64>,
    /// From one unit to the next.
    pub wall: f64,
    /// How many units the spans cover.
    pub units: f64,
    /// By their starts.
    pub(super) spans: Vec<Span>,
    pub(super) titles: Titles,
}

/// One stage, in one unit of work.
#[derive(Serialize)]
pub struct StageTime {
    /// Its title.
    pub name: String,
    /// Whether a GPU ran it.
    pub on_gpu: bool,
    /// How long it took.
    #[serde(rename = "time_us", serialize_with = "as_micros")]
    pub seconds: f64,
    /// The arithmetic that it declares.
    pub flops: f64,
    /// The memory traffic that it declares.
    pub bytes: f64,
    /// Its commands on a GPU.
    pub kernels: Vec<KernelTime>,
}

/// One of a stage's commands on a GPU.
#[derive(Serialize)]
pub struct KernelTime {
    /// The kernel's name.
    pub name: &'static str,
    /// How long it took.
    #[serde(rename = "time_us", serialize_with = "as_micros")]
    pub seconds: f64,
}

fn as_micros<S: Serializer>(seconds: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(1e6 * seconds)
}

impl Breakdown {
    /// `spans` are the end of a run that did `units_per_second`, set-up aside.
    pub(crate) fn new(mut spans: Vec<Span>, titles: Titles, units_per_second: f64) -> Self {
        spans.sort_by_key(|span| span.start);
        let covered =
            |wanted: &dyn Fn(&Span) -> bool| union(spans.iter().filter(|span| wanted(span)));
        let extent = match (spans.first(), spans.iter().map(|span| span.start + span.length).max())
        {
            (Some(first), Some(end)) => (end - first.start).as_secs_f64(),
            _ => 0.0,
        };
        let wall = extent - covered(&|span| span.activity == Activity::SetUp);
        let units = (wall * units_per_second).max(1e-9);
        let each = |wanted: &dyn Fn(&Span) -> bool| covered(wanted) / units;

        let on_host = |activity| each(&|span| span.lane.is_none() && span.activity == activity);
        let rest = extent / units - each(&|span| span.lane.is_none());
        let three = [
            ("reading", Activity::Read),
            ("copying", Activity::Copy),
            ("computing", Activity::Compute),
        ];
        let activities =
            three.map(|(name, activity)| (name, each(&|span| span.activity == activity)));
        let any = each(&|span| three.iter().any(|(_, activity)| span.activity == *activity));
        let on_gpu = |span: &Span| span.lane.is_some();
        Self {
            stages: stages(&spans, &titles, units),
            host: [
                ("reading of the input", on_host(Activity::Read)),
                ("copying of the input", on_host(Activity::Copy)),
                ("work between stages", rest.max(0.0)),
            ],
            overlap: (activities.iter().map(|(_, seconds)| seconds).sum::<f64>() - any).max(0.0),
            activities,
            gpu_busy: spans.iter().any(on_gpu).then(|| each(&on_gpu)),
            wall: wall / units,
            units,
            spans,
            titles,
        }
    }
}

/// The seconds during which any of `spans`, which are sorted, goes on.
fn union<'a>(spans: impl Iterator<Item = &'a Span>) -> f64 {
    let (mut seconds, mut reached) = (0.0, None::<Instant>);
    for span in spans {
        let start = reached.map_or(span.start, |reached| reached.max(span.start));
        let end = start.max(span.start + span.length);
        seconds += (end - start).as_secs_f64();
        reached = Some(end);
    }
    seconds
}

fn stages(spans: &[Span], titles: &Titles, units: f64) -> Vec<StageTime> {
    let mut stages: Vec<StageTime> = Vec::new();
    for span in spans.iter().filter(|span| span.is_stage()) {
        let (name, (command, kernel)) = (titles.of(&span.stage), span.command);
        let blank = || StageTime {
            name: name.into(),
            on_gpu: span.lane.is_some(),
            seconds: 0.0,
            flops: 0.0,
            bytes: 0.0,
            kernels: Vec::new(),
        };
        let stage = entry(&mut stages, |stage| stage.name == name, blank);
        let seconds = span.length.as_secs_f64() / units;
        stage.seconds += seconds;
        // A transfer crosses a bus whose ceiling is not measured, so it gets no floor.
        if command == 0 && span.activity == Activity::Compute {
            stage.flops += span.stage.flops as f64 / units;
            stage.bytes += span.stage.bytes as f64 / units;
        }
        if !kernel.is_empty() {
            let blank = || KernelTime { name: kernel, seconds: 0.0 };
            entry(&mut stage.kernels, |known| known.name == kernel, blank).seconds += seconds;
        }
    }
    stages
}

fn entry<T>(all: &mut Vec<T>, is_it: impl Fn(&T) -> bool, blank: impl FnOnce() -> T) -> &mut T {
    let index = all.iter().position(is_it).unwrap_or_else(|| {
        all.push(blank());
        all.len() - 1
    });
    &mut all[index]
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::StageCost;

    #[test]
    fn overlapping_spans_count_once_and_set_up_not_at_all() {
        let epoch = Instant::now();
        let span = |activity, lane, command, start, end: u64| Span {
            activity,
            lane,
            stage: StageCost {
                flops: 6,
                bytes: 2,
                ..StageCost::named(if activity == Activity::Compute { "work" } else { "move" })
            },
            command,
            start: epoch + Duration::from_secs(start),
            length: Duration::from_secs(end - start),
        };
        let spans = vec![
            span(Activity::Compute, Some(1), (0, "a"), 14, 18),
            span(Activity::Compute, Some(1), (1, "b"), 18, 20),
            span(Activity::SetUp, None, (0, ""), 0, 10),
            span(Activity::Read, None, (0, ""), 10, 13),
            span(Activity::Copy, Some(1), (0, ""), 12, 14),
            span(Activity::Compute, Some(0), (0, "a"), 11, 15),
        ];
        // Ten seconds, for two units.
        let breakdown = Breakdown::new(spans, Titles::default(), 0.2);
        assert_eq!(breakdown.activities, [("reading", 1.5), ("copying", 1.0), ("computing", 4.5)]);
        assert_eq!((breakdown.overlap, breakdown.gpu_busy, breakdown.wall), (2.0, Some(4.5), 5.0));
        let work = &breakdown.stages[0];
        assert_eq!((&*work.name, work.seconds, work.flops), ("work", 5.0, 6.0));
        assert_eq!((work.kernels[0].seconds, work.kernels[1].name), (4.0, "b"));
        assert_eq!(breakdown.host[2].1, 3.5);
    }
}
