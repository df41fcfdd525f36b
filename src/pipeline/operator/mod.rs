//! Functions from tensors to tensors: how they are wired into a pipeline, and run alone.

mod bound;
mod operand;
mod tiled;

pub use self::bound::Bound;
pub use self::operand::Operand;
pub use self::tiled::{Input, Output, Tile, Tiled};
use super::{AnyTensor, Plan, Planner, Tensors};
use crate::error::{Result, ensure};
use crate::memory::Budget;
use crate::{Device, Target};

/// What kernels' vector loads need.
const OPERAND_ALIGNMENT: usize = 16;

/// A function from tensors to tensors, with its sizes. [`Planner::add`] puts one in a pipeline.
///
/// Your own needs only [`operands`](Self::operands) and [`build`](Self::build):
///
/// ```
/// use arenaphy::pipeline::{Operand, Operator, Planner, Stage, Tensor};
/// use arenaphy::{Complex32, Device, Result};
///
/// struct Power(usize);
///
/// impl Operator for Power {
///     type Inputs = Tensor<Complex32>;
///     type Outputs = Tensor<f32>;
///
///     fn operands(&self) -> Result<Vec<Operand>> {
///         Ok(vec![Operand::complex("x", &[self.0]), Operand::real("power", &[self.0]).output()])
///     }
///
///     fn build(&self, planner: &mut Planner, x: Self::Inputs, power: Tensor<f32>) -> Result<()> {
///         planner.add_stage(Stage::new("power").reads(x).writes(power).cpu(move |scope| {
///             for (power, x) in scope.write(power).iter_mut().zip(scope.read(x)) {
///                 *power = x.norm_sqr();
///             }
///         }))
///     }
/// }
///
/// // Any operator also runs alone, with its operands found by name.
/// let (mut bound, mut power) = (Power(1).bind(&Device::cpu())?, [0.0_f32]);
/// bound.write("x", &[Complex32::new(3.0, 4.0)])?;
/// bound.run()?;
/// bound.read("power", &mut power)?;
/// assert_eq!(power, [25.0]);
/// # Ok::<(), arenaphy::Error>(())
/// ```
pub trait Operator: Sized {
    /// A tensor for each input, in the order of [`operands`](Self::operands).
    type Inputs: Tensors;
    /// A tensor for each output.
    type Outputs: Tensors;

    /// Its inputs, and then its outputs. An error if its sizes are impossible.
    fn operands(&self) -> Result<Vec<Operand>>;

    /// Adds its stages, and any scratch, tables and state that they need. The tensors have been
    /// checked, and have the shapes of its operands.
    fn build(
        &self,
        planner: &mut Planner,
        inputs: Self::Inputs,
        outputs: Self::Outputs,
    ) -> Result<()>;

    /// What errors call it: its type's name, unless it gives another.
    fn name(&self) -> &'static str {
        let path = std::any::type_name::<Self>().split('<').next().unwrap_or_default();
        path.rsplit("::").next().unwrap_or(path)
    }

    /// What it will need alone on `target`, with all its operands in the arena.
    fn plan(&self, target: &Target) -> Result<Plan> {
        Ok(bound::plan_alone(self, target, Planner::persistent_of)?.0)
    }

    /// Reserves all that it will ever need to run alone.
    fn bind(&self, device: &Device) -> Result<Bound> {
        Bound::new(self, &device.target(), device, Planner::persistent_of)
    }

    /// Reserves only its scratch. Its operands are the caller's, on the same device, and are given
    /// in their order to [`Pipeline::submit_external`](super::Pipeline::submit_external).
    fn bind_external(&self, device: &Device) -> Result<Bound> {
        Bound::new(self, &device.target(), device, Planner::external_of)
    }

    /// The plan of the largest tile that fits the target's budget, or else of the smallest.
    fn plan_tiled(&self, target: &Target) -> Result<Plan>
    where
        Self: Tile,
    {
        self.tile(&tiled::largest_tile(self, target)?)?.plan(target)
    }

    /// Reserves one tile, through which operands of any size stream. `budget` covers the whole
    /// process, apart from the caller's arrays.
    fn bind_tiled(&self, device: &Device, budget: Budget) -> Result<Tiled>
    where
        Self: Tile,
    {
        Tiled::new(self, &device.target_beside_bound().with_budget(budget), device)
    }
}

impl Planner {
    /// Adds an operator, and gives its outputs.
    ///
    /// Each input must have its operand's type, and its shape once neighbouring axes are joined:
    /// `[14, 3276, 4]` feeds `[45864, 4]`. A view that the operator cannot follow is copied first,
    /// which the plan shows.
    pub fn add<O: Operator>(&mut self, operator: O, inputs: O::Inputs) -> Result<O::Outputs> {
        let mut list = Vec::new();
        inputs.list(&mut list);
        O::Outputs::take(&mut self.add_any(&operator, &list)?.into_iter())
    }

    /// As [`add`](Self::add), for tensors whose types are known only when the program runs.
    pub fn add_any(
        &mut self,
        operator: &impl Operator,
        inputs: &[AnyTensor],
    ) -> Result<Vec<AnyTensor>> {
        let operands = operator.operands()?;
        let (taken, made): (Vec<_>, Vec<_>) = operands.iter().partition(|it| !it.is_output);
        ensure!(
            inputs.len() == taken.len(),
            "{} takes {:?}, but got {} tensors",
            operator.name(),
            Vec::from_iter(taken.iter().map(|operand| operand.name)),
            inputs.len()
        );
        let inputs =
            inputs.iter().zip(taken).map(|(&it, operand)| self.wire(it, operand, operator.name()));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = made.iter().map(|it| self.scratch_of(it.name, it.dtype, &it.shape));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        build(operator, self, &inputs, &outputs)?;
        Ok(outputs)
    }

    /// `tensor` as the operand needs it.
    fn wire(&mut self, tensor: AnyTensor, operand: &Operand, operator: &str) -> Result<AnyTensor> {
        let Operand { name, shape, dtype, .. } = operand;
        ensure!(
            operand.fits(&tensor),
            "cannot wire {tensor} to `{name}` of {operator}, which takes {dtype} {shape:?}"
        );
        self.check_readable(operator, &tensor)?;
        let is_plain =
            tensor.is_contiguous() && tensor.span().start.is_multiple_of(OPERAND_ALIGNMENT);
        match tensor.reshape(shape) {
            Ok(view) if is_plain || operand.takes_strides => Ok(view),
            _ => self
                .copied(tensor, format!("to lay it out for `{name}` of {operator}"))?
                .reshape(shape),
        }
    }
}

fn build<O: Operator>(
    operator: &O,
    planner: &mut Planner,
    inputs: &[AnyTensor],
    outputs: &[AnyTensor],
) -> Result<()> {
    let inputs = O::Inputs::take(&mut inputs.iter().copied())?;
    operator.build(planner, inputs, O::Outputs::take(&mut outputs.iter().copied())?)
}
