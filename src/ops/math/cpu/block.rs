//! The block of positions that is computed together, and the registers that hold it.

use std::ops::Range;

/// The positions that are computed together.
pub(crate) const BLOCK: usize = 512;

/// One term's values over a block.
pub(crate) type Register = [f32; BLOCK];

/// The real parts of a block, and the imaginary parts if there are any.
pub(super) type Planes<'a> = (&'a [f32], Option<&'a [f32]>);

/// A register, of which a literal fills only the first vector.
#[derive(Clone, Copy, Default)]
pub(super) struct Source {
    pub register: usize,
    pub is_literal: bool,
}

pub(super) fn blocks(positions: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let end = positions.end;
    positions.step_by(BLOCK).map(move |start| start..end.min(start + BLOCK))
}
