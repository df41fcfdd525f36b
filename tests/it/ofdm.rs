//! `tx`, `plan` and `rx` with the burst receiver.

use std::fs;
use std::path::{Path, PathBuf};

use arenaphy::Complex32;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{arenaphy, command, corpus, devices, outcome};

const CONFIG: &str = include_str!("../../examples/ofdm.toml");

/// A config, and a four-antenna recording that `tx` made of it.
struct Bench {
    folder: TempDir,
    config: PathBuf,
    recording: PathBuf,
}

impl Bench {
    fn new(bursts: usize, format: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [config, recording, sent] =
            ["receiver.toml", "air.sigmf-meta", "sent.bin"].map(|name| folder.path().join(name));
        fs::write(&config, CONFIG).unwrap();
        let mut tx = command();
        tx.arg("tx").arg(&config).arg("--out").arg(&recording).arg("--payloads").arg(sent);
        tx.args(["--frames", &bursts.to_string(), "--format", format, "--json"]);
        tx.args("--antennas 4 --channel multipath --snr 35 --cfo -40e3".split(' '));
        assert_eq!(outcome(&mut tx).lines("recording").len(), 1);
        Self { folder, config, recording }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn edit_config(&self, from: &str, to: &str) {
        assert!(CONFIG.contains(from));
        fs::write(&self.config, CONFIG.replace(from, to)).unwrap();
    }
}

fn npy<T: npyz::Deserialize>(path: &Path) -> (Vec<u64>, Vec<T>) {
    let file = npyz::NpyFile::new(fs::File::open(path).unwrap()).unwrap();
    (file.shape().to_vec(), file.into_vec().unwrap())
}

fn bytes(line: &Value, name: &str) -> u64 {
    line.get("memory").unwrap_or(line)[name].as_u64().unwrap()
}

#[test]
fn what_tx_sends_comes_out_of_rx_in_every_format() {
    for format in ["cf32", "ci16", "ci8", "cu8"] {
        let bench = Bench::new(5, format);
        let [out, symbols, llrs] =
            ["out.bin", "symbols.npy", "llrs.npy"].map(|name| bench.path(name));
        for device in devices() {
            let mut rx = command();
            rx.arg("rx")
                .args([&bench.config, &bench.recording])
                .args(["--device", device, "--json"]);
            rx.arg("--out").arg(&out).arg("--symbols").arg(&symbols).arg("--llr").arg(&llrs);
            let run = outcome(rx.args(["--threads", "2"]));
            assert_eq!(run.summary()["device"], device);
            assert!(run.stderr.contains("arena: "), "the sheet comes first");
            assert!(
                fs::read(&out).unwrap() == fs::read(bench.path("sent.bin")).unwrap(),
                "{format}"
            );
            assert_eq!(npy::<Complex32>(&symbols).0, [5, 2, 20, 48]);
            assert_eq!(npy::<f32>(&llrs).0, [5, 2, 20, 48, 4]);
            for burst in run.lines("burst") {
                assert!(
                    (burst["cfo_hz"].as_f64().unwrap() + 40e3).abs() < 200.0,
                    "{}",
                    burst["cfo_hz"]
                );
            }
        }
    }
}

#[test]
fn a_real_recording_gives_the_symbols_that_were_sent() {
    let Some(case) = corpus("mimo-ofdm/renew_8x2_qpsk") else { return };
    let folder = tempfile::tempdir().unwrap();
    let symbols = folder.path().join("symbols.npy");
    let [config, recording] = ["receiver.toml", "rx.sigmf-meta"].map(|name| case.join(name));
    for device in devices() {
        arenaphy!("rx", config, recording, "--symbols", symbols, "--device", device, "--json")
            .summary();
        let (got, sent) =
            (npy::<Complex32>(&symbols).1, npy::<Complex32>(&case.join("tx_symbols.npy")).1);
        assert_eq!(got.len(), sent.len());
        assert!(got.iter().zip(&sent).all(|(got, sent)| (got - sent).norm() < 0.5));
    }
}

#[test]
fn standard_input_and_repeats_give_the_files_results() {
    let bench = Bench::new(3, "ci16");
    let from_file = arenaphy!("rx", bench.config, bench.recording, "--json", "--device", "cpu");
    let repeated = arenaphy!(
        "rx",
        bench.config,
        bench.recording,
        "--json",
        "--device",
        "cpu",
        "--repeat",
        "7"
    );
    let mut rx = command();
    rx.arg("rx").arg(&bench.config).stdin(fs::File::open(bench.path("air.sigmf-data")).unwrap());
    let piped = outcome(
        rx.args("- --json --device cpu --format ci16 --antennas 4 --sample-rate 20e6".split(' ')),
    );
    assert_eq!(from_file.lines("burst").len(), 3);
    assert_eq!(piped.lines("burst"), from_file.lines("burst"));
    assert_eq!(repeated.lines("burst"), from_file.lines("burst"));
    assert_eq!(repeated.summary()["samples"], 7 * piped.summary()["samples"].as_u64().unwrap());
    assert_eq!(repeated.summary()["units"], 21);
}

#[test]
fn the_plan_is_tight_and_the_peak_does_not_grow_with_the_input() {
    let [short, long] = [60, 600].map(|bursts| {
        let bench = Bench::new(bursts, "ci16");
        // How much of the binary is resident varies by a mebibyte with where it is loaded.
        let mut summaries = [(); 7].map(|()| {
            arenaphy!("rx", bench.config, bench.recording, "--json", "--device", "cpu").summary()
        });
        summaries.sort_by_key(|summary| bytes(summary, "peak_bytes"));
        let summary = &summaries[summaries.len() / 2];
        assert_eq!(summary["results"], bursts);
        let plan = arenaphy!(
            "plan",
            bench.config,
            "--json",
            "--device=cpu",
            "--antennas=4",
            "--format=ci16"
        );
        let plan = plan.lines("plan").remove(0);
        let items = plan["items"].as_array().unwrap().iter();
        assert_eq!(
            items.map(|item| bytes(item, "bytes")).sum::<u64>(),
            bytes(&plan, "planned_bytes")
        );
        assert_eq!(bytes(&plan, "planned_bytes"), bytes(summary, "planned_bytes"));
        assert!(bytes(&plan, "planned_bytes") <= bytes(summary, "peak_bytes") * 5 / 4 + (16 << 20));
        bytes(summary, "peak_bytes")
    });
    // The long input is 17 MiB longer.
    assert!(long < short + (1 << 20), "{short} {long}");
}

#[test]
fn what_does_not_fit_is_refused_with_a_setting_that_does() {
    let bench = Bench::new(1, "cf32");
    bench.edit_config("symbols = 20", "symbols = 4000");
    let plan = |antennas: &str| {
        arenaphy!(
            "plan",
            bench.config,
            "--device=cpu",
            "--budget=100MiB",
            "--json",
            "--antennas",
            antennas
        )
    };
    let refused = plan("64");
    refused.assert_fails(3, "short by");
    refused.assert_fails(3, "largest items: arena: host");
    let line: Value = serde_json::from_str(&refused.stdout).unwrap();
    let antennas =
        line["would_fit_with"].as_str().unwrap().strip_prefix("input.antennas = ").unwrap();
    assert_eq!(plan(antennas).lines("plan")[0]["fits"], true);

    let out = bench.path("out.bin");
    arenaphy!("rx", bench.config, bench.recording, "--budget", "1 MB", "--out", out)
        .assert_fails(3, "short by");
    assert!(!out.exists());
}

#[test]
fn mistakes_are_named_and_nothing_is_overwritten() {
    let bench = Bench::new(1, "cf32");
    let rx = |flag: &str, value: &Path| arenaphy!("rx", bench.config, bench.recording, flag, value);
    rx("--antennas", "3".as_ref()).assert_fails(2, "antenna");
    rx("--device", "cuda:99".as_ref()).assert_fails(1, "error: ");
    for input in [&bench.config, &bench.path("air.sigmf-data")] {
        let before = fs::read(input).unwrap();
        rx("--out", input).assert_fails(2, "would overwrite");
        assert!(fs::read(input).unwrap() == before);
    }
    let mistakes = [
        (
            "fft_size",
            "fft_sise",
            "receiver.toml:3: unknown key `fft_sise`; the nearest is `fft_size`",
        ),
        ("fft_size = 64", "fft_size = 99999999999", "ofdm.fft_size is 99999999999"),
        ("streams = 2", "streams = 5", "4 antenna(s), but 5 stream(s)"),
        ("[43, 57,", "[38, 57,", "bin 38"),
        ("[43, 57,", "[30, 57,", "is 0 in bin 30"),
        ("[1, 1, 1, -1]", "[1, 1, nan, -1]", "not finite"),
    ];
    for (from, to, naming) in mistakes {
        bench.edit_config(from, to);
        rx("--device", "cpu".as_ref()).assert_fails(2, naming);
    }
}

#[test]
fn a_short_payload_is_padded_with_zeros() {
    let layout = arenaphy::ofdm::Config::new(2, 4, arenaphy::ops::demap::Modulation::Qam16);
    let transmitter = arenaphy::ofdm::Transmitter::new(&layout).unwrap();
    let mut padded = vec![0; layout.burst_bits() / 8];
    padded[..2].copy_from_slice(b"hi");
    assert_eq!(transmitter.burst(b"hi"), transmitter.burst(&padded));
    assert_ne!(transmitter.burst(b"hi"), transmitter.burst(b""));
}
