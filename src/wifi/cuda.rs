//! The launch of kernels/wifi.cu, and its tables.

use bytemuck::{Pod, Zeroable};

use super::deinterleave::{ROW, TILE};
use super::job::SLIP_MAX;
use super::mode::Mode;
use super::plan::Batch;
use super::track::GAIN_STEP;
use crate::pipeline::{Buf, Launch, Planner, kernel_source};

/// The pilots' polarity repeats after 127 symbols, and their pattern after 4.
const SIGNS_PERIOD: usize = 4 * 127;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Shape {
    streams: u32,
    bits: u32,
    soft_bits: u32,
    first_place: u32,
    first_signs: u32,
    signs_period: u32,
}

pub(super) fn launch(planner: &mut Planner, batch: &Batch, places: Buf<u16>) -> Launch {
    let shapes = Mode::all().map(|mode| Shape {
        streams: mode.streams() as u32,
        bits: mode.bits_per_subcarrier() as u32,
        soft_bits: 2 * mode.data_bits() as u32,
        first_place: (mode.index() * ROW) as u32,
        first_signs: (mode.index() / 8 * SIGNS_PERIOD) as u32,
        signs_period: SIGNS_PERIOD as u32,
    });
    // Legacy, one HT stream and two: the first stream's negative pilots, then the second's.
    let signs = Mode::all().step_by(8).flat_map(|mode| {
        let negative = move |symbol, stream| mode.pilots(stream).negative(symbol) << (4 * stream);
        (0..SIGNS_PERIOD).map(move |symbol| negative(symbol, 0) | negative(symbol, 1))
    });
    Launch::new(kernel_source!("wifi.cu"), "wifi_demodulate")
        .define("ANTENNAS", batch.antennas)
        .define("TILE", TILE)
        .define("SLIP_MAX", SLIP_MAX)
        .define("GAIN_STEP", GAIN_STEP)
        .grid([batch.jobs.len()])
        .block([32 * TILE])
        .reads(batch.jobs)
        .reads(batch.samples)
        .value(batch.plane_len() as u32)
        .reads(planner.table("Wi-Fi modes", shapes.collect()))
        .reads(places)
        .reads(planner.table("pilot signs", signs.collect::<Vec<u8>>()))
        .writes(batch.code.soft)
}
