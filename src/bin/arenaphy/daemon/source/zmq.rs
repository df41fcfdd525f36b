//! Samples over ZeroMQ, from GNU Radio's PUB and PUSH sinks or from srsRAN's radio.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::Duration;

use arenaphy::config::serve::{self, ZmqSocket};
use arenaphy::memory::{Known, Sheet};
use arenaphy::resident;
use arenaphy::stream::{Input, interleave};

use super::interface::{Ending, STAGING_BYTES, Source, streaming};
use super::tags;
use super::zmtp::{BUFFER_BYTES, Connection, Endpoint, Heartbeat, SOCKET_BUFFER_BYTES};
use crate::daemon::ring::Feed;
use crate::daemon::stats::Stats;
use crate::daemon::threads::{self, Flag, STACK_BYTES};
use crate::error::{Error, Result, ensure};

const HEARTBEAT_PERIOD: Duration = Duration::from_millis(100);
const KEY_BYTES_MAX: usize = 254;
/// The largest index of a byte on one endpoint: years of any radio, and far from overflow.
const POSITION_MAX: u64 = 1 << 56;

pub(super) fn plan(settings: &serve::Zmq, input: Input, sheet: &mut Sheet) -> Result<usize> {
    let endpoints = settings.connect.len();
    ensure!(
        endpoints == 1 || endpoints == input.antennas,
        "`connect` has {endpoints} endpoints for {} antennas: give one for all, or one for each",
        input.antennas
    );
    for endpoint in &settings.connect {
        ensure!(
            Endpoint::parse(endpoint).is_some(),
            "cannot connect to `{endpoint}`: write it like tcp://127.0.0.1:2000 or ipc:///run/radio"
        );
    }
    ensure!(
        endpoints == 1 || settings.socket != ZmqSocket::Sub || settings.tags,
        "several `sub` endpoints cannot be kept in step without item indexes: pass tags, and set \
         `tags = true`"
    );
    ensure!(settings.key.len() <= KEY_BYTES_MAX, "`key` is over {KEY_BYTES_MAX} bytes long");
    ensure!(settings.item_bytes != Some(0), "`item_bytes` is 0");
    sheet.add(
        "source: kernel socket buffer",
        endpoints as u64 * SOCKET_BUFFER_BYTES,
        Known::Bounded,
    );
    sheet.add("daemon's stacks", STACK_BYTES as u64, Known::Bounded);
    Ok(2 * STAGING_BYTES + endpoints * BUFFER_BYTES)
}

pub(super) struct Zmq {
    settings: serve::Zmq,
    input: Input,
    plane: Vec<u8>,
    staging: Vec<u8>,
}

struct Link {
    connection: Connection,
    /// The index of the next byte among all that this endpoint has sent.
    position: u64,
}

impl Zmq {
    pub fn new(settings: &serve::Zmq, input: Input) -> Self {
        let samples = STAGING_BYTES / input.stride();
        let plane = resident::zeros(samples * input.stride() / settings.connect.len());
        Self { settings: settings.clone(), input, plane, staging: resident::zeros(STAGING_BYTES) }
    }

    /// Moves `link` on to a message with samples in it.
    fn refill(&self, link: &mut Link, stats: &Stats) -> io::Result<()> {
        let endpoints = self.settings.connect.len();
        let item_bytes =
            self.settings.item_bytes.map_or(self.input.stride() / endpoints, usize::from);
        // One endpoint is a plain stream of bytes. Several are interleaved, by whole samples.
        let grain = if endpoints == 1 { 1 } else { self.input.format.bytes() as u64 };
        while link.connection.remaining() == 0 {
            link.connection.next_message()?;
            stats.packets.add(1);
            let bytes = link.connection.remaining();
            let position = match self.settings.tags {
                true => tags::read_header(&mut link.connection)
                    .ok()
                    .and_then(|index| index.checked_mul(item_bytes as u64)),
                false => Some(link.position),
            };
            let whole = |bytes: u64| bytes < POSITION_MAX && bytes.is_multiple_of(grain);
            match position {
                Some(position) if whole(position) && whole(link.connection.remaining()) => {
                    link.position = position;
                }
                _ => {
                    stats.reject_packet(bytes);
                    link.connection.skip(link.connection.remaining())?;
                }
            }
        }
        Ok(())
    }

    /// Delivers the next samples that every endpoint has.
    fn step(&mut self, links: &mut [Link], feed: &mut Feed) -> io::Result<()> {
        links.iter_mut().try_for_each(|link| self.refill(link, &feed.stats))?;
        let position = links.iter().map(|link| link.position).fold(0, u64::max);
        for link in links.iter_mut() {
            let behind = (position - link.position).min(link.connection.remaining());
            link.connection.skip(behind)?;
            link.position += behind;
        }
        let remaining = links.iter().map(|link| link.connection.remaining());
        let bytes = remaining.fold(self.plane.len() as u64, u64::min) as usize;
        if bytes == 0 {
            return Ok(());
        }
        let (endpoints, plane) = (links.len(), &mut self.plane[..bytes]);
        for (antenna, link) in links.iter_mut().enumerate() {
            link.connection.read_exact(plane)?;
            link.position += bytes as u64;
            if endpoints > 1 {
                interleave(plane, self.input.format.bytes(), antenna, endpoints, &mut self.staging);
            }
        }
        if position == 0 && !self.settings.tags && plane.starts_with(&tags::MAGIC) {
            feed.stats.stray_headers.add("the sink passes tags: set `tags = true`");
        }
        feed.seek(position * endpoints as u64);
        feed.write(if endpoints == 1 { plane } else { &self.staging[..bytes * endpoints] });
        Ok(())
    }
}

impl Source for Zmq {
    fn run(&mut self, feed: &mut Feed) -> Result<Ending> {
        let serve::Zmq { connect, socket, key, .. } = &self.settings;
        let open = |text: &String| {
            let endpoint = Endpoint::parse(text).expect("checked in the plan");
            let connection = Connection::open(&endpoint, *socket, key, &feed.stop);
            Ok(Link { connection: connection.map_err(Error::io(text))?, position: 0 })
        };
        let mut links = connect.iter().map(open).collect::<Result<Vec<_>>>()?;
        let heartbeats = links.iter_mut().map(|link| link.connection.heartbeat());
        let heartbeats: Vec<_> =
            heartbeats.collect::<io::Result<_>>().map_err(Error::io("ZeroMQ"))?;
        let has_ended = Arc::new(Flag::default());
        let ended = Arc::clone(&has_ended);
        let thread = threads::spawn("heartbeats", move || {
            while !ended.get() {
                heartbeats.iter().for_each(Heartbeat::send);
                ended.sleep(HEARTBEAT_PERIOD);
            }
        })?;
        let error = streaming(feed, |feed| {
            loop {
                if let Err(error) = self.step(&mut links, feed) {
                    break error;
                }
            }
        });
        has_ended.set(true);
        threads::join(thread);
        match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => Ok(Ending::Disconnected),
            _ => Err(Error::io(&self.settings.connect.join(", "))(error)),
        }
    }
}
