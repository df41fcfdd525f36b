//! The Gold sequence of TS 38.211 5.2.1, from any position.
//!
//! Each of its two registers obeys a polynomial `p`. If `x^n mod p` has the terms `x^i`, the
//! register's output from `n` on is the sum of its outputs from each `i` on: that is a jump.

mod operator;

pub use self::operator::Scramble;

/// Outputs that the standard discards.
const WARM_UP: usize = 1600;

/// A shift register of 31 bits, named by its polynomial.
#[derive(Clone, Copy)]
struct Register<const POLYNOMIAL: u32>;

const FIRST: Register<0x8000_0009> = Register;
const SECOND: Register<0x8000_000f> = Register;

static FIRST_POWERS: [u32; 31] = FIRST.powers();
static SECOND_POWERS: [u32; 31] = SECOND.powers();

impl<const POLYNOMIAL: u32> Register<POLYNOMIAL> {
    /// The outputs that come 31 after those in `bits`; right for all but the top three known bits.
    const fn feedback(self, bits: u64) -> u64 {
        let shared = bits ^ (bits >> 3);
        if POLYNOMIAL & 2 == 0 { shared } else { shared ^ (bits >> 1) ^ (bits >> 2) }
    }

    /// The next 64 outputs, given at least the next 31.
    const fn window(self, state: u32) -> u64 {
        let state = (state & 0x7fff_ffff) as u64;
        // The first round gets 28 more outputs right, and the second the rest.
        let partial = state | (self.feedback(state) << 31);
        state | (self.feedback(partial) << 31)
    }

    const fn multiply(self, mut a: u32, mut b: u32) -> u32 {
        let mut product = 0;
        while b != 0 {
            product ^= a * (b & 1);
            a <<= 1;
            a ^= (a >> 31) * POLYNOMIAL;
            b >>= 1;
        }
        product
    }

    /// `x^(2^k)` for each `k`.
    const fn powers(self) -> [u32; 31] {
        let mut powers = [2; 31];
        let mut k = 1;
        while k < 31 {
            powers[k] = self.multiply(powers[k - 1], powers[k - 1]);
            k += 1;
        }
        powers
    }

    /// The 32 outputs at the place that `jump` stands for.
    fn jump(self, state: u32, jump: u32) -> u32 {
        let window = self.window(state);
        (0..31).fold(0, |sum, term| sum ^ ((window >> term) as u32 * ((jump >> term) & 1)))
    }

    fn skip(self, state: u32, count: usize, powers: &[u32; 31]) -> u32 {
        let count = count % 0x7fff_ffff;
        (0..(usize::BITS - count.leading_zeros()) as usize)
            .filter(|k| (count >> k) & 1 == 1)
            .fold(state, |state, k| self.jump(state, powers[k]))
    }

    /// The outputs that follow the `32 * spread` in `bits`. Squaring the polynomial spreads
    /// its taps, so that one step gives a whole word.
    #[inline(always)]
    fn spread_feedback(self, bits: u128, spread: u32) -> u64 {
        let tap = |term: u32| (bits >> (spread * (term + 1))) as u64;
        if POLYNOMIAL & 2 == 0 { tap(0) ^ tap(3) } else { tap(0) ^ tap(1) ^ tap(2) ^ tap(3) }
    }

    /// Moves a window of 64 outputs on by 32.
    #[inline(always)]
    fn advance(self, window: u64) -> u64 {
        (window >> 32) | (self.spread_feedback(window.into(), 2) << 32)
    }

    /// Moves a window of 128 outputs on by 64.
    #[inline(always)]
    fn advance_wide(self, window: u128) -> u128 {
        (window >> 64) | (u128::from(self.spread_feedback(window, 4)) << 64)
    }

    fn widen(self, window: u64) -> u128 {
        u128::from(window) | (u128::from(self.advance(self.advance(window))) << 64)
    }
}

/// The sequence `c(n)` of one `c_init`.
#[derive(Clone)]
pub(crate) struct Gold {
    first: u64,
    second: u64,
}

impl Gold {
    pub(crate) fn new(c_init: u32) -> Self {
        Self::at(c_init, 0)
    }

    /// The sequence from `c(offset)` on.
    pub(crate) fn at(c_init: u32, offset: usize) -> Self {
        Self {
            first: FIRST.window(FIRST.skip(1, WARM_UP + offset, &FIRST_POWERS)),
            second: SECOND.window(SECOND.skip(c_init, WARM_UP + offset, &SECOND_POWERS)),
        }
    }

    /// The next 32 bits, the earliest in bit 0.
    #[inline(always)]
    pub(crate) fn next_u32(&mut self) -> u32 {
        let word = (self.first ^ self.second) as u32;
        self.first = FIRST.advance(self.first);
        self.second = SECOND.advance(self.second);
        word
    }

    /// All zeros, for a stage that can descramble and is not asked to.
    pub(crate) const SILENT: Self = Self { first: 0, second: 0 };

    pub(crate) fn wide(self) -> WideGold {
        WideGold { first: FIRST.widen(self.first), second: SECOND.widen(self.second) }
    }

    /// Scrambles bits that are stored one a byte.
    #[cfg(any(test, feature = "io", feature = "nn"))]
    pub(crate) fn scramble(mut self, bits: &mut [u8]) {
        for bits in bits.chunks_mut(32) {
            let word = self.next_u32();
            bits.iter_mut().enumerate().for_each(|(n, bit)| *bit ^= (word >> n) as u8 & 1);
        }
    }
}

/// A [`Gold`] that takes longer steps.
pub(crate) struct WideGold {
    first: u128,
    second: u128,
}

impl WideGold {
    #[inline(always)]
    pub(crate) fn next_u64(&mut self) -> u64 {
        let word = (self.first ^ self.second) as u64;
        self.first = FIRST.advance_wide(self.first);
        self.second = SECOND.advance_wide(self.second);
        word
    }
}

/// What `gold_word` in `kernels/ops/gold.cuh` needs for each of the sequence's first `words` words: the
/// first register's output, and the jump for the second.
pub(crate) fn jump_table(words: usize) -> Vec<[u32; 2]> {
    let mut first = Gold::new(0);
    let mut jump = (0..WARM_UP / 32).fold(1, |jump, _| SECOND.multiply(jump, SECOND_POWERS[5]));
    let entry = |_| {
        let entry = [first.next_u32(), jump];
        jump = SECOND.multiply(jump, SECOND_POWERS[5]);
        entry
    };
    (0..words).map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::Operator;
    use crate::pipeline::compile_checks::compile_variant;

    /// The standard's recurrences, bit by bit.
    fn plain(c_init: u32, count: usize) -> Vec<u8> {
        let mut x1: Vec<u8> = (0..31).map(|n| u8::from(n == 0)).collect();
        let mut x2: Vec<u8> = (0..31).map(|n| (c_init >> n) as u8 & 1).collect();
        for n in 0..1600 + count {
            x1.push(x1[n + 3] ^ x1[n]);
            x2.push(x2[n + 3] ^ x2[n + 2] ^ x2[n + 1] ^ x2[n]);
        }
        (1600..1600 + count).map(|n| x1[n] ^ x2[n]).collect()
    }

    #[test]
    fn any_offset_follows_the_recurrences() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..40 {
            let (c_init, offset) = (rng.u32(..1 << 31), rng.usize(..100_000));
            let mut bits = vec![0; 333];
            Gold::at(c_init, offset).scramble(&mut bits);
            assert_eq!(bits, plain(c_init, offset + 333)[offset..]);
        }
    }

    #[test]
    fn the_operator_flips_bits_and_negates_llrs_in_every_row() {
        use crate::ops::Operator;
        let (sequence, mut rng) = (plain(0x2345_6789, 1001).repeat(3), fastrand::Rng::with_seed(3));
        let llrs = Vec::from_iter(sequence.iter().map(|_| rng.i8(..)));
        let negated = llrs
            .iter()
            .zip(&sequence)
            .map(|(&llr, &bit)| [llr, llr.saturating_neg()][bit as usize]);
        let negated = Vec::from_iter(negated);
        for device in crate::testing::devices() {
            let bits = Scramble::bits(0x2345_6789, 1001).with_batch(3).bind(&device).unwrap();
            assert_eq!(bits.with("values", &sequence).ran().get::<u8>("scrambled"), [0; 3003]);
            let soft = Scramble::llrs(0x2345_6789, 1001).with_batch(3).bind(&device).unwrap();
            assert_eq!(soft.with("values", &llrs).ran().get::<i8>("scrambled"), negated);
        }
    }

    #[test]
    fn the_jump_table_gives_each_word() {
        let mut gold = Gold::new(0x1234_5678);
        for [first, jump] in jump_table(100) {
            assert_eq!(first ^ SECOND.jump(0x1234_5678, jump), gold.next_u32());
        }
    }

    #[test]
    fn kernels_compile() {
        compile_variant(|target| Scramble::llrs(1, 1000).plan(target));
    }
}
