//! Between the values of tensors, of any type and stride, and rows of `f32`.

use bytemuck::Pod;

use super::block::Planes;
use crate::device::cpu::{Isa, with_simd};
use crate::pipeline::{AnyTensor, DType};

/// A real value, or one part of a complex value.
pub(super) trait Part: Pod {
    /// Whether it is common enough in signals to have its loops compiled for each instruction set.
    const IS_COMMON: bool;

    fn widen(self) -> f32;

    fn narrow(value: f32) -> Self;
}

macro_rules! parts {
    ($($type:ty, $is_common:literal, $round:path;)*) => {$(
        impl Part for $type {
            const IS_COMMON: bool = $is_common;

            #[inline(always)]
            fn widen(self) -> f32 {
                self as f32
            }

            #[inline(always)]
            fn narrow(value: f32) -> Self {
                $round(value) as Self
            }
        }
    )*};
}

parts! {
    u8, true, f32::round_ties_even;
    i8, true, f32::round_ties_even;
    i16, true, f32::round_ties_even;
    f32, true, std::convert::identity;
    u16, false, f32::round_ties_even;
    u32, false, f32::round_ties_even;
    i32, false, f32::round_ties_even;
    u64, false, f32::round_ties_even;
    i64, false, f32::round_ties_even;
    f64, false, std::convert::identity;
}

/// Calls a generic function for the type of the parts of `$dtype`.
macro_rules! for_parts_of {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        match $dtype {
            DType::Bool | DType::U8 | DType::Cu8 => $function::<u8>($($argument),*),
            DType::I8 | DType::Ci8 => $function::<i8>($($argument),*),
            DType::I16 | DType::Ci16 => $function::<i16>($($argument),*),
            DType::F32 | DType::Cf32 => $function::<f32>($($argument),*),
            DType::U16 => $function::<u16>($($argument),*),
            DType::U32 => $function::<u32>($($argument),*),
            DType::I32 => $function::<i32>($($argument),*),
            DType::U64 => $function::<u64>($($argument),*),
            DType::I64 => $function::<i64>($($argument),*),
            DType::F64 => $function::<f64>($($argument),*),
            DType::F16 | DType::Bf16 => unreachable!("an expression refuses them"),
        }
    };
}

/// Where one part of a view's values lies in its storage, counted in parts.
pub(super) struct PartStrides {
    dtype: DType,
    part: usize,
    /// The lengths and strides of two axes or more.
    axes: Vec<(usize, usize)>,
}

impl PartStrides {
    pub(super) fn new(view: &AnyTensor, part: usize) -> Self {
        let parts = if view.dtype().is_complex() { 2 } else { 1 };
        let mut axes = vec![(1, 0); 2usize.saturating_sub(view.runs().len())];
        axes.extend(view.runs().into_iter().map(|(len, stride)| (len, stride * parts)));
        Self { dtype: view.dtype(), part, axes }
    }

    /// Fills `to` from the positions that start at `first`.
    pub(super) fn gather(&self, isa: Isa, storage: &[u8], first: usize, to: &mut [f32]) {
        for_parts_of!(self.dtype, gather(self, isa, storage, first, to));
    }
}

fn gather<T: Part>(
    layout: &PartStrides,
    isa: Isa,
    storage: &[u8],
    first: usize,
    mut to: &mut [f32],
) {
    let storage: &[T] = bytemuck::cast_slice(storage);
    let [ref outer @ .., (rows, row_stride), (columns, stride)] = layout.axes[..] else {
        unreachable!("there are two axes or more");
    };
    let (mut column, mut row) = (first % columns, first / columns % rows);
    for plane in first / columns / rows.. {
        let (mut rest, mut corner) = (plane, layout.part);
        for &(len, stride) in outer.iter().rev() {
            (rest, corner) = (rest / len, corner + rest % len * stride);
        }
        while row < rows {
            let (run, later) = to.split_at_mut(to.len().min(columns - column));
            widen(isa, &storage[corner + row * row_stride + column * stride..], stride, run);
            if later.is_empty() {
                return;
            }
            (to, column, row) = (later, 0, row + 1);
        }
        row = 0;
    }
}

/// Fills `to` from every `stride`th of `from`.
#[inline(always)]
pub(super) fn widen<T: Part>(isa: Isa, from: &[T], stride: usize, to: &mut [f32]) {
    if T::IS_COMMON && stride <= 2 && to.len() >= Isa::LANES_MAX {
        return widen_dense(isa, from, stride, to);
    }
    for (at, to) in to.iter_mut().enumerate() {
        *to = from[at * stride].widen();
    }
}

#[inline(never)]
fn widen_dense<T: Part>(isa: Isa, from: &[T], stride: usize, to: &mut [f32]) {
    // The last value may have no neighbour to make a pair with.
    let last = to.len() - 1;
    to[last] = from[last * stride].widen();
    with_simd!(isa, _simd => match stride {
        0 => to.fill(from[0].widen()),
        1 => {
            for (to, from) in to.iter_mut().zip(from) {
                *to = from.widen();
            }
        }
        _ => {
            for (to, pair) in to.iter_mut().zip(from.as_chunks::<2>().0) {
                *to = pair[0].widen();
            }
        }
    });
}

/// Stores values as `dtype`, which is complex if they are.
pub(super) fn narrow(isa: Isa, dtype: DType, planes: Planes<'_>, to: &mut [u8]) {
    for_parts_of!(dtype, narrow_to(isa, planes, to));
}

fn narrow_to<T: Part>(isa: Isa, planes: Planes<'_>, to: &mut [u8]) {
    #[inline(always)]
    fn body<T: Part>(planes: Planes<'_>, to: &mut [T]) {
        let Some(im) = planes.1 else {
            for (to, &value) in to.iter_mut().zip(planes.0) {
                *to = T::narrow(value);
            }
            return;
        };
        for ((pair, &re), &im) in to.as_chunks_mut::<2>().0.iter_mut().zip(planes.0).zip(im) {
            *pair = [T::narrow(re), T::narrow(im)];
        }
    }
    let to: &mut [T] = bytemuck::cast_slice_mut(to);
    if T::IS_COMMON { with_simd!(isa, _simd => body(planes, to)) } else { body(planes, to) }
}
