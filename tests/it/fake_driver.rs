//! What happens when CUDA fails, shown with `fake_cuda.c`. This proves nothing of a kernel.

use std::ops::Deref;
use std::process::Command;

use serde_json::Value;

use crate::boards::{RX, Site};
use crate::support::{Outcome, outcome};

/// Under every name, so that no real library is found first.
const NAMES: &str = "libcuda.so.1 libcufft.so.12 libnvrtc.so.13 libnvrtc.so.12 \
    libnvrtc.so.10.2 libnvidia-ml.so.1";

pub struct Fake(Site);

impl Deref for Fake {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.0
    }
}

impl Fake {
    fn build(defines: &[&str]) -> Self {
        let site = Site::new();
        site.write("fake.c", include_str!("fake_cuda.c"));
        let mut cc = Command::new("cc");
        cc.current_dir(site.path("")).args(["-shared", "-fPIC", "-Wl,-Bsymbolic,-z,nodelete"]);
        assert!(cc.args(defines).args(["fake.c", "-o", "libcuda.so"]).status().unwrap().success());
        for name in NAMES.split(' ') {
            std::os::unix::fs::symlink("libcuda.so", site.path(name)).unwrap();
        }
        Self(site)
    }

    pub fn modern() -> Self {
        Self::build(&["-DMODERN"])
    }

    /// Also gives the fake's counts, after checking that nothing was leaked or misused.
    #[track_caller]
    pub fn run(&self, line: &str, settings: &[(&str, &str)]) -> (Outcome, Value) {
        self.write("report", "");
        let mut command = self.command(line);
        command.env("LD_LIBRARY_PATH", self.path("")).env("FAKE_REPORT", self.path("report"));
        let outcome = outcome(command.envs(settings.iter().copied()));
        assert!(!outcome.stderr.contains("panicked"), "{}", outcome.stderr);
        let report: Value =
            serde_json::from_slice(&std::fs::read(self.path("report")).unwrap()).unwrap();
        assert!(report["leaked"] == 0 && report["misuses"] == 0, "{settings:?}: {report}");
        (outcome, report)
    }

    #[track_caller]
    pub fn rx(&self, settings: &[(&str, &str)]) -> (Outcome, Value) {
        self.run(&format!("{RX} --device cuda"), settings)
    }

    /// `cuda` fails with this message, and `auto` logs it and uses the CPU.
    #[track_caller]
    fn assert_falls_back(&self, settings: &[(&str, &str)], message: &str) {
        self.rx(settings).0.assert_fails(1, message);
        let (auto, _) = self.run(RX, settings);
        assert_eq!(auto.lines("summary")[0]["device"], "cpu");
        assert!(auto.stderr.contains(message), "{}", auto.stderr);
    }

    fn record_frames(&self, count: usize) {
        let tx = self.0.run(&format!("tx receiver.toml --out air.sigmf-meta --frames {count}"));
        assert_eq!(tx.status, Some(0), "{}", tx.stderr);
        std::fs::rename(self.path("air.sigmf-data"), self.path("input.cf32")).unwrap();
        std::fs::remove_file(self.path("air.sigmf-meta")).unwrap();
    }

    fn device_arena_bytes(&self) -> u64 {
        let plan = self.run("plan receiver.toml --json", &[]).0.lines("plan").remove(0);
        assert_eq!(plan["items"][0]["name"], "arena: device");
        plan["items"][0]["bytes"].as_u64().unwrap()
    }
}

#[test]
fn the_calls_of_cuda_10_2_are_enough() {
    let (outcome, report) = Fake::build(&[]).rx(&[("FAKE_ARCHITECTURE", "53")]);
    assert_eq!(outcome.lines("summary")[0]["device"], "cuda");
    assert!(report["launches"].as_u64() > Some(0));
}

#[test]
fn an_unusable_driver_is_named_and_the_cpu_takes_over() {
    let lacking = "CUDA 10.2 and lacks cuStreamBeginCapture_v2: install one for CUDA 10.2 or later";
    Fake::build(&["-DNO_GRAPHS"]).assert_falls_back(&[], lacking);
    Fake::build(&["-DNO_CUFFT"]).assert_falls_back(&[], "cuFFT lacks");
    let fake = Fake::modern();
    fake.assert_falls_back(
        &[("FAKE_VERSION", "10000")],
        "for CUDA 10.0: install one for CUDA 10.2",
    );
    fake.assert_falls_back(&[("FAKE_INIT_ERROR", "100")], "CUDA_ERROR_NO_DEVICE");
    fake.assert_falls_back(&[("FAKE_INIT_ERROR", "9876")], "an unknown error (9876)");
}

#[test]
fn running_out_of_memory_at_any_step_of_bind_is_a_clear_error() {
    let fake = Fake::modern();
    let steps = fake.rx(&[]).1["steps"].as_u64().unwrap();
    assert!(steps > 15);
    let mut survived = 0;
    for step in 1..=steps {
        let (outcome, _) = fake.rx(&[("FAKE_FAIL_STEP", &step.to_string())]);
        if outcome.status == Some(0) {
            survived += 1;
        } else {
            outcome.assert_fails(1, "out of memory");
            outcome.assert_fails(1, "free some memory");
            assert_eq!(outcome.stdout, "");
        }
    }
    // Each of the two regions is tried again in smaller blocks.
    assert!(survived <= 3, "{survived} failures went unreported");
}

#[test]
fn fft_set_up_without_memory_says_so_with_figures() {
    let fake = Fake::modern();
    let (_, report) = fake.run("doctor", &[]);
    let errors: Vec<String> = (1..=report["steps"].as_u64().unwrap())
        .map(|step| fake.run("doctor", &[("FAKE_FAIL_STEP", &step.to_string())]).0.stdout)
        .collect();
    for call in ["cufftCreate", "cufftMakePlanMany"] {
        let message = format!("{call} failed: out of memory: the plan needs ");
        assert!(errors.iter().any(|error| error.contains(&message)), "{errors:?}");
    }
}

#[test]
fn a_refused_block_is_taken_in_parts_or_named_by_its_size() {
    let fake = Fake::modern();
    let bytes = fake.device_arena_bytes();
    fake.rx(&[("FAKE_BLOCK_MAX", &(bytes - 1).to_string())]).0.lines("summary");
    let asked = format!("cannot reserve {}", arenaphy::memory::ByteSize(bytes));
    fake.rx(&[("FAKE_BLOCK_MAX", "1")]).0.assert_fails(1, &asked);
}

#[test]
fn the_drivers_free_memory_binds_a_card_but_not_a_jetson() {
    let fake = Fake::modern();
    let (card, report) = fake.rx(&[("FAKE_FREE_MIB", "0")]);
    card.assert_fails(3, "the GPU has 0 B free");
    assert_eq!(report["steps"], 1, "only the context may exist by then");
    fake.become_a_jetson(7607, 6000);
    fake.rx(&[("FAKE_FREE_MIB", "0"), ("FAKE_INTEGRATED", "1")]).0.lines("summary");
}

#[test]
fn a_cgroup_limit_is_held_against_gpu_memory_too() {
    let fake = Fake::modern();
    fake.become_a_jetson(7607, 6000);
    fake.write("root/proc/self/cgroup", "0::/\n");
    fake.write("root/sys/fs/cgroup/memory.max", (256 << 20).to_string());
    let line = format!("{RX} --device cuda --budget 4GiB");
    let (outcome, report) = fake.run(&line, &[("FAKE_INTEGRATED", "1")]);
    outcome.assert_fails(3, "cgroup limit of 256.0 MiB");
    assert_eq!(report["steps"], 0);
}

#[test]
fn a_kernel_that_fails_while_running_ends_the_run_cleanly() {
    let fake = Fake::modern();
    let first_after_bind = (fake.rx(&[]).1["launches"].as_u64().unwrap() + 1).to_string();
    fake.record_frames(100);
    fake.rx(&[("FAKE_FAIL_LAUNCH", &first_after_bind)])
        .0
        .assert_fails(1, "CUDA_ERROR_LAUNCH_FAILED");
}

#[test]
fn a_longer_input_makes_no_new_plan_or_allocation() {
    let fake = Fake::modern();
    let (_, short) = fake.rx(&[]);
    fake.record_frames(100);
    let (_, long) = fake.rx(&[]);
    assert!(long["launches"].as_u64() > short["launches"].as_u64());
    assert_eq!((&long["steps"], &long["plans"]), (&short["steps"], &short["plans"]));
}

#[test]
fn an_integrated_gpu_maps_its_input_if_the_cpu_caches_it() {
    let fake = Fake::modern();
    let copies = |architecture, flags: &str| {
        let settings = [("FAKE_INTEGRATED", "1"), ("FAKE_ARCHITECTURE", architecture)];
        fake.run(&format!("{RX}{flags}"), &settings).1["copies"].as_u64().unwrap()
    };
    let (mapped, copied) = (copies("87", ""), copies("53", ""));
    assert!(mapped < copied);
    assert_eq!([copies("53", " --mapped on"), copies("87", " --mapped off")], [mapped, copied]);
}

#[test]
fn kernels_compiled_ahead_need_no_compiler() {
    let fake = Fake::modern();
    let no_gpu = [("FAKE_INIT_ERROR", "100")];
    let compile = "compile receiver.toml --json --board orin-nx-8gb --jetpack";
    fake.run(&format!("{compile} 5.1"), &no_gpu).0.assert_fails(1, "the NVRTC of CUDA 11");
    assert!(!fake.run(&format!("{compile} 6.2"), &no_gpu).0.lines("kernel").is_empty());
    let (outcome, report) = fake.rx(&[("FAKE_INTEGRATED", "1")]);
    assert_eq!((outcome.status, &report["compilations"]), (Some(0), &0.into()));
}

#[test]
fn a_jetsons_kernels_are_the_same_in_every_power_mode() {
    let fake = Fake::modern();
    let mut subjects = vec!["nr.toml", "ofdm.toml", "wifi.toml"];
    subjects.extend(cfg!(feature = "nn").then_some("classifier/classifier.onnx --batch 16"));
    let examples = std::path::absolute("examples").unwrap();
    std::os::unix::fs::symlink(examples, fake.path("examples")).unwrap();
    for subject in subjects {
        let [few, many] = [2, 16].map(|sms| {
            let gpu =
                format!("gpu = {{ integrated = true, compute_capability = '8.7', sms = {sms} }}");
            fake.write("board.toml", format!("name = 'orin'\nmemory.total = '8 GiB'\n{gpu}"));
            let line = format!("compile examples/{subject} --board board.toml --json");
            fake.run(&line, &[]).0.lines("kernel")
        });
        assert!(!few.is_empty() && few == many, "{subject}: {few:?} and {many:?}");
    }
}

#[test]
fn the_driver_is_not_started_under_a_budget_that_it_would_pass() {
    let fake = Fake::modern();
    let (auto, report) = fake.run(&format!("{RX} --budget 32MiB"), &[]);
    assert!(auto.summary()["device"] == "cpu" && report["steps"] == 0);
    for line in [format!("{RX} --device cuda"), "doctor".into()] {
        fake.run(&format!("{line} --budget 32MiB"), &[]).0.assert_fails(3, "CUDA driver");
    }
}

#[test]
fn a_corrupt_foreign_or_unwritable_cache_is_survived() {
    let fake = Fake::modern();
    let compilations = || {
        let (outcome, report) = fake.rx(&[]);
        outcome.lines("summary");
        report["compilations"].as_u64().unwrap()
    };
    let all = compilations();
    assert!(all > 0 && compilations() == 0);
    for (index, file) in fake.path("cache").read_dir().unwrap().enumerate() {
        std::fs::write(file.unwrap().path(), vec![7; index * 40]).unwrap();
    }
    assert_eq!([compilations(), compilations()], [all, 0]);
    let (outcome, report) = fake.rx(&[("FAKE_IMAGE", "2")]);
    assert_eq!((outcome.status, &report["compilations"]), (Some(0), &all.into()));
    // A file in the folder's place stops root too.
    std::fs::remove_dir_all(fake.path("cache")).unwrap();
    fake.write("cache", "");
    assert_eq!([compilations(), compilations()], [all, all]);
}

#[test]
fn after_a_gpu_fault_the_daemon_exits_or_goes_on_with_the_cpu() {
    use crate::cell::{Cell, SLOTS};
    use crate::serve::{Daemon, PIPE};

    let (fake, cell) = (Fake::modern(), Cell::new());
    let serve = |policy: &str, fail_launch: u64, samples: &[u8]| {
        let mut daemon =
            Daemon::start_with(&cell, &format!("on_gpu_fault = \"{policy}\"\n{PIPE}"), |command| {
                command.args(["--device", "cuda"]).env("LD_LIBRARY_PATH", fake.path(""));
                command
                    .env("ARENAPHY_CACHE_DIR", fake.path("cache"))
                    .env("FAKE_REPORT", fake.path("report"));
                command.env("FAKE_FAIL_LAUNCH", fail_launch.to_string())
            });
        daemon.pipe(samples);
        daemon.end_input()
    };
    assert_eq!(serve("exit", 1 << 30, &[]).status, Some(0));
    let report: Value =
        serde_json::from_slice(&std::fs::read(fake.path("report")).unwrap()).unwrap();
    let first_slot = report["launches"].as_u64().unwrap() + 1;
    serve("exit", first_slot, &cell.samples).assert_fails(1, "CUDA_ERROR_LAUNCH_FAILED");

    let outcome = serve("cpu", first_slot, &cell.samples);
    let (summary, last) =
        (outcome.lines("summary").remove(0), outcome.lines("block").pop().unwrap());
    assert!(summary["device"] == "cpu" && summary["counters"]["gpu_faults"] == 1, "{summary}");
    assert_eq!(last["payload"], cell.blocks[SLOTS - 1].1);
}

#[test]
fn the_cpu_that_a_daemon_may_fall_back_on_keeps_to_the_board_too() {
    use crate::serve::{Daemon, PIPE};

    let (fake, cell) = (Fake::modern(), crate::cell::Cell::new());
    // Only a plan for the GPU has the card's memory to draw on.
    let board = cell.write(
        "board.toml",
        "name = 'tight'\nmemory.total = '1 MiB'\n\
         gpu = { integrated = false, compute_capability = '9.0', sms = 8, memory = '8 GiB' }",
    );
    let serve = |policy: &str| {
        let config = format!("on_gpu_fault = \"{policy}\"\n{PIPE}");
        let daemon = Daemon::start_with(&cell, &config, |command| {
            command.args(["--device", "cuda", "--board"]).arg(&board);
            command.env("LD_LIBRARY_PATH", fake.path("")).env("FAKE_REPORT", fake.path("report"));
            command.env("ARENAPHY_CACHE_DIR", fake.path("cache"))
        });
        daemon.end_input()
    };
    assert_eq!(serve("exit").status, Some(0));
    serve("cpu").assert_fails(3, "tight");
}
