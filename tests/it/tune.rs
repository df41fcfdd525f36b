use crate::support::{arenaphy, devices};

const OFDM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/ofdm.toml");

#[test]
fn the_written_config_has_the_chosen_settings_and_their_plan() {
    let folder = tempfile::tempdir().unwrap();
    let [config, recording, tuned] =
        ["wifi.toml", "air.sigmf-meta", "tuned.toml"].map(|name| folder.path().join(name));
    std::fs::write(&config, "\u{feff}[wifi]\r\nmax_frame_bytes = 2000\r\n").unwrap();
    assert_eq!(arenaphy!("tx", config, "--out", recording).status, Some(0));
    let outcome = arenaphy!(
        "tune",
        config,
        recording,
        "--device",
        "cpu",
        "--threads",
        "2",
        "--each",
        "1ms",
        "--json",
        "--out",
        tuned
    );
    let sweeps = outcome.lines("sweep");
    assert_eq!(sweeps[0]["points"].as_array().unwrap().len(), 11);
    let written = arenaphy::Config::load(&tuned).unwrap();
    let wifi = written.wifi.unwrap();
    assert_eq!(wifi.max_frame_bytes, 2000);
    assert_eq!(sweeps[0]["value"], wifi.frames_in_flight);
    assert_eq!(sweeps[1]["value"], written.runtime.threads.unwrap());

    let mut points = sweeps[1]["points"].as_array().unwrap().iter();
    let chosen = points.find(|point| point["value"] == sweeps[1]["value"]).unwrap();
    let plan = arenaphy!("plan", tuned, "--device", "cpu", "--json").lines("plan").remove(0);
    assert_eq!(plan["planned_bytes"], chosen["planned_bytes"]);
}

#[test]
fn an_impossible_deadline_fails_and_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("tuned.toml");
    for device in devices() {
        let outcome = arenaphy!(
            "tune",
            OFDM,
            "--device",
            device,
            "--each",
            "1ms",
            "--deadline",
            "1ns",
            "--out",
            out
        );
        outcome.assert_fails(1, "no setting meets the deadline");
        assert!(outcome.stdout.contains("comes nearest") && !out.exists());
    }
}

#[test]
fn bad_requests_are_refused() {
    arenaphy!("tune", OFDM, "--device", "cpu", "--out", OFDM).assert_fails(2, "would overwrite");
    arenaphy!("tune", OFDM, "--device", "cpu", "--budget", "1MiB").assert_fails(3, "--budget");
    arenaphy!("tune", OFDM, "--deadline", "soon").assert_fails(2, "500us");
    arenaphy!("tune", OFDM, "--device", "cpu", "--sms", "8").assert_fails(2, "not a GPU");
}

#[test]
fn a_board_plan_estimates_more_time_on_a_smaller_board() {
    let range = |board: &str| {
        let plan = arenaphy!("plan", OFDM, "--board", board, "--json").lines("plan").remove(0);
        assert_eq!(plan["time"]["known"], "estimated");
        [0, 1].map(|end| plan["time"]["unit_us"][end].as_f64().unwrap())
    };
    let (small, large) = (range("nano-4gb"), range("agx-orin-64gb"));
    assert!(large[0] < large[1] && large[0] < small[0] && large[1] < small[1]);
    assert!(arenaphy!("plan", OFDM, "--board", "tx2").stdout.contains("an estimate"));
}
