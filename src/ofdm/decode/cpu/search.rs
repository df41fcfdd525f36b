//! LLRs from a near-optimal detector, over the channel as the tracker left it.

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::super::buffers::{Buffers, Shape, Track};
use super::matrices::{column, whitening};
use super::vectors::load;
use crate::device::cpu::{Cx, lanes, phasors, with_simd};
use crate::ofdm::config::STREAMS_MAX;
use crate::ops::equalize::simd::{Gram, add_matched};
use crate::ops::search::Search;
use crate::pipeline::Stage;

struct Inputs<'a> {
    received: &'a [Complex32],
    channel: &'a [Complex32],
    scales: &'a [f32],
    tracks: &'a [Track],
    tilts: &'a [f32],
}

pub(super) fn stage(shape: Shape, buffers: Buffers, search: Search) -> Stage {
    let Buffers { received, channel, noise, tracks, tones, searched, .. } = buffers;
    let (flops, bytes) = shape.matrix_cost(shape.streams);
    let stage = Stage::new("search").cost(flops, bytes).reads(received).reads(channel).reads(noise);
    stage.reads(tracks).reads(tones.tilts).writes(searched).cpu(move |scope| {
        let channel = scope.read(channel);
        let inputs = Inputs {
            received: scope.read(received),
            channel,
            scales: &whitening(&shape, scope.read(noise), channel),
            tracks: scope.read(tracks),
            tilts: scope.read(tones.tilts),
        };
        let llrs = scope.write(searched);
        with_simd!(scope.isa(), simd => search_tones(simd, &shape, &search, &inputs, llrs));
    })
}

#[inline(always)]
fn search_tones<S: Simd>(
    simd: S,
    shape: &Shape,
    search: &Search,
    inputs: &Inputs<'_>,
    llrs: &mut [f32],
) {
    let Shape { streams, symbols, tones, modulation, .. } = *shape;
    let modulations = &[modulation; STREAMS_MAX][..streams];
    for symbol in 0..symbols {
        for tone in (0..shape.data_tones).step_by(lanes::<S>()) {
            let mut turns = [Cx::zero(simd); STREAMS_MAX];
            for (stream, turn) in turns[..streams].iter_mut().enumerate() {
                let Track { gain, delay, .. } = inputs.tracks[stream * symbols + symbol];
                *turn = phasors::<S>(load(simd, &inputs.tilts[tone..]) * -delay)
                    * Cx::splat(simd, gain);
            }
            let (mut gram, mut matched) = (Gram::zero(simd), [Cx::zero(simd); STREAMS_MAX]);
            for antenna in 0..shape.antennas {
                let scale = S::f32s::splat(simd, inputs.scales[antenna]);
                let own = &inputs.channel[antenna * streams * tones + tone..];
                let mut links = column::<S, STREAMS_MAX>(simd, own, tones, streams);
                for (link, &turn) in links.iter_mut().zip(&turns) {
                    *link = (*link * turn).scale(scale);
                }
                let window = antenna * shape.windows() + streams * shape.repeats + symbol;
                let received = Cx::load(simd, &inputs.received[window * tones + tone..]);
                gram.add(&links);
                add_matched(&mut matched, &links, received.scale(scale));
            }
            let found = search.run(simd, modulations, &gram, &matched, S::f32s::splat(simd, 1.0));
            for (stream, found) in found[..streams].iter().enumerate() {
                for (bit, llr) in found[..modulation.bits()].iter().enumerate() {
                    let row = (stream * symbols + symbol) * modulation.bits() + bit;
                    llr.store_slice(&mut llrs[row * tones + tone..][..lanes::<S>()]);
                }
            }
        }
    }
}
