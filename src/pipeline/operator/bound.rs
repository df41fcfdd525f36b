//! One operator as a pipeline of its own, with its tensors found by name.

use super::operand::find;
use super::{Operand, Operator};
use crate::error::{Result, ensure};
use crate::memory::Ledger;
use crate::pipeline::{AnyTensor, DType, Pipeline, Plan, Planner, Value};
use crate::{Device, Target};

/// Plans a tensor that outlasts a run: [`Planner::persistent_of`] or [`Planner::external_of`].
pub(super) type Storage = fn(&mut Planner, &'static str, DType, &[usize]) -> Result<AnyTensor>;

/// Plans `job` alone, with each operand in `storage`.
pub(super) fn plan_alone(
    job: &impl Operator,
    target: &Target,
    storage: Storage,
) -> Result<(Plan, Vec<AnyTensor>)> {
    let (operands, mut planner) = (job.operands()?, Planner::new(target));
    let tensors = operands.iter().map(|it| storage(&mut planner, it.name, it.dtype, &it.shape));
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    let inputs = operands.iter().filter(|operand| !operand.is_output).count();
    super::build(job, &mut planner, &tensors[..inputs], &tensors[inputs..])?;
    Ok((planner.finish()?, tensors))
}

/// An [`Operator`] with its memory. Operands start as zeros, and stay on the device between runs.
#[derive(Debug)]
pub struct Bound {
    pub(super) pipeline: Pipeline,
    operands: Vec<Operand>,
    pub(super) tensors: Vec<AnyTensor>,
}

impl Bound {
    pub(super) fn new(
        job: &impl Operator,
        target: &Target,
        device: &Device,
        storage: Storage,
    ) -> Result<Self> {
        let (plan, tensors) = plan_alone(job, target, storage)?;
        Ok(Self { pipeline: plan.bind(device)?, operands: job.operands()?, tensors })
    }

    /// Its inputs, and then its outputs.
    pub fn operands(&self) -> &[Operand] {
        &self.operands
    }

    /// The tensor of an operand, for use with the [`pipeline`](Self::pipeline).
    pub fn tensor(&self, name: &str) -> Result<AnyTensor> {
        Ok(self.tensors[find(&self.operands, name)?])
    }

    /// The pipeline that it is, to reach parts of operands or to give external ones.
    pub fn pipeline(&mut self) -> &mut Pipeline {
        &mut self.pipeline
    }

    /// Sets the whole of an input.
    pub fn write<T: Value>(&mut self, name: &str, values: &[T]) -> Result<()> {
        let at = find(&self.operands, name)?;
        ensure!(!self.operands[at].is_output, "`{name}` is an output: it can only be read");
        self.operands[at].check(T::DTYPE, size_of_val(values))?;
        self.pipeline.write(self.tensors[at], bytemuck::cast_slice(values))
    }

    /// Starts the operator. A GPU returns at once.
    pub fn run(&mut self) -> Result<()> {
        self.pipeline.submit()
    }

    /// Waits for the runs that were started.
    pub fn wait(&mut self) -> Result<()> {
        self.pipeline.wait().map(drop)
    }

    /// Waits, and gets the whole of an operand.
    pub fn read<T: Value>(&mut self, name: &str, values: &mut [T]) -> Result<()> {
        let at = find(&self.operands, name)?;
        self.operands[at].check(T::DTYPE, size_of_val(values))?;
        self.pipeline.read(self.tensors[at], bytemuck::cast_slice_mut(values))
    }

    /// The arena's accounts.
    pub fn ledger(&self) -> &Ledger {
        self.pipeline.ledger()
    }
}

impl From<Bound> for Pipeline {
    fn from(bound: Bound) -> Self {
        bound.pipeline
    }
}

#[cfg(test)]
impl Bound {
    /// Writes an input, for chaining.
    pub(crate) fn with<T: Value>(mut self, name: &str, values: &[T]) -> Self {
        self.write(name, values).unwrap();
        self
    }

    pub(crate) fn ran(mut self) -> Self {
        self.run().unwrap();
        self
    }

    pub(crate) fn get<T: Value>(&mut self, name: &str) -> Vec<T> {
        let len = self.operands[find(&self.operands, name).unwrap()].values();
        let mut values = vec![T::zeroed(); len];
        self.read(name, &mut values).unwrap();
        values
    }
}
