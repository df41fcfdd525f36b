//! What a stage asks of a processor.

/// The work in one stage, for a roofline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StageCost {
    /// What the stage does.
    pub name: &'static str,
    /// Arithmetic operations.
    pub flops: u64,
    /// The fewest bytes that it must read and write.
    pub bytes: u64,
    /// For a model's stage, its place in the planner's `nodes`.
    pub(crate) node: Option<usize>,
}

impl StageCost {
    pub(crate) fn named(name: &'static str) -> Self {
        Self { name, flops: 0, bytes: 0, node: None }
    }
}
