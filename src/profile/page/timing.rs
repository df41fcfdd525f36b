//! The charts of a run.

use std::time::Duration;

use super::markup::{Axis, Chart, Table, section, shortened};
use crate::pipeline::trace::Activity;
use crate::profile::{Profile, StageTime, time};

const HALF: (f64, f64) = (590.0, 270.0);
/// The stages that get a row, and the dots that get a label.
const ROWS_MAX: usize = 20;
const LABELS_MAX: usize = 8;

pub(super) fn stages(profile: &Profile) -> String {
    let breakdown = &profile.breakdown;
    let mut stages: Vec<_> = breakdown.stages.iter().collect();
    stages.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let total: f64 = stages.iter().map(|stage| stage.seconds).sum();
    let longest = stages.first().map_or(0.0, |stage| stage.seconds);
    let mut table = Table::new(&["stage and kernel", "time", "share", "floor"]);
    let mut row = |text: &str, name: &str, seconds: f64, floor: Option<f64>, part| {
        let share = format!("{:.1} %", 100.0 * seconds / total);
        let floor = floor.filter(|&floor| floor >= 5e-9).map(time).unwrap_or_default();
        table.row(&[text, &time(seconds), &share, &floor], (name, seconds / longest), part);
    };
    for stage @ StageTime { name, seconds, kernels, .. } in stages.iter().take(ROWS_MAX) {
        let short = shortened(name, 30);
        let text = match &kernels[..] {
            [only] => format!("{short} ({})", only.name),
            _ if breakdown.gpu_busy.is_some() && !stage.on_gpu => format!("{short} (on the host)"),
            _ => short,
        };
        row(&text, name, *seconds, profile.floor_seconds(stage), false);
        for kernel in kernels.iter().filter(|_| kernels.len() > 1) {
            row(kernel.name, name, kernel.seconds, None, true);
        }
    }
    if let Some(rest) = stages.get(ROWS_MAX..).filter(|rest| !rest.is_empty()) {
        let seconds = rest.iter().map(|stage| stage.seconds).sum();
        row(&format!("{} more", rest.len()), "", seconds, None, false);
    }
    let source =
        breakdown.gpu_busy.map_or("", |_| ", from CUDA events, which add a little to each");
    let caption = format!("For one {}{source}. A floor is the time at the roof.", profile.unit);
    section(&format!("Stages: {}", time(total)), &caption, false, &table.end())
}

pub(super) fn timeline(profile: &Profile) -> String {
    let breakdown = &profile.breakdown;
    // From the middle of the trace, where everything is warm, and from a read if one comes soon.
    let shown = breakdown.units.min(3.0);
    let spare = (breakdown.spans.len() as f64 * (1.0 - shown / breakdown.units)) as usize;
    let read = (spare / 2..spare).find(|&at| breakdown.spans[at].activity == Activity::Read);
    let spans = &breakdown.spans[read.unwrap_or(spare / 2)..];
    let x = Axis { values: 0.0..shown * breakdown.wall, pixels: 84.0..1186.0 };
    let tracks =
        breakdown.spans.iter().filter_map(|span| span.lane).max().map_or(1, |last| last + 2);
    let bottom = 26.0 * tracks as f64;
    let mut chart = Chart::new(1200.0, bottom + 18.0, "What ran when");
    for track in 0..tracks {
        let name = track.checked_sub(1).map_or("host".into(), |lane| format!("GPU lane {lane}"));
        chart.label((76.0, 26.0 * track as f64 + 16.0), "end", &name);
    }
    for tick in 0..6 {
        let seconds = x.values.end * f64::from(tick) / 6.0;
        chart.line((x.at(seconds), 0.0), (x.at(seconds), bottom), false);
        chart.label((x.at(seconds), bottom + 12.0), "start", &time(seconds));
    }
    let mut skipped = 0.0;
    for span in spans.iter().take(2000) {
        let (start, length) =
            ((span.start - spans[0].start).as_secs_f64() - skipped, span.length.as_secs_f64());
        if span.activity == Activity::SetUp {
            skipped += length;
        } else if start < x.values.end {
            let top = 26.0 * span.lane.map_or(0, |lane| lane + 1) as f64;
            let detail = format!("{} {}", span.command.1, time(length));
            chart.block(
                x.span(start, start + length),
                top..top + 23.0,
                breakdown.titles.of(&span.stage),
                detail.trim(),
            );
        }
    }
    let parts = breakdown.activities.map(|(name, seconds)| format!("{name} {}", time(seconds)));
    let mut caption = format!(
        "A traced {} takes {}: {}; overlap {}.",
        profile.unit,
        time(breakdown.wall),
        parts.join(", "),
        time(breakdown.overlap)
    );
    if breakdown.spans.iter().any(|span| span.activity == Activity::Read) {
        caption += " A thread reads the file ahead, and only the wait for it counts as reading.";
    }
    section("Reading, copying and computing", &caption, true, &chart.end())
}

pub(super) fn roofline(profile: &Profile) -> String {
    let (peak, bandwidth) = (profile.ceilings.flops_per_second, profile.ceilings.bytes_per_second);
    let mut stages: Vec<_> = profile.breakdown.stages.iter().collect();
    stages.retain(|stage| stage.flops > 0.0 && stage.bytes > 0.0 && stage.seconds > 0.0);
    stages.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let points: Vec<(f64, f64)> = stages
        .iter()
        .map(|stage| ((stage.flops / stage.bytes).log10(), (stage.flops / stage.seconds).log10()))
        .collect();
    let (ridge, roof) = ((peak / bandwidth).log10(), peak.log10());
    let decades = |values: Vec<f64>| {
        let (least, most) =
            values.iter().fold((f64::MAX, f64::MIN), |(a, b), &value| (a.min(value), b.max(value)));
        (least - 0.1).floor().max(-20.0)..(most + 0.1).ceil().min(20.0)
    };
    let across =
        decades(points.iter().map(|point| point.0).chain([ridge - 1.0, ridge + 0.5]).collect());
    let up = decades(
        points.iter().map(|point| point.1).chain([roof, roof - ridge + across.start]).collect(),
    );
    let x = Axis { values: across, pixels: 56.0..HALF.0 - 20.0 };
    let y = Axis { values: up, pixels: HALF.1 - 34.0..24.0 };

    let mut chart = Chart::new(HALF.0, HALF.1, "Roofline");
    for decade in x.values.start as i32..=x.values.end as i32 {
        let at = x.at(decade.into());
        chart.line((at, y.pixels.start), (at, y.pixels.end), false);
        chart.label((at, y.pixels.start + 14.0), "middle", &power_of_ten(decade));
    }
    for decade in y.values.start as i32..=y.values.end as i32 {
        let at = y.at(decade.into());
        chart.line((x.pixels.start, at), (x.pixels.end, at), false);
        chart.label((x.pixels.start - 6.0, at + 4.0), "end", &power_of_ten(decade - 9));
    }
    chart.label((HALF.0 / 2.0, HALF.1 - 4.0), "middle", "operations a byte");
    chart.label((x.pixels.start - 6.0, 10.0), "end", "Gop/s");
    let corner = (x.at(ridge), y.at(roof));
    chart.line((x.pixels.start, y.at(roof - ridge + x.values.start)), corner, true);
    chart.line(corner, (x.pixels.end, corner.1), true);
    let mut labels: Vec<((f64, f64), f64, &str)> = Vec::new();
    for (stage, point) in stages.iter().zip(&points) {
        let at = (x.at(point.0), y.at(point.1));
        let radius = 3.0 + 6.0 * (stage.seconds / stages[0].seconds).sqrt();
        let rates = [stage.flops, stage.bytes].map(|amount| amount / stage.seconds / 1e9);
        chart.dot(at, radius, &stage.name, &format!("{:.1} Gop/s, {:.1} GB/s", rates[0], rates[1]));
        let apart =
            |other: (f64, f64)| (other.0 - at.0).abs() > 160.0 || (other.1 - at.1).abs() > 11.0;
        if labels.len() < LABELS_MAX && labels.iter().all(|label| apart(label.0)) {
            labels.push((at, radius, &stage.name));
        }
    }
    // After the dots, which would hide them.
    for (at, radius, name) in labels {
        let (side, anchor) = if at.0 < HALF.0 - 180.0 { (1.0, "start") } else { (-1.0, "end") };
        chart.label((at.0 + side * (radius + 3.0), at.1 + 4.0), anchor, &shortened(name, 24));
    }
    let mut caption =
        format!("Measured here: {:.0} Gflop/s in f32 and {:.1} GB/s.", peak / 1e9, bandwidth / 1e9);
    if profile.ceilings.may_be_cached() {
        caption +=
            " The budget left room for only a small copy, so that may be a cache's bandwidth.";
    }
    if stages.iter().any(|stage| profile.floor_seconds(stage).is_none()) {
        caption += " A stage above the roof does less work than is counted for it, or gains from \
                    caches, narrow types or tensor cores.";
    }
    section("Roofline", &caption, false, &chart.end())
}

fn power_of_ten(exponent: i32) -> String {
    format!("{:.*}", (-exponent).max(0) as usize, 10_f64.powi(exponent))
}

pub(super) fn latency(profile: &Profile) -> String {
    const BARS: u32 = 70;
    let latency = &profile.latency;
    let [least, p50, p99, p999, most] =
        [0.0, 0.5, 0.99, 0.999, 1.0].map(|share| latency.quantile(share).as_secs_f64().max(1e-9));
    let deadline = profile.deadline.map(|deadline| deadline.as_secs_f64());
    let ends = (least.min(deadline.unwrap_or(least)).ln(), most.max(deadline.unwrap_or(most)).ln());
    // Wide enough that no bar is narrower than the histogram's own buckets.
    let x = Axis {
        values: ends.0 - 0.3..(ends.1 + 0.3).max(ends.0 + 1.5),
        pixels: 56.0..HALF.0 - 20.0,
    };
    let edge = |bar: u32| {
        x.values.start + (x.values.end - x.values.start) * f64::from(bar) / f64::from(BARS)
    };
    let within = |bar: u32| latency.count_within(Duration::from_secs_f64(edge(bar).exp()));
    let decades = (latency.count().max(2) as f64).log10().ceil();
    let y = Axis { values: -0.3..decades, pixels: HALF.1 - 34.0..24.0 };

    let mut chart = Chart::new(HALF.0, HALF.1, "The distribution of latency");
    for decade in 0..=decades as i32 {
        let at = y.at(decade.into());
        chart.line((x.pixels.start, at), (x.pixels.end, at), false);
        chart.label((x.pixels.start - 6.0, at + 4.0), "end", &power_of_ten(decade));
    }
    for bar in (0..BARS).step_by(13) {
        chart.label((x.at(edge(bar)), y.pixels.start + 14.0), "middle", &time(edge(bar).exp()));
    }
    for (bar, count) in
        (0..BARS).map(|bar| (bar, within(bar + 1) - within(bar))).filter(|bar| bar.1 > 0)
    {
        let detail = format!("{count} up to {}", time(edge(bar + 1).exp()));
        chart.block(
            x.span(edge(bar), edge(bar + 1)),
            y.span(-1.0, (count as f64).log10()),
            "count",
            &detail,
        );
    }
    chart.label((HALF.0 / 2.0, HALF.1 - 4.0), "middle", "latency");
    chart.label((x.pixels.start - 6.0, 10.0), "end", "count");
    let mut caption = format!(
        "p50 {}, p99 {}, p99.9 {}, longest {}.",
        time(p50),
        time(p99),
        time(p999),
        time(most)
    );
    if let Some((deadline, late)) = deadline.zip(profile.late_share()) {
        let at = x.at(deadline.ln());
        chart.line((at, y.pixels.start), (at, 14.0), true);
        chart.label((at, 10.0), "middle", "deadline");
        let missed = late * latency.count() as f64;
        caption += &format!(
            " {missed:.0} ({:.2} %) miss the deadline of {}.",
            100.0 * late,
            time(deadline)
        );
    }
    let title = format!("Latency of a {}, measured {} times", profile.unit, latency.count());
    section(&title, &caption, false, &chart.end())
}
