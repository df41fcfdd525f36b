//! Successive-cancellation list decoding, with a path in each of eight SIMD lanes.
//!
//! Paths are never copied. Each subtree gives the permutation that its decisions made of the paths,
//! and what was stored before it is read through that.

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use fearless_simd::{f32x8, u8x32, u32x8};

use super::code::{Bits, LENGTH_MAX, PARITY_CYCLE, PolarCode, WORDS, bit, transform};
use super::job::{CERTAIN, LLR_MAX, NO_PATH, PATHS, PolarJob, PolarMessage};
use crate::device::cpu::{Isa, with_simd};

const LEVELS: usize = LENGTH_MAX.ilog2() as usize;

/// One thread's working memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Scratch {
    channel: [f32; LENGTH_MAX],
    /// A node of `n` bits has its LLRs from `n` to `2n`.
    llrs: [[f32; PATHS]; LENGTH_MAX],
    /// The codewords of the subtrees that are done.
    sums: [[u32; PATHS]; WORDS],
}

/// Decodes the job's part of `llrs`, in which positive means bit 0.
pub(crate) fn decode(
    isa: Isa,
    job: &PolarJob,
    llrs: &[f32],
    scratch: &mut Scratch,
) -> PolarMessage {
    let code = &job.code;
    let llrs = &llrs[job.first_llr as usize..][..code.sent_bits as usize];
    if llrs.iter().all(|&llr| llr == 0.0) {
        return PolarMessage::zeroed();
    }
    let total = recover(code, llrs, &mut scratch.channel[..code.length as usize]);
    if total == 0.0 {
        return PolarMessage::zeroed();
    }
    let costs = with_simd!(isa, simd => search(simd, code, scratch));
    let mut order: [usize; PATHS] = std::array::from_fn(|path| path);
    order.sort_unstable_by_key(|&path| (costs[path].to_bits(), path));
    let read = |path: usize| {
        let codeword = std::array::from_fn(|word| scratch.sums[word][path]);
        PolarMessage { agreement: total - 2.0 * costs[path], ..message(code, codeword) }
    };
    order.into_iter().map(read).find(|it| it.passed == 1).unwrap_or_else(|| read(order[0]))
}

/// Undoes the rate matching, and gives the sum of the magnitudes.
fn recover(code: &PolarCode, llrs: &[f32], channel: &mut [f32]) -> f32 {
    channel.fill(0.0);
    code.for_each_sent(|position, at| {
        let llr = llrs[position];
        channel[at] += if llr.is_nan() { 0.0 } else { llr.clamp(-LLR_MAX, LLR_MAX) };
    });
    let mut sums = [0.0; 16];
    for llrs in channel.as_chunks::<16>().0 {
        sums.iter_mut().zip(llrs).for_each(|(sum, llr)| *sum += llr.abs());
    }
    let shortened = (code.sent_bits + code.punctured) as usize..channel.len();
    shortened.for_each(|n| channel[code.interleaved(n)] = CERTAIN);
    sums.iter().sum()
}

fn message(code: &PolarCode, mut bits: Bits) -> PolarMessage {
    let (length, mut message) = (code.length as usize, PolarMessage::zeroed());
    transform(&mut bits[..length / 32]);
    let mut order = code.message_order();
    for (first, mut left) in (0..length).step_by(32).zip(code.information) {
        while left != 0 {
            let at = first + left.trailing_zeros() as usize;
            left &= left - 1;
            if !code.is_parity_check(at) {
                let to = order.next().expect("each information bit has a place");
                message.words[to / 32] |= bit(&bits, at) << (to % 32);
            }
        }
    }
    let (payload, bit_at) = (code.payload_bits as usize, |at| bit(&message.words, at));
    let parity = (payload..).take(code.crc_bits as usize).fold(0, |sum, at| 2 * sum + bit_at(at));
    message.passed = u32::from(code.crc((0..payload).map(bit_at)) == parity);
    message
}

/// How many of the `size` bits from `first` on are not frozen.
#[inline(always)]
fn free_bits(code: &PolarCode, first: usize, size: usize) -> u32 {
    match size {
        ..32 => (code.information[first / 32] >> (first % 32) & ((1 << size) - 1)).count_ones(),
        _ => code.information[first / 32..][..size / 32].iter().map(|it| it.count_ones()).sum(),
    }
}

/// Walks the tree from left to right, and gives each path's cost.
#[inline(always)]
fn search<S: Simd>(simd: S, code: &PolarCode, scratch: &mut Scratch) -> [f32; PATHS] {
    let length = code.length as usize;
    let unmoved = u8x32::from_fn(simd, |byte| byte as u8);
    let mut costs = f32x8::from_fn(simd, |path| if path == 0 { 0.0 } else { NO_PATH });
    let (zero, no_bits) = (f32x8::splat(simd, 0.0), u32x8::splat(simd, 0));
    // The sums of the parity checks, and what each level's left subtree did to the paths.
    let (mut checks, mut left_moves) = (no_bits, [unmoved; LEVELS]);
    let mut first = 0;
    while first < length {
        let mut size = if first == 0 { length / 2 } else { 1 << first.trailing_zeros() };
        if first == 0 {
            scratch.descend_left(simd, size, true);
        } else {
            let moves = left_moves[size.ilog2() as usize];
            scratch.descend_right(simd, first, size, 2 * size == length, moves);
        }
        // A node is decided whole once at most its last bit is free.
        while free_bits(code, first, size) > bit(&code.information, first + size - 1) {
            size /= 2;
            scratch.descend_left(simd, size, false);
        }
        let (mut as_zeros, mut as_ones) = (costs, costs);
        for llr in &scratch.llrs[size..2 * size] {
            let llr = f32x8::load_array_ref(simd, llr);
            (as_zeros, as_ones) = (as_zeros - llr.min(zero), as_ones + llr.max(zero));
        }
        let (last, mut moves, mut bits) = (first + size - 1, unmoved, no_bits);
        let residue = (last % PARITY_CYCLE) as u32;
        if bit(&code.information, last) == 0 {
            costs = as_zeros;
        } else if code.is_parity_check(last) {
            bits = (checks >> residue) & 1;
            costs = bits.simd_eq(no_bits).select(as_zeros, as_ones);
        } else {
            (costs, moves, bits) = fork(simd, as_zeros, as_ones);
            checks = checks.swizzle_dyn(moves) ^ (bits << residue);
        }
        scratch.repeat(simd, first, size, no_bits - bits);
        first += size;
        while first & size == 0 && size < length {
            scratch.join(simd, first - 2 * size, size, moves);
            moves = left_moves[size.ilog2() as usize].swizzle_dyn(moves);
            size *= 2;
        }
        if size < length {
            left_moves[size.ilog2() as usize] = moves;
        }
    }
    costs.to_array()
}

/// The best half of all paths with either bit: their costs, where they came from, and their bits.
#[inline(always)]
fn fork<S: Simd>(simd: S, as_zero: f32x8<S>, as_one: f32x8<S>) -> (f32x8<S>, u8x32<S>, u32x8<S>) {
    // Costs are not negative, so they order as their bits do. The lowest four name the candidate,
    // which leaves no ties.
    let paths = u32x8::from_fn(simd, |path| path as u32);
    let halves = [(as_zero.to_bits() & !15) | paths, (as_one.to_bits() & !15) | paths | 8];
    let keys: [u32; 2 * PATHS] = bytemuck::cast([halves[0].to_array(), halves[1].to_array()]);
    let mut ranks = [0u32; 2 * PATHS];
    for other in keys {
        for candidate in 0..2 * PATHS {
            ranks[candidate] += u32::from((other as i32) < keys[candidate] as i32);
        }
    }
    let mut sorted = [0; 2 * PATHS];
    for candidate in 0..2 * PATHS {
        sorted[ranks[candidate] as usize % (2 * PATHS)] = keys[candidate];
    }
    let best = u32x8::from_slice(simd, &sorted[..PATHS]);
    let moves = (best & 7) * 0x0404_0404 + 0x0302_0100;
    (f32x8::from_bits(best & !15), moves.to_bytes(), (best >> 3) & 1)
}

/// An LLR as it is stored: the channel's is the same for all paths.
trait Stored {
    fn of_paths<S: Simd>(&self, simd: S) -> f32x8<S>;
}

impl Stored for f32 {
    #[inline(always)]
    fn of_paths<S: Simd>(&self, simd: S) -> f32x8<S> {
        f32x8::splat(simd, *self)
    }
}

impl Stored for [f32; PATHS] {
    #[inline(always)]
    fn of_paths<S: Simd>(&self, simd: S) -> f32x8<S> {
        f32x8::load_array_ref(simd, self)
    }
}

/// The LLRs of the sums of two bits, by the min-sum rule.
#[inline(always)]
fn check_nodes<S: Simd, T: Stored>(simd: S, own: &mut [[f32; PATHS]], [low, high]: [&[T]; 2]) {
    let (low, high) = (&low[..own.len()], &high[..own.len()]);
    for at in 0..own.len() {
        let (low, high) = (low[at].of_paths(simd), high[at].of_paths(simd));
        let sign = (low.to_bits() ^ high.to_bits()) & 0x8000_0000;
        own[at] = f32x8::from_bits(low.abs().min(high.abs()).to_bits() | sign).to_array();
    }
}

/// The LLRs of the second bits, where each path has decided those sums to be `bits`.
#[inline(always)]
fn bit_nodes<S: Simd, T: Stored>(
    simd: S,
    own: &mut [[f32; PATHS]],
    [low, high]: [&[T]; 2],
    mut bits: u32x8<S>,
    moves: u8x32<S>,
) {
    let (low, high) = (&low[..own.len()], &high[..own.len()]);
    for at in 0..own.len() {
        let (low, high) = (low[at].of_paths(simd), high[at].of_paths(simd));
        let low = f32x8::from_bits(low.swizzle_dyn(moves).to_bits() ^ (bits << 31));
        (own[at], bits) = ((high.swizzle_dyn(moves) + low).to_array(), bits >> 1);
    }
}

impl Scratch {
    /// Fills the LLRs of a node of `size` bits from the two halves of its parent's.
    #[inline(always)]
    fn descend_left<S: Simd>(&mut self, simd: S, size: usize, is_root: bool) {
        let (own, parent) = self.llrs[size..].split_at_mut(size);
        if is_root {
            check_nodes(simd, own, [&self.channel[..], &self.channel[size..]]);
        } else {
            check_nodes(simd, own, [&parent[..], &parent[size..]]);
        }
    }

    /// The same once the node's left neighbour, which ends at bit `first`, has moved the paths.
    #[inline(always)]
    fn descend_right<S: Simd>(
        &mut self,
        simd: S,
        first: usize,
        size: usize,
        is_root: bool,
        moves: u8x32<S>,
    ) {
        let (own, parent) = self.llrs[size..].split_at_mut(size);
        for (done, own) in (0..).step_by(32).zip(own.chunks_mut(32)) {
            let left = first - size + done;
            let bits = u32x8::load_array_ref(simd, &self.sums[left / 32]) >> (left % 32) as u32;
            if is_root {
                bit_nodes(
                    simd,
                    own,
                    [&self.channel[done..], &self.channel[size + done..]],
                    bits,
                    moves,
                );
            } else {
                bit_nodes(simd, own, [&parent[done..], &parent[size + done..]], bits, moves);
            }
        }
    }

    /// Sets a node's codeword to all zeros or all ones, as `fill` is for each path.
    #[inline(always)]
    fn repeat<S: Simd>(&mut self, simd: S, first: usize, size: usize, fill: u32x8<S>) {
        if size >= 32 {
            return self.sums[first / 32..][..size / 32].fill(fill.to_array());
        }
        let (word, mask) = (&mut self.sums[first / 32], ((1u32 << size) - 1) << (first % 32));
        *word = ((u32x8::load_array_ref(simd, word) & !mask) | (fill & mask)).to_array();
    }

    /// Makes one codeword of two neighbours. The right one has moved the paths.
    #[inline(always)]
    fn join<S: Simd>(&mut self, simd: S, first: usize, size: usize, moves: u8x32<S>) {
        if size < 32 {
            let (word, mask) = (&mut self.sums[first / 32], ((1u32 << size) - 1) << (first % 32));
            let both = u32x8::load_array_ref(simd, word);
            let left = both.swizzle_dyn(moves) ^ (both >> size as u32);
            *word = ((both & !mask) | (left & mask)).to_array();
            return;
        }
        for at in first / 32..(first + size) / 32 {
            let left = u32x8::load_array_ref(simd, &self.sums[at]).swizzle_dyn(moves);
            let right = u32x8::load_array_ref(simd, &self.sums[at + size / 32]);
            self.sums[at] = (left ^ right).to_array();
        }
    }
}
