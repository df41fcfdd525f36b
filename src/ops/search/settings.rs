//! A near-optimal detector with its parameters, as receivers call it.

use fearless_simd::prelude::*;

use super::system::{Llrs, System};
use super::{ep, tree};
use crate::device::cpu::{Cx, vectorize};
use crate::error::{Result, ensure};
use crate::ops::demap::Modulation;
use crate::ops::equalize::Detector;
use crate::ops::equalize::simd::Gram;
use crate::pipeline::Launch;

pub(super) const STREAMS_MAX: usize = 8;
pub(super) const SURVIVORS_MAX: usize = 64;
const ITERATIONS_MAX: usize = 100;
/// The bits of all streams that ML searches at once.
const ML_BITS_MAX: usize = 18;

/// One of the detectors that are not linear, and how hard it works.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Search {
    pub(super) kind: Detector,
    pub(crate) survivors: usize,
    pub(super) iterations: usize,
    pub(super) damping: f32,
    pub(super) exact: bool,
}

impl Search {
    pub(crate) const DEFAULT: Self =
        Self { kind: Detector::Kbest, survivors: 16, iterations: 10, damping: 0.9, exact: false };

    /// Maximum likelihood over every hypothesis, for up to 18 bits of all streams together. The
    /// LLRs are `exact`, or else max-log.
    pub const fn ml(exact: bool) -> Self {
        Self { kind: Detector::Ml, exact, ..Self::DEFAULT }
    }

    /// A breadth-first search that keeps `k` paths, from 1 to 64. LLRs are clipped to ±20.
    pub const fn kbest(k: usize) -> Self {
        Self { survivors: k, ..Self::DEFAULT }
    }

    /// Expectation propagation for 1 to 100 `iterations`. Each keeps the share `damping` of the
    /// last one's belief.
    pub const fn ep(iterations: usize, damping: f32) -> Self {
        Self { kind: Detector::Ep, iterations, damping, ..Self::DEFAULT }
    }

    /// The search for `kind`, unless that is linear; a parameter left out takes its default.
    pub(crate) fn of(
        kind: Detector,
        k: Option<usize>,
        (iterations, damping): (Option<usize>, Option<f32>),
        exact: bool,
    ) -> Result<Option<Self>> {
        let search = Self {
            kind,
            survivors: k.unwrap_or(Self::DEFAULT.survivors),
            iterations: iterations.unwrap_or(Self::DEFAULT.iterations),
            damping: damping.unwrap_or(Self::DEFAULT.damping),
            exact,
        };
        search.check(1, Modulation::Bpsk)?;
        Ok((!kind.is_linear()).then_some(search))
    }

    /// Whether the search is small enough.
    fn allows(&self, streams: usize, modulation: Modulation) -> bool {
        streams <= STREAMS_MAX
            && (self.kind != Detector::Ml || streams * modulation.bits() <= ML_BITS_MAX)
    }

    pub(crate) fn check(&self, streams: usize, modulation: Modulation) -> Result<()> {
        let Self { kind, survivors, iterations, damping, .. } = *self;
        ensure!(
            (1..=SURVIVORS_MAX).contains(&survivors),
            "the detector's k is {survivors}: use 1 to {SURVIVORS_MAX}"
        );
        ensure!(
            (1..=ITERATIONS_MAX).contains(&iterations),
            "the detector's iterations is {iterations}: use 1 to {ITERATIONS_MAX}"
        );
        ensure!((0.0..=1.0).contains(&damping), "the detector's damping is {damping}: use 0 to 1");
        ensure!(
            streams <= STREAMS_MAX,
            "{kind} separates at most {STREAMS_MAX} streams, not {streams}: use mmse"
        );
        ensure!(
            self.allows(streams, modulation),
            "ml would search 2^{} hypotheses for {streams} streams of {modulation}, and its limit \
             is 2^{ML_BITS_MAX}: use kbest or ep",
            streams * modulation.bits()
        );
        Ok(())
    }

    /// The size of a block whose kernel holds a `Search<streams>`.
    pub(crate) fn threads(&self, streams: usize) -> usize {
        if streams > 4 || self.survivors > 32 { 32 } else { 64 }
    }

    /// Sets the macros of kernels/ops/search.cuh.
    pub(crate) fn define(&self, launch: Launch, streams: usize) -> Launch {
        launch
            .define("SEARCH", self.kind as u32)
            .define("SEARCH_THREADS", self.threads(streams))
            .define("SEARCH_SURVIVORS", self.survivors)
            .define("SEARCH_ITERATIONS", self.iterations)
            .define("SEARCH_DAMPING", format_args!("{:e}f", self.damping))
            .define("SEARCH_EXACT", u8::from(self.exact))
    }

    /// The same for a file that also serves linear detectors, where `SEARCH` is 0.
    pub(crate) fn define_if_any(search: Option<Self>, launch: Launch, streams: usize) -> Launch {
        match search {
            Some(search) => search.define(launch, streams),
            None => launch.define("SEARCH", 0),
        }
    }

    /// The LLRs, positive for 0, of a stream for each of `modulations`. BPSK does not mix with others,
    /// and the caller has made a [`Self::check`] for the largest.
    #[inline(always)]
    pub(crate) fn run<S: Simd, const N: usize>(
        &self,
        simd: S,
        modulations: &[Modulation],
        gram: &Gram<S, N>,
        matched: &[Cx<S>; N],
        noise: S::f32s,
    ) -> [[S::f32s; 8]; N] {
        let mut system = System::new(simd, modulations);
        for (i, &entry) in matched[..system.streams].iter().enumerate() {
            system.gram[i][..i].copy_from_slice(&gram.lower[i][..i]);
            system.gram[i][i].re = gram.diagonal[i];
            system.matched[i] = entry;
        }
        let mut llrs = [[S::f32s::splat(simd, 0.0); 8]; N];
        let streams = system.streams;
        llrs[..streams].copy_from_slice(&self.solve(system, noise)[..streams]);
        llrs
    }

    /// Compiled once for each instruction set, whoever calls it.
    #[inline(never)]
    pub(super) fn solve<S: Simd>(&self, mut system: System<S>, noise: S::f32s) -> Llrs<S> {
        vectorize(
            system.simd,
            #[inline(always)]
            || {
                system.normalise(noise);
                let mut llrs = [[system.splat(0.0); 8]; STREAMS_MAX];
                if self.kind == Detector::Ep {
                    ep::propagate(&system, self.iterations, self.damping, &mut llrs);
                } else {
                    tree::search(&system, self, self.kind == Detector::Ml, &mut llrs);
                }
                for (stream, llrs) in llrs[..system.streams].iter_mut().enumerate() {
                    for llr in llrs {
                        *llr = system.present(stream).select(*llr, system.splat(0.0));
                    }
                }
                llrs
            },
        )
    }
}
