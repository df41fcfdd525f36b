//! Matched filters, by overlap-save.

mod cpu;
mod cuda;
#[cfg(test)]
mod reference;
mod stream;
#[cfg(test)]
mod tests;

use num_complex::Complex32;

pub(crate) use self::cpu::add_matches;
pub use self::stream::Correlate;
use crate::pipeline::{Buf, Planner, record};
use crate::sample::Input;

record! {
    /// What the filter saw at one position.
    #[derive(Debug)]
    #[repr(align(8))]
    pub(crate) struct Match {
        pub matched: f32,
        pub power: f32,
    }
}

record! {
    /// What is done to one antenna before it is filtered.
    #[derive(Debug)]
    pub(crate) struct Level {
        pub dc: Complex32 as [f32; 2],
        pub gain: f32,
    }
}

/// A search of stored samples over all antennas.
///
/// For each position `n` it gives `Σₐ |Σₖ rₐ[n+k] t*[k]|² / Σₖ |t[k]|²` and `Σₐ |rₐ[n]|²`. The first
/// never exceeds the second summed over the template's length, and equals it at a perfect match.
/// `rₐ` is antenna `a` less its [`Level`]'s DC, times its gain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PreambleSearch {
    input: Input,
    template_len: usize,
    /// The length of each FFT.
    segment: usize,
    segments: usize,
}

/// The buffers of one search.
#[derive(Clone, Copy)]
struct Buffers {
    raw: Buf<u8>,
    levels: Buf<Level>,
    spectrum: Buf<Complex32>,
    matches: Buf<Match>,
}

impl PreambleSearch {
    /// Covers at least `positions`.
    pub(crate) fn new(input: Input, template_len: usize, positions: usize) -> Self {
        let segment = (4 * template_len).next_power_of_two().max(512);
        Self { input, template_len, segment, segments: positions.div_ceil(segment - template_len) }
    }

    fn step(&self) -> usize {
        self.segment - self.template_len
    }

    pub(crate) fn positions(&self) -> usize {
        self.segments * self.step()
    }

    /// The samples that it reads.
    pub(crate) fn samples(&self) -> usize {
        self.positions() + self.template_len
    }

    /// Adds the stages that filter `raw`, and gives their output.
    pub(crate) fn add_to(
        &self,
        planner: &mut Planner,
        template: Vec<Complex32>,
        raw: Buf<u8>,
        levels: Buf<Level>,
    ) -> Buf<Match> {
        assert!(
            template.len() == self.template_len
                && raw.len() == self.samples() * self.input.stride()
                && levels.len() == self.input.antennas
        );
        let spectrum = planner.constant_buf("matched filter", self.segment, move |spectrum| {
            let energy: f32 = template.iter().map(Complex32::norm_sqr).sum();
            let gain = (energy.sqrt() * spectrum.len() as f32).recip();
            spectrum.iter_mut().zip(template).for_each(|(bin, sample)| *bin = sample * gain);
            rustfft::FftPlanner::new().plan_fft_forward(spectrum.len()).process(spectrum);
        });
        let buffers = Buffers {
            raw,
            levels,
            spectrum,
            matches: planner.output_buf("matches", self.positions()),
        };
        if planner.is_cuda() {
            cuda::add_stages(*self, planner, buffers);
        } else {
            cpu::add_stage(*self, planner, buffers);
        }
        buffers.matches
    }
}
