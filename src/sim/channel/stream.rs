//! An endless, numbered sequence of channel draws.

use num_complex::Complex32;

use super::{Ends, Fading, Model, Order, Sampling};
use crate::error::{Result, ensure};
use crate::pipeline::{Buf, Pipeline, Planner, Program};
use crate::sim::random::Draw;
use crate::{Device, Plan, Target};

/// A model's impulse responses, a batch at a time. Draw `n` of a seed is the same, to rounding, for
/// any batch size, thread count and device.
///
/// ```
/// use arenaphy::sim::{Channel, Channels, Profile};
/// use arenaphy::{Complex32, Device};
///
/// let channels = Channels::new(Channel::Tdl(Profile::A).into(), 4, 2).with_batch(100);
/// let mut channels = channels.bind(&Device::cpu())?;
/// let mut gains = vec![Complex32::ZERO; channels.shape().iter().product()];
/// channels.draw(7, 0)?;
/// channels.read(&mut gains)?;
/// assert_eq!(channels.shape(), [100, 4, 2, 23, 1]);
/// # Ok::<(), arenaphy::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Channels {
    model: Model,
    ends: Ends,
    sampling: Sampling,
}

impl Channels {
    /// One draw at one instant, for up to 256 antennas and 256 transmitters.
    pub fn new(model: Model, antennas: usize, transmitters: usize) -> Self {
        let sampling = Sampling { draws: 1, times: 1, step: 1 };
        Self { model, ends: Ends { antennas, transmitters, sample_rate: 1.0 }, sampling }
    }

    /// This many draws at a time.
    #[must_use]
    pub fn with_batch(mut self, draws: usize) -> Self {
        self.sampling.draws = draws;
        self
    }

    /// Follows each draw over `times` instants at `sample_rate` hertz. That is also the spacing of
    /// a multipath or a replayed channel's taps.
    #[must_use]
    pub fn with_times(mut self, times: usize, sample_rate: f64) -> Self {
        (self.sampling.times, self.ends.sample_rate) = (times, sample_rate);
        self
    }

    /// What it will need on `target`.
    pub fn plan(&self, target: &Target) -> Result<Plan> {
        Ok(self.describe(target, Planner::kept)?.0)
    }

    /// Reserves all that it will ever need.
    pub fn bind(&self, device: &Device) -> Result<BoundChannels> {
        self.bind_with(device, Planner::kept)
    }

    pub(crate) fn bind_with(&self, device: &Device, place: Place) -> Result<BoundChannels> {
        let (plan, fading, gains) = self.describe(&device.target(), place)?;
        let Self { ends: Ends { antennas, transmitters, sample_rate }, sampling, .. } = *self;
        let delays = Vec::from_iter(fading.delays.iter().map(|delay| delay / sample_rate));
        let shape = [sampling.draws, antennas, transmitters, delays.len(), sampling.times];
        Ok(BoundChannels { pipeline: plan.bind(device)?, fading, gains, delays, shape })
    }

    fn describe(&self, target: &Target, place: Place) -> Result<(Plan, Fading, Buf<Complex32>)> {
        let mut planner = Planner::new(target, 1);
        let fading = Fading::plan(&mut planner, &self.model, self.ends, self.sampling)?;
        let gains = place(&mut planner, "path gains", fading.gains_len());
        fading.add_stages(&mut planner, gains);
        Ok((planner.finish()?, fading, gains))
    }
}

/// How the result's buffer is planned.
type Place = fn(&mut Planner, &'static str, usize) -> Buf<Complex32>;

/// [`Channels`] with their memory.
pub struct BoundChannels {
    pub(crate) pipeline: Pipeline,
    fading: Fading,
    pub(crate) gains: Buf<Complex32>,
    delays: Vec<f64>,
    shape: [usize; 5],
}

impl BoundChannels {
    /// The gains' sizes: draws, antennas, transmitters, paths and times.
    pub fn shape(&self) -> [usize; 5] {
        self.shape
    }

    /// Each path's delay in seconds.
    pub fn delays(&self) -> &[f64] {
        &self.delays
    }

    /// Starts the batch that begins at draw `first`. A GPU returns at once.
    pub fn draw(&mut self, seed: u64, first: u64) -> Result<()> {
        self.pipeline.wait(0)?;
        let order = Order { draw: Draw { seed, index: first }, ..Order::default() };
        self.fading.prepare(&mut self.pipeline, 0, order)?;
        self.pipeline.submit(0, Program::FIRST)
    }

    /// Waits, and gets the gains.
    pub fn read(&mut self, gains: &mut [Complex32]) -> Result<()> {
        let (room, len) = (gains.len(), self.gains.len());
        ensure!(room == len, "got room for {room} gains, but there are {len}");
        self.pipeline.download(0, self.gains, gains)
    }
}
