//! `bench response`, `rays`, `precode`, `covariance` and `power`.

use arenaphy::ops::channel::{Covariance, MeanPower, Pattern, Precode, RaySum, Response};
use clap::Subcommand;

use super::shape::Shape;
use super::{Bench, operator};
use crate::error::Result;

#[derive(Subcommand)]
pub(super) enum Operation {
    /// Paths to an OFDM channel
    Response {
        /// RECEIVERSxANTENNASxTRANSMITTERSxANTENNASxPATHSxTIMESxBINS
        #[arg(long, default_value = "10x1x21x12x24x14x128")]
        shape: Shape,
        /// Scale each link to unit power
        #[arg(long)]
        normalize: bool,
    },
    /// The rays of TR 38.901 to paths
    Rays {
        /// LINKSxRECEIVE_ANTENNASxTRANSMIT_ANTENNASxCLUSTERSxTIMES
        #[arg(long, default_value = "210x1x12x20x14")]
        shape: Shape,
    },
    /// Regularised zero-forcing precoders
    Precode {
        /// BATCHxLAYERSxANTENNAS
        #[arg(long, default_value = "1000x4x16")]
        shape: Shape,
    },
    /// Each matrix times its adjoint
    Covariance {
        /// BATCHxANTENNASxCOLUMNS
        #[arg(long, default_value = "1000x16x4")]
        shape: Shape,
    },
    /// Mean power over some axes
    Power {
        #[arg(long, default_value = "210x12x14x128")]
        shape: Shape,
        /// The axes, counted from 0
        #[arg(long, default_value = "1,3")]
        axes: Shape,
    },
}

pub(super) fn run(job: &Operation, bench: &Bench) -> Result<()> {
    match job {
        Operation::Response { shape, normalize } => {
            let names =
                ["receivers", "antennas", "transmitters", "antennas", "paths", "times", "bins"];
            let [gains @ .., bins] = shape.named(names)?;
            let job = Response::new(gains, bins);
            let links = gains[0].saturating_mul(gains[2]);
            operator::run(&if *normalize { job.normalized() } else { job }, links, bench)
        }
        Operation::Rays { shape } => {
            let names = ["links", "receive antennas", "transmit antennas", "clusters", "times"];
            let [links, receive, transmit, clusters, times] = shape.named(names)?;
            let job =
                RaySum::new(links, clusters, times).with_receive_array(receive, Pattern::Isotropic);
            operator::run(&job.with_transmit_array(transmit, Pattern::Sector), links, bench)
        }
        Operation::Precode { shape } => {
            let [batch, layers, antennas] = shape.named(["batch", "layers", "antennas"])?;
            operator::run(
                &Precode::new(batch, layers, antennas).with_regularization(0.1),
                batch,
                bench,
            )
        }
        Operation::Covariance { shape } => {
            let [batch, antennas, columns] = shape.named(["batch", "antennas", "columns"])?;
            operator::run(&Covariance::of_channels(batch, antennas, columns, 0.1), batch, bench)
        }
        Operation::Power { shape, axes } => {
            let values = shape.0.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
            operator::run(&MeanPower::new(&shape.0, &axes.0), values, bench)
        }
    }
}
