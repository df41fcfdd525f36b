//! What the rest of the program asks of `[ofdm]`.

use super::Config;
use crate::Plan;
use crate::error::Result;
use crate::waveform::{Arrays, Checklist, Setting, Signal, Table, Workload};

impl Table for Config {
    fn name(&self) -> &'static str {
        "ofdm"
    }

    fn unit(&self) -> &'static str {
        "burst"
    }

    fn workload(&self, plan: &Plan) -> Workload {
        Workload::of_all_stages("burst, with the search of one chunk", plan)
    }

    fn fewest_antennas(&self) -> usize {
        self.streams.max(1)
    }

    fn signal(&self, _: Option<f64>) -> Result<Option<Signal>> {
        self.validate()?;
        let usual_causes = "that [ofdm] matches the transmitter";
        Ok(Some(Signal {
            fft_size: self.fft_size,
            training: if self.training.repeats > 1 { self.training.values.clone() } else { vec![] },
            result_delay: 65_536.0 + 8.0 * self.burst_samples() as f64,
            is_scheduled: false,
            checklist: Checklist { usual_causes, missing_setting: None },
        }))
    }

    fn settings(&mut self) -> Vec<Setting<'_>> {
        vec![Setting::new("ofdm.symbols", &mut self.symbols)]
    }

    fn arrays(&self, antennas: usize) -> Arrays {
        let (streams, symbols, bins) = (self.streams, self.symbols, self.data_bins.len());
        Arrays {
            symbols: Some(vec![streams, symbols, bins]),
            llrs: Some(vec![streams, symbols, bins, self.modulation.bits()]),
            channel: Some(vec![antennas, streams, bins]),
        }
    }

    fn payload_bytes_max(&self) -> Option<usize> {
        Some(self.burst_bits().div_ceil(8))
    }
}
