//! Handles to a planner's arrays, and views of them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Deref, RangeBounds};

use super::view::View;
use super::{Buf, DType, Value};
use crate::error::{Error, Result, ensure, invalid};
use crate::memory::arena::Span;

/// A [`Tensor`] whose type is known only when the program runs.
///
/// It is a handle: it holds no address and no values, and only its own planner and pipeline take it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AnyTensor {
    name: &'static str,
    dtype: DType,
    /// The whole of its buffer.
    pub(super) buffer: Span,
    pub(super) view: View,
}

/// An array in a [`Planner`](super::Planner)'s arena. Its views share its values, and copy nothing.
///
/// ```
/// use arenaphy::pipeline::Planner;
/// use arenaphy::{Complex32, Target};
///
/// let mut planner = Planner::new(&Target::cpu(1));
/// let grid = planner.input::<Complex32>("grid", &[8, 14, 3276])?;
/// let data = grid.slice(1, 1..)?.permute(&[1, 2, 0])?;
/// assert_eq!(data.shape(), [13, 3276, 8]);
/// assert!(!data.is_contiguous());
/// # Ok::<(), arenaphy::Error>(())
/// ```
pub struct Tensor<T> {
    any: AnyTensor,
    value: PhantomData<fn() -> T>,
}

impl AnyTensor {
    /// The values of `buffer`, row by row.
    pub(super) fn whole(name: &'static str, dtype: DType, buffer: Span, view: View) -> Self {
        Self { name, dtype, buffer, view }
    }

    /// What the plan and errors call it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The type of its values.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis, slowest first.
    pub fn shape(&self) -> &[usize] {
        self.view.shape()
    }

    /// The step along each axis, in values. It is 0 along one that is broadcast or of length 1.
    pub fn strides(&self) -> &[usize] {
        self.view.strides()
    }

    /// The number of its values.
    pub fn values(&self) -> usize {
        self.view.values()
    }

    /// The size of its values together.
    pub fn bytes(&self) -> usize {
        self.values() * self.dtype.bytes()
    }

    /// Whether it lies row by row, with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.view.is_contiguous()
    }

    /// The same tensor, or an error if it does not hold `T`.
    pub fn typed<T: Value>(&self) -> Result<Tensor<T>> {
        const { assert!(size_of::<T>() == T::DTYPE.bytes(), "a value's type has another size") };
        ensure!(self.dtype == T::DTYPE, "`{}` holds {}, not {}", self.name, self.dtype, T::DTYPE);
        Ok(Tensor { any: *self, value: PhantomData })
    }

    /// The same bytes as another type. A smaller type adds a last axis, such as one of I and Q, and
    /// a larger type takes that axis away.
    pub fn reinterpret(&self, dtype: DType) -> Result<Self> {
        let (own, other) = (self.dtype.bytes(), dtype.bytes());
        let view = match own.cmp(&other) {
            std::cmp::Ordering::Equal => Ok(self.view),
            std::cmp::Ordering::Greater => self.view.split_values(own / other),
            std::cmp::Ordering::Less => self.view.join_values(other / own),
        };
        Ok(Self { dtype, ..self.viewed(view, format_args!("as {dtype}"))? })
    }

    /// The bytes from its first value to its last.
    pub(crate) fn span(&self) -> Span {
        let size = self.dtype.bytes();
        let start = self.buffer.start + self.view.offset * size;
        Span { start, bytes: self.view.reach() * size, ..self.buffer }
    }

    /// The length and stride of the fewest axes that visit its values in the same order.
    pub(crate) fn runs(&self) -> Vec<(usize, usize)> {
        self.view.runs().to_vec()
    }

    /// The bytes of a contiguous tensor, as values of any type.
    pub(crate) fn flat_as<U>(&self) -> Buf<U> {
        assert!(self.is_contiguous(), "{self} is not contiguous");
        Buf::new(self.span())
    }

    fn viewed(&self, view: Result<View, &str>, wanted: fmt::Arguments<'_>) -> Result<Self> {
        let view = view.map_err(|why| invalid!("cannot view {self} {wanted}: {why}"))?;
        Ok(Self { view, ..*self })
    }

    /// A part of one axis, such as `1..` or `..3276`.
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.slice_by(axis, range, 1)
    }

    /// Every `step`th value of a part of one axis.
    pub fn slice_by(
        &self,
        axis: usize,
        range: impl RangeBounds<usize>,
        step: usize,
    ) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.shape().get(axis).copied().unwrap_or(0),
        };
        let view = self.view.slice(axis, start..end, step);
        self.viewed(view, format_args!("at {start}..{end} of axis {axis}"))
    }

    /// One place along an axis, without that axis.
    pub fn index(&self, axis: usize, index: usize) -> Result<Self> {
        self.viewed(self.view.index(axis, index), format_args!("at {index} of axis {axis}"))
    }

    /// Its axes in another order: axis `n` of the result is axis `order[n]`.
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        self.viewed(self.view.permute(order), format_args!("in the order {order:?}"))
    }

    /// Repeated along new first axes, and along axes of length 1, as NumPy does.
    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        self.viewed(self.view.broadcast(shape), format_args!("broadcast to {shape:?}"))
    }

    /// One axis as two: whole windows that start `hop` apart, and the `len` values of each.
    pub fn windows(&self, axis: usize, len: usize, hop: usize) -> Result<Self> {
        let view = self.view.windows(axis, len, hop);
        self.viewed(view, format_args!("as windows of {len} along axis {axis}"))
    }

    /// The same values in the same order, in another shape. It is an error where that needs a copy,
    /// as joining permuted axes does: [`Planner::contiguous`](super::Planner::contiguous) makes one.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let needs_copy = "that needs a copy, so pass it through `contiguous` first";
        let view = self.view.reshape(shape).and_then(|view| view.ok_or(needs_copy));
        self.viewed(view, format_args!("as {shape:?}"))
    }

    /// All that lies from its first value to its last, as one row. A stage that takes this steps
    /// through it by [`strides`](Self::strides), and so needs no copy.
    pub fn storage(&self) -> Self {
        let row = View::contiguous(&[self.view.reach()]).expect("it lies inside a tensor");
        Self { view: row.at(self.view.offset), ..*self }
    }
}

/// The views of [`AnyTensor`], with their type.
impl<T: Value> Tensor<T> {
    /// See [`AnyTensor::slice`].
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.any.slice(axis, range)?.typed()
    }

    /// See [`AnyTensor::slice_by`].
    pub fn slice_by(
        &self,
        axis: usize,
        range: impl RangeBounds<usize>,
        step: usize,
    ) -> Result<Self> {
        self.any.slice_by(axis, range, step)?.typed()
    }

    /// See [`AnyTensor::index`].
    pub fn index(&self, axis: usize, index: usize) -> Result<Self> {
        self.any.index(axis, index)?.typed()
    }

    /// See [`AnyTensor::permute`].
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        self.any.permute(order)?.typed()
    }

    /// See [`AnyTensor::broadcast`].
    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        self.any.broadcast(shape)?.typed()
    }

    /// See [`AnyTensor::windows`].
    pub fn windows(&self, axis: usize, len: usize, hop: usize) -> Result<Self> {
        self.any.windows(axis, len, hop)?.typed()
    }

    /// See [`AnyTensor::reshape`].
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        self.any.reshape(shape)?.typed()
    }

    /// See [`AnyTensor::reinterpret`].
    pub fn reinterpret<U: Value>(&self) -> Result<Tensor<U>> {
        self.any.reinterpret(U::DTYPE)?.typed()
    }

    /// See [`AnyTensor::storage`].
    pub fn storage(&self) -> Self {
        Self { any: self.any.storage(), ..*self }
    }

    /// The values of a contiguous tensor.
    pub(crate) fn flat(&self) -> Buf<T> {
        self.flat_as()
    }
}

#[cfg(any(feature = "nn", feature = "io"))]
impl<T: Value> Buf<T> {
    /// Its values as a tensor, so that a receiver's own buffers can meet operators.
    pub(crate) fn shaped(self, name: &'static str, shape: &[usize]) -> Result<Tensor<T>> {
        let row = View::contiguous(&[self.len()]).map_err(|why| invalid!("`{name}`: {why}"))?;
        AnyTensor::whole(name, T::DTYPE, self.span(), row).reshape(shape)?.typed()
    }
}

impl<T> Clone for Tensor<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Tensor<T> {}

impl<T> Deref for Tensor<T> {
    type Target = AnyTensor;

    fn deref(&self) -> &AnyTensor {
        &self.any
    }
}

impl<T> From<Tensor<T>> for AnyTensor {
    fn from(tensor: Tensor<T>) -> Self {
        tensor.any
    }
}

impl<T: Value> TryFrom<AnyTensor> for Tensor<T> {
    type Error = Error;

    fn try_from(tensor: AnyTensor) -> Result<Self> {
        tensor.typed()
    }
}

/// Such as `` `grid` (cf32 [8, 14, 3276]) ``.
impl fmt::Display for AnyTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({} {:?})", self.name, self.dtype, self.shape())
    }
}

impl fmt::Debug for AnyTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<T> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.any, f)
    }
}
