//! `bench fft`.

use arenaphy::Complex32;
use arenaphy::memory::{ByteSize, Known};
use arenaphy::ops::fft::{BoundFft, Fft};
use clap::Args;

use super::shape::Shape;
use super::timing::{Bench, Timed, random_part};
use crate::error::{Result, invalid};

#[derive(Args)]
pub(super) struct Arguments {
    /// POINTS, or ROWSxCOLUMNS for two dimensions
    #[arg(long, default_value = "1024x1024")]
    shape: Shape,
    /// Transforms in one run
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: usize,
    /// Use cuFFT, even for a size that has a kernel of our own
    #[arg(long)]
    cufft: bool,
}

impl Timed for BoundFft {
    fn start(&mut self) -> Result<()> {
        self.forward()?;
        self.inverse()
    }

    fn wait(&mut self) -> Result<()> {
        Self::wait(self)
    }
}

pub(super) fn run(arguments: &Arguments, bench: &Bench) -> Result<()> {
    let fft = match arguments.shape.0[..] {
        [len] => Fft::new(len),
        [rows, columns] => Fft::new_2d(rows, columns),
        _ => return Err(invalid!("--shape takes one size or two; give a batch with --batch")),
    };
    let fft = if arguments.cufft { fft.with_cufft() } else { fft }.with_batch(arguments.batch);
    let input = ByteSize((fft.values() as u64).saturating_mul(8));
    let plan = fft.plan(&bench.target.clone().with_item("random input", input, Known::Exact))?;
    plan.check()?;
    let mut bound = fft.bind(&bench.device)?;
    let mut rng = fastrand::Rng::with_seed(1);
    let draw = |_| Complex32::new(random_part(&mut rng), random_part(&mut rng));
    bound.write(&Vec::from_iter((0..fft.values()).map(draw)))?;
    bench.print(&bench.time(&plan, fft.values(), &mut bound)?)
}
