//! Datagrams as GNU Radio's UDP sink sends them.

use std::io::ErrorKind;
use std::net::UdpSocket;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::sequence::Sequencer;
use super::{Ending, Source, set_receive_buffer, streaming};
use crate::config::serve::{self, UdpHeader};
use crate::daemon::ring::Feed;
use crate::daemon::threads::TICK;
use crate::error::{Error, Result, ensure, invalid};
use crate::memory::{ByteSize, Known, Sheet};
use crate::resident;
use crate::sample::Input;

const SOCKET_BUFFER: ByteSize = ByteSize::mib(8);
const DATAGRAM_BYTES_MAX: usize = 1 << 16;
/// GNU Radio ends a stream with this many empty datagrams.
const EMPTY_AT_END: u32 = 3;
/// After this much silence, an old sequence number means a restarted sender and not a repeat.
const RESTART_SILENCE: Duration = Duration::from_millis(200);
/// This many datagrams in a row that start with rising numbers are numbered, and not just samples.
const NUMBERED_IN_A_ROW: u64 = 8;

fn header_bytes(header: UdpHeader) -> usize {
    match header {
        UdpHeader::None => 0,
        UdpHeader::Sequence => 8,
        UdpHeader::SequenceAndSize => 16,
    }
}

pub(super) fn plan(settings: &serve::Udp, sheet: &mut Sheet) -> Result<usize> {
    let (bytes, header) = (usize::from(settings.payload_bytes), header_bytes(settings.header));
    ensure!(bytes > header, "payload_bytes is {bytes}: it includes the header of {header} bytes");
    sheet.add(
        "source: kernel socket buffer",
        settings.socket_buffer.unwrap_or(SOCKET_BUFFER).bytes(),
        Known::Bounded,
    );
    Ok(DATAGRAM_BYTES_MAX + Sequencer::bytes(bytes - header, settings.reorder.into()))
}

pub(super) struct Udp {
    socket: UdpSocket,
    settings: serve::Udp,
    datagram: Vec<u8>,
    sequencer: Sequencer,
    empty_in_a_row: u32,
    /// Without a header: what the latest datagrams' first words would be as sequence numbers.
    apparent_numbers: Range<u64>,
}

impl Udp {
    pub fn bind(settings: &serve::Udp, input: Input) -> Result<Self> {
        let address = settings.listen.0;
        let unusable = |error| invalid!("cannot listen on UDP {address}: {error}");
        let socket = UdpSocket::bind(address).map_err(unusable)?;
        socket.set_read_timeout(Some(TICK)).map_err(unusable)?;
        let wanted = settings.socket_buffer.unwrap_or(SOCKET_BUFFER).bytes();
        let granted = set_receive_buffer(&socket, wanted);
        if granted + 1 < wanted {
            log::warn!(
                "the kernel gave the UDP socket {}, not {}: raise net.core.rmem_max if datagrams are lost",
                ByteSize(granted),
                ByteSize(wanted)
            );
        }
        log::info!("samples on udp://{}", socket.local_addr().map_err(unusable)?);
        let sample_bytes = usize::from(settings.payload_bytes) - header_bytes(settings.header);
        if settings.header != UdpHeader::None && !sample_bytes.is_multiple_of(input.stride()) {
            log::warn!(
                "a datagram's {sample_bytes} bytes after the header are not whole samples of {} bytes. \
                 GNU Radio's sink then repeats samples: choose another payload size on both sides",
                input.stride()
            );
        }
        Ok(Self {
            socket,
            settings: settings.clone(),
            datagram: resident::zeros(DATAGRAM_BYTES_MAX),
            sequencer: Sequencer::new(sample_bytes, settings.reorder.into()),
            empty_in_a_row: 0,
            apparent_numbers: 0..0,
        })
    }

    fn accept(&mut self, len: usize, feed: &mut Feed) {
        feed.stats.packets.add(1);
        self.empty_in_a_row = if len == 0 { self.empty_in_a_row + 1 } else { 0 };
        if self.empty_in_a_row == EMPTY_AT_END {
            self.empty_in_a_row = 0;
            self.sequencer.end_stream(feed);
        }
        let (datagram, header) = (&self.datagram[..len], self.settings.header);
        let states_its_size = || datagram[8..10] == self.settings.payload_bytes.to_le_bytes();
        match datagram.first_chunk() {
            _ if len == 0 => {}
            // With no header there is nothing to check, and other programs send any size.
            first if header == UdpHeader::None => {
                let (number, run) =
                    (first.map_or(0, |&word| u64::from_le_bytes(word)), &self.apparent_numbers);
                let start = if number == run.end { run.start } else { number };
                self.apparent_numbers = start..number.saturating_add(1);
                if number - start == NUMBERED_IN_A_ROW {
                    feed.stats.stray_headers.add(format_args!(
                        "the datagrams are numbered: set `header` as in the sender, and `payload_bytes = {len}`"
                    ));
                }
                feed.write(datagram);
            }
            Some(&number)
                if len == usize::from(self.settings.payload_bytes)
                    && (header == UdpHeader::Sequence || states_its_size()) =>
            {
                let samples = &datagram[header_bytes(header)..];
                self.sequencer.accept(u64::from_le_bytes(number), samples, feed);
            }
            _ => feed.stats.reject_packet(len as u64),
        }
    }
}

impl Source for Udp {
    fn run(&mut self, feed: &mut Feed) -> Result<Ending> {
        let mut silence = Duration::ZERO;
        streaming(feed, |feed| {
            let mut stopped = None;
            // On a stop, what the kernel already holds is still read, unless more keeps coming.
            while !feed.stop.get() || stopped.get_or_insert_with(Instant::now).elapsed() < 5 * TICK
            {
                match self.socket.recv(&mut self.datagram) {
                    Ok(len) => {
                        silence = Duration::ZERO;
                        self.accept(len, feed);
                    }
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        silence += TICK;
                        self.sequencer.flush(feed);
                        if silence >= RESTART_SILENCE {
                            self.sequencer.expect_restart();
                        }
                    }
                    Err(error) => return Err(Error::io("the UDP socket")(error)),
                }
            }
            self.sequencer.flush(feed);
            Ok(Ending::Finished)
        })
    }
}
