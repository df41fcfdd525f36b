//! A value of any type in 64 bits, and the conversions between types.

use super::Element::{self, *};

/// An integer, extended by its sign or by zeros; or else the bits of an f64. Its type is kept apart.
pub(crate) type Word = u64;

impl Element {
    /// Element `index` of a little-endian array.
    #[inline(always)]
    pub(crate) fn load(self, bytes: &[u8], index: usize) -> Word {
        match self {
            I64 | U64 => u64::from_le_bytes(bytes.as_chunks().0[index]),
            I32 => i32::from_le_bytes(bytes.as_chunks().0[index]) as Word,
            U8 => bytes[index].into(),
            _ if self.is_integer() => self.read(bytes, index) as i64 as Word,
            _ => self.read(bytes, index).to_bits(),
        }
    }

    /// Sets element `index` of a little-endian array.
    #[inline]
    pub(crate) fn store(self, word: Word, bytes: &mut [u8], index: usize) {
        fn set<const N: usize>(from: [u8; 8], bytes: &mut [u8], index: usize) {
            bytes.as_chunks_mut::<N>().0[index].copy_from_slice(&from[..N]);
        }
        let encoded =
            if self.is_exact() { word.to_le_bytes() } else { self.encode(f64::from_bits(word)) };
        match self.bytes() {
            1 => set::<1>(encoded, bytes, index),
            2 => set::<2>(encoded, bytes, index),
            4 => set::<4>(encoded, bytes, index),
            _ => set::<8>(encoded, bytes, index),
        }
    }

    /// The nearest f64.
    #[inline]
    pub(crate) fn number(self, word: Word) -> f64 {
        match self {
            U64 => word as f64,
            _ if self.is_integer() => word as i64 as f64,
            _ => f64::from_bits(word),
        }
    }

    /// The value of an integer.
    #[inline]
    pub(crate) fn integer(self, word: Word) -> i128 {
        if self == U64 { word.into() } else { (word as i64).into() }
    }

    /// `number` in the type that this one is computed in. An integer stops at the ends of its range.
    #[inline]
    pub(crate) fn word(self, number: f64) -> Word {
        match self {
            F64 => number.to_bits(),
            F32 | F16 | Bf16 => f64::from(number as f32).to_bits(),
            Bool => number.clamp(0.0, 1.0).to_bits(),
            _ => {
                let span = 1i128 << (8 * self.bytes());
                let least = if self.is_signed() { -span / 2 } else { 0 };
                (number as i128).clamp(least, least + span - 1) as Word
            }
        }
    }

    /// The least and the greatest value of an integer type, each as the nearest f64.
    pub(crate) fn range(self) -> [f64; 2] {
        [f64::MIN, f64::MAX].map(|end| self.number(self.word(end)))
    }

    /// The integer of this type that has the same low bits.
    #[inline]
    pub(crate) fn wrap(self, word: Word) -> Word {
        let spare = 64 - 8 * self.bytes();
        let high = word << spare;
        if self.is_signed() { (high as i64 >> spare) as Word } else { high >> spare }
    }

    /// ONNX's `Cast`, which defines no integer for a NaN or a float far outside the range.
    #[inline]
    pub(crate) fn cast(self, word: Word, to: Self) -> Option<Word> {
        match (self.is_integer(), to.is_integer()) {
            (true, true) => Some(to.wrap(word)),
            // By way of f64, it would be rounded twice.
            (true, false) if to != F64 => {
                let rounded = if self == U64 { word as f32 } else { word as i64 as f32 };
                Some(to.word(rounded.into()))
            }
            (_, false) => Some(to.word(self.number(word))),
            (false, true) => {
                let ([least, end], whole) = (to.cast_range(), f64::from_bits(word).trunc());
                // Every processor gives the least integer here, and models take it from log(0).
                let whole =
                    if whole == f64::NEG_INFINITY && to.is_signed() { least } else { whole };
                let bits = if whole < 0.0 { whole as i64 as Word } else { whole as Word };
                (least..end).contains(&whole).then(|| to.wrap(bits))
            }
        }
    }

    /// The floats that a cast to this integer takes. Narrow types wrap, as they do from int32.
    pub(crate) fn cast_range(self) -> [f64; 2] {
        let half = (1u64 << (8 * self.bytes().max(4) - 1)) as f64;
        [-half, if matches!(self, U32 | U64) { 2.0 * half } else { half }]
    }

    /// The same value in another type. Only a float that becomes another float may be rounded.
    pub(crate) fn exchange(self, word: Word, to: Self) -> Option<Word> {
        if self == to {
            return Some(word);
        }
        if self.is_float() && to.is_float() {
            return Some(to.word(self.number(word)));
        }
        let whole = match self.number(word) {
            _ if self.is_integer() => self.integer(word),
            number if number.fract() == 0.0 => number as i128,
            _ => return None,
        };
        // Past these, a float cannot tell an integer from the next.
        let holds = |element: Self| match element {
            F32 | F16 | Bf16 => whole.unsigned_abs() <= 1 << 24,
            F64 => whole.unsigned_abs() <= 1 << 53,
            Bool => matches!(whole, 0 | 1),
            _ => element.integer(element.wrap(whole as Word)) == whole,
        };
        let converted = if to.is_integer() { whole as Word } else { (whole as f64).to_bits() };
        (holds(self) && holds(to)).then_some(converted)
    }

    /// A value in full, as text.
    pub(crate) fn show(self, word: Word) -> String {
        match self {
            F64 => format!("{:?}", self.number(word)),
            F32 | F16 | Bf16 => format!("{:?}", self.number(word) as f32),
            Bool => (word != 0).to_string(),
            _ => self.integer(word).to_string(),
        }
    }
}
