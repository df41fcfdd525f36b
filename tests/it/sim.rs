//! `arenaphy sim`, and `tx` through the same channels.

use std::path::Path;

use serde_json::Value;

use crate::support::{Outcome, Running, command, corpus, devices, outcome};

const SLOTS: &str = "[input]\nantennas = 2\n[nr]\nsubcarrier_spacing_khz = 30\nprbs = 11\n\
                     [[nr.pusch]]\nrnti = 1\nscrambling_id = 1\nprbs = 11\nmcs = 12\n";

/// A folder that holds a config of each waveform.
fn configs() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let bursts = include_str!("../../examples/ofdm.toml");
    for (name, text) in [("nr", SLOTS), ("wifi", "[wifi]"), ("ofdm", bursts), ("a<&b", "[wifi]")] {
        std::fs::write(folder.path().join(format!("{name}.toml")), text).unwrap();
    }
    folder
}

fn run(folder: &Path, line: &str) -> Outcome {
    outcome(command().current_dir(folder).args(line.split(' ')).arg("--json"))
}

fn column(points: &[Value], name: &str) -> Vec<u64> {
    points.iter().map(|point| point[name].as_u64().unwrap()).collect()
}

#[test]
fn every_waveform_fails_in_noise_and_succeeds_without() {
    let folder = configs();
    for device in devices() {
        for link in ["nr.toml", "wifi.toml --mcs 11 --bytes 90", "ofdm.toml"] {
            let channel = "--antennas 4 --channel tdl-a --delay-spread 20e-9 --doppler 5";
            let done = run(
                folder.path(),
                &format!("sim {link} {channel} --snr -20,45 --units 4 --device {device}"),
            );
            assert_eq!(column(&done.lines("point"), "block_errors"), [4, 0], "{link} on {device}");
        }
    }
}

#[test]
fn a_run_a_hundred_times_as_long_has_the_same_peak() {
    let folder = configs();
    for link in ["nr.toml", "wifi.toml --bytes 60"] {
        let [short, long] = [5, 500].map(|units| {
            let line =
                format!("sim {link} --snr 30 --channel rayleigh --units {units} --device cpu");
            // How much of the binary is resident varies by a mebibyte with where it is loaded.
            let mut peaks = [(); 7].map(|()| {
                let memory = run(folder.path(), &line).lines("summary")[0]["memory"].clone();
                assert!(
                    memory["peak_bytes"].as_u64() <= memory["planned_bytes"].as_u64(),
                    "{memory}"
                );
                memory["peak_bytes"].as_u64().unwrap()
            });
            peaks.sort_unstable();
            peaks[peaks.len() / 2]
        });
        assert!(long < short + (1 << 20), "{link}: {short}, then {long}");
    }
}

#[test]
fn an_interrupted_run_resumes_to_the_same_table() {
    let (folder, line) =
        (configs(), "sim --uncoded qpsk --channel rayleigh --snr 0,10,90 --device cpu");
    let path = |name: &str| folder.path().join(name);
    // The last point takes a second, however fast this machine is.
    let pace =
        run(folder.path(), &format!("{line} --units 1e5 --errors 0")).lines("summary")[0]["units_per_second"]
            .as_f64();
    let line = format!("{line} --units {:.0}", pace.unwrap());
    run(folder.path(), &format!("{line} --out whole.csv --threads 2")).lines("summary");

    let line = format!("{line} --out part.csv");
    let mut sim = Running::start(folder.path(), &line);
    sim.await_line();
    sim.end(libc::SIGINT).assert_fails(1, "interrupted");
    assert!(path("part.csv.resume").exists());

    run(folder.path(), &format!("{line} --seed 1")).assert_fails(2, "another simulation");
    assert!(column(&run(folder.path(), &line).lines("summary"), "resumed_units")[0] > 0);
    assert_eq!(std::fs::read(path("part.csv")).unwrap(), std::fs::read(path("whole.csv")).unwrap());
    assert!(!path("part.csv.resume").exists());
}

#[test]
fn the_plot_shows_each_point_and_keeps_a_name_as_text() {
    let folder = configs();
    let done = run(
        folder.path(),
        "sim a<&b.toml --snr -10,30 --units 3 --bytes 40 --out r.csv --device cpu",
    );
    assert_eq!(column(&done.lines("point"), "bits"), [960, 960]);
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let (table, plot) = (read("r.csv"), read("r.svg"));
    assert!(
        table.starts_with("snr_db,units,blocks,block_errors,bler,")
            && table.contains("\n-10.0,3,3,3,1.0,")
    );
    assert!(plot.contains("a&lt;&amp;b.toml") && plot.matches("<circle").count() == 2, "{plot}");
}

#[test]
fn a_recording_through_a_clustered_channel_is_decoded() {
    let folder = configs();
    let channel = "--channel cdl-c --cross-polarized --doppler 50 --antennas 2";
    for (name, kind, verdict) in [("nr", "block", "crc_ok"), ("wifi", "frame", "fcs_ok")] {
        run(folder.path(), &format!("tx {name}.toml --out r.sigmf-meta {channel}"))
            .lines("recording");
        let found =
            run(folder.path(), &format!("rx {name}.toml r.sigmf-meta --device cpu")).lines(kind);
        assert_eq!(found.iter().filter(|it| it[verdict] == true).count(), 4, "{name}");
    }
}

#[test]
fn measured_channels_show_what_a_search_gains() {
    let Some(folder) = corpus("channels") else { return };
    let [mmse, ml] = ["mmse", "ml"].map(|detector| {
        let link = "--uncoded qam16 --streams 2 --antennas 3 --channel intel5300_3x2_a.npy";
        let line = format!("sim {link} --snr 20 --units 8100 --errors 0 --detector {detector}");
        column(&run(&folder, &line).lines("point"), "block_errors")[0]
    });
    assert!(ml > 0 && 2 * ml < mmse, "{ml} with ML, {mmse} with MMSE");
}

#[test]
fn a_wrong_command_is_refused_before_anything_is_written() {
    let folder = configs();
    for (line, status, naming) in [
        ("nr.toml --snr 5:0:1", 2, "never lead"),
        ("nr.toml --snr 0:10:0", 2, "too many points"),
        ("nr.toml --snr 0 --shard 0/4", 2, "from 1 to N"),
        ("nr.toml --snr 0 --mcs 3", 2, "[wifi]"),
        ("nr.toml --snr 0 --doppler 10", 2, "does not fade"),
        ("nr.toml --snr 0 --channel tdl-a --doppler 1e6", 2, "a thousandth"),
        ("nr.toml --snr 0 --channel lost.npy", 2, "lost.npy"),
        ("nr.toml --snr 0 --plot nr.toml", 2, "would overwrite"),
        ("nr.toml --snr 0 --checkpoint wifi.toml", 2, "no checkpoint"),
        ("nr.toml --snr 0 --budget 28MiB --threads 16", 3, "other workers"),
        ("--uncoded qam64 --streams 4 --detector ml --snr 0", 2, "use kbest or ep"),
        ("--uncoded qpsk --channel tdl-a --snr 0", 2, "flat channel"),
    ] {
        run(folder.path(), &format!("sim {line} --out r.csv --device cpu"))
            .assert_fails(status, naming);
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 4, "{line}");
    }
}
