//! Receives ci16 samples from standard input, in memory that was fixed when it was compiled.

mod chain;

use std::io::Read;

use arenaphy::memory::{ByteSize, StaticArena};
use arenaphy::ops::equalize::Equalize;
use arenaphy::ops::fft::Fft;
use arenaphy::{Device, DeviceChoice, Receiver};

mod plan {
    include!(concat!(env!("OUT_DIR"), "/arenaphy_plan.rs"));
}

static ARENA: StaticArena<{ plan::HOST_ARENA_BYTES }> = StaticArena::new();

// Plain operators need no build script: their sizes are `const`.
const SPECTRUM: Fft = Fft::new_2d(1024, 1024);
const _: () = assert!(SPECTRUM.cuda_arena_bytes() <= ByteSize::mib(32).bytes(), "FFT too large");
const DETECTOR: Equalize = Equalize::new(1000, 16, 4);
const _: () = assert!(DETECTOR.cpu_arena_bytes(1) <= ByteSize::mib(1).bytes(), "detector too large");

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("planned {} of {} bytes on {}", plan::PLANNED_BYTES, plan::BUDGET_BYTES, plan::BOARD);
    let choice = if plan::ON_GPU { DeviceChoice::Cuda(0) } else { DeviceChoice::Cpu };
    let device = Device::open(choice)?.with_threads(plan::THREADS);

    // The chain needs just the arena that the build planned.
    let (chain, [samples, spectra]) = chain::plan(&device.target())?;
    assert_eq!(chain.arena_bytes(), plan::for_chain::ARENA_BYTES);
    let mut chain = chain.bind(&device)?;
    chain.input(samples)?.fill(1.0.into());
    chain.run()?;
    eprintln!("a constant gives {:.0} at DC", chain.output(spectra)?[64].re);

    let storage = ARENA.take().expect("this is the only use");
    let mut receiver =
        Receiver::plan(&plan::CONFIG.parse()?, &device.target())?.bind_in(&device, storage)?;

    let mut input = std::io::stdin().lock();
    let mut samples = [0; 4096];
    while let length @ 1.. = input.read(&mut samples)? {
        receiver.feed(&samples[..length], |event| Ok(println!("{event}")))?;
    }
    receiver.finish()?;
    while let Some(event) = receiver.wait()? {
        println!("{event}");
    }
    Ok(())
}
