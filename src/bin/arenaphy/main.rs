//! The `arenaphy` command. It is a crate of its own, so it can use only what any program can.

mod allocator;
mod commands;
mod daemon;
mod error;
#[cfg(test)]
#[path = "../../board/fake_machine.rs"]
mod fake_machine;
#[path = "../../lock.rs"]
mod lock;
#[cfg(test)]
#[path = "../../fuzz/mutation.rs"]
mod mutation;

#[cfg(test)]
use arenaphy::board::Machine;

#[global_allocator]
static ALLOCATOR: allocator::CountingAllocator = allocator::CountingAllocator;

fn main() -> std::process::ExitCode {
    // Each connection holds megabytes of host memory. Two let a copy overlap a kernel. The driver
    // reads these as it starts, and a library may not set them.
    for (name, value) in [("CUDA_DEVICE_MAX_CONNECTIONS", "2"), ("CUDA_MODULE_LOADING", "LAZY")] {
        if std::env::var_os(name).is_none() {
            // SAFETY: no other thread exists yet.
            unsafe { std::env::set_var(name, value) };
        }
    }
    commands::main()
}
