//! Made-up machines for tests.

use tempfile::TempDir;

use super::Machine;

/// A root folder with these files in it.
pub(crate) fn tree(files: &[(&str, &str)]) -> (TempDir, Machine) {
    let root = TempDir::new().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let machine = Machine::at(root.path());
    (root, machine)
}

pub(crate) fn meminfo(total_mib: u64, free_mib: u64, available_mib: u64) -> String {
    let [total, free, available] = [total_mib, free_mib, available_mib].map(|mib| mib << 10);
    format!("MemTotal: {total} kB\nMemFree: {free} kB\nMemAvailable: {available} kB\n")
}
