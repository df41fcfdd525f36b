//! What the operating system says of memory.

use std::io::Read;

/// A `Name:   123 kB` line of a file in `/proc`, in bytes. Does not allocate.
pub(crate) fn proc_bytes(path: &str, name: &str) -> Option<u64> {
    let mut buffer = [0; 8192];
    let length = std::fs::File::open(path).ok()?.read(&mut buffer).ok()?;
    let mut lines = buffer[..length].split(|&byte| byte == b'\n');
    let value = lines.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))?;
    let kib: u64 = str::from_utf8(value).ok()?.split_whitespace().next()?.parse().ok()?;
    kib.checked_mul(1024)
}

/// The most that this process has had resident.
pub(crate) fn peak_resident_bytes() -> u64 {
    proc_bytes("/proc/self/status", "VmHWM").unwrap_or(0)
}
