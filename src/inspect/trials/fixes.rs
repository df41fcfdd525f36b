//! Says exactly what to change, for each way in which a guess differs from what was given.

use std::fmt;

use super::datatype::sigmf_name;
use super::guess::{Guess, MISTAKES, NOMINAL_RATE};
use super::tally::Tally;
use crate::Cause;

/// A frequency as TOML takes it, with an exponent that is a multiple of three.
struct Hz(f64);

impl fmt::Display for Hz {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hz = self.0.round() + 0.0;
        match [9, 6, 3].into_iter().find(|&power| hz.abs() >= 10_f64.powi(power)) {
            Some(power) => write!(f, "{}e{power}", hz / 10_f64.powi(power)),
            None => write!(f, "{hz}"),
        }
    }
}

pub(super) struct Fixes<'a> {
    pub given: &'a Guess,
    pub fixed: &'a Guess,
    /// What `fixed` decodes.
    pub tally: &'a Tally,
    pub is_sigmf: bool,
}

impl Fixes<'_> {
    /// Each mistake, and the sentences that follow its headline.
    pub(super) fn list(&self) -> Vec<(Cause, String)> {
        let is_made = |&mistake: &Cause| {
            self.fixed.mends(mistake, self.given)
                && !(mistake == Cause::FirstSlot && self.is_slot_number_moved_by_start())
        };
        MISTAKES.into_iter().filter(is_made).map(|mistake| (mistake, self.fix(mistake))).collect()
    }

    /// Samples before the stated slot belong to the one before it, which is no mistake of its own.
    fn is_slot_number_moved_by_start(&self) -> bool {
        let uplinks = self.fixed.config.nr.as_ref().zip(self.given.config.nr.as_ref());
        uplinks.is_some_and(|(nr, stated)| {
            let slots = nr.subcarrier_spacing_khz / 15 * 10;
            nr.first_offset_us != stated.first_offset_us
                && nr.first_offset_us > 0.0
                && (nr.first_slot + 1) % slots == stated.first_slot
        })
    }

    fn fix(&self, mistake: Cause) -> String {
        let (config, stated) = (&self.fixed.config, &self.given.config);
        match (mistake, &config.nr, &config.nr_downlink) {
            (Cause::Datatype, ..) => self.datatype(),
            (Cause::Antennas, ..) => {
                let (count, old) = (self.fixed.antennas(), self.given.antennas());
                let setting = self.input_setting("antennas", "num_channels", count);
                format!("The input has {count}, and not {old}: set {setting}")
            }
            (Cause::SampleRate, ..) => self.sample_rate(),
            (Cause::Offset, _, Some(cells)) => format!(
                "{}. The nearest centre that puts it on the raster is nr_downlink.centre_hz = {}: set \
                 that, or the true one",
                self.ssb(),
                Hz(cells.centre_hz.unwrap_or(0.0))
            ),
            (Cause::Offset, ..) => {
                let hz = self.fixed.offset_hz();
                let rate = match stated.input.sample_rate {
                    None if stated.wifi.is_none() && self.fixed.rate() == self.given.rate() => {
                        format!(" with input.sample_rate = {}", Hz(self.fixed.rate()))
                    }
                    _ => String::new(),
                };
                let (value, unit) = if hz.abs() < 1e6 {
                    (hz.round() / 1e3, "kHz")
                } else {
                    (hz.round() / 1e6, "MHz")
                };
                format!(
                    "The signal lies {value:+} {unit} from the input's centre: set input.offset_hz = {}{rate}{}",
                    Hz(hz),
                    self.scale_note()
                )
            }
            (Cause::Start, ..) if self.fixed.lead_in > 0 => format!(
                "The grants' slot 0 begins at sample {}: cut off the samples before it",
                self.fixed.lead_in
            ),
            (Cause::Start, Some(nr), _) if nr.find_timing => {
                "The first sample does not start the grants' slot 0: set nr.find_timing = true"
                    .into()
            }
            (Cause::Start, Some(nr), _) => format!(
                "The first sample lies {us} µs into slot {slot}: set nr.first_offset_us = {us:?} and \
                 nr.first_slot = {slot}. An input that starts anywhere needs nr.find_timing instead",
                us = nr.first_offset_us,
                slot = nr.first_slot
            ),
            (Cause::FirstSlot, Some(nr), _) => {
                format!(
                    "The DMRS gives the first slot's number: set nr.first_slot = {}",
                    nr.first_slot
                )
            }
            (Cause::CarrierHz, Some(nr), _) => self.carrier(nr.carrier_hz),
            (Cause::NarrowSearch, ..) => format!("{}. {}", self.ssb(), mistake.advice()),
            _ => mistake.advice().into(),
        }
    }

    /// SigMF's metadata and the config have to agree, so a recording is mended in the former.
    fn input_setting(&self, key: &str, field: &str, value: impl fmt::Display) -> String {
        match self.is_sigmf {
            true => format!(
                "core:{field} to {value} in the SigMF metadata, and input.{key} = {value} if it is given"
            ),
            false => format!("input.{key} = {value}"),
        }
    }

    fn datatype(&self) -> String {
        let encoding = self.fixed.encoding;
        let name = sigmf_name(encoding).expect("only encodings with a name are tried");
        let stated =
            sigmf_name(self.given.encoding).map_or(String::new(), |it| format!(", and not {it}"));
        let setting = match (self.is_sigmf, encoding.is_native()) {
            (true, _) => format!(
                "set core:datatype to \"{name}\" in the SigMF metadata, and leave out input.format"
            ),
            (false, true) => format!("set input.format = \"{}\"", encoding.format()),
            (false, false) => format!(
                "input.format has no such format, so give the file SigMF metadata with core:datatype \"{name}\""
            ),
        };
        let in_numpy = if name.starts_with("cf64") { " (complex128)" } else { "" };
        format!("The samples are {name}{in_numpy}{stated}: {setting}")
    }

    fn sample_rate(&self) -> String {
        let (config, stated) = (&self.fixed.config, &self.given.config);
        let (rate, ratio) = (self.fixed.rate(), self.given.rate() / self.fixed.rate());
        let mut settings = Vec::new();
        settings.extend(
            (ratio != 1.0).then(|| self.input_setting("sample_rate", "sample_rate", Hz(rate))),
        );
        let resample_hz =
            config.input.resample_hz.filter(|&hz| Some(hz) != stated.input.resample_hz);
        settings.extend(resample_hz.map(|hz| format!("input.resample_hz = {}", Hz(hz))));
        let [size, stated_size] =
            [config, stated].map(|it| it.nr.as_ref().and_then(|nr| nr.fft_size));
        settings.extend(
            size.filter(|_| size != stated_size).map(|size| format!("nr.fft_size = {size}")),
        );

        // Another width or spacing gives the same samples, and only the user knows which is true.
        let other = |key: &str, stated: u32, values: &[u32]| {
            let value = values
                .iter()
                .find(|&&it| ratio != 1.0 && f64::from(it) == f64::from(stated) * ratio)?;
            Some(format!(". If the stated rate is right, {key} is {value}"))
        };
        let width = config
            .wifi
            .as_ref()
            .and_then(|it| other("wifi.bandwidth_mhz", it.bandwidth_mhz, &[5, 10, 20]));
        let spacing = config.nr.as_ref().and_then(|it| {
            other("nr.subcarrier_spacing_khz", it.subcarrier_spacing_khz, &[15, 30, 60, 120])
        });
        format!(
            "The symbols are those of {} MS/s: set {}{}{}",
            rate / 1e6,
            settings.join(", and "),
            self.scale_note(),
            width.or(spacing).unwrap_or_default()
        )
    }

    fn scale_note(&self) -> &'static str {
        let is_nominal =
            self.given.config.input.sample_rate.is_none() && self.given.rate() == NOMINAL_RATE;
        if is_nominal { " (no rate was given, so only the ratios count)" } else { "" }
    }

    fn ssb(&self) -> String {
        self.tally.ssb.map_or("A cell is there".into(), |ssb| {
            let (pci, khz, megahertz) = (ssb.pci, ssb.scs_khz, ssb.offset_hz / 1e6);
            format!(
                "PCI {pci} has an SSB of {khz} kHz at {megahertz:+.3} MHz from the input's centre"
            )
        })
    }

    fn carrier(&self, carrier_hz: Option<f64>) -> String {
        let Some(hz) = carrier_hz else {
            return "The transmitter does not compensate the phase of its symbols: remove nr.carrier_hz".into();
        };
        let is_stated = |tuned_hz: f64| hz == tuned_hz || hz == tuned_hz + self.fixed.offset_hz();
        if !self.fixed.frequency_hz.is_some_and(is_stated) {
            return format!(
                "The symbols' phases step as they do for nr.carrier_hz = {}, among other frequencies: \
                 set that, or the transmitter's true centre",
                Hz(hz)
            );
        }
        let is_missing = self.given.config.nr.as_ref().is_some_and(|nr| nr.carrier_hz.is_none());
        let note = if is_missing {
            ". `rx` tries the recording's frequency by itself, but `serve` does not"
        } else {
            ""
        };
        format!(
            "The symbols have the phase compensation of the recording's frequency: set nr.carrier_hz = {}{note}",
            Hz(hz)
        )
    }
}
