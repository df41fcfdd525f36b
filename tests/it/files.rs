//! Recordings with gaps, and outputs that survive failures and signals.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Outcome, Running, command, devices, outcome};

const CELL: &str = "[nr]\nsubcarrier_spacing_khz = 30\nprbs = 11\nfft_size = 256\n\
                    [[nr.pusch]]\nrnti = 1\nscrambling_id = 1\nprbs = 11\nmcs = 9\n";
const GRANT: &str = r#""rnti":1,"scrambling_id":1,"prbs":11,"mcs":9"#;
const SLOT: usize = 3840;
const SAMPLE_BYTES: usize = 4;
const LIVE: &str = "rx nr.toml - --format ci16 --device cpu --json --out live.bin --pcap live.pcap";

fn run(folder: &TempDir, line: &str) -> Outcome {
    outcome(command().current_dir(folder).args(line.split(' ')).arg("--json"))
}

/// A folder with eight slots in `air`, and their payloads in `sent.bin`.
fn recorded() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    write(&folder, "nr.toml", CELL);
    let line = "tx nr.toml --out air.sigmf-meta --slots 8 --format ci16 --payloads sent.bin";
    run(&folder, line).lines("recording");
    folder
}

fn write(folder: &TempDir, name: &str, bytes: impl AsRef<[u8]>) {
    fs::write(folder.path().join(name), bytes).unwrap();
}

fn read(folder: &TempDir, name: &str) -> Vec<u8> {
    fs::read(folder.path().join(name)).unwrap()
}

fn temporary_files(folder: impl AsRef<Path>) -> usize {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "part")).count()
}

fn set_captures(folder: &TempDir, captures: Value) {
    let mut metadata: Value = serde_json::from_slice(&read(folder, "air.sigmf-meta")).unwrap();
    metadata["captures"] = captures;
    write(folder, "air.sigmf-meta", metadata.to_string());
}

fn good_slots(outcome: &Outcome) -> Vec<u64> {
    let blocks = outcome.lines("block").into_iter().filter(|block| block["crc_ok"] == true);
    blocks.map(|block| block["slot"].as_u64().unwrap()).collect()
}

#[test]
fn a_recorded_gap_costs_only_the_slots_that_it_touches() {
    let folder = recorded();
    let (start, end) = (2 * SLOT + 900, 3 * SLOT + 1500);
    let mut samples = read(&folder, "air.sigmf-data");
    samples.drain(start * SAMPLE_BYTES..end * SAMPLE_BYTES);
    write(&folder, "air.sigmf-data", samples);
    set_captures(
        &folder,
        json!([
            {"core:sample_start": 0, "core:frequency": 1e9},
            {"core:sample_start": start, "core:global_index": end},
            // Between two slots, a retune costs nothing.
            {"core:sample_start": 6 * SLOT - (end - start), "core:frequency": 2e9},
        ]),
    );
    let grants = (0..8).map(|slot| format!("{{\"slot\":{slot},{GRANT}}}\n"));
    write(&folder, "grants.jsonl", String::from_iter(grants));
    for device in devices() {
        for flags in ["", " --repeat 2", " --grants grants.jsonl"] {
            let done = run(&folder, &format!("rx nr.toml air --device {device}{flags}"));
            assert_eq!(good_slots(&done), [0, 1, 4, 5, 6, 7], "{device}{flags}");
            assert!(done.stderr.contains("`core:frequency` changes"), "{}", done.stderr);
            done.summary();
        }
    }
    let replay = "[serve.source.replay]\npath = 'air.sigmf-meta'\nrepeat = 2\n";
    write(&folder, "serve.toml", format!("{CELL}{replay}"));
    let served = run(&folder, "serve serve.toml --device cpu");
    assert_eq!(good_slots(&served), [0, 1, 4, 5, 7]);
    // The second pass is in the wrong slots of its frame for a good CRC, but has the same gaps.
    let slots = Value::from_iter(served.lines("block").iter().map(|block| block["slot"].clone()));
    assert_eq!(slots, json!([0, 1, 4, 5, 7, 8, 9, 12, 13, 15]));
}

#[test]
fn no_frame_is_decoded_across_a_retune() {
    let folder = tempfile::tempdir().unwrap();
    write(&folder, "wifi.toml", "[wifi]");
    run(&folder, "tx wifi.toml --out air.sigmf-meta --frames 3").lines("recording");
    let starts = || {
        let frames = run(&folder, "rx wifi.toml air --device cpu").lines("frame");
        let good = frames.iter().filter(|frame| frame["fcs_ok"] == true);
        Vec::from_iter(good.map(|frame| frame["sample"].as_u64().unwrap()))
    };
    let all = starts();
    let retune = json!({"core:sample_start": all[1] + 600, "core:frequency": 2.437e9});
    set_captures(&folder, json!([{"core:frequency": 2.412e9}, retune]));
    assert_eq!(starts(), [all[0], all[2]]);
}

#[test]
fn a_failed_run_replaces_no_output() {
    let folder = recorded();
    write(&folder, "old.csv", "earlier");
    let names = ["sent.bin", "air.sigmf-meta", "air.sigmf-data", "old.csv"];
    let before = names.map(|name| read(&folder, name));
    write(&folder, "wifi.toml", "[wifi]");
    for line in [
        "rx nr.toml air --out old.csv --pcap /dev/full",
        "tx wifi.toml --out air.sigmf-meta --payloads /dev/full",
        "sim --uncoded qpsk --snr 0 --out old.csv --plot /dev/full",
    ] {
        run(&folder, &format!("{line} --device cpu")).assert_fails(1, "/dev/full");
    }
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let line = "rx nr.toml air --out old.csv --device cpu".split(' ');
    outcome(command().current_dir(&folder).args(line).stdout(full))
        .assert_fails(1, "standard output");
    assert!(names.map(|name| read(&folder, name)) == before);
    assert_eq!(temporary_files(&folder), 0);
}

/// An `rx` that has decoded all of `air` from a pipe, which is still open.
fn idle_rx(folder: &TempDir, line: &str) -> Running {
    let mut rx = Running::start(folder.path(), line);
    rx.input().write_all(&read(folder, "air.sigmf-data")).unwrap();
    (0..8).for_each(|_| rx.await_line());
    rx
}

#[test]
fn a_signal_completes_the_outputs_of_an_idle_pipe() {
    let folder = recorded();
    run(&folder, "rx nr.toml air --pcap whole.pcap --device cpu").summary();
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        idle_rx(&folder, LIVE).end(signal).assert_fails(1, "interrupted");
        for (live, whole) in [("live.bin", "sent.bin"), ("live.pcap", "whole.pcap")] {
            assert!(read(&folder, live) == read(&folder, whole));
            fs::remove_file(folder.path().join(live)).unwrap();
        }
        assert_eq!(temporary_files(&folder), 0);
    }
}

#[test]
fn a_live_run_that_fails_keeps_its_results_under_another_name() {
    let folder = recorded();
    write(&folder, "live.bin", "earlier");
    let mut rx = Running::start(folder.path(), &LIVE.replace("live.pcap", "/dev/full"));
    rx.input().write_all(&read(&folder, "air.sigmf-data")[..2 * SLOT * SAMPLE_BYTES]).unwrap();
    rx.wait().assert_fails(1, "live.bin.incomplete-1");
    let kept = read(&folder, "live.bin.incomplete-1");
    assert!(!kept.is_empty() && read(&folder, "sent.bin").starts_with(&kept));
    assert_eq!(read(&folder, "live.bin"), b"earlier");
}

#[test]
fn a_signal_ends_a_run_whose_listing_nobody_reads() {
    let folder = recorded();
    run(&folder, "tx nr.toml --out air.sigmf-meta --slots 1000 --payloads sent.bin")
        .lines("recording");
    let mut rx = Running::start(folder.path(), "rx nr.toml air --device cpu --json --out got.bin");
    rx.await_line();
    rx.signal(libc::SIGTERM);
    while !folder.path().join("got.bin").exists() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    rx.wait().assert_fails(1, "interrupted");
    assert!(read(&folder, "sent.bin").starts_with(&read(&folder, "got.bin")));
}

#[test]
fn a_signal_leaves_nothing_of_an_unfinished_recording() {
    let folder = recorded();
    let before = read(&folder, "air.sigmf-data");
    let line = "tx nr.toml --out air.sigmf-meta --slots 100000 --payloads /dev/stdout";
    let mut tx = Running::start(folder.path(), line);
    tx.await_line();
    assert_eq!(temporary_files(&folder), 2);
    assert_eq!(tx.end(libc::SIGTERM).status, None);
    assert!(read(&folder, "air.sigmf-data") == before && temporary_files(&folder) == 0);
}

#[test]
fn an_output_has_standard_output_to_itself() {
    let folder = recorded();
    for line in ["rx nr.toml air --pcap", "sim --uncoded qpsk --snr 0 --out"] {
        let written = |path| {
            let arguments = line.split(' ').chain([path, "--device", "cpu"]);
            command().current_dir(&folder).args(arguments).output().unwrap().stdout
        };
        written("file");
        assert!(written("/dev/stdout") == read(&folder, "file"), "{line}");
        run(&folder, &format!("{line} /dev/stderr")).assert_fails(2, "standard error");
    }
    run(&folder, "rx nr.toml air --pcap /dev/stdout --out /dev/fd/1")
        .assert_fails(2, "another output");
}

#[test]
fn a_files_text_cannot_forge_a_line() {
    let folder = recorded();
    let unruly = "\u{1b}[31m\nerror: forged";
    write(&folder, "grants.jsonl", json!({"slot": 0, "mapping": unruly}).to_string());
    write(&folder, "latin.jsonl", b"\n{\"mapping\":\"\xc4\"}");
    run(&folder, "rx nr.toml air --grants latin.jsonl")
        .assert_fails(2, "line 2 is not valid UTF-8");
    write(&folder, "bad.toml", format!("[wifi]\n{} = 1", json!(unruly)));
    fs::copy(folder.path().join("air.sigmf-data"), folder.path().join(unruly)).unwrap();
    for line in [
        vec!["rx", "nr.toml", "air", "--grants", "grants.jsonl"],
        vec!["plan", "bad.toml"],
        // Its last bytes are no whole sample, which is a warning.
        vec!["rx", "nr.toml", unruly, "--format", "cf32", "--antennas", "7", "--device", "cpu"],
    ] {
        let said = outcome(command().current_dir(&folder).args(line)).stderr;
        assert!(said.contains(r"\u{1b}[31m\nerror: forged") && !said.contains('\u{1b}'), "{said}");
    }
}
