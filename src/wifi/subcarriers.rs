//! The OFDM numerology and training sequences (IEEE 802.11-2020, 17.3 and 19.3).

use num_complex::Complex32;

pub(super) const BINS: usize = 64;
pub(super) const LONG_GUARD: usize = 16;
/// A symbol with the long guard interval.
pub(super) const SYMBOL: usize = BINS + LONG_GUARD;
/// From the start of a frame to the first whole period of its long training field.
pub(super) const TO_TRAINING: usize = 192;
/// The legacy training fields and the SIGNAL symbol.
pub(super) const LEGACY_PREAMBLE: usize = 400;
pub(super) const ANTENNAS_MAX: usize = 4;
pub(super) const STREAMS_MAX: usize = 2;

/// The outermost subcarrier of a legacy and of an HT symbol.
pub(super) const LEGACY_EDGE: i32 = 26;
pub(super) const HT_EDGE: i32 = 28;
pub(super) const PILOTS: [i32; 4] = [-21, -7, 7, 21];

/// One symbol, in FFT order.
pub(super) type Spectrum = [Complex32; BINS];

pub(super) const fn bin(subcarrier: i32) -> usize {
    subcarrier as usize % BINS
}

pub(super) const fn subcarrier(bin: usize) -> i32 {
    if bin < BINS / 2 { bin as i32 } else { bin as i32 - BINS as i32 }
}

pub(super) fn occupied(edge: i32) -> impl Iterator<Item = i32> + Clone {
    (-edge..0).chain(1..edge + 1)
}

/// The bins that carry data, from the lowest subcarrier up.
pub(super) fn data_bins(edge: i32) -> &'static [u8] {
    static HT: [u8; 2 * HT_EDGE as usize - PILOTS.len()] = {
        let (mut bins, mut count, mut subcarrier) = ([0; _], 0, -HT_EDGE);
        while subcarrier <= HT_EDGE {
            if !matches!(subcarrier.abs(), 0 | 7 | 21) {
                bins[count] = bin(subcarrier) as u8;
                count += 1;
            }
            subcarrier += 1;
        }
        bins
    };
    let unused = (HT_EDGE - edge) as usize;
    &HT[unused..HT.len() - unused]
}

/// The HT long training symbol. The legacy one is its subcarriers −26 to 26.
pub(super) const LONG_TRAINING: [f32; BINS] = {
    let signs = b"++++--++-+-++++++--++-+-++++0+--++-+-+-----++--+-+-++++--";
    let (mut values, mut index) = ([0.0; BINS], 0);
    while index < signs.len() {
        values[bin(index as i32 - HT_EDGE)] = sign(signs[index]);
        index += 1;
    }
    values
};

/// The bins of the long training symbol that every frame has.
pub(super) fn legacy_training() -> [Complex32; BINS] {
    long_training(LEGACY_EDGE)
}

pub(super) fn long_training(edge: i32) -> Spectrum {
    std::array::from_fn(|bin| {
        if subcarrier(bin).abs() <= edge { LONG_TRAINING[bin].into() } else { Complex32::ZERO }
    })
}

#[cfg(any(test, feature = "io"))]
pub(super) fn short_training() -> Spectrum {
    let mut spectrum = [Complex32::ZERO; BINS];
    for (subcarrier, &mark) in (-24..=24).step_by(4).zip(b"+-+--+0--++++") {
        spectrum[bin(subcarrier)] = Complex32::new(1.0, 1.0) * sign(mark);
    }
    spectrum
}

const fn sign(mark: u8) -> f32 {
    match mark {
        b'+' => 1.0,
        b'-' => -1.0,
        _ => 0.0,
    }
}

/// The sign of each stream in each HT long training symbol: `[stream][symbol]`.
pub(super) const TRAINING_SIGNS: [[f32; 2]; 2] = [[1.0, -1.0], [1.0, 1.0]];

/// The sign of all pilots of a symbol, counted from SIGNAL: bit `n % 127` is set for −1.
pub(super) const POLARITY: u128 = {
    let (mut state, mut signs, mut index) = (0x7f, 0, 0);
    while index < 127 {
        signs |= (super::scrambler::step(&mut state) as u128) << index;
        index += 1;
    }
    signs
};

/// The pilots of one stream.
#[derive(Clone, Copy)]
pub(super) struct Pilots {
    /// Bit `m` is set if pilot `m` of the first symbol is negative.
    pattern: u8,
    /// In HT data the pattern moves on by one place each symbol.
    rotates: bool,
    /// The first symbol's place in [`POLARITY`].
    first: usize,
}

impl Pilots {
    pub(super) const HEADER: Self = Self { pattern: 0b1000, rotates: false, first: 0 };
    pub(super) const LEGACY: Self = Self { first: 1, ..Self::HEADER };

    pub(super) fn ht(streams: usize, stream: usize) -> Self {
        let pattern = if streams == 1 { 0b1000 } else { [0b1100, 0b0110][stream] };
        Self { pattern, rotates: true, first: 3 }
    }

    /// Bit `m` is set if pilot `m` of `symbol` is negative.
    pub(super) fn negative(self, symbol: usize) -> u8 {
        let turned = (self.pattern * 0x11) >> if self.rotates { symbol % 4 } else { 0 };
        let flipped = (POLARITY >> ((self.first + symbol) % 127)) as u8 & 1;
        (turned ^ (flipped * 15)) & 15
    }

    #[inline(always)]
    pub(super) fn values(self, symbol: usize) -> [f32; 4] {
        const PAIRS: [[f32; 2]; 4] = [[1.0, 1.0], [-1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]];
        let negative = usize::from(self.negative(symbol));
        bytemuck::cast([PAIRS[negative % 4], PAIRS[negative / 4 % 4]])
    }
}
