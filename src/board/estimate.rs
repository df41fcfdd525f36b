//! How long a unit of work may take on a board's GPU, from the stages' work and the board's size.
//!
//! A stage takes a launch, and then the longer of its arithmetic and its memory traffic. The two ends
//! of the range differ in the share of each ceiling that is reached.

use super::Board;
use crate::StageCost;
use crate::error::{Result, invalid};

struct Outlook {
    /// Of the GPU's peak arithmetic.
    arithmetic_share: f64,
    /// Of the memory's bandwidth.
    memory_share: f64,
    /// Cycles in which even a stage with little work starts, waits on memory and ends.
    stage_cycles: f64,
    /// Between the host and a discrete card.
    link_bytes_per_s: f64,
    /// Starting a unit, and noticing that it is done.
    unit_seconds: f64,
}

const OUTLOOKS: [Outlook; 2] = [
    Outlook {
        arithmetic_share: 0.5,
        memory_share: 0.9,
        stage_cycles: 3e3,
        link_bytes_per_s: 50e9,
        unit_seconds: 5e-6,
    },
    Outlook {
        arithmetic_share: 0.1,
        memory_share: 0.4,
        stage_cycles: 20e3,
        link_bytes_per_s: 10e9,
        unit_seconds: 50e-6,
    },
];

impl Board {
    /// The shortest and the longest time that each of `stages` is expected to take, in seconds, and
    /// then those of starting them and waiting for them.
    pub fn estimate(&self, stages: &[StageCost]) -> Result<Vec<[f64; 2]>> {
        let lacks = |key| invalid!("{} has no `{key}`", self.name());
        let gpu = self.file.gpu.as_ref().ok_or_else(|| lacks("gpu"))?;
        let hertz = gpu.clock_mhz.as_ref().ok_or_else(|| lacks("gpu.clock_mhz"))?.value * 1e6;
        let bandwidth = self.file.memory.bandwidth_gb_per_s.as_ref();
        let bandwidth = bandwidth.ok_or_else(|| lacks("memory.bandwidth_gb_per_s"))?.value * 1e9;
        let lanes =
            if matches!(gpu.compute_capability.value.0, 60 | 70..=80) { 64.0 } else { 128.0 };
        let cycles_per_s = gpu.sms.value as f64 * hertz;
        // A multiprocessor fetches at most 64 bytes a cycle, however fast the memory is.
        let bandwidth = bandwidth.min(64.0 * cycles_per_s);
        let time = |stage: &StageCost, outlook: &Outlook| {
            let bytes_per_s = match (stage.name, gpu.integrated) {
                ("upload" | "download", false) => outlook.link_bytes_per_s,
                ("upload" | "download", true) => bandwidth * outlook.memory_share / 2.0,
                _ => bandwidth * outlook.memory_share,
            };
            let arithmetic =
                stage.flops as f64 / (2.0 * lanes * cycles_per_s * outlook.arithmetic_share);
            outlook.stage_cycles / hertz + arithmetic.max(stage.bytes as f64 / bytes_per_s)
        };
        let times =
            stages.iter().map(|stage| OUTLOOKS.each_ref().map(|outlook| time(stage, outlook)));
        Ok(times.chain([OUTLOOKS.map(|outlook| outlook.unit_seconds)]).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_board_is_expected_to_beat_its_ceilings() {
        let arithmetic = StageCost { flops: 1 << 40, ..StageCost::named("arithmetic") };
        let traffic = StageCost { bytes: 1 << 34, ..StageCost::named("traffic") };
        // The Nano's 128 lanes at 921 MHz do 236 GFLOP/s, and its memory moves 25.6 GB/s.
        let times = Board::load("nano-4gb").unwrap().estimate(&[arithmetic, traffic]).unwrap();
        for ([best, worst], floor) in times.into_iter().zip([4.66, 0.671]) {
            assert!(floor < best && best < 3.0 * floor && best < worst, "{best} {worst}");
        }
        assert!(Board::built_in().iter().all(|board| board.estimate(&[traffic]).is_ok()));
    }
}
