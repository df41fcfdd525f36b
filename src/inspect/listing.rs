//! A report in words, for the terminal and the page.

use std::fmt;

use super::{Antenna, Band, Bursts, Family, Health, Ofdm, Report, Source, Suggestion};
use crate::profile::time;
use crate::stream::DBFS_MIN;

pub(super) const ANTENNA_HEADS: [&str; 9] =
    ["antenna", "power", "peak", "DC", "noise", "SNR", "clipped", "IQ imbalance", "health"];

/// A frequency in the unit that suits it.
pub(super) fn hertz(hz: f64) -> String {
    match hz.abs() {
        1e6.. => format!("{:.2} MHz", hz / 1e6),
        1e3.. => format!("{:.2} kHz", hz / 1e3),
        // Adding zero turns a negative zero into a plain one.
        _ => format!("{} Hz", hz.round() + 0.0),
    }
}

impl Antenna {
    /// One for each of [`ANTENNA_HEADS`].
    pub(super) fn cells(&self) -> [String; 9] {
        let level = |db: Option<f64>, unit: &str| match db.filter(|db| db.abs() < -DBFS_MIN) {
            Some(db) => format!("{db:.1} {unit}"),
            None => "-".into(),
        };
        let health = match (self.health, self.copy_of) {
            (_, Some(original)) => format!("copy of {original}"),
            (Health::Dead, _) => "dead".into(),
            (Health::Noisy, _) => "noisy".into(),
            _ => "ok".into(),
        };
        [
            self.antenna.to_string(),
            level(Some(self.power_dbfs), "dBFS"),
            level(Some(self.peak_dbfs), "dBFS"),
            level(Some(self.dc_dbfs), "dBFS"),
            level(self.noise_dbfs, "dBFS"),
            level(self.snr_db, "dB"),
            format!("{:.1} %", 100.0 * self.clipped),
            format!("{:+.2} dB {:+.1}°", self.iq_gain_db, self.iq_phase_degrees),
            health,
        ]
    }
}

impl Source {
    /// A number of samples, as a time if the rate is known.
    fn duration(&self, samples: u64) -> String {
        self.sample_rate.map_or(format!("{samples} samples"), |rate| time(samples as f64 / rate))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} samples of {} antenna(s) in {}", self.samples, self.antennas, self.format)?;
        match self.sample_rate {
            Some(rate) => write!(f, ", {} at {} MS/s", self.duration(self.samples), rate / 1e6)?,
            None => f.write_str(", at an unknown rate")?,
        }
        self.frequency_hz.map_or(Ok(()), |hz| write!(f, ", tuned to {} MHz", hz / 1e6))
    }
}

impl fmt::Display for Band {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.width_hz.zip(self.offset_hz) {
            Some((width, offset)) => write!(f, "{} wide at {}", hertz(width), hertz(offset))?,
            None => write!(f, "from {:+.3} to {:+.3} of the sample rate", self.low, self.high)?,
        }
        write!(f, ", {:.1} dBFS, {:.0} dB above the floor", self.power_dbfs, self.above_floor_db)
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Wifi => "Wi-Fi",
            Self::Nr => "5G",
        })
    }
}

impl fmt::Display for Ofdm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = (100.0 * self.symbol_len).round() / 100.0;
        write!(f, "symbols of {len} + {:.0} samples, one at {}", self.prefix_len, self.sample)?;
        match self.spacing_hz.zip(self.cfo_hz) {
            Some((spacing, cfo)) => {
                write!(f, "; spacing {}, offset {}", hertz(spacing), hertz(cfo))?
            }
            None => write!(f, "; offset {:+.3} subcarriers", self.cfo_subcarriers)?,
        }
        self.looks_like.map_or(Ok(()), |family| write!(f, "; the sizes of {family}"))
    }
}

impl Report {
    /// Each thing that is there, with its kind.
    pub(super) fn contents(&self) -> Vec<(&'static str, String)> {
        let describe = |it: &Bursts| {
            let [shortest, longest] = [it.shortest, it.longest].map(|it| self.source.duration(it));
            format!(
                "{} of {shortest} to {longest}, {:.1} % of the time, at {:.1} dBFS; the first at sample {}",
                it.count,
                100.0 * it.duty,
                it.power_dbfs,
                it.first.first().map_or(0, |burst| burst.sample)
            )
        };
        let bands = self.bands.iter().map(|band| ("band", band.to_string()));
        let bursts = self.bursts.iter().map(|bursts| ("bursts", describe(bursts)));
        bands.chain(bursts).chain(self.ofdm.iter().map(|it| ("OFDM", it.to_string()))).collect()
    }

    /// What the signal is, in a sentence.
    pub(super) fn verdict(&self) -> String {
        let Some(Suggestion { waveform, looks_like, decoded, .. }) = &self.suggestion else {
            let is_misread = self.findings.iter().any(|it| it.id == "format");
            return match self.bands.is_empty() && self.bursts.is_none() {
                _ if is_misread => "The samples cannot be read in this format.".into(),
                true => "No signal stands out of the noise.".into(),
                false => "No OFDM was found.".into(),
            };
        };
        let excerpt = self.source.duration(self.source.excerpt_samples);
        match (*waveform, looks_like, decoded) {
            ("wifi", _, 1..) => format!("This is Wi-Fi: {decoded} frame(s) decode in {excerpt}."),
            (_, _, 1..) => {
                format!("This is a 5G downlink: {decoded} SSB(s) and SIB1(s) decode in {excerpt}.")
            }
            ("nr", ..) => "This looks like 5G or LTE, with no 5G SSB: perhaps an uplink.".into(),
            (_, Some(family), _) => {
                format!("This looks like {family}, but nothing decodes in {excerpt}.")
            }
            (_, None, _) => "This is OFDM, and decodes as neither Wi-Fi nor 5G.".into(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.source)?;
        let heads = ANTENNA_HEADS.map(String::from);
        let rows =
            Vec::from_iter([heads].into_iter().chain(self.antennas.iter().map(Antenna::cells)));
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths = Vec::from_iter((0..ANTENNA_HEADS.len()).filter_map(width));
        for row in &rows {
            let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:>width$}"));
            writeln!(f, "{}", Vec::from_iter(cells).join("  "))?;
        }
        writeln!(f)?;
        self.contents().iter().try_for_each(|(kind, text)| writeln!(f, "{kind:<7} {text}"))?;
        writeln!(f, "{}", self.verdict())?;
        if let Some(suggestion) = &self.suggestion {
            writeln!(f, "\nA config to start from:\n")?;
            let indented = |line: &str| format!("    {line}").trim_end().to_owned();
            suggestion.toml.lines().try_for_each(|line| writeln!(f, "{}", indented(line)))?;
        }
        match self.findings.len() {
            0 => writeln!(f, "\nNo findings."),
            count => writeln!(f, "\n{count} finding(s):"),
        }?;
        self.findings.iter().try_for_each(|finding| writeln!(f, "  {finding}"))
    }
}
