//! The types that arithmetic takes, and the types of its results.

use num_complex::{Complex, Complex32};

use crate::pipeline::{AnyTensor, Tensor, Tensors};

/// The type of an [`Expr`](super::Expr)'s values. Arithmetic on any of them gives `f32` or
/// [`Complex32`].
pub trait Number {
    /// What arithmetic turns it into.
    type Float: Number;
    /// The type of its real part.
    type Real: Number;
    /// The type of a complex result.
    type Complex: Number;
    /// The type of a place along an axis.
    type Index: Number;
    /// The type of its sum with another number.
    type With<Other: Number>: Number;
    /// What [`Planner::eval`](crate::pipeline::Planner::eval) gives.
    type Tensor: Tensors;
}

/// A type that is known only when the program runs, as that of an [`AnyTensor`] is.
#[derive(Clone, Copy, Debug)]
pub enum Dynamic {}

impl Number for Dynamic {
    type Float = Self;
    type Real = Self;
    type Complex = Self;
    type Index = Self;
    type With<Other: Number> = Self;
    type Tensor = AnyTensor;
}

macro_rules! numbers {
    ($float:ty, $promoted:ident: $($type:ty),*) => {$(
        impl Number for $type {
            type Float = $float;
            type Real = f32;
            type Complex = Complex32;
            type Index = u32;
            type With<Other: Number> = Other::$promoted;
            type Tensor = Tensor<Self>;
        }
    )*};
}

numbers!(f32, Float: u8, u16, u32, u64, i8, i16, i32, i64, f32, f64);
numbers!(Complex32, Complex: Complex<u8>, Complex<i8>, Complex<i16>, Complex32);
