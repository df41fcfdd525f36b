//! Which JetPack a board runs, and the CUDA that comes with it.

use arenaphy::board::Machine;
use serde::Serialize;

/// NVIDIA's Linux for Tegra, such as 36.4.3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct L4t(u32, u32, u32);

/// Each JetPack, from the first L4T that carries it, with its CUDA as the driver counts it.
const RELEASES: [(L4t, &str, u32); 9] = [
    (L4t(32, 6, 0), "4.6", 10020),
    (L4t(34, 0, 0), "5.0", 11040),
    (L4t(35, 2, 0), "5.1", 11040),
    (L4t(36, 0, 0), "6.0", 12020),
    (L4t(36, 4, 0), "6.1", 12060),
    (L4t(36, 4, 3), "6.2", 12060),
    (L4t(38, 0, 0), "7.0", 13000),
    (L4t(38, 4, 0), "7.1", 13000),
    (L4t(39, 0, 0), "7.2", 13020),
];

/// The system software of a Jetson.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct JetPack {
    pub l4t: String,
    /// `None` before 4.6, which is the oldest that works.
    pub version: Option<&'static str>,
}

impl JetPack {
    pub(crate) fn detect(machine: &Machine) -> Option<Self> {
        let from_file = machine.text("etc/nv_tegra_release").and_then(|text| release_line(&text));
        let l4t = from_file.or_else(|| core_package(&machine.text("var/lib/dpkg/status")?))?;
        let release = RELEASES.iter().rev().find(|(first, ..)| *first <= l4t);
        let L4t(major, minor, patch) = l4t;
        Some(Self { l4t: format!("{major}.{minor}.{patch}"), version: release.map(|r| r.1) })
    }
}

/// The CUDA of a JetPack such as `6.1` or `4.6.4`; of `6`, that of its first release.
pub(crate) fn cuda_version(jetpack: &str) -> Option<u32> {
    let agrees = |version: &str| version.split('.').zip(jetpack.split('.')).all(|(a, b)| a == b);
    RELEASES.iter().find(|(_, version, _)| agrees(version)).map(|&(.., cuda)| cuda)
}

/// `# R36 (release), REVISION: 4.3, GCID: ...`
fn release_line(text: &str) -> Option<L4t> {
    let major = text.trim_start_matches(['#', ' ']).strip_prefix('R')?.split(' ').next()?;
    let revision = text.split_once("REVISION:")?.1.split(',').next()?.trim();
    dotted(&format!("{major}.{revision}"))
}

fn core_package(status: &str) -> Option<L4t> {
    let mut lines = status.lines().skip_while(|line| *line != "Package: nvidia-l4t-core");
    dotted(lines.find_map(|line| line.strip_prefix("Version: "))?.split('-').next()?)
}

fn dotted(version: &str) -> Option<L4t> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    Some(L4t(numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake_machine::tree;

    #[test]
    fn the_jetpack_is_read_from_the_release_file_or_the_package_list() {
        let version = |path, text| {
            let found = JetPack::detect(&tree(&[(path, text)]).1)?;
            Some(format!("{} {}", found.l4t, found.version.unwrap_or("old")))
        };
        let release = |text| version("etc/nv_tegra_release", text);
        let line =
            "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n# KERNEL_VARIANT: oot\n";
        assert_eq!(release(line).unwrap(), "36.4.3 6.2");
        assert_eq!(release("# R32 (release), REVISION: 7.1, GCID: 1").unwrap(), "32.7.1 4.6");
        assert_eq!(release("# R32 (release), REVISION: 4.4, GCID: 1").unwrap(), "32.4.4 old");
        assert_eq!(release("rubbish"), None);
        let status = "Package: a\nVersion: 1.0\n\nPackage: nvidia-l4t-core\nVersion: 35.4.1-2023\n";
        assert_eq!(version("var/lib/dpkg/status", status).unwrap(), "35.4.1 5.1");
        let cuda = ["4.6.4", "6", "6.2", "7.2", "3"].map(cuda_version);
        assert_eq!(cuda, [Some(10020), Some(12020), Some(12060), Some(13020), None]);
    }
}
