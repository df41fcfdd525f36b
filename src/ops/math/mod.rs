//! Element-wise arithmetic and reductions over real and complex tensors.
//!
//! Operators and the methods of [`Math`] build an [`Expr`], which computes nothing.
//! [`Planner::eval`] adds it to a pipeline as one pass over memory.
//!
//! ```
//! use arenaphy::ops::math::Math;
//! use arenaphy::pipeline::Planner;
//! use arenaphy::{Complex32, Device};
//!
//! let device = Device::cpu();
//! let mut planner = Planner::new(&device.target());
//! let samples = planner.input::<Complex32>("samples", &[2, 1000])?;
//! let gains = planner.constant::<f32>("gains", &[2, 1], |it| it.copy_from_slice(&[1.0, 10.0]))?;
//! let level = planner.eval("level", (samples * gains).norm_sqr().mean(&[1]).log10() * 10.0)?;
//! let level = planner.output(level)?;
//!
//! let mut pipeline = planner.finish()?.bind(&device)?;
//! pipeline.input(samples)?.fill(Complex32::I);
//! pipeline.run()?;
//! assert!((pipeline.output(level)?[1] - 20.0).abs() < 1e-4);
//! # Ok::<(), arenaphy::Error>(())
//! ```
//!
//! Shapes broadcast as in NumPy, and any view is read where it lies. All arithmetic is in `f32`.
//! `docs/arithmetic.md` says what fuses, and how exact the functions are.

pub(super) mod cpu;
pub(super) mod cuda;
mod expr;
pub(super) mod formula;
mod functions;
mod limits;
mod lower;
pub(super) mod map;
mod node;
mod number;
mod reduce;
#[cfg(test)]
mod tests;
pub(super) mod traffic;

pub use self::expr::{Expr, IntoExpr, Math, complex};
pub use self::limits::{DEPTH_MAX, TENSORS_MAX, TERMS_MAX};
pub use self::number::{Dynamic, Number};
use crate::error::{Result, invalid};
use crate::pipeline::{Planner, Tensors};

impl Planner {
    /// Computes an expression into a new tensor called `name`. The [module](crate::ops::math) has an
    /// example.
    ///
    /// The result takes the place of an input that is needed no more. If only the next arithmetic
    /// or FFT reads it, the two fuse and it is never stored.
    pub fn eval<E: IntoExpr>(
        &mut self,
        name: &'static str,
        expression: E,
    ) -> Result<<E::Number as Number>::Tensor> {
        let root = expression.to_expr().tree;
        let root = root.map_err(|why| invalid!("cannot compute `{name}`: {why}"))?;
        let result = lower::evaluate(self, name, &root)?;
        Tensors::take(&mut std::iter::once(result))
    }
}
