//! What an operator takes and gives.

use crate::error::{Result, ensure, invalid};
use crate::pipeline::{AnyTensor, DType};

/// The name, type and shape of one of an operator's tensors.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand {
    /// What errors, [`Bound::write`](super::Bound::write) and [`Bound::read`](super::Bound::read)
    /// call it.
    pub name: &'static str,
    /// Its dimensions, slowest first.
    pub shape: Vec<usize>,
    /// The type of its values.
    pub dtype: DType,
    /// Whether the operator writes it.
    pub is_output: bool,
    pub(super) takes_strides: bool,
    pub(super) item_axes: usize,
}

impl Operand {
    /// An input, which the operator gets row by row and aligned to 16 bytes.
    pub fn new(name: &'static str, dtype: DType, shape: &[usize]) -> Self {
        let shape = shape.to_vec();
        Self { name, shape, dtype, is_output: false, takes_strides: false, item_axes: 1 }
    }

    /// An input of [`Complex32`](crate::Complex32).
    pub fn complex(name: &'static str, shape: &[usize]) -> Self {
        Self::new(name, DType::Cf32, shape)
    }

    /// An input of `f32`.
    pub fn real(name: &'static str, shape: &[usize]) -> Self {
        Self::new(name, DType::F32, shape)
    }

    /// Makes it an output, all of which the operator must write.
    #[must_use]
    pub fn output(self) -> Self {
        Self { is_output: true, ..self }
    }

    /// Lets an input be any view, so that the planner need not copy it. The operator must then
    /// follow its [`strides`](AnyTensor::strides).
    #[must_use]
    pub fn strided(self) -> Self {
        Self { takes_strides: true, ..self }
    }

    /// How many of its first dimensions count the items among which a [`Tile`](super::Tile) is cut;
    /// one unless set. An input of size 1 there is broadcast, and an output of size 1 is a mean.
    #[must_use]
    pub fn item_axes(self, item_axes: usize) -> Self {
        Self { item_axes, ..self }
    }

    /// The number of its values.
    pub fn values(&self) -> usize {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// The size of its values together.
    pub fn bytes(&self) -> usize {
        self.values().saturating_mul(self.dtype.bytes())
    }

    /// Whether `tensor` has its type, and its shape once neighbouring axes are joined.
    pub(super) fn fits(&self, tensor: &AnyTensor) -> bool {
        let mut given = tensor.shape().iter();
        let joins = |&wanted: &usize| {
            let mut len = 1;
            while len < wanted {
                let Some(next) = given.next() else { return false };
                len *= next;
            }
            len == wanted
        };
        tensor.dtype() == self.dtype
            && tensor.values() == self.values()
            && self.shape.iter().all(joins)
    }

    /// Refuses an array that is not of this operand's type and size.
    pub(super) fn check(&self, dtype: DType, bytes: usize) -> Result<()> {
        let Self { name, shape, .. } = self;
        ensure!(dtype == self.dtype, "`{name}` holds {}, not {dtype}", self.dtype);
        let values = bytes / dtype.bytes();
        ensure!(
            values == self.values(),
            "`{name}` has the shape {shape:?}, but got {values} values"
        );
        Ok(())
    }
}

/// The place of the operand called `name`.
pub(super) fn find(operands: &[Operand], name: &str) -> Result<usize> {
    operands.iter().position(|operand| operand.name == name).ok_or_else(|| {
        let names: Vec<&str> = operands.iter().map(|operand| operand.name).collect();
        invalid!("there is no operand `{name}`; there are: {}", names.join(", "))
    })
}
