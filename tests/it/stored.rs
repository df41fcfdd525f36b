//! Files that earlier releases wrote must open whole.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Outcome, Running, command, outcome};

const RELEASED: &str = "tests/stored/0.1.0";

/// A copy of the stored files, which commands may change.
fn copy() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(RELEASED).unwrap().map(Result::unwrap) {
        fs::write(folder.path().join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
    }
    folder
}

fn run(folder: &Path, line: &str) -> Outcome {
    outcome(command().current_dir(folder).args(line.split(' ')).args(["--json", "--device", "cpu"]))
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Each checkpoint's file, and the command that resumes it.
fn simulations() -> impl Iterator<Item = (String, String)> {
    include_str!("../stored/0.1.0/simulations.txt").lines().map(|line| {
        let (name, arguments) = line.split_once(' ').unwrap();
        (format!("{name}.checkpoint"), format!("sim {arguments} --checkpoint {name}.checkpoint"))
    })
}

/// Resumes a run until its first point, which is complete, has been printed. Checks that the file's
/// counts were taken over, and are in the file that the run leaves.
fn assert_resumes(folder: &Path, name: &str, line: &str) {
    let strands = |file: Value| file["strands"].as_array().unwrap().clone();
    let units = |strand: &Value| strand["counts"]["units"].as_u64().unwrap();
    let before = strands(read(&folder.join(name)));
    let mut sim = Running::start(folder, &format!("{line} --json --device cpu"));
    sim.await_line();
    let ended = sim.end(libc::SIGTERM);
    ended.assert_fails(1, "interrupted");
    let summary: Value = serde_json::from_str(ended.stdout.lines().last().unwrap()).unwrap();
    assert_eq!(summary["resumed_units"], before.iter().map(units).sum::<u64>(), "{name}");
    let after = strands(read(&folder.join(name)));
    assert_eq!(before[..3], after[..3], "{name}");
    assert!(before.iter().zip(&after).all(|(old, new)| units(new) >= units(old)), "{name}");
}

#[test]
fn checkpoints_without_a_version_resume_and_gain_one() {
    let folder = copy();
    for (name, line) in simulations().filter(|it| cfg!(feature = "nn") || !it.0.contains("neural"))
    {
        run(folder.path(), &line.replace("1e12", "2e12")).assert_fails(2, "another simulation");
        assert_resumes(folder.path(), &name, &line);
        assert_eq!(read(&folder.path().join(&name))["version"], 1);
        assert_resumes(folder.path(), &name, &line);
    }
}

#[test]
fn a_checkpoint_of_version_1_resumes_and_names_what_differs() {
    let folder = copy();
    let (name, line) = simulations().find(|it| it.0 == "nr.checkpoint").unwrap();
    let (path, mut stored) =
        (folder.path().join(&name), read("tests/stored/version-1.checkpoint".as_ref()));
    // As if the file were older than this key.
    stored["settings"]["link"]["receiver"]["nr"].as_object_mut().unwrap().remove("cufft").unwrap();
    fs::write(&path, stored.to_string()).unwrap();
    for (from, to, naming) in [
        ("--doppler 100", "--doppler 10", "`doppler_hz` is 100.0 there and 10.0 here"),
        ("--shard 2/3", "--shard 1/3", "the shard is 2/3 there"),
        ("nr.toml", "nr.toml --antennas 3", "`antennas` is 4 there"),
    ] {
        run(folder.path(), &line.replace(from, to)).assert_fails(2, naming);
        assert_eq!(read(&path), stored);
    }
    assert_resumes(folder.path(), &name, &line);
    stored["version"] = json!(2);
    fs::write(&path, stored.to_string()).unwrap();
    run(folder.path(), &line).assert_fails(2, "version 2");
}

#[test]
fn a_calibrated_board_keeps_its_figures() {
    let plan =
        &run(RELEASED.as_ref(), "plan wifi.toml --board board.toml --headless").lines("plan")[0];
    let program = json!({"bytes": 15_033_856, "known": "measured", "name": "program and set-up"});
    assert!(plan["items"].as_array().unwrap().contains(&program), "{plan}");
    let printed = outcome(command().args(["boards", "--board", &format!("{RELEASED}/board.toml")]));
    for figure in ["370135040", "25273536512", "calibrated"] {
        assert!(printed.stdout.contains(figure), "{}", printed.stdout);
    }
}

#[test]
fn a_tuned_config_decodes_a_grant_file() {
    let folder = copy();
    let load = |name| arenaphy::Config::load(folder.path().join(name)).unwrap();
    let mut typed = load("nr.toml");
    typed.runtime.threads = Some(1);
    assert_eq!(load("tuned.toml"), typed);
    let grants = "--grants grants.jsonl";
    run(folder.path(), &format!("tx nr.toml {grants} --slots 3 --out a.sigmf-meta"))
        .lines("recording");
    let blocks = run(folder.path(), &format!("rx tuned.toml a.sigmf-meta {grants}")).lines("block");
    let found = blocks.iter().map(|it| json!([it["slot"], it["rnti"], it["bits"], it["crc_ok"]]));
    assert_eq!(
        Value::from_iter(found),
        json!([[0, 7, 2976, true], [0, 8, 256, true], [2, 9, 984, true]])
    );
}
