//! Stages that need not take turns. A GPU runs them side by side, which hides the start of each
//! small kernel behind the others.

use std::ops::Range;

use super::Stage;

/// What the stages of one run have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Branch {
    /// The buffer that they all report in, in any order.
    pub reports: Option<usize>,
}

/// The stages that each of `stages` may run beside, with itself.
pub(super) fn neighbourhoods(stages: &[&Stage]) -> Vec<Range<usize>> {
    let mut all = Vec::new();
    for run in stages.chunk_by(|a, b| a.branch.is_some() && a.branch == b.branch) {
        all.extend(std::iter::repeat_n(all.len()..all.len() + run.len(), run.len()));
    }
    all
}

/// For each stage, the fewest earlier ones that it must wait for. Empty if all take turns.
#[cfg(any(test, feature = "cuda"))]
pub(super) fn predecessors(stages: &[Stage]) -> Vec<Vec<usize>> {
    if stages.iter().all(|stage| stage.branch.is_none()) {
        return Vec::new();
    }
    let runs = neighbourhoods(&Vec::from_iter(stages));
    let (mut all, mut ancestors) = (Vec::new(), Vec::<Vec<bool>>::new());
    for (at, stage) in stages.iter().enumerate() {
        let (mut own, mut reached) = (Vec::new(), vec![false; at]);
        for earlier in (0..at).rev() {
            // The run's scratch comes to life in its first stage, so all the others follow that.
            let waits = earlier <= runs[at].start || conflicts(stage, &stages[earlier]);
            if waits && !reached[earlier] {
                own.push(earlier);
                reached.iter_mut().zip(&ancestors[earlier]).for_each(|(it, theirs)| *it |= theirs);
                reached[earlier] = true;
            }
        }
        all.push(own);
        ancestors.push(reached);
    }
    all
}

/// Whether one of two stages of a run writes what the other uses.
#[cfg(any(test, feature = "cuda"))]
fn conflicts(first: &Stage, second: &Stage) -> bool {
    let reports = first.branch.and_then(|branch| branch.reports);
    let ordered = first.uses.iter().filter(|claim| Some(claim.span.buffer) != reports);
    ordered.flat_map(|a| second.uses.iter().map(move |b| (a, b))).any(|(a, b)| {
        let (x, y) = (a.span, b.span);
        let overlaps = x.start < y.start + y.bytes && y.start < x.start + x.bytes;
        (a.writes || b.writes) && x.buffer == y.buffer && overlaps
    })
}

#[cfg(test)]
impl super::Plan {
    /// The names of the stages that the last one of this name waits for directly.
    pub(crate) fn awaited_by(&self, name: &str) -> Vec<&'static str> {
        let find = |stages: &Vec<Stage>| {
            let at = stages.iter().rposition(|stage| stage.cost.name == name)?;
            Some(predecessors(stages)[at].iter().map(|&it| stages[it].cost.name).collect())
        };
        self.parts.programs.iter().rev().find_map(find).expect("there is such a stage")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Target;
    use crate::pipeline::placement::lifetimes;
    use crate::pipeline::{Buf, Planner};

    #[test]
    fn a_stage_waits_only_for_those_whose_bytes_it_shares() {
        let mut planner = Planner::new(&Target::cpu(1));
        let [x, y, z, reports] = [(); 4].map(|()| planner.scratch_buf::<u32>("words", 8));
        let add = |planner: &mut Planner, from: Buf<u32>, to: Buf<u32>| {
            planner.stage(Stage::new("copy").reads(from).writes(to).writes(reports).cpu(|_| ()));
        };
        add(&mut planner, z, x);
        planner.side_by_side(Some(reports), |planner| {
            let (low, high) = (y.slice(0..4), y.slice(4..8));
            for (from, to) in [(x, z), (x, low), (x, high), (low, z), (z, x), (high, high)] {
                add(planner, from, to);
            }
        });
        add(&mut planner, x, z);
        let stages = &planner.programs[0];
        let expected: [&[usize]; 8] = [&[], &[0], &[1], &[1], &[2], &[4, 3], &[3], &[6, 5]];
        assert_eq!(predecessors(stages), expected);
        assert_eq!(lifetimes(4, stages)[1], Some(1..7));
    }
}
