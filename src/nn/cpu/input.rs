//! What a layer reads, and the panel that it is gathered into.

use std::ops::Range;

use super::memory::Array;
use crate::nn::graph::Source;

/// One source of a layer, for one group.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub array: Array<'a>,
    pub source: Source,
    /// Where its channels start among those of all the sources.
    pub column: usize,
}

impl Input<'_> {
    #[inline]
    pub(super) fn at(&self, [image, row, column]: [usize; 3]) -> isize {
        let [_, per_image, per_row, per_column, _] = self.source.strides;
        self.source.offset
            + image as isize * per_image
            + row as isize * per_row
            + column as isize * per_column
    }
}

/// A row of `stride` values for each of some output pixels.
pub(super) struct Panel<'a> {
    pub pixels: Range<usize>,
    pub values: &'a mut [f32],
    pub stride: usize,
}
