//! Fusion: two stages become one where the tensor between them is needed nowhere else.

use std::any::Any;

use super::buffer::Life;
use super::{AnyTensor, Planner, Stage};

/// Work that can describe itself to its neighbours. It makes one tensor, and has no other effect.
pub(crate) trait Fusible: Any + Send {
    /// The tensor that it makes, which it writes in full and never reads.
    fn output(&self) -> AnyTensor;

    /// One stage that does `first` and then `second`, with no tensor between them. One of the two is
    /// of this type, and it gives `None` unless it knows the other.
    fn fuse(first: &dyn Any, second: &dyn Any, planner: &mut Planner) -> Option<Stage>;
}

/// A [`Fusible`] of any type.
pub(super) struct Fusion {
    work: Box<dyn Any + Send>,
    output: usize,
    fuse: fn(&dyn Any, &dyn Any, &mut Planner) -> Option<Stage>,
}

impl Stage {
    /// Says what it does, so that it may be replaced by a stage that does a neighbour's work too.
    pub(crate) fn fusible<Work: Fusible>(self, work: Work) -> Self {
        let output = work.output().buffer.buffer;
        Self { fusion: Some(Fusion { work: Box::new(work), output, fuse: Work::fuse }), ..self }
    }
}

/// Fuses each stage with as many of those that feed it as will join it.
pub(super) fn fuse_stages(planner: &mut Planner) {
    let mut programs = std::mem::take(&mut planner.programs);
    let mut users = vec![0; planner.buffers.len()];
    for stage in programs.iter().flatten() {
        buffers_of(stage).into_iter().for_each(|buffer| users[buffer] += 1);
    }
    for stages in &mut programs {
        for mut stage in std::mem::take(stages) {
            while let Some((at, fused)) = fuse_with_a_source(planner, &users, stages, &stage) {
                let (source, fused) = (stages.remove(at), planner.adopt(fused));
                users.resize(planner.buffers.len(), 0);
                buffers_of(&fused).into_iter().for_each(|buffer| users[buffer] += 1);
                for buffer in [&source, &stage].into_iter().flat_map(buffers_of) {
                    users[buffer] -= 1;
                }
                stage = fused;
            }
            stages.push(stage);
        }
    }
    planner.programs = programs;
}

/// The place of an earlier stage whose work `stage` can take over, and the stage that does both.
fn fuse_with_a_source(
    planner: &mut Planner,
    users: &[usize],
    earlier: &[Stage],
    stage: &Stage,
) -> Option<(usize, Stage)> {
    let (second, used) = (stage.fusion.as_ref()?, buffers_of(stage));
    earlier.iter().enumerate().rev().find_map(|(at, source)| {
        let first = source.fusion.as_ref().filter(|first| used.contains(&first.output))?;
        let between = planner.buffers[first.output];
        let is_private =
            between.life == Life::Scratch && !between.roles.is_output && users[first.output] == 2;
        // The source's work moves past the stages between, so they must leave its inputs alone.
        let (needed, passed) = (buffers_of(source), &earlier[at + 1..]);
        let mut claims = passed.iter().flat_map(|stage| &stage.uses);
        if !is_private || claims.any(|claim| claim.writes && needed.contains(&claim.span.buffer)) {
            return None;
        }
        let mut ways = [second.fuse, first.fuse].into_iter();
        Some((at, ways.find_map(|fuse| fuse(&*first.work, &*second.work, planner))?))
    })
}

/// Each buffer that the stage uses, once.
fn buffers_of(stage: &Stage) -> Vec<usize> {
    let mut buffers = Vec::from_iter(stage.uses.iter().map(|claim| claim.span.buffer));
    buffers.sort_unstable();
    buffers.dedup();
    buffers
}
