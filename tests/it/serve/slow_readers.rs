//! Sinks whose readers are slow or stuck, through reloads and at the end.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;

use super::{Daemon, PIPE, config, eventually, fifo, json_lines};
use crate::cell::{Cell, SLOT_BYTES};

/// More results than a ring of 1 MiB, a writer's batch and a pipe hold together.
const MANY_SLOTS: usize = 6000;
const SMALL_SINK: &str = "[[serve.sink]]\nbuffer = \"1 MiB\"\n";

fn frames(cell: &Cell) -> &[u8] {
    &cell.samples[..20 * SLOT_BYTES]
}

/// Checks that the lines are the blocks of the first `slots` slots of the repeated `frames`.
#[track_caller]
fn assert_whole(cell: &Cell, text: &str, slots: usize) {
    let mut lines = json_lines(text);
    lines.retain(|line| line["type"] == "block");
    let want = (0..slots).map(|slot| (slot as u64, cell.blocks[slot % 20].1.clone()));
    assert!(crate::cell::good_blocks(&lines).into_iter().eq(want), "{} blocks", lines.len());
}

/// A FIFO's end that nobody reads from yet.
fn idle_reader(cell: &Cell) -> File {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(fifo(cell, "results")).unwrap()
}

/// A source that cannot be held back, and a sink to the FIFO. The ring holds all that tests send.
fn live(sink_mib: usize, more: &str) -> String {
    format!(
        "overload = \"drop\"\nbuffer = \"8 MiB\"\n{PIPE}[[serve.sink]]\npath = \"results\"\n\
         buffer = \"{sink_mib} MiB\"\n{more}"
    )
}

/// Sends more results than a FIFO holds.
fn fill(daemon: &mut Daemon, cell: &Cell) -> usize {
    (0..20).for_each(|_| daemon.pipe(frames(cell)));
    daemon.await_metric("crc_passed", 400);
    400
}

#[test]
fn finite_input_waits_for_a_reader_and_loses_nothing() {
    let cell = Cell::new();
    cell.write("frames.ci16", frames(&cell));
    let path = cell.write("many.ci16", frames(&cell).repeat(MANY_SLOTS / 20));
    let replay = "[serve.source.replay]\npath = \"frames.ci16\"\nrepeat = 300\nspeed =";
    for source in [PIPE.into(), format!("{replay} inf\n"), format!("{replay} 1000\n")] {
        let mut daemon = Daemon::start_with(&cell, &format!("{source}{SMALL_SINK}"), |command| {
            command
                .args(["--device", "cpu"])
                .stdin(File::open(&path).unwrap())
                .stdout(Stdio::piped())
        });
        daemon.await_health(503, "sink standard output: it is stuck");
        daemon.signal(libc::SIGHUP);
        daemon.await_metric("reloads_total", 1);
        assert!(daemon.metric("crc_passed") < MANY_SLOTS as u64);
        let text = std::io::read_to_string(daemon.child.stdout.take().unwrap()).unwrap();
        assert_whole(&cell, &text, MANY_SLOTS);
        assert_eq!(daemon.wait().status, Some(0));
    }
}

#[test]
fn finite_input_waits_for_a_fifos_reader_to_come() {
    let cell = Cell::new();
    let path = fifo(&cell, "results");
    let mut daemon = Daemon::start(&cell, &format!("{PIPE}[[serve.sink]]\npath = \"results\""));
    let sent = fill(&mut daemon, &cell);
    daemon.child.stdin = None;
    daemon.await_health(503, "the FIFO has no reader");
    assert_whole(&cell, &fs::read_to_string(path).unwrap(), sent);
    assert_eq!(daemon.wait().status, Some(0));
}

#[test]
fn results_that_a_signal_leaves_unwritten_fail_the_run() {
    let cell = Cell::new();
    let mut daemon = Daemon::start_with(&cell, PIPE, |command| {
        command.args(["--device", "cpu"]).stdout(Stdio::piped())
    });
    let sent = fill(&mut daemon, &cell);
    let reader = daemon.child.stdout.take().unwrap();
    let outcome = daemon.terminate();
    let written = std::io::read_to_string(reader).unwrap().matches('\n').count();
    outcome.assert_fails(1, &format!("{} results were lost", sent - written));
}

#[test]
fn a_stuck_sink_keeps_its_results_and_its_one_thread_while_reloads_change_its_size() {
    let cell = Cell::new();
    let mut reader = idle_reader(&cell);
    let mut daemon = Daemon::start(&cell, &live(8, ""));
    let sent = fill(&mut daemon, &cell);
    daemon.await_health(503, "sink results: it is stuck");
    let before = daemon.resident_kib();
    for (count, sink_mib) in (1..).zip([9, 7, 10, 6, 11, 8]) {
        cell.write("serve.toml", config(&live(sink_mib, "")));
        daemon.signal(libc::SIGHUP);
        daemon.await_metric("reloads_total", count);
    }
    let grown = daemon.resident_kib().saturating_sub(before);
    assert!(grown < 3 << 10, "it grew by {grown} KiB");
    let mut text = String::new();
    eventually(|| {
        let _ = reader.read_to_string(&mut text);
        (text.matches('\n').count() == sent).then_some(())
    });
    assert_whole(&cell, &text, sent);
    assert_eq!(daemon.end_input().status, Some(0));
}

#[test]
fn a_tight_budget_refuses_to_resize_a_stuck_sink_but_lets_it_be_removed() {
    let cell = Cell::new();
    let _reader = idle_reader(&cell);
    let planned = Daemon::start(&cell, &live(32, "")).metric("memory_planned_bytes");
    let budget = format!("[memory]\nbudget = {}", planned + (2 << 20));
    let mut daemon = Daemon::start(&cell, &live(32, &budget));
    fill(&mut daemon, &cell);
    cell.write("serve.toml", config(&live(33, &budget)));
    daemon.signal(libc::SIGHUP);
    daemon.await_metric("reloads_refused", 1);
    assert!(daemon.read("stderr").contains("sink results still holds results"));

    cell.write("serve.toml", config(&live(32, &budget).replace("results", "blocks.jsonl")));
    eventually(|| {
        daemon.signal(libc::SIGHUP);
        std::thread::sleep(std::time::Duration::from_millis(200));
        (daemon.metric("reloads_total") > 0).then_some(())
    });
    assert!(daemon.metric("memory_peak_bytes") <= planned + (2 << 20));
    daemon.end_input().assert_fails(1, "results were lost");
}

#[test]
fn a_reload_does_not_repeat_a_captures_header_in_a_fifo() {
    let cell = Cell::new();
    let mut reader = idle_reader(&cell);
    let daemon = Daemon::start(&cell, &live(1, "format = \"pcap\""));
    daemon.signal(libc::SIGHUP);
    daemon.await_metric("reloads_total", 1);
    assert_eq!(daemon.end_input().status, Some(0));
    assert_eq!(reader.read_to_end(&mut vec![]).unwrap(), 24);
}
