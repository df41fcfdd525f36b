//! The client side of ZeroMQ's wire protocol (ZMTP 3.0, no security).
//!
//! ZeroMQ libraries hold each whole message on the heap. Here a message is read as it arrives, so
//! one of any size costs a small fixed buffer.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arenaphy::config::serve::ZmqSocket;

use super::socket::{set_option, set_receive_buffer};
use crate::daemon::threads::{Flag, readable};

pub(super) const BUFFER_BYTES: usize = 16 << 10;
pub(super) const SOCKET_BUFFER_BYTES: u64 = 4 << 20;
const HANDSHAKE_TIME: Duration = Duration::from_secs(2);

const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;
/// A PING is its name, a time to live of two bytes, and up to 16 bytes that the PONG repeats.
const PING: &[u8] = b"\x04PING";
const PONG: &[u8] = b"\x04PONG";
const PING_BYTES_MAX: usize = PING.len() + 2 + 16;

pub(super) enum Endpoint<'a> {
    Tcp(&'a str),
    Ipc(&'a str),
}

impl<'a> Endpoint<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        match text.split_once("://")? {
            ("tcp", address) => {
                let (host, port) = address.rsplit_once(':')?;
                (!matches!(host, "" | "*") && port.parse::<u16>().is_ok())
                    .then_some(Self::Tcp(address))
            }
            ("ipc", path) => Some(Self::Ipc(path)),
            _ => None,
        }
    }

    fn connect(&self) -> io::Result<OwnedFd> {
        let address = match self {
            Self::Ipc(path) => return UnixStream::connect(path).map(OwnedFd::from),
            Self::Tcp(address) => address,
        };
        let mut connected = Err(ErrorKind::AddrNotAvailable.into());
        for address in address.to_socket_addrs()? {
            connected = connected.or_else(|_| TcpStream::connect_timeout(&address, HANDSHAKE_TIME));
        }
        let socket = connected?;
        socket.set_nodelay(true)?;
        // A host that lost power sends nothing; probing finds that out within 10 s.
        set_option(&socket, libc::SOL_SOCKET, libc::SO_KEEPALIVE, 1);
        for (option, value) in
            [(libc::TCP_KEEPIDLE, 4), (libc::TCP_KEEPINTVL, 2), (libc::TCP_KEEPCNT, 3)]
        {
            set_option(&socket, libc::IPPROTO_TCP, option, value);
        }
        Ok(socket.into())
    }
}

/// A socket whose reads give up when the daemon stops, or at a deadline.
struct Socket {
    // Reading and writing are the same calls for every kind of stream socket.
    stream: UnixStream,
    stop: Arc<Flag>,
    deadline: Option<Instant>,
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.stop.get() && self.deadline.is_none_or(|deadline| Instant::now() < deadline) {
            match self.stream.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    readable([self.stream.as_fd()])
                }
                read => return read,
            };
        }
        Err(ErrorKind::TimedOut.into())
    }
}

/// One connection. Reading it yields the last part of the current message.
pub(super) struct Connection {
    part: io::Take<BufReader<Socket>>,
    kind: ZmqSocket,
    has_pinged: Arc<Flag>,
}

/// Tells a peer with heartbeats that we are alive, even while its PINGs wait behind samples that
/// the ring has no room for. Any frame counts as an answer.
pub(super) struct Heartbeat {
    stream: UnixStream,
    has_pinged: Arc<Flag>,
}

impl Heartbeat {
    pub fn send(&self) {
        // Data for a peer that has closed resets the connection, so only those who ask get any.
        if self.has_pinged.get() {
            let _ = write_frame(&self.stream, COMMAND, &[PONG]);
        }
    }
}

/// Writes a short frame in one call, so that frames from two threads cannot mix.
fn write_frame(mut stream: &UnixStream, flags: u8, parts: &[&[u8]]) -> io::Result<()> {
    let mut frame = heapless::Vec::<u8, 257>::from_iter([flags, 0]);
    frame.extend(parts.iter().copied().flatten().copied());
    frame[1] = (frame.len() - 2) as u8;
    stream.write_all(&frame)
}

impl Connection {
    pub fn open(
        endpoint: &Endpoint<'_>,
        kind: ZmqSocket,
        key: &str,
        stop: &Arc<Flag>,
    ) -> io::Result<Self> {
        let stream = UnixStream::from(endpoint.connect()?);
        set_receive_buffer(&stream, SOCKET_BUFFER_BYTES);
        stream.set_nonblocking(true)?;
        let deadline = Some(Instant::now() + HANDSHAKE_TIME);
        let socket = Socket { stream, stop: Arc::clone(stop), deadline };
        let part = BufReader::with_capacity(BUFFER_BYTES, socket).take(0);
        let mut connection = Self { part, kind, has_pinged: Arc::default() };
        connection.greet()?;
        connection.agree_on_sockets()?;
        connection.socket().deadline = None;
        match kind {
            ZmqSocket::Sub => connection.send(0, &[b"\x01", key.as_bytes()])?,
            ZmqSocket::Req => connection.request()?,
            ZmqSocket::Pull => {}
        }
        Ok(connection)
    }

    /// Skips to the last part of the next message. Earlier parts are a key or an envelope.
    pub fn next_message(&mut self) -> io::Result<()> {
        loop {
            match self.next_frame()? & (MORE | COMMAND) {
                0 => break,
                MORE => {}
                _ => self.answer_command()?,
            }
        }
        if self.kind == ZmqSocket::Req {
            // Asking now lets the next reply be on its way while this one is read. If the peer has
            // left, this reply is still good, and the next read finds that out.
            let _ = self.request();
        }
        Ok(())
    }

    pub fn heartbeat(&mut self) -> io::Result<Heartbeat> {
        let stream = self.socket().stream.try_clone()?;
        Ok(Heartbeat { stream, has_pinged: Arc::clone(&self.has_pinged) })
    }

    fn answer_command(&mut self) -> io::Result<()> {
        let mut command = [0; PING_BYTES_MAX];
        let command = &mut command[..self.remaining().min(PING_BYTES_MAX as u64) as usize];
        self.read_exact(command)?;
        if let Some([_, _, context @ ..]) = command.strip_prefix(PING) {
            self.has_pinged.set(true);
            // A peer that has left may have sent samples that are still to be read.
            let _ = self.send(COMMAND, &[PONG, context]);
        }
        Ok(())
    }

    /// The unread bytes of the current part.
    pub fn remaining(&self) -> u64 {
        self.part.limit()
    }

    pub fn skip(&mut self, mut bytes: u64) -> io::Result<()> {
        while bytes > 0 {
            let ready = bytes.min(self.part.fill_buf()?.len() as u64);
            if ready == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            self.part.consume(ready as usize);
            bytes -= ready;
        }
        Ok(())
    }

    fn socket(&mut self) -> &mut Socket {
        self.part.get_mut().get_mut()
    }

    fn greet(&mut self) -> io::Result<()> {
        let mut greeting = [0; 64];
        greeting[..16].copy_from_slice(b"\xff\0\0\0\0\0\0\0\x01\x7f\x03\0NULL");
        self.socket().stream.write_all(&greeting)?;
        let answered = self.part.get_mut().read_exact(&mut greeting);
        if answered.is_err() || greeting[0] != 0xff || greeting[10] < 3 {
            return Err(io::Error::other("the peer does not answer as ZeroMQ 4 or later does"));
        }
        if !greeting[12..].starts_with(b"NULL\0") {
            return Err(io::Error::other(
                "the peer wants PLAIN or CURVE security, which is not supported",
            ));
        }
        Ok(())
    }

    fn agree_on_sockets(&mut self) -> io::Result<()> {
        const PROPERTY: &[u8] = b"\x0bSocket-Type\0\0\0";
        let (ours, fitting) = match self.kind {
            ZmqSocket::Sub => ("SUB", ["PUB", "XPUB"].as_slice()),
            ZmqSocket::Pull => ("PULL", ["PUSH"].as_slice()),
            ZmqSocket::Req => ("REQ", ["REP", "ROUTER"].as_slice()),
        };
        let property = |name: &str| [PROPERTY, &[name.len() as u8], name.as_bytes()].concat();
        self.send(COMMAND, &[b"\x05READY", &property(ours)])?;
        let mut ready = vec![];
        let answered = self.next_frame().and_then(|_| self.take(1024).read_to_end(&mut ready));
        let fits = |wanted: Vec<u8>| {
            ready.windows(wanted.len()).any(|has| has.eq_ignore_ascii_case(&wanted))
        };
        if answered.is_err() || !fitting.iter().map(|name| property(name)).any(fits) {
            return Err(io::Error::other(format!(
                "a {ours} socket needs a {} peer, and this is none: check `socket`",
                fitting[0]
            )));
        }
        Ok(())
    }

    fn send(&mut self, flags: u8, parts: &[&[u8]]) -> io::Result<()> {
        write_frame(&self.socket().stream, flags, parts)
    }

    /// srsRAN's request: an empty envelope, then one byte.
    fn request(&mut self) -> io::Result<()> {
        self.socket().stream.write_all(&[MORE, 0, 0, 1, 0xff])
    }

    fn next_frame(&mut self) -> io::Result<u8> {
        self.skip(self.remaining())?;
        let (mut flags, mut size) = ([0], [0; 8]);
        self.part.get_mut().read_exact(&mut flags)?;
        self.part.get_mut().read_exact(&mut size[if flags[0] & LONG == 0 { 7 } else { 0 }..])?;
        self.part.set_limit(u64::from_be_bytes(size));
        Ok(flags[0])
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.part.read(buffer)
    }
}
