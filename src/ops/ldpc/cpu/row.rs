//! The update of one row: the decoder's inner loops. They use pointers, because bounds checks and
//! iterator adapters that are not inlined cost several times the arithmetic.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;

use super::{DEGREE_MAX, Edge, LIFTING_MAX, OVERRUN, VECTORS_MAX, clamp};

/// What a check reads of any LLR stops here, which leaves posteriors room to move.
const MAGNITUDE_MAX: u8 = 72;
/// `ln(1 + exp(-x))` is close to a line that falls by a quarter and ends here, at 2.5 nats.
const CORRECTION_END: u8 = 20;

/// What the first iteration reads in place of messages.
static SILENCE: [i8; DEGREE_MAX * OVERRUN] = [0; DEGREE_MAX * OVERRUN];

/// Lengths are in terms of `lanes`: Z, rounded up to whole vectors.
pub(super) struct Row<'a> {
    pub z: usize,
    pub edges: &'a [Edge],
    pub first_iteration: bool,
    /// The `lanes` channel LLRs of the parity that belongs to this row alone, if it has one.
    pub own_parity: Option<&'a [i8]>,
    pub posteriors: &'a mut [i8],
    /// `lanes` for each edge: by vector, then edge.
    pub messages: &'a mut [i8],
    pub extrinsics: &'a mut [i8; DEGREE_MAX * LIFTING_MAX],
}

/// What a vector of checks tells its bits.
#[derive(Clone, Copy)]
struct Verdict<S: Simd> {
    least: S::u8s,
    /// For the least sure bit and for the others, with the sign of the whole check.
    to_least: S::i8s,
    to_others: S::i8s,
}

impl Row<'_> {
    /// # Safety
    /// In `posteriors`, `lanes` must follow each edge's source, and Z more its target.
    #[inline(always)]
    pub(super) unsafe fn update<S: Simd>(self, simd: S) {
        let (z, width, edges) = (self.z, S::i8s::LEN, self.edges);
        let (vectors, stride) = (z.div_ceil(width), edges.len() * width);
        assert!(z <= LIFTING_MAX && edges.len() <= DEGREE_MAX);
        assert!(self.messages.len() >= vectors * stride);
        let (zero, most) = (S::i8s::splat(simd, 0), S::u8s::splat(simd, MAGNITUDE_MAX));
        let (posteriors, messages) = (self.posteriors.as_mut_ptr(), self.messages.as_mut_ptr());
        let extrinsics = self.extrinsics.as_mut_ptr();
        let mut verdicts = [const { MaybeUninit::<Verdict<S>>::uninit() }; VECTORS_MAX];

        // Bits to checks. A message's place keeps the difference without saturation, modulo 256.
        for vector in 0..vectors {
            let mut signs = match self.own_parity {
                Some(llrs) => {
                    clamp::<S>(S::i8s::from_slice(simd, &llrs[vector * width..][..width]))
                }
                None => S::i8s::splat(simd, i8::MAX),
            };
            let (mut least, mut second, mut third) = (signs.unsigned_abs().min(most), most, most);
            // SAFETY: the caller vouches for the sources. The assertions above cover `stride` bytes
            // for each vector in the messages and the extrinsics, and `stride` in the silence.
            unsafe {
                let posteriors = posteriors.add(vector * width);
                let (mut message, mut kept) =
                    (messages.add(vector * stride), extrinsics.add(vector * stride));
                let mut earlier = if self.first_iteration { SILENCE.as_ptr() } else { message };
                for edge in edges {
                    let (posterior, told) =
                        (load(simd, posteriors.add(edge.source.into())), load(simd, earlier));
                    let extrinsic = posterior.saturating_sub(told);
                    store::<S>(extrinsic, kept);
                    store::<S>(posterior - told, message);
                    (earlier, message, kept) =
                        (earlier.add(width), message.add(width), kept.add(width));
                    signs ^= extrinsic;
                    let magnitude = extrinsic.unsigned_abs();
                    let loser = magnitude.max(least);
                    third = third.min(loser.max(second));
                    second = second.min(loser);
                    least = least.min(magnitude);
                }
            }
            let (negative, without_least) = (signs.simd_lt(zero), combine::<S>(second, third));
            let with_least = combine::<S>(least.min(without_least), least.max(without_least));
            verdicts[vector].write(Verdict {
                least,
                to_least: negate_where::<S>(negative, damp::<S>(without_least)),
                to_others: negate_where::<S>(negative, damp::<S>(with_least)),
            });
        }

        // Checks to bits. What the last vector stores past Z is rubbish, so it goes first, and the
        // first vector's second copy covers that.
        for vector in (0..vectors).rev() {
            // SAFETY: as above, with the targets; and the loop above wrote this vector's verdict.
            unsafe {
                let verdict = verdicts[vector].assume_init();
                let (first_copy, second_copy) =
                    (posteriors.add(vector * width), posteriors.add(vector * width + z));
                let (mut message, mut kept) =
                    (messages.add(vector * stride), extrinsics.add(vector * stride));
                for edge in edges {
                    let (extrinsic, wrapped) = (load(simd, kept), load(simd, message));
                    let is_least = extrinsic.unsigned_abs().simd_eq(verdict.least);
                    let told = is_least.select(verdict.to_least, verdict.to_others);
                    let told = negate_where::<S>(extrinsic.simd_lt(zero), told);
                    // The message is stored as what the posterior took in, so a posterior stays
                    // exactly its channel LLR plus its messages. With plain saturation it would
                    // not, and decoded words would decay.
                    let posterior =
                        extrinsic.saturating_add(told.saturating_add(wrapped - extrinsic));
                    store::<S>(posterior - wrapped, message);
                    let target = usize::from(edge.target);
                    store::<S>(posterior, first_copy.add(target));
                    store::<S>(posterior, second_copy.add(target));
                    (message, kept) = (message.add(width), kept.add(width));
                }
            }
        }
    }
}

/// # Safety
/// A whole vector must be readable at `from`.
#[inline(always)]
unsafe fn load<S: Simd>(simd: S, from: *const i8) -> S::i8s {
    // SAFETY: the caller's promise; an array of bytes has no alignment.
    S::i8s::load_array(simd, unsafe { *from.cast::<<S::i8s as SimdBase<S>>::Array>() })
}

/// # Safety
/// A whole vector must be writable at `to`.
#[inline(always)]
unsafe fn store<S: Simd>(vector: S::i8s, to: *mut i8) {
    // SAFETY: the caller's promise; an array of bytes has no alignment.
    unsafe { *to.cast::<<S::i8s as SimdBase<S>>::Array>() = vector.to_array() }
}

#[inline(always)]
fn negate_where<S: Simd>(mask: S::mask8s, values: S::i8s) -> S::i8s {
    mask.select(-values, values)
}

/// The magnitude of the LLR of the sum of two bits, given theirs.
#[inline(always)]
fn combine<S: Simd>(lesser: S::u8s, greater: S::u8s) -> S::u8s {
    let end = S::u8s::splat(lesser.token(), CORRECTION_END);
    let correction = end.saturating_sub(greater - lesser) - end.saturating_sub(greater + lesser);
    lesser - ((correction + 2) >> 2)
}

/// Fifteen sixteenths: an allowance for the bits beyond the three least sure.
#[inline(always)]
fn damp<S: Simd>(magnitude: S::u8s) -> S::i8s {
    (magnitude - ((magnitude + 8) >> 4)).bitcast()
}
