//! What stages and operators accept: one tensor of either kind, or several.

use super::record::{CudaType, KernelType};
use super::{AnyTensor, Buf, Tensor, Value};
use crate::error::{Result, invalid};
use crate::memory::arena::Span;

mod sealed {
    /// Where a handle points. Other crates cannot name it, so they can add no handles.
    pub struct Location {
        pub(in crate::pipeline) span: super::Span,
        /// The tensor, if it does not lie row by row.
        pub(in crate::pipeline) strided: Option<super::AnyTensor>,
    }

    pub trait Located: Copy {
        fn locate(&self) -> Location;
    }

    /// The type of a handle's values, as a kernel sees them.
    pub struct Pointee(pub(in crate::pipeline) super::CudaType);

    pub trait Typed {
        fn pointee(&self) -> Pointee;
    }
}

pub(super) use sealed::{Located, Location, Pointee, Typed};

/// What a stage can be given: a [`Tensor`] of `Item`s, or an [`AnyTensor`] as bytes.
pub trait Handle: Located {
    /// What a slice of it holds.
    type Item;
}

impl<T> Located for Buf<T> {
    fn locate(&self) -> Location {
        Location { span: self.span(), strided: None }
    }
}

impl<T> Handle for Buf<T> {
    type Item = T;
}

impl Located for AnyTensor {
    fn locate(&self) -> Location {
        Location { span: self.span(), strided: (!self.is_contiguous()).then_some(*self) }
    }
}

impl Handle for AnyTensor {
    type Item = u8;
}

impl<T> Located for Tensor<T> {
    fn locate(&self) -> Location {
        AnyTensor::locate(self)
    }
}

impl<T> Handle for Tensor<T> {
    type Item = T;
}

/// What a [`Launch`](super::Launch) can be given: a [`Tensor`] or an [`AnyTensor`].
pub trait KernelHandle: Handle + Typed {}

impl<T: Handle + Typed> KernelHandle for T {}

impl<T: KernelType> Typed for Buf<T> {
    fn pointee(&self) -> Pointee {
        Pointee(T::CUDA.element())
    }
}

impl Typed for AnyTensor {
    fn pointee(&self) -> Pointee {
        Pointee(CudaType::Number(self.dtype()))
    }
}

impl<T> Typed for Tensor<T> {
    fn pointee(&self) -> Pointee {
        AnyTensor::pointee(self)
    }
}

/// An operator's inputs or outputs: one tensor, a tuple of them, or a `Vec` of any length.
pub trait Tensors: Sized {
    /// Adds each to the end of `list`.
    fn list(self, list: &mut Vec<AnyTensor>);

    /// Takes as many as it has from the start of `list`, and checks their types.
    fn take(list: &mut dyn Iterator<Item = AnyTensor>) -> Result<Self>;
}

impl Tensors for AnyTensor {
    fn list(self, list: &mut Vec<AnyTensor>) {
        list.push(self);
    }

    fn take(list: &mut dyn Iterator<Item = AnyTensor>) -> Result<Self> {
        list.next().ok_or_else(|| invalid!("an operator takes more tensors than it has operands"))
    }
}

impl<T: Value> Tensors for Tensor<T> {
    fn list(self, list: &mut Vec<AnyTensor>) {
        list.push(self.into());
    }

    fn take(list: &mut dyn Iterator<Item = AnyTensor>) -> Result<Self> {
        AnyTensor::take(list)?.typed()
    }
}

impl Tensors for Vec<AnyTensor> {
    fn list(self, list: &mut Vec<AnyTensor>) {
        list.extend(self);
    }

    fn take(list: &mut dyn Iterator<Item = AnyTensor>) -> Result<Self> {
        Ok(list.collect())
    }
}

impl Tensors for () {
    fn list(self, _: &mut Vec<AnyTensor>) {}

    fn take(_: &mut dyn Iterator<Item = AnyTensor>) -> Result<Self> {
        Ok(())
    }
}

macro_rules! tuples {
    ($(($($part:ident $at:tt),+))*) => {$(
        impl<$($part: Tensors),+> Tensors for ($($part,)+) {
            fn list(self, list: &mut Vec<AnyTensor>) {
                $(self.$at.list(list);)+
            }

            fn take(list: &mut dyn Iterator<Item = AnyTensor>) -> Result<Self> {
                Ok(($($part::take(list)?,)+))
            }
        }
    )*};
}

tuples!(
    (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5) (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
);
