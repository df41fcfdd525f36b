use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::UdpSocket;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use super::{Daemon, PIPE, eventually, fifo, json_lines};
use crate::cell::{Cell, SLOTS, good_blocks};
use crate::support::arenaphy;

const FILE: &str = "[[serve.sink]]\npath = \"blocks.jsonl\"\n";

/// The packets in a capture, which must end with a whole one.
fn packets(mut capture: &[u8]) -> Vec<&[u8]> {
    assert_eq!(capture.split_off(..24).unwrap()[20], 252);
    let next = || {
        let len = u32::from_le_bytes(capture.split_off(..16)?[8..12].try_into().unwrap());
        Some(capture.split_off(..len as usize).unwrap())
    };
    let all = std::iter::from_fn(next).collect();
    assert!(capture.is_empty());
    all
}

#[test]
fn every_kind_of_sink_gets_every_block_and_files_are_appended_to() {
    let cell = Cell::new();
    let listener = UdpSocket::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let serve = format!(
        "{PIPE}{FILE}[[serve.sink]]\nformat = \"pcap\"\npath = \"blocks.pcap\"\n\
         [[serve.sink]]\nformat = \"payload\"\nudp = {}",
        listener.local_addr().unwrap().port()
    );
    for run in 1..=2 {
        let mut daemon = Daemon::start(&cell, &serve);
        daemon.pipe(&cell.samples);
        assert_eq!(daemon.end_input().status, Some(0));
        let lines = json_lines(&fs::read_to_string(cell.path("blocks.jsonl")).unwrap());
        assert_eq!(good_blocks(&lines[(run - 1) * SLOTS..]), cell.blocks);
        let mut capture = fs::read(cell.path("blocks.pcap")).unwrap();
        for (packet, (_, payload)) in
            packets(&capture)[(run - 1) * SLOTS..].iter().zip(&cell.blocks)
        {
            let mut datagram = [0; 2048];
            let len = listener.recv(&mut datagram).unwrap();
            assert_eq!(
                datagram[..len].iter().map(|byte| format!("{byte:02x}")).collect::<String>(),
                *payload
            );
            assert!(packet.ends_with(&datagram[..len]));
        }
        assert_eq!(packets(&capture).len(), run * SLOTS);
        // As a daemon that was killed while writing leaves it.
        capture.extend_from_within(24..50);
        cell.write("blocks.pcap", capture);
    }
}

#[test]
fn a_full_disk_and_a_fifo_without_a_reader_are_survived_and_reported() {
    let cell = Cell::new();
    fifo(&cell, "nobody");
    let serve = format!(
        "overload = \"drop\"\n{PIPE}[[serve.sink]]\npath = \"/dev/full\"\n[[serve.sink]]\npath = \"nobody\"\n[[serve.sink]]"
    );
    let mut daemon = Daemon::start(&cell, &serve);
    daemon.pipe(&cell.samples);
    daemon.await_metric("sink_dropped_total{sink=\"/dev/full\"}", SLOTS);
    eventually(|| daemon.get("/health").contains("503").then_some(()));
    let outcome = daemon.end_input();
    let lines = json_lines(&outcome.stdout);
    assert_eq!(good_blocks(&lines[..SLOTS]), cell.blocks);
    assert_eq!(lines[SLOTS]["counters"]["sink_dropped"], 2 * SLOTS);
    outcome.assert_fails(1, "No space left");
}

#[test]
fn a_file_that_fills_up_keeps_whole_lines_and_recovers_when_it_is_rotated() {
    let cell = Cell::new();
    let limit = libc::rlimit { rlim_cur: 16_000, rlim_max: 16_000 };
    let limit_files = move || {
        // SAFETY: the pointer is to the closure's own copy.
        unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) };
        Ok(())
    };
    // SAFETY: the closure makes one system call, which is allowed after a fork.
    let mut daemon = Daemon::start_with(&cell, &format!("{PIPE}{FILE}"), |it| unsafe {
        it.pre_exec(limit_files)
    });
    let frames = &cell.samples[..cell.samples.len() / SLOTS * 20];
    (0..6).for_each(|_| daemon.pipe(frames));
    eventually(|| {
        (daemon.metric("sink_written") + daemon.metric("sink_dropped") == 120).then_some(())
    });
    assert!(daemon.metric("sink_errors") > 0);
    assert_eq!(
        json_lines(&daemon.read("blocks.jsonl")).len() as u64,
        daemon.metric("sink_written")
    );

    fs::rename(cell.path("blocks.jsonl"), cell.path("old.jsonl")).unwrap();
    daemon.signal(libc::SIGHUP);
    eventually(|| File::open(cell.path("blocks.jsonl")).ok());
    daemon.pipe(frames);
    daemon.end_input().assert_fails(1, "results were lost");
    assert_eq!(json_lines(&fs::read_to_string(cell.path("blocks.jsonl")).unwrap()).len(), 20);
}

#[test]
fn a_reader_that_stays_stuck_is_given_up_for_the_other_sinks_where_the_sender_may_be_live() {
    let cell = Cell::new();
    let serve = format!("{PIPE}{FILE}[[serve.sink]]\nbuffer = \"1 MiB\"");
    let mut daemon = Daemon::start_with(&cell, &serve, |command| command.stdout(Stdio::piped()));
    let frames = &cell.samples[..cell.samples.len() / SLOTS * 20];
    (0..300).for_each(|_| daemon.pipe(frames));
    daemon.await_metric("sink_dropped_total{sink=\"standard output\"}", 1);
    daemon.end_input().assert_fails(1, "results were lost");
    assert_eq!(fs::read_to_string(cell.path("blocks.jsonl")).unwrap().lines().count(), 6000);
}

#[test]
fn resident_memory_stays_as_it_was_when_ready_while_the_rings_fill_and_empty() {
    let cell = Cell::new();
    let mut daemon = Daemon::start_with(&cell, PIPE, |command| {
        command.args(["--device", "cpu"]).stdout(Stdio::piped())
    });
    // A scrape allocates, and its thread keeps the pages.
    daemon.metric("sink_written");
    let ready = daemon.resident_kib();
    let frames = &cell.samples[..cell.samples.len() / SLOTS * 20];
    (0..200).for_each(|_| daemon.pipe(frames));
    daemon.await_metric("crc_passed", 4000);
    let mut lines = BufReader::new(daemon.child.stdout.take().unwrap()).lines();
    assert!(lines.nth(3999).is_some());
    let grown = daemon.resident_kib().saturating_sub(ready);
    assert!(grown <= 128, "it grew by {grown} KiB");
}

#[test]
fn a_burst_of_any_size_reaches_the_sink() {
    let cell = Cell::new();
    let mut rng = fastrand::Rng::with_seed(1);
    let (bins, values): (Vec<_>, Vec<_>) =
        ((1..200).collect(), std::iter::repeat_with(|| rng.i8(0..2) * 2 - 1).take(256).collect());
    let config = format!(
        "[ofdm]\nfft_size = 256\ncyclic_prefix = 16\nstreams = 1\nsymbols = 2000\nrefinements = 0\n\
         modulation = \"qam64\"\ndata_bins = {bins:?}\npilot_bins = [210, 240]\npilot_values = [1, 1]\n\
         [ofdm.training]\nprefix = 32\nrepeats = 2\nvalues = {values:?}\n\
         [input]\nantennas = 1\nsample_rate = 1e9\n"
    );
    let air = cell.path("air.sigmf-meta");
    let sent = arenaphy!("tx", cell.write("tx.toml", &config), "--out", air, "--bursts", "1");
    assert_eq!(sent.status, Some(0), "{}", sent.stderr);
    let served = cell.write("big.toml", format!("{config}[serve.source.replay]\npath = {air:?}"));
    let bursts = arenaphy!("serve", served, "--device", "cpu").lines("burst");
    assert_eq!(bursts.len(), 1);
    assert_eq!(bursts[0]["payload"].as_str().unwrap().len(), 2000 * 199 * 6 / 4);
}
