//! The arena's map and the sheet.

use super::markup::{Axis, Chart, Table, section};
use crate::Plan;
use crate::memory::{ByteSize, Sheet};
use crate::pipeline::map::RegionMap;

const WIDTH: f64 = 1200.0;
const LEFT: f64 = 84.0;
/// Shared out over the regions by their sizes, on top of the least that each gets.
const HEIGHT: f64 = 190.0;
const REGION_HEIGHT_MIN: f64 = 36.0;
const GAP: f64 = 24.0;

pub(super) fn arena(plan: &Plan) -> String {
    let (maps, stages) = (plan.map(), plan.stages().collect::<Vec<_>>());
    let total: u64 = maps.iter().map(|map| map.bytes).sum();
    let bottom = HEIGHT + maps.len() as f64 * (REGION_HEIGHT_MIN + GAP);
    let x = Axis { values: 0.0..stages.len().max(1) as f64, pixels: LEFT..WIDTH };
    let mut chart = Chart::new(WIDTH, bottom + 76.0, "The arena: offset against time");
    let mut top = 0.0;
    for map in &maps {
        let height = REGION_HEIGHT_MIN + HEIGHT * map.bytes as f64 / total as f64;
        let y = Axis { values: 0.0..map.bytes as f64, pixels: top + GAP + height..top + GAP };
        draw_region(&mut chart, map, &x, &y);
        top += GAP + height;
    }
    for (index, stage) in stages.iter().enumerate().step_by(stages.len().div_ceil(56).max(1)) {
        chart.slanted((x.at(index as f64 + 0.5) + 4.0, bottom + 12.0), stage.name);
    }
    let caption = "Offset goes up and stages go across. Buffers that are never live together share \
                   bytes. Point at one for its name and size.";
    section(&format!("Arena: {}", ByteSize(plan.arena_bytes())), caption, true, &chart.end())
}

fn draw_region(chart: &mut Chart, map: &RegionMap, x: &Axis, y: &Axis) {
    let lanes =
        if map.lanes > 1 { format!(", with one of {} lanes", map.lanes) } else { String::new() };
    chart.label((LEFT, y.pixels.end - 6.0), "start", &format!("{}{lanes}", map.region.name()));
    for bytes in [0, map.bytes] {
        let level = y.at(bytes as f64);
        chart.line((LEFT - 4.0, level), (WIDTH, level), false);
        chart.label((LEFT - 8.0, level + 4.0), "end", &ByteSize(bytes).to_string());
    }
    for buffer in &map.buffers {
        let across = buffer
            .live
            .as_ref()
            .map_or(x.pixels.clone(), |live| x.span(live.start as f64, live.end as f64));
        let (start, end) = (buffer.bytes.start, buffer.bytes.end);
        let detail = format!("{} at offset {start}", ByteSize(end - start));
        chart.block(across, y.span(start as f64, end as f64), buffer.name, &detail);
    }
}

/// With the measured peak, if there is one.
pub(super) fn sheet(sheet: &Sheet, verdict: &str, peak_bytes: Option<u64>) -> String {
    let whole = sheet.total_bytes().max(peak_bytes.unwrap_or(0)) as f64;
    let mut table = Table::new(&["item", "size", "known"]);
    let mut row = |name: &str, bytes: u64, known: &str, part| {
        table.row(&[name, &ByteSize(bytes).to_string(), known], bytes as f64 / whole, part);
    };
    if let Some(bytes) = peak_bytes {
        row("peak of the process", bytes, "measured", false);
    }
    row("plan", sheet.total_bytes(), "", false);
    for item in sheet.items() {
        row(&item.name, item.bytes, item.known.name(), true);
    }
    section("Memory of the whole process", verdict, false, &table.end())
}
