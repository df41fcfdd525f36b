//! The one lifecycle: stages and buffers are planned as data, bound once, and then run.
//!
//! A [`Planner`] collects buffers and stages and becomes a [`Plan`]; binding that gives a
//! [`Pipeline`]. A *program* is a fixed list of stages. A *lane* is one unit of work in flight,
//! with its own buffers and, on CUDA, its own stream.

mod bound;
mod command;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "cli")]
pub(crate) mod map;
mod placement;
mod plan;
mod planner;
mod scope;
mod stage;
mod stream;
#[cfg(test)]
mod tests;
pub(crate) mod trace;
mod transfer;

pub(crate) use bound::{BindOptions, Pipeline};
pub(crate) use command::{Command, Launch};
pub use plan::Plan;
pub(crate) use planner::{LANES_MAX, Planner, Program};
pub(crate) use scope::Scope;
pub(crate) use stage::Stage;
pub use stage::StageCost;
pub(crate) use stream::{Lanes, Setup, Stream};

pub(crate) use crate::device::kernel::kernel_source;
pub(crate) use crate::memory::arena::Buf;
