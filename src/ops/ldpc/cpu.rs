//! The layered decoder on 8-bit SIMD: one lane is one check of a row.
//!
//! A column's posteriors are stored twice over, end to end, in the rotation of the row that last
//! wrote them. Any other rotation is then one unaligned load, and no byte is ever shuffled.

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;

use super::code::{CORE_ROWS, Code, LIFTING_MAX, PUNCTURED_COLUMNS};
use super::{Outcome, Rows, Task};
use crate::device::cpu::{Isa, with_simd};
use crate::ops::crc::Crc;

/// Bytes in the widest vector: what a load may run past the end of a column.
const OVERRUN: usize = 64;
const COLUMN_BYTES: usize = 2 * LIFTING_MAX + OVERRUN;
const CORE_COLUMNS_MAX: usize = 26;
const CORE_EDGES_MAX: usize = 274;
const DEGREE_MAX: usize = 19;

/// Channel LLRs stop here, so that two checks can overrule one that is confidently wrong.
const CHANNEL_MAX: i8 = 80;
/// What a check reads of any LLR stops here, which leaves posteriors room to move.
const MAGNITUDE_MAX: u8 = 72;
/// `ln(1 + exp(-x))` is close to a line that falls by a quarter and ends here, at 2.5 nats.
const CORRECTION_END: u8 = 20;

/// What one worker needs to decode any code. It may start out holding anything.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Scratch {
    /// The input: LLRs from the first sendable bit on. [`Rows::spans`] says which are read.
    pub(crate) soft: [i8; 66 * LIFTING_MAX + OVERRUN],
    posteriors: [i8; CORE_COLUMNS_MAX * COLUMN_BYTES],
    /// From bits to the checks of the row at hand, saturated.
    extrinsics: [i8; DEGREE_MAX * LIFTING_MAX],
    /// From checks to bits, in the order of use: by row, then vector, then edge.
    messages: [i8; CORE_EDGES_MAX * LIFTING_MAX],
}

/// Decodes `scratch.soft` into `message`, most significant bit first. With a `crc`, the message is whole
/// bytes that end in it, and only its passing counts as success.
pub(crate) fn decode(
    isa: Isa,
    task: &Task,
    crc: Option<Crc>,
    scratch: &mut Scratch,
    message: &mut [u8],
) -> Outcome {
    with_simd!(isa, simd => Decoder::load(simd, task.code, scratch).run(task, crc, message))
}

struct Decoder<'a, S> {
    simd: S,
    code: Code,
    scratch: &'a mut Scratch,
    /// Byte `i` of a column's posteriors is its bit `(i + rotation) mod Z`.
    rotations: [usize; CORE_COLUMNS_MAX],
}

/// What a vector of checks tells its bits.
#[derive(Clone, Copy)]
struct Verdict<S: Simd> {
    least: S::u8s,
    /// For the least sure bit and for the others, with the sign of the whole check.
    to_least: S::i8s,
    to_others: S::i8s,
}

impl<'a, S: Simd> Decoder<'a, S> {
    const WIDTH: usize = <S::i8s as SimdBase<S>>::LEN;

    #[inline(always)]
    fn load(simd: S, code: Code, scratch: &'a mut Scratch) -> Self {
        let z = code.lifting();
        let columns = scratch.posteriors.chunks_exact_mut(COLUMN_BYTES);
        for (column, posteriors) in columns.take(code.graph().core_columns()).enumerate() {
            for lane in Self::vectors(z) {
                let llrs = match column.checked_sub(PUNCTURED_COLUMNS) {
                    Some(sent) => clamped(simd, &scratch.soft[sent * z + lane..]),
                    None => S::i8s::splat(simd, 0),
                };
                store::<S>(llrs, &mut posteriors[lane..]);
                store::<S>(llrs, &mut posteriors[lane + z..]);
            }
        }
        Self { simd, code, scratch, rotations: [0; CORE_COLUMNS_MAX] }
    }

    /// The first lane of each vector. The last comes first: what it stores past Z is rubbish, and
    /// the first vector's second copy then covers that.
    #[inline(always)]
    fn vectors(z: usize) -> impl Iterator<Item = usize> {
        (0..z.div_ceil(Self::WIDTH)).rev().map(|vector| vector * Self::WIDTH)
    }

    #[inline(always)]
    fn run(mut self, task: &Task, crc: Option<Crc>, message: &mut [u8]) -> Outcome {
        for iteration in 1..=task.iterations {
            let mut used = 0;
            for row in task.rows.in_order() {
                let messages = self.code.graph().core_entries(row).len()
                    * self.code.lifting().next_multiple_of(Self::WIDTH);
                if iteration == 1 {
                    self.scratch.messages[used..used + messages].fill(0);
                }
                self.update(row, used..used + messages);
                used += messages;
            }
            let last = iteration == task.iterations;
            if !last && !task.stop_early {
                continue;
            }
            // In the end a CRC may vouch for a message whose parity still has a few errors.
            let tolerance = if last && crc.is_some() { self.code.lifting() / 4 } else { 0 };
            let settled = self.core_holds(tolerance)
                && (last || crc.is_some() || self.extension_holds(task.rows));
            if settled || last {
                let ok = self.decide(message)
                    && settled
                    && crc.is_none_or(|crc| crc.remainder(message) == 0);
                if ok || last {
                    return Outcome::new(ok, iteration);
                }
            }
        }
        unreachable!("a task has at least one iteration")
    }

    /// Where the bit that check 0 of an edge touches is stored.
    #[inline(always)]
    fn source(&self, column: usize, shift: usize) -> usize {
        let ahead = shift.wrapping_sub(self.rotations[column]);
        column * COLUMN_BYTES + ahead.min(ahead.wrapping_add(self.code.lifting()))
    }

    /// The channel LLRs of the parity that belongs to `row` alone; certain zeros for a core row.
    #[inline(always)]
    fn own_parity(&self, row: usize, lane: usize) -> S::i8s {
        if row < CORE_ROWS {
            return S::i8s::splat(self.simd, i8::MAX);
        }
        let column = self.code.graph().message_columns() + row - PUNCTURED_COLUMNS;
        clamped(self.simd, &self.scratch.soft[column * self.code.lifting() + lane..])
    }

    #[inline(always)]
    fn update(&mut self, row: usize, messages: std::ops::Range<usize>) {
        let (simd, z) = (self.simd, self.code.lifting());
        let (mut sources, mut targets, mut degree) = ([0; DEGREE_MAX], [0; DEGREE_MAX], 0);
        for (column, shift) in self.code.edges(row) {
            (sources[degree], targets[degree]) =
                (self.source(column, shift), column * COLUMN_BYTES);
            self.rotations[column] = shift;
            degree += 1;
        }
        let (zero, stride) = (S::i8s::splat(simd, 0), degree * Self::WIDTH);
        let most = S::u8s::splat(simd, MAGNITUDE_MAX);
        // The narrowest vectors have 16 lanes.
        let mut verdicts =
            [const { std::mem::MaybeUninit::<Verdict<S>>::uninit() }; LIFTING_MAX / 16];

        // Bits to checks. The message's place keeps the difference without saturation, modulo 256.
        for (vector, lane) in Self::vectors(z).enumerate() {
            let mut signs = self.own_parity(row, lane);
            let (mut least, mut second, mut third) = (signs.unsigned_abs().min(most), most, most);
            let Scratch { posteriors, extrinsics, messages: all, .. } = &mut *self.scratch;
            let messages =
                all[messages.start + vector * stride..][..stride].chunks_exact_mut(Self::WIDTH);
            let extrinsics = extrinsics[vector * stride..][..stride].chunks_exact_mut(Self::WIDTH);
            for ((message, kept), source) in messages.zip(extrinsics).zip(&sources) {
                let (posterior, told) =
                    (load(simd, &posteriors[source + lane..]), load(simd, message));
                let extrinsic = posterior.saturating_sub(told);
                extrinsic.store_slice(kept);
                (posterior - told).store_slice(message);
                signs ^= extrinsic;
                let magnitude = extrinsic.unsigned_abs();
                let loser = magnitude.max(least);
                third = third.min(loser.max(second));
                second = second.min(loser);
                least = least.min(magnitude);
            }
            let without_least = combine::<S>(second, third);
            let negative = signs.simd_lt(zero);
            verdicts[vector].write(Verdict {
                least,
                to_least: negate_where::<S>(negative, damp::<S>(without_least)),
                to_others: negate_where::<S>(
                    negative,
                    damp::<S>(combine::<S>(least.min(without_least), least.max(without_least))),
                ),
            });
        }

        // Checks to bits.
        let Scratch { posteriors, extrinsics, messages: all, .. } = &mut *self.scratch;
        for (vector, lane) in Self::vectors(z).enumerate() {
            // SAFETY: the loop above ran over the same vectors and wrote each verdict.
            let verdict = unsafe { verdicts[vector].assume_init() };
            let messages =
                all[messages.start + vector * stride..][..stride].chunks_exact_mut(Self::WIDTH);
            let extrinsics = extrinsics[vector * stride..][..stride].chunks_exact(Self::WIDTH);
            for ((message, kept), target) in messages.zip(extrinsics).zip(&targets) {
                let (extrinsic, wrapped) = (load(simd, kept), load(simd, message));
                let is_least = extrinsic.unsigned_abs().simd_eq(verdict.least);
                let told = is_least.select(verdict.to_least, verdict.to_others);
                let told = negate_where::<S>(extrinsic.simd_lt(zero), told);
                // The message is stored as what the posterior took in, so a posterior stays exactly
                // its channel LLR plus its messages. Plain saturation makes decoded words decay.
                let posterior = extrinsic.saturating_add(told.saturating_add(wrapped - extrinsic));
                (posterior - wrapped).store_slice(message);
                let copies = &mut posteriors[target + lane..][..z + Self::WIDTH];
                store::<S>(posterior, copies);
                store::<S>(posterior, &mut copies[z..]);
            }
        }
    }

    /// The bits of `mask` that are lanes under Z.
    #[inline(always)]
    fn within(&self, lane: usize, mask: S::mask8s) -> u64 {
        mask.to_bitmask() & (u64::MAX >> (64 - (self.code.lifting() - lane).min(64)))
    }

    /// Whether at most `tolerance` lanes have a failing check in the core rows.
    #[inline(always)]
    fn core_holds(&self, tolerance: usize) -> bool {
        let (z, zero) = (self.code.lifting(), S::i8s::splat(self.simd, 0));
        let mut failing = [0u64; LIFTING_MAX / 16];
        for row in 0..CORE_ROWS {
            let (mut sources, mut degree, mut count) = ([0; DEGREE_MAX], 0, 0);
            for (column, shift) in self.code.edges(row) {
                sources[degree] = self.source(column, shift);
                degree += 1;
            }
            for (lane, failing) in Self::vectors(z).zip(&mut failing) {
                let mut signs = zero;
                for source in &sources[..degree] {
                    signs ^= load(self.simd, &self.scratch.posteriors[source + lane..]);
                }
                *failing |= self.within(lane, signs.simd_lt(zero));
                count += failing.count_ones() as usize;
                if count > tolerance {
                    return false;
                }
            }
        }
        true
    }

    /// Whether no later row has a parity bit that disagrees and is surer than one of the others.
    #[inline(always)]
    fn extension_holds(&self, rows: Rows) -> bool {
        for row in rows.extension() {
            for lane in Self::vectors(self.code.lifting()) {
                let own = self.own_parity(row, lane);
                let (mut signs, mut least) = (own, S::u8s::splat(self.simd, u8::MAX));
                for (column, shift) in self.code.edges(row) {
                    let source = self.source(column, shift) + lane;
                    let posterior = load(self.simd, &self.scratch.posteriors[source..]);
                    signs ^= posterior;
                    least = least.min(posterior.unsigned_abs());
                }
                if self.within(lane, signs.simd_lt(0) & least.simd_lt(own.unsigned_abs())) != 0 {
                    return false;
                }
            }
        }
        true
    }

    /// Packs the hard decisions. False if any bit is undecided: silence would read as all zeros,
    /// which satisfies every check and every CRC.
    #[inline(always)]
    fn decide(&self, message: &mut [u8]) -> bool {
        let z = self.code.lifting();
        let mut words = [0u64; 22 * LIFTING_MAX / 64 + 1];
        let mut undecided = 0;
        for column in 0..self.code.graph().message_columns() {
            let source = self.source(column, 0);
            for lane in Self::vectors(z) {
                let posterior = load(self.simd, &self.scratch.posteriors[source + lane..]);
                undecided |= self.within(lane, posterior.simd_eq(0));
                let first = column * z + lane;
                let bits = u128::from(self.within(lane, posterior.simd_lt(0))) << (first % 64);
                words[first / 64] |= bits as u64;
                words[first / 64 + 1] |= (bits >> 64) as u64;
            }
        }
        for word in &mut words {
            *word = word.reverse_bits().to_be();
        }
        message.copy_from_slice(&bytemuck::bytes_of(&words)[..message.len()]);
        undecided == 0
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, from: &[i8]) -> S::i8s {
    S::i8s::from_slice(simd, &from[..S::i8s::LEN])
}

#[inline(always)]
fn store<S: Simd>(vector: S::i8s, to: &mut [i8]) {
    vector.store_slice(&mut to[..S::i8s::LEN]);
}

#[inline(always)]
fn clamped<S: Simd>(simd: S, from: &[i8]) -> S::i8s {
    load(simd, from).min(CHANNEL_MAX).max(-CHANNEL_MAX)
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
