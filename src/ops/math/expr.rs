//! Expressions as users write them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Neg, Sub};

use num_complex::Complex32;

use super::node::{self, Function, Reduction, Tree};
use super::{Dynamic, Number};
use crate::pipeline::{AnyTensor, DType, Tensor, Value};

/// Arithmetic that has been written down, for [`Planner::eval`](crate::pipeline::Planner::eval).
///
/// A mistake, such as shapes that do not broadcast, is kept in it, and `eval` reports it. A part
/// that is used twice, by reference or as a clone, is computed once.
#[must_use]
pub struct Expr<T> {
    pub(super) tree: Tree,
    number: PhantomData<fn() -> T>,
}

impl<T> Expr<T> {
    fn new(tree: Tree) -> Self {
        Self { tree, number: PhantomData }
    }

    /// The same expression, with its type as data.
    pub fn dynamic(&self) -> Expr<Dynamic> {
        Expr::new(self.tree.clone())
    }

    /// For a reduction: keeps its axes with a length of 1, so that it broadcasts against its input.
    pub fn keep_axes(&self) -> Self {
        Self::new(node::keep_axes(&self.tree))
    }
}

impl<T> Clone for Expr<T> {
    fn clone(&self) -> Self {
        Self::new(self.tree.clone())
    }
}

impl<T> fmt::Debug for Expr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tree {
            Ok(node) => write!(f, "{node}"),
            Err(why) => write!(f, "a mistake: {why}"),
        }
    }
}

/// An operand: a tensor, an expression, an `f32` or a [`Complex32`].
pub trait IntoExpr {
    /// The type of its values.
    type Number: Number;

    /// It, as an expression.
    fn to_expr(&self) -> Expr<Self::Number>;
}

macro_rules! operands {
    ($([$($generics:tt)*] $type:ty => $number:ty, $it:ident => $tree:expr;)*) => {$(
        impl<$($generics)*> IntoExpr for $type {
            type Number = $number;

            fn to_expr(&self) -> Expr<$number> {
                let $it = self;
                Expr::new($tree)
            }
        }
    )*};
}

operands! {
    [T: Number] Expr<T> => T, it => it.tree.clone();
    [T: Number] &Expr<T> => T, it => it.tree.clone();
    [T: Number] Tensor<T> => T, it => node::tensor(**it);
    [] AnyTensor => Dynamic, it => node::tensor(*it);
    [] f32 => f32, it => node::number((*it).into(), DType::F32);
    [] Complex32 => Complex32, it => node::number(*it, DType::Cf32);
}

type Float<A> = <<A as IntoExpr>::Number as Number>::Float;
type Real<A> = <<A as IntoExpr>::Number as Number>::Real;
type Complex<A> = <<A as IntoExpr>::Number as Number>::Complex;
type Index<A> = <<A as IntoExpr>::Number as Number>::Index;
type Joint<A, B> = <<A as IntoExpr>::Number as Number>::With<<B as IntoExpr>::Number>;

fn tree(operand: &(impl IntoExpr + ?Sized)) -> Tree {
    operand.to_expr().tree
}

/// Complex numbers from their real and imaginary parts.
pub fn complex<A: IntoExpr>(re: A, im: impl IntoExpr) -> Expr<Complex<A>> {
    Expr::new(node::call(Function::Complex, &[tree(&re), tree(&im)]))
}

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident: $function:ident -> $result:ident;)*) => {$(
        $(#[$doc])*
        fn $name(&self) -> Expr<$result<Self>> {
            Expr::new(node::call(Function::$function, &[tree(self)]))
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident: $function:ident -> $result:ident;)*) => {$(
        $(#[$doc])*
        fn $name(&self, other: impl IntoExpr) -> Expr<$result<Self>> {
            Expr::new(node::call(Function::$function, &[tree(self), tree(&other)]))
        }
    )*};
}

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident: $reduction:ident -> $result:ident;)*) => {$(
        $(#[$doc])*
        fn $name(&self, axes: &[usize]) -> Expr<$result<Self>> {
            Expr::new(node::reduce(Reduction::$reduction, &tree(self), axes))
        }
    )*};
}

/// The functions of tensors and expressions. Import it to call them.
pub trait Math: IntoExpr {
    unary! {
        /// The complex conjugate.
        conj: Conj -> Float;
        /// The real part.
        re: Re -> Real;
        /// The imaginary part.
        im: Im -> Real;
        /// The magnitude.
        abs: Abs -> Real;
        /// The square of the magnitude: the power.
        norm_sqr: NormSqr -> Real;
        /// The phase, from −π to π.
        arg: Arg -> Real;
        /// e to this power.
        exp: Exp -> Float;
        /// The natural logarithm.
        ln: Ln -> Float;
        /// The logarithm to base 10.
        log10: Log10 -> Float;
        /// The square root. That of a negative real number is NaN.
        sqrt: Sqrt -> Float;
        /// The sine of a real angle in radians.
        sin: Sin -> Real;
        /// The cosine of a real angle in radians.
        cos: Cos -> Real;
        /// `exp(jθ)`, for a real angle in radians.
        phasor: Phasor -> Complex;
        /// The nearest whole number, with ties to even.
        round: Round -> Float;
    }

    binary! {
        /// To a real power.
        powf: Power -> Float;
        /// The lesser of each pair of real values, or NaN if either is.
        minimum: Minimum -> Real;
        /// The greater of each pair of real values, or NaN if either is.
        maximum: Maximum -> Real;
        /// 1 where it is less than `other`, and 0 elsewhere.
        less: Less -> Real;
        /// 1 where it is at most `other`, and 0 elsewhere.
        less_equal: LessEqual -> Real;
        /// 1 where it is greater than `other`, and 0 elsewhere.
        greater: Greater -> Real;
        /// 1 where it is at least `other`, and 0 elsewhere.
        greater_equal: GreaterEqual -> Real;
        /// 1 where it equals `other`, and 0 elsewhere.
        equal: Equal -> Real;
        /// 1 where it differs from `other`, and 0 elsewhere.
        not_equal: NotEqual -> Real;
    }

    reductions! {
        /// The sum over `axes`, which the result does not have.
        sum: Sum -> Float;
        /// The mean over `axes`.
        mean: Mean -> Float;
        /// The least real value over `axes`, or NaN if there is one.
        min: Min -> Real;
        /// The greatest real value over `axes`, or NaN if there is one.
        max: Max -> Real;
        /// The place of the first [`min`](Self::min), counted row by row over `axes`.
        argmin: ArgMin -> Index;
        /// The place of the first [`max`](Self::max), counted row by row over `axes`.
        argmax: ArgMax -> Index;
    }

    /// Real values, held between `least` and `most`.
    fn clamp(&self, least: impl IntoExpr, most: impl IntoExpr) -> Expr<Real<Self>> {
        let raised = node::call(Function::Maximum, &[tree(self), tree(&least)]);
        Expr::new(node::call(Function::Minimum, &[raised, tree(&most)]))
    }

    /// `yes` where this is not 0, as where a comparison holds, and `no` elsewhere.
    fn select<A: IntoExpr, B: IntoExpr>(&self, yes: A, no: B) -> Expr<Joint<A, B>> {
        Expr::new(node::call(Function::Select, &[tree(self), tree(&yes), tree(&no)]))
    }

    /// As another type. An integer is the nearest in its range, with ties to even, and 0 for NaN.
    fn cast<T: Number + Value>(&self) -> Expr<T> {
        Expr::new(node::cast(&tree(self), T::DTYPE))
    }

    /// As [`cast`](Self::cast), with the type as data.
    fn cast_to(&self, dtype: DType) -> Expr<Dynamic> {
        Expr::new(node::cast(&tree(self), dtype))
    }
}

macro_rules! operators {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<$($generics)*> Math for $type {}

        impl<$($generics)*> Neg for $type {
            type Output = Expr<Float<Self>>;

            fn neg(self) -> Self::Output {
                Expr::new(node::call(Function::Neg, &[tree(&self)]))
            }
        }

        operators!(@each [$($generics)*] $type, Add add);
        operators!(@each [$($generics)*] $type, Sub sub);
        operators!(@each [$($generics)*] $type, Mul mul);
        operators!(@each [$($generics)*] $type, Div div);
    )*};
    (@each [$($generics:tt)*] $type:ty, $trait:ident $method:ident) => {
        operators!(@one [$($generics)* Other: IntoExpr] $type, Other, $trait $method);
        operators!(@one [$($generics)*] f32, $type, $trait $method);
        operators!(@one [$($generics)*] Complex32, $type, $trait $method);
    };
    (@one [$($generics:tt)*] $left:ty, $right:ty, $trait:ident $method:ident) => {
        impl<$($generics)*> $trait<$right> for $left {
            type Output = Expr<Joint<$left, $right>>;

            fn $method(self, other: $right) -> Self::Output {
                Expr::new(node::call(Function::$trait, &[tree(&self), tree(&other)]))
            }
        }
    };
}

operators! {
    [T: Number,] Expr<T>;
    ['a, T: Number,] &'a Expr<T>;
    [T: Number,] Tensor<T>;
    [] AnyTensor;
}
