//! OFDM on a CPU: each symbol is placed, transformed and scaled while it is in the cache.

use std::ops::Range;

use num_complex::Complex32;

use super::{Buffers, Ofdm};
use crate::device::cpu::{Isa, copy_scaled};
use crate::ops::fft::{Direction, RowFft, RowPlan};
use crate::pipeline::Planner;

/// Neighbouring bins that are neighbours in the grid too, and so move as one block.
struct Run {
    bins: Range<usize>,
    slots: Range<usize>,
}

fn runs(slots: &[i32]) -> Vec<Run> {
    let (mut runs, mut bin) = (Vec::new(), 0);
    for block in slots.chunk_by(|&slot, &next| slot >= 0 && next == slot + 1) {
        if let Ok(slot) = usize::try_from(block[0]) {
            runs.push(Run { bins: bin..bin + block.len(), slots: slot..slot + block.len() });
        }
        bin += block.len();
    }
    runs
}

struct Modem {
    fft: RowFft,
    runs: Vec<Run>,
    fft_size: usize,
    scale: Complex32,
}

impl Modem {
    fn modulate(
        &self,
        isa: Isa,
        row: &[Complex32],
        symbol: &mut [Complex32],
        scratch: &mut [Complex32],
    ) {
        let (prefix, body) = symbol.split_at_mut(symbol.len() - self.fft_size);
        body.fill(Complex32::ZERO);
        for Run { bins, slots } in &self.runs {
            copy_scaled(isa, &row[slots.clone()], self.scale, &mut body[bins.clone()]);
        }
        self.fft.run(body, scratch);
        prefix.copy_from_slice(&body[self.fft_size - prefix.len()..]);
    }

    fn demodulate(
        &self,
        isa: Isa,
        body: &[Complex32],
        row: &mut [Complex32],
        scratch: &mut [Complex32],
    ) {
        let (spectrum, scratch) = scratch.split_at_mut(self.fft_size);
        spectrum.copy_from_slice(&body[..self.fft_size]);
        self.fft.run(spectrum, scratch);
        for Run { bins, slots } in &self.runs {
            copy_scaled(isa, &spectrum[bins.clone()], self.scale, &mut row[slots.clone()]);
        }
    }
}

pub(super) fn add(job: &Ofdm, buffers: Buffers, slots: Vec<i32>, planner: &mut Planner) {
    let (Buffers { from, to, bodies }, &Ofdm { fft_size, direction, .. }) = (buffers, job);
    let (used, frame_len, scale) = (job.used(), job.frame_len(), job.scale().into());
    let plan = RowPlan::new(planner, fft_size, direction);
    let share = (fft_size + RowPlan::scratch_len(fft_size)).next_multiple_of(8);
    let scratch = planner.scratch_buf("FFT scratch", share * planner.threads());
    let stage = job.bare_stage().reads(from).writes(to).reads(bodies).writes(scratch);
    let prepare = move || Ok(Modem { fft: plan.build()?, runs: runs(&slots), fft_size, scale });
    planner.stage(stage.cpu_with(prepare, move |modem, scope| {
        let (isa, states) = (scope.isa(), scope.write(scratch).chunks_exact_mut(share));
        let (from, to, bodies) = (scope.read(from), scope.write(to), scope.read(bodies));
        if direction == Direction::Forward {
            let frames = from.chunks_exact(frame_len);
            let bodies =
                frames.flat_map(|frame| bodies.iter().map(|&body| &frame[body as usize..]));
            let tasks = bodies.zip(to.chunks_exact_mut(used));
            return scope.for_each_with(states, tasks, |scratch, (body, row)| {
                modem.demodulate(isa, body, row, scratch);
            });
        }
        // Each frame is cut after each of its symbols.
        let symbols = to.chunks_exact_mut(frame_len).flat_map(|mut rest| {
            bodies.iter().map_while(move |&body| {
                let start = frame_len - rest.len();
                rest.split_off_mut(..body as usize + fft_size - start)
            })
        });
        scope.for_each_with(
            states,
            from.chunks_exact(used).zip(symbols),
            |scratch, (row, symbol)| {
                modem.modulate(isa, row, symbol, scratch);
            },
        );
    }));
}
