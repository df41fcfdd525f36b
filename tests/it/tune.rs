use crate::support::{arenaphy, devices};
#[cfg(feature = "nn")]
use crate::support::{command, outcome};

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
        "--duration",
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

#[cfg(feature = "nn")]
#[test]
fn the_batch_of_a_model_or_a_classifier_is_tuned_inside_the_budget() {
    let folder = tempfile::tempdir().unwrap();
    let [model, config, out] = ["classifier.onnx", "classifier.toml", "elsewhere/tuned"]
        .map(|name| folder.path().join(name));
    std::fs::create_dir(out.parent().unwrap()).unwrap();
    std::fs::copy("examples/classifier/classifier.onnx", &model).unwrap();
    std::fs::copy("examples/classifier/classifier.toml", &config).unwrap();
    let run = |subcommand: &str, path: &std::path::Path, flags: &[&str]| {
        outcome(command().args([subcommand, "--json", "--device=cpu"]).arg(path).args(flags))
    };
    for (path, setting) in [(&model, "--batch"), (&config, "classifier.batch")] {
        let to = format!("--out={}", out.display());
        let sweeps = run("tune", path, &["--duration=1ms", "--threads=1", &to]).lines("sweep");
        let (batch, points) = (&sweeps[0]["value"], sweeps[0]["points"].as_array().unwrap());
        assert!(sweeps[0]["setting"] == setting && points.len() > 4);
        let chosen = points.iter().find(|point| point["value"] == *batch).unwrap();
        let written = std::fs::read_to_string(&out).unwrap();
        let plan = match setting {
            "--batch" => run("plan", &model, &Vec::from_iter(written.split_whitespace())),
            _ => run("plan", &out, &[]),
        };
        assert!(written.contains(&format!(" {batch}")), "{written}");
        assert_eq!(plan.lines("plan")[0]["planned_bytes"], chosen["planned_bytes"]);
    }

    let budget = run("plan", &model, &["--batch=8"]).lines("plan")[0]["planned_bytes"].to_string();
    let sweeps = run("tune", &model, &["--duration=1ms", "--threads=1", "--budget", &budget]);
    let last = sweeps.lines("sweep")[0]["points"].as_array().unwrap().last().unwrap().clone();
    assert!(last["value"] == 16 && last.get("samples_per_s").is_none(), "{last}");
    run("tune", &config, &["--batch=2"]).assert_fails(2, "no .onnx file");
    run("tune", &config, &["--out", model.to_str().unwrap()]).assert_fails(2, "would overwrite");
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
            "--duration",
            "1ms",
            "--deadline",
            "1ns",
            "--out",
            out
        );
        outcome.assert_fails(1, "no setting meets the deadline");
        assert!(outcome.stdout.contains("is the quickest") && !out.exists());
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
