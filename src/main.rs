//! The `arenaphy` command.

#[global_allocator]
static ALLOCATOR: arenaphy::cli::CountingAllocator = arenaphy::cli::CountingAllocator;

fn main() -> std::process::ExitCode {
    // SAFETY: no other thread exists yet.
    unsafe { arenaphy::cli::prepare_environment() };
    arenaphy::cli::main()
}
