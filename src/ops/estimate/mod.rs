//! Least-squares channel estimation at pilots, with linear interpolation between them.
//!
//! ```
//! use arenaphy::ops::estimate::{LeastSquares, Pilot};
//! use arenaphy::ops::Operator;
//! use arenaphy::{Complex32, Device};
//!
//! // One antenna, one symbol and three bins, with pilots on the outer two.
//! let pilots = [0, 2].map(|bin| Pilot { symbol: 0, bin, stream: 0, value: Complex32::I });
//! let mut bound = LeastSquares::new([1, 1, 3], pilots).bind(&Device::cpu())?;
//! bound.write("grid", &[Complex32::I, Complex32::ZERO, 3.0 * Complex32::I])?;
//! bound.run()?;
//! let mut channels = [Complex32::ZERO; 3];
//! bound.read("channels", &mut channels)?;
//! assert_eq!(channels.map(|channel| channel.re), [1.0, 2.0, 3.0]);
//! # Ok::<(), arenaphy::Error>(())
//! ```

#[cfg(test)]
mod tests;

use num_complex::Complex32;

use super::check_size;
use crate::error::{Result, ensure};
use crate::pipeline::{Launch, Operand, Operator, Planner, Stage, Tensor, kernel_source, record};

const STREAMS_MAX: usize = 64;
/// This many bins go to a CPU thread at a time.
const TASK_BINS: usize = 128;

/// A known value that one stream sends while the others are silent there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pilot {
    /// Its OFDM symbol in the grid.
    pub symbol: usize,
    /// Its place along the grid's last axis.
    pub bin: usize,
    /// Who sends it, counted from 0.
    pub stream: usize,
    /// What is sent.
    pub value: Complex32,
}

/// From `grid`, any complex view `[antennas, symbols, bins]`, to `channels`, complex
/// `[times, bins, antennas, streams]`, which is what the detectors take.
///
/// Bins are taken to be evenly spaced. Beyond a stream's first and last pilot, its channel is held.
/// There is one time, the mean over the symbols with pilots, unless [`at_symbols`](Self::at_symbols)
/// names others.
#[derive(Clone, Debug, PartialEq)]
pub struct LeastSquares {
    grid: [usize; 3],
    /// By stream, then symbol, then bin.
    pilots: Vec<Pilot>,
    times: Option<Vec<usize>>,
}

record! {
    /// One pilot's share in a bin's channel at the pilot's own symbol.
    #[repr(align(16))]
    struct Share {
        /// The interpolation's weight over the pilot's value.
        factor: Complex32,
        /// Where the pilot lies in one antenna's grid.
        offset: u32,
        padding: u32,
    }
}

impl LeastSquares {
    /// `grid` is `[antennas, symbols, bins]`. Each stream up to the highest, of at most 64, needs
    /// a pilot.
    pub fn new(grid: [usize; 3], pilots: impl IntoIterator<Item = Pilot>) -> Self {
        let mut pilots = Vec::from_iter(pilots);
        pilots.sort_by_key(|pilot| (pilot.stream, pilot.symbol, pilot.bin));
        Self { grid, pilots, times: None }
    }

    /// Gives the channel at each of these symbols, interpolated between those with pilots.
    #[must_use]
    pub fn at_symbols(self, symbols: impl IntoIterator<Item = usize>) -> Self {
        Self { times: Some(symbols.into_iter().collect()), ..self }
    }

    /// For each stream, its pilots in each symbol that has some.
    fn occasions(&self) -> Vec<Vec<&[Pilot]>> {
        let streams = self.pilots.chunk_by(|a, b| a.stream == b.stream);
        streams.map(|pilots| pilots.chunk_by(|a, b| a.symbol == b.symbol).collect()).collect()
    }

    /// `[bins, streams, depth]` pairs of shares, and `[times, streams, depth]` weights of those pairs.
    fn fill(&self, strides: [usize; 3], shares: &mut [[Share; 2]], weights: &mut [f32]) {
        let streams = self.occasions();
        let depth = streams.iter().map(Vec::len).max().unwrap_or(1);
        for (at, pairs) in shares.chunks_mut(depth).enumerate() {
            for (pair, pilots) in pairs.iter_mut().zip(&streams[at % streams.len()]) {
                *pair = neighbours(pilots, |pilot| pilot.bin, at / streams.len()).map(
                    |(index, weight)| {
                        let Pilot { symbol, bin, value, .. } = pilots[index];
                        let offset = (symbol * strides[1] + bin * strides[2]) as u32;
                        Share { factor: value.finv() * weight, offset, padding: 0 }
                    },
                );
            }
        }
        for (at, weights) in weights.chunks_mut(depth).enumerate() {
            let occasions = &streams[at % streams.len()];
            let Some(times) = &self.times else {
                weights[..occasions.len()].fill((occasions.len() as f32).recip());
                continue;
            };
            for (index, weight) in
                neighbours(occasions, |pilots| pilots[0].symbol, times[at / streams.len()])
            {
                weights[index] += weight;
            }
        }
    }
}

/// The indices of the items on each side of `place`, with their weights in a line through them.
fn neighbours<T>(items: &[T], place_of: impl Fn(&T) -> usize, place: usize) -> [(usize, f32); 2] {
    let after = items.partition_point(|item| place_of(item) <= place);
    let [low, high] = [after.saturating_sub(1), after.min(items.len() - 1)];
    let [from, to] = [low, high].map(|index| place_of(&items[index]));
    let weight = if low == high { 0.0 } else { (place - from) as f32 / (to - from) as f32 };
    [(low, 1.0 - weight), (high, weight)]
}

impl Operator for LeastSquares {
    type Inputs = Tensor<Complex32>;
    type Outputs = Tensor<Complex32>;

    fn operands(&self) -> Result<Vec<Operand>> {
        let ([antennas, symbols, bins], streams) = (self.grid, self.occasions().len());
        let mut taken = std::collections::HashSet::new();
        for pilot in &self.pilots {
            let Pilot { symbol, bin, stream, value } = *pilot;
            ensure!(
                symbol < symbols && bin < bins,
                "{pilot:?} is outside a grid of {:?}",
                self.grid
            );
            ensure!(value.finv().is_finite(), "{pilot:?} cannot be divided by");
            ensure!(stream < streams, "stream {stream} has pilots, but one before it has none");
            ensure!(taken.insert((symbol, bin)), "two pilots lie on bin {bin} of symbol {symbol}");
        }
        ensure!((1..=STREAMS_MAX).contains(&streams), "give pilots for 1 to {STREAMS_MAX} streams");
        let shape = [self.times.as_ref().map_or(1, Vec::len), bins, antennas, streams];
        check_size(&self.grid).and(check_size(&shape))?;
        Ok(vec![
            Operand::complex("grid", &self.grid).strided(),
            Operand::complex("channels", &shape).output(),
        ])
    }

    fn build(
        &self,
        planner: &mut Planner,
        grid: Self::Inputs,
        channels: Self::Outputs,
    ) -> Result<()> {
        let &[times, bins, antennas, streams] = channels.shape() else {
            unreachable!("see `operands`")
        };
        let depth = self.occasions().iter().map(Vec::len).max().unwrap_or(1);
        let strides = [0, 1, 2].map(|axis| grid.strides()[axis]);
        let [for_shares, for_weights] = [self.clone(), self.clone()];
        let shares =
            planner.constant_buf("pilots' shares", bins * streams * depth, move |shares| {
                for_shares.fill(strides, shares, &mut []);
            });
        let weights =
            planner.constant_buf("symbols' weights", times * streams * depth, move |weights| {
                for_weights.fill(strides, &mut [], weights);
            });
        let grid = grid.storage();
        let launch = Launch::new(kernel_source!("ops/estimate.cu"), "least_squares")
            .declare::<Share>()
            .threads(channels.values());
        let launch = launch.reads(grid).reads(shares).reads(weights).writes(channels);
        let sizes = [channels.values(), bins, antennas, streams, depth, strides[0]];
        let launch = sizes.into_iter().fold(launch, |launch, size| launch.value(size as u32));
        let bytes = 8 * antennas * self.pilots.len() + channels.bytes();
        let stage =
            Stage::new("least squares").cost(18 * depth * channels.values(), bytes).cuda(launch);
        planner.add_stage(stage.reads(grid).reads(shares).reads(weights).writes(channels).cpu(
            move |scope| {
                let (grid, shares, weights) =
                    (scope.read(grid), scope.read(shares), scope.read(weights));
                let tasks = scope.write(channels).chunks_mut(TASK_BINS * antennas * streams);
                scope.for_each(tasks.zip((0..).step_by(TASK_BINS)), |(matrices, first)| {
                    matrices.fill(Complex32::ZERO);
                    for (matrix, at) in matrices.chunks_mut(antennas * streams).zip(first..) {
                        let shares = &shares[at % bins * streams * depth..][..streams * depth];
                        let terms =
                            shares.iter().zip(&weights[at / bins * streams * depth..]).enumerate();
                        for (term, ([low, high], weight)) in
                            terms.filter(|(_, (_, weight))| **weight != 0.0)
                        {
                            let factors = [low.factor * weight, high.factor * weight];
                            for (antenna, row) in matrix.chunks_exact_mut(streams).enumerate() {
                                let seen = |share: &Share| {
                                    grid[antenna * strides[0] + share.offset as usize]
                                };
                                row[term / depth] +=
                                    seen(low) * factors[0] + seen(high) * factors[1];
                            }
                        }
                    }
                });
            },
        ))
    }
}
