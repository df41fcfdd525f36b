//! What `kernels/ops/axes.cuh` walks.

use crate::pipeline::record;

record! {
    /// One dimension of two arrays.
    pub(super) struct Axis {
        pub size: u32,
        pub first_stride: u32,
        pub second_stride: u32,
    }
}

impl Axis {
    pub(super) fn new(size: usize, strides: [usize; 2]) -> Self {
        let [first_stride, second_stride] = strides.map(|stride| stride as u32);
        Self { size: size as u32, first_stride, second_stride }
    }
}
