#[path = "src/chain.rs"]
mod chain;

use arenaphy::DeviceChoice;
use arenaphy::build::Check;

fn main() {
    let on_gpu = std::env::var_os("CARGO_FEATURE_CUDA").is_some();
    let device = if on_gpu { DeviceChoice::Cuda(0) } else { DeviceChoice::Cpu };
    Check::new("receiver.toml", "nano-2gb").with_device(device).run();
    Check::pipeline("chain", "nano-2gb", |target| Ok(chain::plan(target)?.0)).with_device(device).run();
}
