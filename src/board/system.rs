//! What the operating system says of memory.

use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering};

/// A `Name:   123 kB` line of a file in `/proc`, in bytes. Does not allocate.
pub fn proc_bytes(path: &str, name: &str) -> Option<u64> {
    let mut buffer = [0; 8192];
    let length = std::fs::File::open(path).ok()?.read(&mut buffer).ok()?;
    let mut lines = buffer[..length].split(|&byte| byte == b'\n');
    let value = lines.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))?;
    let kib: u64 = str::from_utf8(value).ok()?.split_whitespace().next()?.parse().ok()?;
    kib.checked_mul(1024)
}

/// What the library that measures a card made resident, and the peak from before it was loaded.
static METER_BYTES: AtomicU64 = AtomicU64::new(0);
static PEAK_WITHOUT_METER: AtomicU64 = AtomicU64::new(0);

fn own_bytes(name: &str) -> u64 {
    proc_bytes("/proc/self/status", name)
        .unwrap_or(0)
        .saturating_sub(METER_BYTES.load(Ordering::Relaxed))
}

/// The most that this process has had resident.
pub fn peak_resident_bytes() -> u64 {
    own_bytes("VmHWM").max(PEAK_WITHOUT_METER.load(Ordering::Relaxed))
}

/// Runs `load`, and leaves what that makes resident out of every later reading, so that taking a
/// measurement does not change it.
#[cfg(feature = "cuda")]
pub(crate) fn load_meter<T>(load: impl FnOnce() -> T) -> T {
    PEAK_WITHOUT_METER.store(peak_resident_bytes(), Ordering::Relaxed);
    let before = ["VmRSS", "VmHWM"].map(|name| (name, own_bytes(name)));
    let meter = load();
    let [now, at_peak] = before.map(|(name, bytes)| own_bytes(name).saturating_sub(bytes));
    METER_BYTES.fetch_add(now.max(at_peak), Ordering::Relaxed);
    meter
}

static PEAK_WITHOUT_GPU: AtomicU64 = AtomicU64::new(0);

/// Call this just before a context is made.
#[cfg(feature = "cuda")]
pub(crate) fn note_peak_without_gpu() {
    PEAK_WITHOUT_GPU.store(peak_resident_bytes(), Ordering::Relaxed);
}

/// The most that this process has had resident and on a GPU at one time.
///
/// Linux keeps only the highest resident size. If that dates from before the context, as NVRTC's
/// does, the present size stands for the time since: nothing grows after bind.
pub(crate) fn peak_bytes(gpu_bytes: u64) -> u64 {
    let peak = peak_resident_bytes();
    if peak > PEAK_WITHOUT_GPU.load(Ordering::Relaxed) {
        return peak + gpu_bytes;
    }
    peak.max(own_bytes("VmRSS") + gpu_bytes)
}
