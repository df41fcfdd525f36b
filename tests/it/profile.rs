//! `profile` and `plan --html`.

use std::fs;

use serde_json::Value;

use crate::support::{arenaphy, devices};

#[test]
fn a_profile_accounts_for_its_time_and_writes_a_page_and_a_trace() {
    let folder = tempfile::tempdir().unwrap();
    let [config, recording, page, trace] =
        ["<b>.toml", "air.sigmf-meta", "page.html", "page.trace.json"]
            .map(|name| folder.path().join(name));
    fs::write(&config, include_str!("../../examples/ofdm.toml")).unwrap();
    arenaphy!("tx", config, "--out", recording, "--json").lines("recording");
    for device in devices() {
        let flags = ["--duration=20ms", "--deadline=1ns", "--json"];
        let run = arenaphy!(
            "profile", config, recording, "--out", page, "--device", device, flags[0], flags[1],
            flags[2]
        );
        let profile = run.lines("profile").remove(0);
        assert_eq!(profile["late_share"], 1.0);
        // Measuring the bandwidth takes two buffers of 64 MiB or more.
        assert!(profile["peak_overall_bytes"].as_u64() > Some(128 << 20), "{profile}");
        let stages = profile["stages"].as_array().unwrap();
        let detect = stages.iter().find(|stage| stage["name"] == "detect").unwrap();
        assert!(
            stages.iter().any(|stage| stage["name"] == "find bursts" && stage["on_gpu"] == false)
        );
        // Three passes over 2 antennas × 2 streams × 20 symbols × 64 tones.
        let flops = detect["flops"].as_f64().unwrap() / (3.0 * 8.0 * 5120.0);
        assert!((0.5..2.0).contains(&flops), "{flops}");
        let time_us = detect["time_us"].as_f64().unwrap();
        assert!(time_us > 0.1 && time_us < profile["traced_us"]["unit"].as_f64().unwrap());
        assert_eq!(detect["kernels"].get(0).is_some(), device == "cuda");

        let html = fs::read_to_string(&page).unwrap();
        assert_eq!(html.matches("<svg").count(), 4);
        assert!(html.contains("The bottleneck is") && html.contains("&#60;b&#62;.toml"));
        assert!(["<b>", "NaN", "src=", "href="].iter().all(|text| !html.contains(text)));

        let trace: Value = serde_json::from_slice(&fs::read(&trace).unwrap()).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        assert!(events.iter().any(|event| event["name"] == "detect" && event["ph"] == "X"));
    }
    arenaphy!("profile", config, recording, "--out", recording).assert_fails(2, "would overwrite");
    arenaphy!("profile", config, "--out", page).assert_fails(2, "needs a recording");

    arenaphy!("plan", config, "--html", page, "--budget=1MB").assert_fails(3, "short by");
    let html = fs::read_to_string(&page).unwrap();
    assert!(html.contains("<title>received tones: ") && html.contains("short by"));
}

#[test]
#[cfg(feature = "nn")]
fn no_command_overwrites_the_model_that_its_config_names() {
    let folder = tempfile::tempdir().unwrap();
    let [config, model, samples] =
        ["classifier.toml", "classifier.onnx", "air.cf32"].map(|name| folder.path().join(name));
    fs::write(&config, include_str!("../../examples/classifier/classifier.toml")).unwrap();
    fs::write(&model, include_bytes!("../../examples/classifier/classifier.onnx")).unwrap();
    fs::write(&samples, [0; 1 << 16]).unwrap();
    for command in ["rx", "profile", "tune"] {
        arenaphy!(command, config, samples, "--out", model).assert_fails(2, "would overwrite");
    }
    arenaphy!("plan", config, "--html", model).assert_fails(2, "would overwrite");
}
