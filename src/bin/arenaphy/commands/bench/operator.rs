//! Timing any [`Operator`].

use arenaphy::pipeline::{Bound, DType, Operator};

use super::timing::{Bench, Timed, random_part};
use crate::error::Result;

/// Inputs go to the device this many floats at a time, so that the host never holds them whole.
const PIECE_LEN: usize = 1 << 16;

impl Timed for Bound {
    fn start(&mut self) -> Result<()> {
        self.run()
    }

    fn wait(&mut self) -> Result<()> {
        Self::wait(self)
    }
}

/// Complex inputs have unit power. Real ones, which are mostly variances, are near 0.1.
pub(super) fn run(job: &impl Operator, items: usize, bench: &Bench) -> Result<()> {
    let plan = job.plan(&bench.target)?;
    plan.check()?;
    let mut bound = job.bind(&bench.device)?;
    fill(&mut bound)?;
    bench.print(&bench.time(&plan, items, &mut bound)?)
}

fn fill(bound: &mut Bound) -> Result<()> {
    let (mut rng, mut piece) = (fastrand::Rng::with_seed(1), vec![0.0; PIECE_LEN]);
    for operand in bound.operands().to_vec().iter().filter(|operand| !operand.is_output) {
        let floats = bound.tensor(operand.name)?.reinterpret(DType::F32)?.storage().typed()?;
        for first in (0..floats.values()).step_by(PIECE_LEN) {
            let piece = &mut piece[..PIECE_LEN.min(floats.values() - first)];
            match operand.dtype.is_complex() {
                true => piece.fill_with(|| random_part(&mut rng)),
                false => piece.fill_with(|| 0.05 + 0.1 * rng.f32()),
            }
            bound.pipeline().write(floats.slice(0, first..first + piece.len())?, piece)?;
        }
    }
    Ok(())
}
