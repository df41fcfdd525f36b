//! Datagrams as GNU Radio's UDP sink sends them.

use std::io::{self, ErrorKind};
use std::net::UdpSocket;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use arenaphy::config::serve::{self, UdpHeader};
use arenaphy::memory::{ByteSize, Known, Sheet};
use arenaphy::resident;
use arenaphy::stream::Input;

use super::interface::{Ending, Source, streaming};
use super::sequence::Sequencer;
use super::socket::{set_option, set_receive_buffer};
use crate::daemon::ring::Feed;
use crate::daemon::threads::TICK;
use crate::error::{Error, Result, ensure, invalid};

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
    ensure!(header > 0 || settings.first_number.is_none(), "`first_number` needs a `header`");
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
    /// The datagrams that the kernel had dropped for want of room, when the latest came.
    overflows: u32,
    /// Without a header: what the latest datagrams' first words would be as sequence numbers.
    apparent_numbers: Range<u64>,
}

impl Udp {
    pub fn bind(settings: &serve::Udp, input: Input) -> Result<Self> {
        let address = settings.listen.0;
        let unusable = |error| invalid!("cannot listen on UDP {address}: {error}");
        let socket = UdpSocket::bind(address).map_err(unusable)?;
        socket.set_read_timeout(Some(TICK)).map_err(unusable)?;
        set_option(&socket, libc::SOL_SOCKET, libc::SO_RXQ_OVFL, 1);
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
        let first_number = settings.first_number.map(u64::from);
        Ok(Self {
            socket,
            settings: settings.clone(),
            datagram: resident::zeros(DATAGRAM_BYTES_MAX),
            sequencer: Sequencer::new(sample_bytes, settings.reorder.into(), first_number),
            empty_in_a_row: 0,
            overflows: 0,
            apparent_numbers: 0..0,
        })
    }

    /// Gives the next datagram's length, and how many the kernel dropped just before it.
    fn receive(&mut self) -> io::Result<(usize, u32)> {
        let mut part = libc::iovec {
            iov_base: self.datagram.as_mut_ptr().cast(),
            iov_len: self.datagram.len(),
        };
        let mut control = [0usize; 4];
        // SAFETY: the header describes buffers that outlive the call. The only control message
        // that was asked for is `SO_RXQ_OVFL`, which holds a `u32` and fits.
        unsafe {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
            message.msg_control = control.as_mut_ptr().cast();
            message.msg_controllen = size_of_val(&control) as _;
            let len = libc::recvmsg(self.socket.as_raw_fd(), &raw mut message, 0);
            let len = usize::try_from(len).map_err(|_| io::Error::last_os_error())?;
            let count = libc::CMSG_FIRSTHDR(&raw const message);
            if count.is_null() {
                return Ok((len, 0));
            }
            let total = libc::CMSG_DATA(count).cast::<u32>().read_unaligned();
            Ok((len, total.wrapping_sub(std::mem::replace(&mut self.overflows, total))))
        }
    }

    fn accept(&mut self, len: usize, dropped: u32, feed: &mut Feed) {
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
                // A sender keeps to one size, so this is the length of what the kernel dropped.
                feed.stats.packets_lost.add(dropped.into());
                feed.seek(feed.position() + u64::from(dropped) * len as u64);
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
                match self.receive() {
                    Ok((len, dropped)) => {
                        silence = Duration::ZERO;
                        self.accept(len, dropped, feed);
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
