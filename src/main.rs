//! The `arenaphy` command.

fn main() {}
