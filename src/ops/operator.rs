//! What the operators from arrays to arrays have in common: one way to plan, bind and run them.

use bytemuck::Pod;
use num_complex::Complex32;

use super::Lent;
use super::tiled::{self, Tiled};
use crate::error::{Result, ensure, invalid};
use crate::memory::{Budget, Ledger};
use crate::pipeline::{Buf, Pipeline, Planner, Program};
use crate::{Device, Plan, Target};

/// The type of an operand's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Element {
    /// `f32`.
    Real,
    /// [`Complex32`].
    Complex,
}

impl Element {
    /// The size of one value.
    pub const fn bytes(self) -> usize {
        match self {
            Self::Real => 4,
            Self::Complex => 8,
        }
    }

    const fn name(self) -> &'static str {
        match self {
            Self::Real => "f32",
            Self::Complex => "Complex32",
        }
    }
}

pub(crate) trait Typed: Pod {
    const ELEMENT: Element;
}

impl Typed for f32 {
    const ELEMENT: Element = Element::Real;
}

impl Typed for Complex32 {
    const ELEMENT: Element = Element::Complex;
}

/// `f32` or [`Complex32`].
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait Value: Typed {}

impl Value for f32 {}
impl Value for Complex32 {}

/// One of an operator's arrays. It is stored row by row.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand {
    /// What [`Bound::write`] and [`Bound::read`] call it.
    pub name: &'static str,
    /// Its dimensions, slowest first.
    pub shape: Vec<usize>,
    /// The type of its values.
    pub element: Element,
    /// Whether the operator writes it.
    pub is_output: bool,
    /// How many of its first dimensions count the operator's items, among which tiles are cut.
    /// An input of size 1 there is broadcast, and an output of size 1 there is a mean.
    pub(crate) item_axes: usize,
}

impl Operand {
    /// An input whose first dimension counts items.
    pub(crate) fn complex(name: &'static str, shape: &[usize]) -> Self {
        let element = Element::Complex;
        Self { name, shape: shape.to_vec(), element, is_output: false, item_axes: 1 }
    }

    pub(crate) fn real(name: &'static str, shape: &[usize]) -> Self {
        Self { element: Element::Real, ..Self::complex(name, shape) }
    }

    pub(crate) fn output(self) -> Self {
        Self { is_output: true, ..self }
    }

    pub(crate) fn item_axes(self, item_axes: usize) -> Self {
        Self { item_axes, ..self }
    }

    /// The number of its values.
    pub fn values(&self) -> usize {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.values().saturating_mul(self.element.bytes())
    }

    /// Refuses an array that is not of this operand's type and size.
    pub(super) fn check(&self, element: Element, bytes: usize) -> Result<()> {
        let Self { name, shape, .. } = self;
        let (given, wanted) = (element.name(), self.element.name());
        ensure!(element == self.element, "`{name}` holds {wanted}, not {given}");
        let values = bytes / element.bytes();
        ensure!(
            values == self.values(),
            "`{name}` has the shape {shape:?}, but got {values} values"
        );
        Ok(())
    }
}

pub(crate) trait Describe: Sized {
    /// Checks the sizes, and lists the inputs and then the outputs.
    fn describe(&self) -> Result<Vec<Operand>>;

    /// Adds its stages. There is a buffer for each operand, aligned to 16 bytes.
    fn stages(&self, planner: &mut Planner, buffers: &[Buf<u8>]);

    /// The same operator for this many items along each item axis.
    fn tile(&self, items: &[usize]) -> Result<Self>;
}

/// A function from arrays to arrays, with its sizes.
///
/// ```
/// use arenaphy::ops::Operator;
/// use arenaphy::ops::matmul::Matmul;
/// use arenaphy::{Complex32, Device};
///
/// let job = Matmul::new(&[1, 2], &[2, 1])?;
/// let names = Vec::from_iter(job.operands()?.iter().map(|operand| operand.name));
/// assert_eq!(names, ["left", "right", "product"]);
///
/// let (mut bound, mut product) = (job.bind(&Device::cpu())?, [Complex32::ZERO]);
/// bound.write("left", &[Complex32::I; 2])?;
/// bound.write("right", &[Complex32::I; 2])?;
/// bound.run()?;
/// bound.read("product", &mut product)?;
/// assert_eq!(product[0].re, -2.0);
/// # Ok::<(), arenaphy::Error>(())
/// ```
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait Operator: Describe {
    /// Its inputs, and then its outputs. An error if its sizes are impossible.
    fn operands(&self) -> Result<Vec<Operand>> {
        self.describe()
    }

    /// What it will need on `target`, with all its operands in the arena.
    fn plan(&self, target: &Target) -> Result<Plan> {
        Ok(lay_out(self, target)?.0)
    }

    /// Reserves all that it will ever need.
    fn bind(&self, device: &Device) -> Result<Bound> {
        Bound::new(self, &device.target(), device)
    }

    /// Reserves only its scratch, to work on operands that the caller holds on the device.
    fn bind_lent(&self, device: &Device) -> Result<Lent> {
        let stages = |planner: &mut Planner, buffers: &[Buf<u8>]| {
            self.stages(planner, buffers);
            Ok(())
        };
        Ok(Lent::new(self.describe()?, device, stages)?.0)
    }

    /// The plan of the largest tile that fits the target's budget, or else of the smallest.
    fn plan_tiled(&self, target: &Target) -> Result<Plan> {
        self.tile(&tiled::largest_tile(self, target)?)?.plan(target)
    }

    /// Reserves one tile, through which operands of any size stream. `budget` covers the whole
    /// process, apart from the caller's arrays.
    fn bind_tiled(&self, device: &Device, budget: Budget) -> Result<Tiled> {
        Tiled::new(self, &device.target_beside_bound().with_budget(budget), device)
    }
}

fn lay_out(job: &impl Describe, target: &Target) -> Result<(Plan, Vec<Operand>, Vec<Buf<u8>>)> {
    let operands = job.describe()?;
    let mut planner = Planner::new(target, 1);
    let buffers = Vec::from_iter(operands.iter().map(|it| planner.kept(it.name, it.bytes())));
    job.stages(&mut planner, &buffers);
    Ok((planner.finish()?, operands, buffers))
}

/// The place of the operand called `name`.
pub(super) fn find(operands: &[Operand], name: &str) -> Result<usize> {
    operands.iter().position(|operand| operand.name == name).ok_or_else(|| {
        let names: Vec<&str> = operands.iter().map(|operand| operand.name).collect();
        invalid!("there is no operand `{name}`; there are: {}", names.join(", "))
    })
}

/// An [`Operator`] with its memory. Operands start as zeros, and stay on the device between runs.
pub struct Bound {
    pub(crate) pipeline: Pipeline,
    pub(crate) operands: Vec<Operand>,
    pub(crate) buffers: Vec<Buf<u8>>,
}

impl Bound {
    pub(super) fn new(job: &impl Describe, target: &Target, device: &Device) -> Result<Self> {
        let (plan, operands, buffers) = lay_out(job, target)?;
        Ok(Self { pipeline: plan.bind(device)?, operands, buffers })
    }

    /// Sets the whole of an input.
    pub fn write<T: Value>(&mut self, name: &str, values: &[T]) -> Result<()> {
        let at = find(&self.operands, name)?;
        ensure!(!self.operands[at].is_output, "`{name}` is an output: it can only be read");
        self.operands[at].check(T::ELEMENT, size_of_val(values))?;
        self.pipeline.upload(0, self.buffers[at], bytemuck::cast_slice(values))
    }

    /// Starts the operator. A GPU returns at once.
    pub fn run(&mut self) -> Result<()> {
        self.pipeline.submit(0, Program::FIRST)
    }

    /// Waits for the runs that were started.
    pub fn wait(&mut self) -> Result<()> {
        self.pipeline.wait(0)
    }

    /// Waits, and gets the whole of an operand.
    pub fn read<T: Value>(&mut self, name: &str, values: &mut [T]) -> Result<()> {
        let at = find(&self.operands, name)?;
        self.operands[at].check(T::ELEMENT, size_of_val(values))?;
        self.pipeline.download(0, self.buffers[at], bytemuck::cast_slice_mut(values))
    }

    /// The arena's books.
    pub fn ledger(&self) -> &Ledger {
        self.pipeline.ledger()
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
