//! A 1024 × 1024 FFT and its inverse in place, with planned and measured memory.
//!
//! `cargo run --release --example fft_in_place [auto|cpu|cuda]`

use arenaphy::memory::{ByteSize, Known};
use arenaphy::ops::fft::Fft;
use arenaphy::{Complex32, Device};

const FFT: Fft = Fft::new_2d(1024, 1024);

// Known before the program exists: on a CPU core, both directions take the data and 1/32 more.
const _: () = assert!(FFT.cpu_arena_bytes(1) <= ByteSize::kib(8192 + 256).bytes());

fn pixel(index: usize) -> Complex32 {
    Complex32::cis((index % 1024) as f32 * 0.1 + (index / 1024) as f32 * 0.03)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::open(std::env::args().nth(1).as_deref().unwrap_or("auto").parse()?)?;
    let image_size = ByteSize((FFT.values() * size_of::<Complex32>()) as u64);
    let plan = FFT.plan(&device.target().with_item("our own image", image_size, Known::Exact))?;
    println!("{plan}\n");
    plan.check()?;

    let mut fft = FFT.bind(&device)?;
    let mut image: Vec<Complex32> = (0..FFT.values()).map(pixel).collect();
    fft.write(&image)?;
    fft.forward()?;
    fft.inverse()?;
    fft.read(&mut image)?;

    let errors = image.iter().enumerate().map(|(index, value)| (value - pixel(index)).norm());
    println!(
        "largest error there and back on {}: {:.1e}",
        device.kind(),
        errors.fold(0.0, f32::max)
    );
    let (planned, measured) = (ByteSize(plan.planned_bytes()), ByteSize(device.peak_bytes()));
    println!("planned {planned}, measured {measured}");
    Ok(())
}
