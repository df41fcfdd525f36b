//! Planning for a board, and starting on one. A folder of fixtures stands in for its Linux.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Outcome, arenaphy, command, devices, outcome};

pub const CONFIG: &str = "[wifi]\n[input]\nsample_rate = 20e6\n";

/// A folder with `receiver.toml`, a silent `input.cf32`, and a kernel cache of its own.
pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        site.write("receiver.toml", CONFIG);
        site.write("input.cf32", vec![0; 1 << 20]);
        site
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn write(&self, relative: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    /// Makes it an Orin Nano 8 GB with this much memory, nearly all of it in the page cache.
    pub fn become_a_jetson(&self, total_mib: u64, available_mib: u64) {
        let (total, available) = (total_mib << 10, available_mib << 10);
        let memory =
            format!("MemTotal: {total} kB\nMemFree: 900 kB\nMemAvailable: {available} kB\n");
        self.write("root/proc/meminfo", memory);
        self.write("root/proc/device-tree/compatible", "nvidia,p3767-0005\0nvidia,tegra234\0");
        self.write("root/etc/nv_tegra_release", "# R36 (release), REVISION: 4.3, GCID: 1");
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = command();
        command.current_dir(&self.0).args(line.split(' ').map(OsStr::new));
        command.env("ARENAPHY_CACHE_DIR", self.path("cache"));
        if self.path("root").exists() {
            command.env("ARENAPHY_SYSROOT", self.path("root"));
        }
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        outcome(&mut self.command(line))
    }

    fn plan(&self, flags: &str) -> Value {
        self.run(&format!("plan receiver.toml --json {flags}")).lines("plan").remove(0)
    }
}

pub const RX: &str = "rx receiver.toml input.cf32 --json";

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn item<'a>(plan: &'a Value, start: &str) -> Option<&'a Value> {
    let mut items = plan["items"].as_array().unwrap().iter();
    items.find(|item| item["name"].as_str().unwrap().starts_with(start))
}

#[test]
fn every_listed_board_can_be_planned_for_and_saved_as_a_file() {
    let (site, boards) = (Site::new(), arenaphy!("boards", "--json").lines("board"));
    assert_eq!(boards.len(), 13);
    for board in boards {
        let name = board["name"].as_str().unwrap();
        let plan = site.plan(&format!("--board {name}"));
        assert_eq!(plan["budget_bytes"], board["budget_bytes"]);
        site.write("mine.toml", arenaphy!("boards", "--board", name).stdout);
        assert_eq!(site.plan("--board mine.toml"), plan);
    }
}

#[test]
fn a_nano_with_a_desktop_counts_the_system_the_context_and_the_kernels() {
    let site = Site::new();
    let plan = site.plan("--board nano-4gb");
    assert_eq!(number(&plan["budget_bytes"]), (3963 << 20) - 1_500_000_000);
    assert_eq!(item(&plan, "CUDA context").unwrap()["bytes"], 600 << 20);
    assert_eq!(item(&plan, "kernels").unwrap()["known"], "estimated");
    assert_eq!(item(&site.plan("--board nano-4gb --device cpu"), "CUDA"), None);
    site.run("plan receiver.toml --board nano-4gb --budget 512MiB").assert_fails(3, "--device cpu");
    let most = site.plan("--board nano-4gb --headless")["budget_bytes"].clone();
    assert_eq!(site.plan("--board nano-4gb --budget 8GiB")["budget_bytes"], most);
}

#[test]
fn start_up_goes_by_what_is_available_whatever_the_budget() {
    let (site, rx) = (Site::new(), format!("{RX} --device cpu --budget 1GiB"));
    site.become_a_jetson(7607, 6000);
    site.run(&rx).summary();
    site.become_a_jetson(7607, 4);
    site.run(&rx).assert_fails(3, "4.0 MiB (free on this machine)");
}

#[test]
fn early_firmware_is_mentioned_beside_the_live_figure() {
    let site = Site::new();
    site.become_a_jetson(6480, 5120);
    let verdict = site.run("plan receiver.toml --device cpu").stdout;
    assert!(verdict.contains("fits 5.00 GiB") && verdict.contains("early firmware"), "{verdict}");
    let report = site.run("doctor --json").lines("doctor").remove(0);
    assert_eq!(report["board"], "orin-nano-8gb");
    assert_eq!(report["jetpack"]["version"], "6.2");
    assert_eq!(report["memory"]["total_bytes"], 6480u64 << 20);
    assert!(report["findings"].to_string().contains("early-firmware"));
}

#[test]
fn doctor_tests_every_device() {
    let report = arenaphy!("doctor", "--json").lines("doctor").remove(0);
    let tests = report["self_tests"].as_array().unwrap();
    assert!(tests.len() >= devices().len() && tests.iter().all(|test| test["ok"] == true));
}

#[test]
fn calibration_gives_measured_lines_that_cover_the_peak() {
    let (site, device) = (Site::new(), devices().pop().unwrap());
    let calibrate = format!("calibrate receiver.toml --out here.toml --device {device} --json");
    let calibration = site.run(&calibrate);
    calibration.lines("board");
    if calibration.stderr.contains("cannot tell our memory on the card") {
        return eprintln!(
            "skipped: the card is shared, and its driver tells no process from another"
        );
    }
    site.run(&calibrate).assert_fails(2, "--force");
    site.run("calibrate receiver.toml --out receiver.toml --force").assert_fails(2, "overwrite");
    let plan = site.plan("--board here.toml");
    let items = plan["items"].as_array().unwrap();
    assert!(items.iter().all(|item| item["known"] != "estimated"), "{plan}");
    let summary = site.run(&format!("{RX} --board here.toml --device {device}")).summary();
    assert_eq!(summary["memory"]["planned_bytes"], plan["planned_bytes"]);
}

#[test]
fn locking_the_arena_succeeds_or_names_the_limit() {
    let site = Site::new();
    let locked = site.run(&format!("{RX} --device cpu --mlock"));
    if locked.status != Some(0) {
        return locked.assert_fails(1, "ulimit -l");
    }
    let locked_kib = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with("VmLck")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    let device = arenaphy::Device::cpu().with_locked_memory(true);
    let _bound = arenaphy::ops::fft::Fft::new(1024).bind(&device).unwrap();
    assert!(locked_kib() >= 8);
}
