//! Measuring a GPU's memory where a page pool hides it, or other programs share it.

use serde_json::Value;

use crate::fake_driver::Fake;

const MIB: u64 = 1 << 20;
const CONTEXT_MIB: u64 = 100;

/// Runs on a Jetson whose page pool could hold all that the GPU takes.
fn with_pool(fake: &Fake, is_shown: bool, line: &str) -> crate::support::Outcome {
    fake.become_a_jetson(7607, 6000);
    let meminfo = fake.path("root/proc/meminfo");
    if is_shown {
        let text = std::fs::read_to_string(&meminfo).unwrap();
        fake.write("root/proc/meminfo", format!("{text}NvMapMemFree: {} kB\n", 900 << 10));
    }
    let settings = [
        ("FAKE_INTEGRATED", "1"),
        ("FAKE_CONTEXT_MIB", &CONTEXT_MIB.to_string()),
        ("FAKE_POOL_MIB", "900"),
        ("FAKE_SHOWS_POOL", if is_shown { "1" } else { "0" }),
        ("FAKE_MEMINFO", meminfo.to_str().unwrap()),
    ];
    fake.run(line, &settings).0
}

fn peak(summary: &Value) -> (u64, &str) {
    let memory = &summary["memory"];
    (memory["peak_bytes"].as_u64().unwrap() / MIB, memory["peak_is"].as_str().unwrap())
}

#[test]
fn a_peak_counts_what_came_from_the_page_pool_or_says_that_it_cannot() {
    let (fake, line) = (Fake::modern(), "bench fft --shape 1024 --batch 4096 --repeat 1 --json");
    let [seen, hidden] = [true, false].map(|is_shown| with_pool(&fake, is_shown, line).summary());
    // The arena is 32 MiB, and the input that the host holds as much again.
    assert!(matches!(peak(&seen), (164..200, "measured")), "{seen}");
    assert!(matches!(peak(&hidden), (64..100, "at_least")), "{hidden}");
}

#[test]
fn calibration_calls_measured_only_what_it_can_see() {
    let fake = Fake::modern();
    let overheads = |is_shown: bool| {
        let run = with_pool(&fake, is_shown, "calibrate --device cuda");
        assert_eq!(run.status, Some(0), "{}", run.stderr);
        assert_eq!(run.stderr.contains("sudo"), !is_shown, "{}", run.stderr);
        let board: toml::Table = run.stdout.parse().unwrap();
        let idle = &board["memory"]["idle_headless"];
        assert_eq!(idle["known"].as_str() == Some("measured"), is_shown);
        board["overheads"].as_table().unwrap().clone()
    };
    let mib = |figure: &toml::Value| figure["value"].as_integer().unwrap() as u64 / MIB;
    let (seen, hidden) = (overheads(true), overheads(false));
    assert!(seen.values().all(|figure| figure["known"].as_str() == Some("measured")));
    assert!((CONTEXT_MIB..CONTEXT_MIB + 16).contains(&mib(&seen["context"])), "{seen}");
    for (name, figure) in &hidden {
        assert_eq!(figure["known"].as_str() == Some("measured"), name == "program", "{hidden}");
    }
    assert!(mib(&hidden["context"]) >= CONTEXT_MIB, "{hidden}");
}

#[test]
fn a_peak_on_a_shared_card_is_our_own_or_says_that_it_is_not() {
    let fake = Fake::modern();
    // A root with no PID namespace in it stands for a container.
    fake.write("root/proc/meminfo", "MemTotal: 8000000 kB\nMemAvailable: 7000000 kB\n");
    let summary = |trouble: (&str, &str)| {
        let shared = [("FAKE_FREE_MIB", "5092"), ("FAKE_CONTEXT_MIB", "100"), trouble];
        fake.rx(&shared).0.summary()
    };
    let own = summary(("FAKE_NVML_ERROR", "0"));
    assert!(matches!(peak(&own), (100..150, "measured")), "{own}");
    for trouble in [("FAKE_NVML_ERROR", "9"), ("FAKE_ONE_PID", "1")] {
        let all = summary(trouble);
        assert!(matches!(peak(&all), (3100.., "at_most")), "{all}");
    }
}
