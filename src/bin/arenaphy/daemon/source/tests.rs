//! Sources against peers that send anything at all.

use std::io::Write;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use arenaphy::SampleFormat;

use super::sequence::Sequencer;
use super::zmq::Zmq;
use super::*;
use crate::daemon::ring::sample_ring;
use crate::daemon::ring::tests::contents;
use crate::mutation::{for_each_case, mutate};

/// What a PUSH socket sends for three tagged messages, of the samples 0 and 1, 2, and 7 and 8.
fn zeromq_session() -> Vec<u8> {
    let mut session = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x01NULL".to_vec();
    session.resize(64, 0);
    session.extend(b"\x04\x1a\x05READY\x0bSocket-Type\0\0\0\x04PUSH");
    for (index, samples) in [(0u64, "aabb"), (2, "cc"), (7, "hhii")] {
        let tag = b"\0\0\0\0\0\0\0\0\x02\0\x01k\x08\0\0\0\x02\x06\x0a\0\0\0\0\x01\0x\x01";
        let parts: [&[u8]; 5] =
            [b"\xf0\x5f\x01", &index.to_le_bytes(), &1u64.to_le_bytes(), tag, samples.as_bytes()];
        session.extend(b"\x01\x03key\x02");
        session.extend((parts.concat().len() as u64).to_be_bytes());
        session.extend(parts.concat());
    }
    session
}

#[test]
fn a_damaged_zeromq_session_ends_without_a_panic() {
    let folder = tempfile::tempdir().unwrap();
    let listener = UnixListener::bind(folder.path().join("peer")).unwrap();
    let settings =
        format!("connect = 'ipc://{}/peer'\nsocket = 'pull'\ntags = true", folder.path().display());
    let input = Input { format: SampleFormat::Ci8, antennas: 1, sample_rate: None };
    let mut source = Zmq::new(&toml::from_str(&settings).unwrap(), input);
    let mut play = |session: &[u8]| {
        let (mut feed, mut drain) = sample_ring(1024, 2, Overload::Drop, &Arc::default());
        std::thread::scope(|scope| {
            let peer = scope.spawn(|| {
                let mut socket = listener.accept().unwrap().0;
                let _ = socket
                    .write_all(session)
                    .and_then(|()| socket.shutdown(std::net::Shutdown::Write));
                socket
            });
            assert!(!matches!(source.run(&mut feed), Ok(Ending::Finished)));
            drop(peer.join());
        });
        contents(&mut drain)
    };
    let want = [0, 1, 2, 7, 8].map(|index: u8| Some((index.into(), vec![b'a' + index; 2])));
    assert_eq!(play(&zeromq_session()), want);
    for_each_case(200, |rng| drop(play(&mutate(rng, &zeromq_session()))));
}

#[test]
fn any_sequence_numbers_put_every_block_at_its_own_place() {
    for_each_case(50, |rng| {
        let (mut feed, mut drain) = sample_ring(1024, 8, Overload::Drop, &Arc::default());
        let (mut sequencer, mut number) = (Sequencer::new(8, rng.usize(..20), Some(1)), 1u64);
        for _ in 0..300 {
            let reach = 1i64 << if rng.u8(..8) == 0 { rng.u32(..63) } else { 2 };
            number = number.wrapping_add_signed(rng.i64(-reach / 2..=reach));
            match rng.u8(..40) {
                0 => sequencer.flush(&mut feed),
                1 => sequencer.expect_restart(),
                2 => sequencer.end_stream(&mut feed),
                3 => number = 1,
                _ => sequencer.accept(number, &number.wrapping_sub(1).to_le_bytes(), &mut feed),
            }
        }
        for stream in contents(&mut drain).split(Option::is_none) {
            assert!(stream.is_sorted_by(|a, b| a < b));
            assert!(stream.iter().flatten().all(|(index, block)| *block == index.to_le_bytes()));
        }
    });
}
