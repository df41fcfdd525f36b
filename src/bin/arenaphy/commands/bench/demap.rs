//! `bench demap`.

use arenaphy::ops::demap::{Demap, Method, Modulation};
use clap::Args;

use super::shape::Shape;
use super::{Bench, operator};
use crate::error::Result;

#[derive(Args)]
pub(super) struct Arguments {
    /// SYMBOLS
    #[arg(long, default_value = "1048576")]
    shape: Shape,
    /// bpsk, qpsk, qam16, qam64 or qam256
    #[arg(long, default_value = "qam256")]
    modulation: Modulation,
    /// Exact LLRs, in place of max-log
    #[arg(long)]
    exact: bool,
}

pub(super) fn run(arguments: &Arguments, bench: &Bench) -> Result<()> {
    let [symbols] = arguments.shape.named(["symbols"])?;
    let method = if arguments.exact { Method::Exact } else { Method::MaxLog };
    operator::run(&Demap::new(arguments.modulation, symbols).with_method(method), symbols, bench)
}
