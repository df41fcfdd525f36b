//! What the live page is told, and who may ask. `tests/page/live.py` opens it in a browser.

use std::f64::consts::TAU;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{Daemon, PIPE, eventually, json_lines};
use crate::cell::{CONFIG, Cell, SLOT_BYTES, SLOTS};
use crate::support::{arenaphy, devices};

impl Daemon<'_> {
    fn snapshot(&self) -> Value {
        serde_json::from_str(self.get("/live.json").split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    fn gauge(&self, series: &str) -> Option<f64> {
        let page = self.get("/metrics");
        page.lines().find_map(|it| it.strip_prefix(&format!("arenaphy_{series} "))?.parse().ok())
    }

    fn status_as(&self, host: &str, path: &str) -> u16 {
        let request = format!("GET {path} HTTP/1.1\r\nhOsT: {host}\r\n\r\n");
        self.request(request.as_bytes())[9..12].parse().unwrap()
    }
}

fn on_cpu<'a>(cell: &'a Cell, config: &str) -> Daemon<'a> {
    Daemon::start_config(cell, config, |command| command.args(["--device", "cpu"]))
}

fn from_base64(text: &Value) -> Vec<u8> {
    let digits = Vec::from_iter(('A'..='Z').chain('a'..='z').chain('0'..='9').chain(['+', '/']));
    let values =
        text.as_str().unwrap().chars().filter_map(|c| digits.iter().position(|&it| it == c));
    let bits: String = values.map(|value| format!("{value:06b}")).collect();
    (0..bits.len() / 8).map(|at| u8::from_str_radix(&bits[8 * at..][..8], 2).unwrap()).collect()
}

#[test]
fn a_tone_and_a_clipped_antenna_show_in_the_spectrum_and_the_metrics() {
    let (cell, mut rng) = (Cell::new(), fastrand::Rng::with_seed(1));
    let mut daemon = Daemon::start(&cell, PIPE);
    assert_eq!(daemon.gauge("antenna_power_dbfs{antenna=\"0\"}"), None);
    // An eighth of the sample rate below the centre, at -12 dBFS, beside noise that is far too loud.
    let samples = (0..8192).flat_map(|at| {
        let (sin, cos) = (-TAU * f64::from(at) / 8.0).sin_cos();
        let mut loud = || 80_000.0 * (rng.f64() + rng.f64() + rng.f64() - 1.5);
        [8192.0 * cos, 8192.0 * sin, loud(), loud()].map(|value| value.round() as i16)
    });
    daemon.pipe(&Vec::from_iter(samples.flat_map(i16::to_le_bytes)));
    let power = eventually(|| daemon.gauge("antenna_power_dbfs{antenna=\"0\"}"));
    assert!((power + 12.04).abs() < 0.01, "{power}");
    assert_eq!(daemon.gauge("antenna_clipped_ratio{antenna=\"0\"}"), Some(0.0));
    assert!(daemon.gauge("antenna_clipped_ratio{antenna=\"1\"}").unwrap() > 0.5);

    let snapshot = daemon.snapshot();
    let rows = snapshot["waterfall"]["rows"].as_array().unwrap().iter().map(from_base64);
    let rows = Vec::from_iter(rows.filter(|row| row[2] > 0));
    let [row] = &rows[..] else { panic!("{} rows have samples", rows.len()) };
    let (bin, level) = row[2..].iter().enumerate().max_by_key(|(_, level)| **level).unwrap();
    let dbfs = f64::from(i16::from_le_bytes([row[0], row[1]])) + (f64::from(*level) - 255.0) / 2.0;
    // The mean of two antennas halves the tone, and Hann's window leaves two thirds in its bin.
    assert!(bin == 256 - 64 && (dbfs + 16.8).abs() < 0.8, "{dbfs} dBFS in bin {bin}");
    eventually(|| daemon.gauge("antenna_power_dbfs{antenna=\"0\"}").is_none().then_some(()));
}

#[test]
fn an_open_page_gets_symbols_and_changes_no_result() {
    let cell = Cell::new();
    let waveforms = [
        (CONFIG, "--seed=1", "block", 2),
        ("[wifi]", "--rate=24", "frame", 4),
        (include_str!("../../../examples/ofdm.toml"), "--seed=1", "burst", 4),
    ];
    let cases = devices().into_iter().flat_map(|device| waveforms.map(|it| (device, it)));
    for (device, (config, option, kind, levels)) in cases {
        let (path, air) = (cell.write("tx.toml", config), cell.path("air.sigmf-meta"));
        assert_eq!(arenaphy!("tx", path, "--out", air, "--units", "20", option).status, Some(0));
        let want = arenaphy!("rx", path, air, "--json", "--device", device).lines(kind);
        let source = "[serve.source.replay]\npath = 'air.sigmf-meta'\nrepeat = 0\nspeed = 0.02";
        let config = format!("{config}\n[serve]\nmetrics = 0\noverload = 'wait'\n{source}");
        let daemon = Daemon::start_config(&cell, &config, |it| it.args(["--device", device]));
        let snr_db = eventually(|| daemon.gauge("snr_db"));
        assert!((20.0..40.0).contains(&snr_db), "{kind}: {snr_db}");
        assert_eq!(daemon.snapshot()["constellation"]["of"], "samples", "nobody was looking");

        let shown = eventually(|| {
            Some(daemon.snapshot()["constellation"].take()).filter(|it| it["of"] == "symbols")
        });
        // QPSK has its levels at 1 / √2, and 16QAM at 1 and 3 over √10.
        let step = shown["scale"].as_f64().unwrap() / if levels == 2 { 2_f64 } else { 10.0 }.sqrt();
        let values = from_base64(&shown["points"]).into_iter().map(|it| f64::from(it as i8) / step);
        let errors =
            Vec::from_iter(values.map(|it| it.abs() - if it.abs() > 2.0 { 3.0 } else { 1.0 }));
        let mean_error = errors.iter().map(|error| error.abs()).sum::<f64>() / errors.len() as f64;
        assert!(errors.len() >= 96 && mean_error < 0.2, "{kind}: {mean_error}");

        let outcome = daemon.terminate();
        outcome.summary();
        // The signal may have cut the last one short.
        let lines = outcome.lines(kind);
        for (line, want) in lines[..lines.len() - 1].iter().zip(want.iter().cycle()) {
            assert!(line["payload"] == want["payload"] && line["symbols"].is_null(), "{line}");
        }
    }
}

#[test]
fn symbols_that_the_config_asks_for_are_counted_whether_or_not_a_page_is_open() {
    let cell = Cell::new();
    let mut daemon = Daemon::start(&cell, &format!("{PIPE}[output]\nsymbols = true"));
    daemon.pipe(&cell.samples);
    let lines = json_lines(&daemon.end_input().stdout);
    assert!(lines[..SLOTS].iter().all(|line| line["symbols"] == 4 * 12 * 12));
}

#[test]
fn a_budget_with_no_room_for_symbols_loses_only_the_constellation() {
    let cell = Cell::new();
    let config = |page: &str| format!("[wifi]\n[serve]\nmetrics = 0\n{PIPE}[serve.page]\n{page}");
    let planned = |page: &str| {
        let daemon = on_cpu(&cell, &config(page));
        daemon.metric("memory_planned_bytes")
    };
    let (with, without) = (planned(""), planned("constellation = false"));
    assert!(planned("enabled = false") < without && without + (1 << 20) < with);
    let daemon = on_cpu(&cell, &config(&format!("[memory]\nbudget = {}", with - 4096)));
    assert_eq!(daemon.metric("memory_planned_bytes"), without);
    assert!(daemon.snapshot()["overview"]["no_symbols"].as_str().unwrap().contains("budget"));
}

#[test]
fn the_page_never_has_payloads_and_has_identities_only_if_it_may() {
    let cell = Cell::new();
    for (page, shows_rnti) in [("", true), ("identities = false", false)] {
        let mut daemon = Daemon::start(&cell, &format!("{PIPE}[serve.page]\n{page}"));
        daemon.pipe(&cell.samples[..3 * SLOT_BYTES]);
        daemon.await_metric("crc_passed", 3);
        let snapshot = daemon.snapshot();
        let results = snapshot["results"].as_array().unwrap();
        assert_eq!(results.len(), 3);
        assert!(results.iter().all(|it| it["text"].as_str().unwrap().contains("SNR")));
        assert_eq!(snapshot.to_string().contains("RNTI 17"), shows_rnti);
        assert!(!snapshot.to_string().contains(&cell.blocks[0].1[..12]));
    }
}

#[test]
fn only_the_page_minds_the_host_name() {
    let cell = Cell::new();
    let daemon = Daemon::start(&cell, &format!("{PIPE}[serve.page]\nhosts = ['radio.test']"));
    for path in ["/", "/live.json?since=x"] {
        for host in ["127.0.0.1:1", "192.0.2.1", "[::1]:80", "[::1]", "localhost:9", "Radio.test."]
        {
            assert_eq!(daemon.status_as(host, path), 200, "{host}");
        }
        for host in ["other.test", "127.0.0.1.other.test:80", "radio.test.other.test", "[x]"] {
            assert_eq!(daemon.status_as(host, path), 403, "{host}");
        }
    }
    assert_eq!(daemon.status_as("other.test", "/metrics"), 200);
    assert_eq!(daemon.status_as("other.test", "/health"), 503);
    assert!(daemon.get("/").contains("Content-Security-Policy: default-src 'none'"));
    assert!(daemon.request(b"HEAD / HTTP/1.1\r\n\r\n").ends_with("\r\n\r\n"));

    let off = fs::read_to_string(cell.path("serve.toml")).unwrap() + "\nenabled = false";
    cell.write("serve.toml", off);
    daemon.signal(libc::SIGHUP);
    daemon.await_metric("reloads_total", 1);
    assert_eq!(["/", "/live.json"].map(|path| daemon.status_as("localhost", path)), [404; 2]);
}

#[test]
fn browsers_that_read_nothing_hold_up_no_scrape_and_a_slow_one_gets_all() {
    let cell = Cell::new();
    let mut daemon = Daemon::start(&cell, PIPE);
    let ask = |request: &str| {
        let mut stream = TcpStream::connect(daemon.address("http://")).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    };
    let requests = ["GET / HTTP/1.1\r\n\r\n", "GET /live.json HTTP/1.1\r\n\r\n", "GET / HT"];
    let _stalled = Vec::from_iter(requests.into_iter().cycle().take(60).map(ask));
    let (mut slow, mut page) = (ask(requests[0]), vec![0]);
    slow.read_exact(&mut page).unwrap();
    daemon.pipe(&cell.samples);
    daemon.await_metric("crc_passed", SLOTS);
    slow.read_to_end(&mut page).unwrap();
    assert!(page.ends_with(b"</html>\n"));
    daemon.end_input().summary();
}
