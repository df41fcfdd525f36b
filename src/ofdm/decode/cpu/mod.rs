//! The decoder's stages on the CPU: one tone in each SIMD lane.

mod acquire;
mod conclude;
mod matrices;
mod search;
mod track;
mod vectors;

use super::buffers::{Buffers, Shape};
use super::steps::{Pass, Steps};
use crate::pipeline::Planner;

pub(super) struct Routines {
    pub shape: Shape,
    pub buffers: Buffers,
}

impl Steps for Routines {
    fn acquire(&self, planner: &mut Planner) {
        planner.stage(acquire::offset(self.shape, self.buffers));
        let transform = acquire::transform(self.shape, self.buffers, planner);
        planner.stage(transform);
        planner.stage(acquire::train(self.shape, self.buffers));
    }

    fn detect(&self, planner: &mut Planner) {
        planner.stage(matrices::detect(self.shape, self.buffers));
    }

    fn track(&self, planner: &mut Planner, pass: Pass) {
        planner.stage(track::stage(self.shape, self.buffers, pass));
    }

    fn refine(&self, planner: &mut Planner) {
        planner.stage(matrices::refine(self.shape, self.buffers));
    }

    fn conclude(&self, planner: &mut Planner) {
        if let Some(search) = self.shape.search {
            planner.stage(search::stage(self.shape, self.buffers, search));
        }
        planner.stage(conclude::demap(self.shape, self.buffers));
        planner.stage(conclude::report(self.shape, self.buffers));
    }
}
