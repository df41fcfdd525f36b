//! The charts of a run.

use std::time::Duration;

use super::markup::{Axis, Chart, Table, section, shortened};
use crate::pipeline::trace::Activity;
use crate::profile::{Profile, time};

const HALF: (f64, f64) = (590.0, 270.0);
/// The stages that get a row, and the dots that get a label.
const ROWS_MAX: usize = 40;
const LABELS_MAX: usize = 8;

pub(super) fn stages(profile: &Profile) -> String {
    let mut stages: Vec<_> = profile.breakdown.stages.iter().collect();
    stages.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let total: f64 = stages.iter().map(|stage| stage.seconds).sum();
    let longest = stages.first().map_or(0.0, |stage| stage.seconds);
    let mut table = Table::new(&["stage and kernel", "time", "share", "floor"]);
    let mut row = |name: &str, seconds: f64, floor: f64, part| {
        let share = format!("{:.1} %", 100.0 * seconds / total);
        let floor = if floor >= 5e-9 { time(floor) } else { String::new() };
        table.row(&[name, &time(seconds), &share, &floor], seconds / longest, part);
    };
    for stage in stages.iter().take(ROWS_MAX) {
        let floor = profile.ceilings.floor_seconds(stage.flops, stage.bytes);
        match &stage.kernels[..] {
            [only] => row(&format!("{} ({})", stage.name, only.name), stage.seconds, floor, false),
            kernels => {
                row(stage.name, stage.seconds, floor, false);
                kernels.iter().for_each(|kernel| row(kernel.name, kernel.seconds, 0.0, true));
            }
        }
    }
    if let Some(rest) = stages.get(ROWS_MAX..).filter(|rest| !rest.is_empty()) {
        row(
            &format!("{} more", rest.len()),
            rest.iter().map(|stage| stage.seconds).sum(),
            0.0,
            false,
        );
    }
    let caption = match profile.breakdown.gpu_busy {
        Some(_) => "For one unit, from CUDA events between commands, which add a little to each.",
        None => "For one unit.",
    };
    section(&format!("Stages: {}", time(total)), caption, false, &table.end())
}

pub(super) fn timeline(profile: &Profile) -> String {
    let breakdown = &profile.breakdown;
    // From the middle of the trace, where everything is warm.
    let spans = &breakdown.spans[breakdown.spans.len() / 2..];
    let spans =
        &spans[spans.iter().position(|span| span.activity == Activity::Read).unwrap_or(0)..];
    let x = Axis { values: 0.0..3.0 * breakdown.wall, pixels: 84.0..1200.0 };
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
                span.stage.name,
                detail.trim(),
            );
        }
    }
    let parts = breakdown.activities.map(|(name, seconds)| format!("{name} {}", time(seconds)));
    let caption = format!(
        "A traced unit takes {}: {}, of which {} overlaps. Reading is the wait for the read-ahead thread.",
        time(breakdown.wall),
        parts.join(", "),
        time(breakdown.overlap)
    );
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
    let y = Axis { values: up, pixels: HALF.1 - 34.0..8.0 };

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
    chart.label((HALF.0 / 2.0, HALF.1 - 4.0), "middle", "Gop/s against operations a byte");
    let corner = (x.at(ridge), y.at(roof));
    chart.line((x.pixels.start, y.at(roof - ridge + x.values.start)), corner, true);
    chart.line(corner, (x.pixels.end, corner.1), true);
    let mut labelled: Vec<(f64, f64)> = Vec::new();
    for (stage, point) in stages.iter().zip(&points) {
        let at = (x.at(point.0), y.at(point.1));
        let radius = 3.0 + 6.0 * (stage.seconds / stages[0].seconds).sqrt();
        let rates = [stage.flops, stage.bytes].map(|amount| amount / stage.seconds / 1e9);
        chart.dot(at, radius, stage.name, &format!("{:.1} Gop/s, {:.1} GB/s", rates[0], rates[1]));
        let clear = labelled
            .iter()
            .all(|other| (other.0 - at.0).abs() > 100.0 || (other.1 - at.1).abs() > 11.0);
        if clear && labelled.len() < LABELS_MAX {
            let (side, anchor) = if at.0 < HALF.0 - 140.0 { (1.0, "start") } else { (-1.0, "end") };
            chart.label(
                (at.0 + side * (radius + 3.0), at.1 + 4.0),
                anchor,
                &shortened(stage.name, 20),
            );
            labelled.push(at);
        }
    }
    let caption = format!(
        "Measured here: {:.0} Gflop/s in f32 and {:.1} GB/s. Caches, narrower types and tensor cores can \
         pass the roof.",
        peak / 1e9,
        bandwidth / 1e9
    );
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
    let y = Axis { values: -0.3..decades, pixels: HALF.1 - 34.0..18.0 };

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
            "units",
            &detail,
        );
    }
    chart.label((HALF.0 / 2.0, HALF.1 - 4.0), "middle", "units against latency");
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
        caption += &format!(" {:.2} % miss the deadline of {}.", 100.0 * late, time(deadline));
    }
    section(&format!("Latency of {} units", latency.count()), &caption, false, &chart.end())
}
