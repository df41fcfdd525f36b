//! An order in which to visit a buffer's elements. Reshapes, transposes, slices and broadcasts
//! only change this order.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dim {
    pub size: usize,
    pub stride: isize,
}

/// Maps each position of a row-major count to an element of a buffer. It knows no shape: any
/// shape of the same size can be laid over it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct View {
    pub buffer: usize,
    pub offset: isize,
    /// Outermost first, with none of size 1 and no two that could be one.
    pub dims: Vec<Dim>,
}

/// One axis of a rearranged tensor: it takes `size` steps of `step` along an axis of the original.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Walk {
    pub axis: usize,
    pub size: usize,
    pub step: isize,
}

impl Walk {
    pub(crate) fn whole(axis: usize, shape: &[usize]) -> Self {
        Self { axis, size: shape[axis], step: 1 }
    }

    pub(crate) fn repeat(size: usize) -> Self {
        Self { axis: 0, size, step: 0 }
    }
}

impl View {
    pub(crate) fn new(buffer: usize, offset: isize, given: &[Dim]) -> Self {
        let mut dims: Vec<Dim> = Vec::new();
        for &dim in given.iter().filter(|dim| dim.size != 1) {
            match dims.last_mut() {
                Some(outer) if outer.stride == dim.stride * dim.size as isize => {
                    *outer = Dim { size: outer.size * dim.size, stride: dim.stride };
                }
                _ => dims.push(dim),
            }
        }
        Self { buffer, offset, dims }
    }

    pub(crate) fn dense(buffer: usize, len: usize) -> Self {
        Self::new(buffer, 0, &[Dim { size: len, stride: 1 }])
    }

    pub(crate) fn len(&self) -> usize {
        self.dims.iter().map(|dim| dim.size).product()
    }

    /// How many different elements it visits, at most.
    pub(crate) fn distinct(&self) -> usize {
        self.dims.iter().filter(|dim| dim.stride != 0).map(|dim| dim.size).product()
    }

    pub(crate) fn at(&self, position: usize) -> isize {
        self.offset + locate(&self.dims, position)
    }

    /// The dims that make up each axis of `shape`, unless one of them straddles two axes unevenly.
    pub(crate) fn split(&self, shape: &[usize]) -> Option<Vec<Vec<Dim>>> {
        let mut left = self.dims.clone();
        let mut axes = vec![Vec::new(); shape.len()];
        for (parts, &size) in axes.iter_mut().zip(shape).rev() {
            let mut needed = size;
            while needed > 1 {
                let dim = left.pop()?;
                let taken = dim.size.min(needed);
                dim.size.max(needed).is_multiple_of(taken).then_some(())?;
                if taken < dim.size {
                    left.push(Dim { size: dim.size / taken, stride: dim.stride * taken as isize });
                }
                parts.insert(0, Dim { size: taken, ..dim });
                needed /= taken;
            }
        }
        Some(axes)
    }

    /// One stride for each axis of `shape`, if that describes it.
    pub(crate) fn strides(&self, shape: &[usize]) -> Option<Vec<isize>> {
        self.split(shape)?.iter().map(|parts| single_stride(parts)).collect()
    }

    /// The view that starts at `starts` in `shape`, and has `walks` for its axes.
    pub(crate) fn rearranged(
        &self,
        shape: &[usize],
        starts: &[usize],
        walks: &[Walk],
    ) -> Option<Self> {
        let axes = self.split(shape)?;
        let skipped = axes.iter().zip(starts).map(|(parts, &start)| locate(parts, start));
        let mut dims = Vec::new();
        for &Walk { axis, size, step } in walks {
            if step == 0 || size == 1 {
                dims.push(Dim { size, stride: 0 });
            } else if step == 1 && size == shape[axis] {
                dims.extend(&axes[axis]);
            } else {
                dims.push(Dim { size, stride: single_stride(&axes[axis])? * step });
            }
        }
        Some(Self::new(self.buffer, self.offset + skipped.sum::<isize>(), &dims))
    }

    pub(crate) fn permuted(&self, shape: &[usize], order: &[usize]) -> Option<Self> {
        let walks: Vec<Walk> = order.iter().map(|&axis| Walk::whole(axis, shape)).collect();
        self.rearranged(shape, &[], &walks)
    }
}

fn single_stride(parts: &[Dim]) -> Option<isize> {
    (parts.len() <= 1).then(|| parts.first().map_or(0, |dim| dim.stride))
}

#[inline]
fn locate(dims: &[Dim], mut position: usize) -> isize {
    let Some((outer, inner)) = dims.split_first() else { return 0 };
    let mut offset = 0;
    for dim in inner.iter().rev() {
        offset += (position % dim.size) as isize * dim.stride;
        position /= dim.size;
    }
    offset + position as isize * outer.stride
}

/// Calls `visit` with the start, the stride and the positions, counted from `first`, of each
/// straight run in `len` positions of a view.
#[inline(always)]
pub(crate) fn runs(
    view: &View,
    first: usize,
    len: usize,
    mut visit: impl FnMut(isize, isize, Range<usize>),
) {
    let (inner, outer) =
        view.dims.split_last().unwrap_or((&Dim { size: usize::MAX, stride: 0 }, &[]));
    let next = outer.last().unwrap_or(&Dim { size: 1, stride: 0 });
    let (mut row, mut column, mut done) = (first / inner.size, first % inner.size, 0);
    while done < len {
        // Until the next dim wraps, each row is one stride after the last.
        let mut start = view.offset + locate(outer, row);
        for _ in row % next.size..next.size {
            let end = done + (len - done).min(inner.size - column);
            visit(start + column as isize * inner.stride, inner.stride, done..end);
            (row, column, done, start) = (row + 1, 0, end, start + next.stride);
            if done == len {
                break;
            }
        }
    }
}

/// The order that undoes `order`.
pub(crate) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut undone = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &axis)| undone[axis] = place);
    undone
}
