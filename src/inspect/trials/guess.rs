//! One guess at how the input is to be read and decoded.

use crate::io::Encoding;
use crate::nr::{Domain, Landmarks};
use crate::{Cause, Config};

/// Stands in for the rate of an `[ofdm]` input that has none, since an offset needs one.
pub(super) const NOMINAL_RATE: f64 = 1e6;

/// The mistakes that a guess can mend, in the order in which the samples meet them.
pub(super) const MISTAKES: [Cause; 10] = [
    Cause::Datatype,
    Cause::Antennas,
    Cause::SampleRate,
    Cause::SwappedIq,
    Cause::Offset,
    Cause::Start,
    Cause::FirstSlot,
    Cause::CarrierHz,
    Cause::NarrowSearch,
    Cause::Model,
];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Guess {
    pub encoding: Encoding,
    pub is_swapped: bool,
    /// The samples before slot 0 of a file of 5G grants, which have to be cut off.
    pub lead_in: u64,
    /// What the radio was tuned to, if that is known.
    pub frequency_hz: Option<f64>,
    /// Its `input.format` is left to `encoding`.
    pub config: Config,
}

/// A waveform's OFDM symbols.
#[derive(Clone, Copy, Debug)]
pub(super) struct Numerology {
    pub spacing_hz: f64,
    /// The fewest samples that can hold one.
    pub len_min: f64,
}

impl Guess {
    /// The same with its config changed.
    pub(super) fn with(&self, change: impl FnOnce(&mut Config)) -> Self {
        let mut guess = self.clone();
        change(&mut guess.config);
        guess
    }

    pub(super) fn swapped(&self, is_swapped: bool) -> Self {
        Self { is_swapped, ..self.clone() }
    }

    pub(super) fn antennas(&self) -> usize {
        self.config.antennas()
    }

    /// The stored bytes of one sample of every antenna.
    pub(super) fn stride(&self) -> usize {
        self.encoding.sample_bytes() * self.antennas()
    }

    pub(super) fn offset_hz(&self) -> f64 {
        self.config.input.offset_hz.unwrap_or(0.0)
    }

    /// The frequency round which `[nr_downlink]` searches the raster, if it has one.
    pub(super) fn cells_centre_hz(&self) -> Option<f64> {
        let cells = self.config.nr_downlink.as_ref()?;
        let tuned_hz = self.frequency_hz.map(|hz| hz + self.offset_hz());
        cells.centre_hz.or(tuned_hz).filter(|_| cells.has_centre(tuned_hz))
    }

    /// The input's sample rate, or the one that the waveform implies.
    pub(super) fn rate(&self) -> f64 {
        self.config.input.sample_rate.unwrap_or_else(|| self.working_rate())
    }

    /// The rate behind any resampler.
    pub(super) fn working_rate(&self) -> f64 {
        let Config { input, wifi, nr, .. } = &self.config;
        let of_nr = nr.as_ref().and_then(|nr| {
            let signal = crate::waveform::Table::signal(nr, None).ok()??;
            Some(signal.fft_size as f64 * 1e3 * f64::from(nr.subcarrier_spacing_khz))
        });
        (wifi.as_ref().map(|wifi| wifi.sample_rate()))
            .or(input.resample_hz)
            .or(input.sample_rate)
            .or(of_nr.filter(|&rate| rate > 0.0))
            .unwrap_or(NOMINAL_RATE)
    }

    /// A resource grid has none, and a cell may have either of two.
    pub(super) fn numerologies(&self) -> Vec<Numerology> {
        let Config { wifi, ofdm, nr, nr_downlink, .. } = &self.config;
        let of_size = |size: f64| Numerology {
            spacing_hz: self.working_rate() / size,
            len_min: (0.8 * size).floor(),
        };
        let uplink = nr.iter().filter(|nr| nr.domain == Domain::Time).map(|nr| Numerology {
            spacing_hz: 1e3 * f64::from(nr.subcarrier_spacing_khz),
            len_min: 12.0 * f64::from(nr.prbs),
        });
        let cells = [15e3, 30e3].map(|spacing_hz| Numerology { spacing_hz, len_min: 128.0 });
        (wifi.iter().map(|_| of_size(64.0)))
            .chain(ofdm.iter().map(|ofdm| of_size(ofdm.fft_size as f64)))
            .chain(uplink)
            .chain(cells.into_iter().filter(|_| nr_downlink.is_some()))
            .collect()
    }

    /// The same for an input at `rate`, with whatever else that takes.
    pub(super) fn at_rate(&self, rate: f64) -> Self {
        let working_rate = self.working_rate();
        self.with(|Config { input, ofdm, nr, .. }| {
            input.sample_rate = Some(rate);
            if ofdm.is_some() && (rate != working_rate || input.resample_hz.is_some()) {
                input.resample_hz = Some(working_rate);
            }
            let Some(nr) = nr.as_mut().filter(|_| input.resample_hz.is_none()) else { return };
            let takes =
                |nr: &crate::nr::Config| crate::waveform::Table::signal(nr, Some(rate)).is_ok();
            let (spacing_hz, mut resized) =
                (1e3 * f64::from(nr.subcarrier_spacing_khz), nr.clone());
            resized.fft_size = nr.fft_size.map(|_| (rate / spacing_hz).round() as usize);
            if takes(&resized) {
                *nr = resized;
            } else if let Ok(Some(signal)) = crate::waveform::Table::signal(nr, None) {
                input.resample_hz = Some(signal.fft_size as f64 * spacing_hz);
            }
        })
    }

    /// The same with the signal's centre at `offset_hz`.
    pub(super) fn at_offset(&self, offset_hz: f64) -> Self {
        let rate = self.rate();
        self.with(|config| {
            config.input.offset_hz = Some(offset_hz.clamp(-rate / 2.0, rate / 2.0));
            config.input.sample_rate = Some(rate);
        })
    }

    /// The same for a 5G input whose first sample lies `seconds` into the slot with this number.
    pub(super) fn starting_in(&self, slot: u64, seconds: f64) -> Self {
        self.with(|config| {
            let Some(nr) = &mut config.nr else { return };
            let slot_us = 15e3 / f64::from(nr.subcarrier_spacing_khz);
            nr.first_slot = slot as u32;
            nr.first_offset_us = ((seconds * 1e8).round() / 100.0).clamp(0.0, slot_us);
        })
    }

    /// The same where the slot with this number starts `delay` seconds after the first sample, or
    /// before it if that is negative.
    pub(super) fn with_slot_at(&self, landmarks: &Landmarks, slot: u64, delay: f64) -> Self {
        let before = landmarks.before(slot);
        match delay > 0.0 {
            true => self.starting_in(before, landmarks.slot_seconds(before) - delay),
            false => self.starting_in(slot, -delay),
        }
    }

    /// Whether it differs from `given` in this one of [`MISTAKES`].
    pub(super) fn mends(&self, mistake: Cause, given: &Self) -> bool {
        self.without(mistake, given) != *self
    }

    /// The same with the settings of this one of [`MISTAKES`] as they were given.
    pub(super) fn without(&self, mistake: Cause, given: &Self) -> Self {
        let mut guess = self.clone();
        let (input, old) = (&mut guess.config.input, &given.config.input);
        let uplinks = guess.config.nr.as_mut().zip(given.config.nr.as_ref());
        let cells = guess.config.nr_downlink.as_mut().zip(given.config.nr_downlink.as_ref());
        match (mistake, uplinks, cells) {
            (Cause::Datatype, ..) => guess.encoding = given.encoding,
            (Cause::Antennas, ..) if self.antennas() != given.antennas() => {
                input.antennas = old.antennas;
            }
            (Cause::SampleRate, uplinks, _) => {
                if self.rate() != given.rate() {
                    input.sample_rate = Some(given.rate());
                }
                input.resample_hz = old.resample_hz;
                uplinks.into_iter().for_each(|(nr, old)| nr.fft_size = old.fft_size);
            }
            (Cause::SwappedIq, ..) => guess.is_swapped = false,
            (Cause::Offset, _, Some((cells, old))) => cells.centre_hz = old.centre_hz,
            (Cause::Offset, ..) if self.offset_hz() != given.offset_hz() => {
                input.offset_hz = old.offset_hz;
            }
            (Cause::Start, Some((nr, old)), _) => {
                (nr.first_offset_us, nr.find_timing) = (old.first_offset_us, old.find_timing);
                guess.lead_in = 0;
            }
            (Cause::FirstSlot, Some((nr, old)), _) => nr.first_slot = old.first_slot,
            (Cause::CarrierHz, Some((nr, old)), _) => nr.carrier_hz = old.carrier_hz,
            (Cause::NarrowSearch, _, Some((cells, old))) => {
                let centre_hz = cells.centre_hz;
                cells.clone_from(old);
                cells.centre_hz = centre_hz;
            }
            #[cfg(feature = "nn")]
            (Cause::Model, Some((nr, old)), _) => nr.model.clone_from(&old.model),
            _ => {}
        }
        guess
    }
}

/// The number with the fewest digits that is within `tolerance` of `value`.
pub(super) fn roundest(value: f64, tolerance: f64) -> f64 {
    let steps = (0..=12).rev().map(|power| 10_f64.powi(power));
    let mut rounded = steps.map(|step| (value / step).round() * step + 0.0);
    rounded.find(|round| (round - value).abs() <= tolerance).unwrap_or(value)
}
