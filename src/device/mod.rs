//! The processors that run a pipeline.

pub(crate) mod cpu;
