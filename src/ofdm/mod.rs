//! MIMO-OFDM bursts: training from each stream in turn, then data from all streams together.

mod burst;
mod config;
#[cfg(any(test, feature = "cli"))]
mod transmitter;

pub use burst::Burst;
pub use config::{Config, Training};
#[cfg(any(test, feature = "cli"))]
pub(crate) use transmitter::Transmitter;

use crate::pipeline::{Lanes, Pipeline, Setup, Stream};
use crate::{Plan, Result, Target};

pub(crate) struct Layout;
pub(crate) struct BurstStream(Lanes);
pub(crate) fn plan(config: &Config, _: &Setup, target: &Target) -> Result<(Plan, Layout)> {
    config.validate()?;
    Ok((crate::pipeline::Planner::new(target, 1).finish()?, Layout))
}
impl Layout {
    pub(crate) fn start(self, pipeline: Pipeline) -> BurstStream {
        BurstStream(Lanes::new(pipeline))
    }
}
impl BurstStream {
    pub(crate) fn current(&self) -> Burst<'_> {
        todo!()
    }
}
impl Stream for BurstStream {
    fn room(&mut self) -> Result<&mut [u8]> {
        todo!()
    }
    fn commit(&mut self, _: usize) -> Result<()> {
        todo!()
    }
    fn gap(&mut self, _: u64) -> Result<()> {
        todo!()
    }
    fn finish(&mut self) -> Result<()> {
        todo!()
    }
    fn advance(&mut self, _: bool) -> Result<bool> {
        todo!()
    }
    fn lanes(&self) -> &Lanes {
        &self.0
    }
    fn lanes_mut(&mut self) -> &mut Lanes {
        &mut self.0
    }
}
