//! One buffer, read as runs of f32 whatever its storage.

use crate::device::cpu::{Isa, with_simd};
use crate::nn::Precision;
use crate::nn::graph::Quantization;
use crate::nn::half::{from_bf16, from_f16};
use crate::nn::schedule::{Placed, SLACK};
use crate::pipeline::Scope;

#[derive(Clone, Copy)]
pub(super) enum Array<'a> {
    F32(&'a [f32]),
    F16(&'a [u16]),
    Bf16(&'a [u16]),
    Codes(&'a [u8], Quantization),
}

impl<'a> Array<'a> {
    pub(super) fn open(scope: &Scope<'a>, placed: Placed) -> Self {
        if let Some(quantization) = placed.quantization {
            return Self::Codes(scope.read(placed.buf), quantization);
        }
        match placed.storage {
            Precision::F32 => Self::F32(scope.read(placed.buf.cast())),
            Precision::F16 => Self::F16(scope.read(placed.buf.cast())),
            Precision::Bf16 => Self::Bf16(scope.read(placed.buf.cast())),
        }
    }

    /// Where it starts, and the bytes of an element.
    pub(super) fn address(self) -> (*const u8, usize) {
        match self {
            Self::F32(values) => (values.as_ptr().cast(), 4),
            Self::F16(values) | Self::Bf16(values) => (values.as_ptr().cast(), 2),
            Self::Codes(codes, _) => (codes.as_ptr(), 1),
        }
    }

    #[inline]
    pub(super) fn floats(self) -> Option<&'a [f32]> {
        if let Self::F32(values) = self { Some(values) } else { None }
    }

    #[inline]
    pub(super) fn get(self, at: isize) -> f32 {
        match self {
            Self::F32(values) => values[at as usize],
            Self::F16(values) => from_f16(values[at as usize]),
            Self::Bf16(values) => from_bf16(values[at as usize]),
            Self::Codes(codes, quantization) => quantization.decode(codes[at as usize]),
        }
    }

    /// Fills `into` from `start` on, in steps of `stride`.
    pub(super) fn read(self, isa: Isa, start: isize, stride: isize, into: &mut [f32]) {
        let run = start as usize..start as usize + into.len();
        match (self, stride) {
            (_, 0) => into.fill(self.get(start)),
            (Self::F32(values), 1) => into.copy_from_slice(&values[run]),
            (Self::F16(values), 1) => with_simd!(isa, _simd => {
                into.iter_mut().zip(&values[run]).for_each(|(to, &bits)| *to = from_f16(bits));
            }),
            (Self::Codes(codes, it), 1) => {
                with_simd!(isa, _simd => it.decode_all(&codes[run], into))
            }
            (Self::Bf16(values), 1) => {
                into.iter_mut().zip(&values[run]).for_each(|(to, &bits)| *to = from_bf16(bits));
            }
            _ => (0..).zip(into).for_each(|(step, to)| *to = self.get(start + step * stride)),
        }
    }

    /// The same for the first `len` of `room`, where it may overwrite a vector's length more. A
    /// short run is then a few whole vectors, which costs much less than a call.
    #[inline(always)]
    pub(super) fn read_loosely(
        self,
        isa: Isa,
        start: isize,
        stride: isize,
        len: usize,
        room: &mut [f32],
    ) {
        let Self::F32(values) = self else {
            return self.read(isa, start, stride, &mut room[..len]);
        };
        let mut done = 0;
        match stride {
            0 => return fill_loosely(values[start as usize], len, room),
            1 => {
                while let Some(from) = values[start as usize + done..].first_chunk::<SLACK>()
                    && let Some(to) = room[done..].first_chunk_mut()
                {
                    (*to, done) = (*from, done + SLACK);
                    if done >= len {
                        return;
                    }
                }
            }
            _ => {}
        }
        if stride == 1 {
            return room[done..len].copy_from_slice(&values[start as usize + done..][..len - done]);
        }
        for (step, to) in room[..len].iter_mut().enumerate() {
            *to = values[(start + step as isize * stride) as usize];
        }
    }

    /// As many values as `room` holds from `start` on: where they lie, with those that follow, or
    /// else converted into the room.
    pub(super) fn as_floats<'r>(
        self,
        isa: Isa,
        start: usize,
        room: &'r mut [f32],
    ) -> (&'r [f32], &'a [f32])
    where
        'a: 'r,
    {
        let Some(values) = self.floats() else {
            self.read(isa, start as isize, 1, room);
            return (room, &[]);
        };
        values[start..].split_at(room.len())
    }
}

/// Fills the first `len` of `room`, and perhaps a vector's length more.
#[inline(always)]
pub(super) fn fill_loosely(value: f32, len: usize, room: &mut [f32]) {
    let mut done = 0;
    while let Some(to) = room[done..].first_chunk_mut() {
        (*to, done) = ([value; SLACK], done + SLACK);
        if done >= len {
            return;
        }
    }
    room[done..len].fill(value);
}
