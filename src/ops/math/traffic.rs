//! The memory that one pass reads and writes.

use super::formula::{Formula, lines_up, place_in, shares_buffer};
use crate::pipeline::{AnyTensor, Stage};

#[derive(Clone)]
pub(crate) struct Traffic {
    /// The storage of each view that is read.
    pub(super) inputs: Vec<AnyTensor>,
    /// Those of them in whose bytes the output may lie.
    replaceable: Vec<AnyTensor>,
    pub(super) output: AnyTensor,
    read_bytes: usize,
}

impl Traffic {
    /// For a pass that keeps its output apart from its inputs.
    pub(super) fn apart(formulas: &[&Formula], output: AnyTensor) -> Self {
        let (mut inputs, mut read_bytes) = (Vec::new(), 0);
        for load in formulas.iter().flat_map(|formula| &formula.loads) {
            if inputs.len() == place_in(&mut inputs, load.storage()) {
                read_bytes += load.bytes().min(load.span().bytes);
            }
        }
        Self { inputs, replaceable: Vec::new(), output, read_bytes }
    }

    /// For a pass that does all its reading at a position before it writes there.
    pub(crate) fn in_place(formulas: &[&Formula], output: AnyTensor) -> Self {
        let loads = || formulas.iter().flat_map(|formula| &formula.loads);
        let replaceable = loads().filter(|load| {
            let mut views = loads().filter(|other| shares_buffer(load, other));
            load.bytes() == output.bytes() && views.all(|view| lines_up(view, load))
        });
        let replaceable = replaceable.map(AnyTensor::storage).collect();
        Self { replaceable, ..Self::apart(formulas, output) }
    }

    pub(crate) fn may_replace(&self, tensor: &AnyTensor) -> bool {
        self.replaceable.contains(&tensor.storage())
    }

    pub(super) fn place_of(&self, load: &AnyTensor) -> usize {
        let storage = load.storage();
        self.inputs.iter().position(|input| *input == storage).expect("every load is listed")
    }

    /// A stage that has declared all this.
    pub(crate) fn stage(&self, name: &'static str, flops: usize) -> Stage {
        let stage = Stage::new(name).cost(flops, self.read_bytes + self.output.bytes());
        let stage = self.inputs.iter().fold(stage, |stage, &input| stage.reads(input));
        let inputs = self.replaceable.iter();
        inputs.fold(stage.writes(self.output), |stage, &it| stage.may_overwrite(it, self.output))
    }
}
