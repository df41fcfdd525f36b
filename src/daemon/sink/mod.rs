//! Where results go. Each sink has its own ring and thread, so a slow one holds up nothing else.

mod target;

use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rtrb::{Consumer, Producer};

use self::target::Target;
pub(super) use self::target::{Content, Destination};
use super::allocations::watched;
use super::ring::touched;
use super::stats::SinkStats;
use super::threads::{self, Bell, TICK};
use crate::Config;
use crate::config::serve::{self, SinkFormat};
use crate::error::{Result, ensure, invalid};
use crate::io::Link;
use crate::memory::ByteSize;
use crate::resident;

/// The largest record: the hex of the largest 5G transport block fits with room to spare.
pub(super) const RECORD_BYTES_MAX: usize = 512 << 10;
const RING_DEFAULT: ByteSize = ByteSize::mib(4);
const LENGTH_BYTES: usize = size_of::<u32>();
const RETRY: Duration = Duration::from_millis(500);

/// A sink's checked settings.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct SinkPlan {
    pub content: Content,
    pub destination: Destination,
    ring_bytes: u64,
}

impl SinkPlan {
    pub fn new(settings: &serve::Sink, config: &Config) -> Result<Self> {
        let destination = match (&settings.path, settings.udp) {
            (Some(_), Some(_)) => return Err(invalid!("a sink has `path` or `udp`, not both")),
            (Some(path), _) if path != Path::new("-") => Destination::Path(path.clone()),
            (_, Some(address)) => Destination::Udp(address.0),
            _ => Destination::StandardOutput,
        };
        let content = match settings.format {
            SinkFormat::Json => Content::Lines,
            SinkFormat::Payload => Content::Bytes,
            SinkFormat::Pcap => {
                ensure!(settings.udp.is_none(), "a pcap sink needs a `path`, not `udp`");
                Content::Packets(Link::of(config)?)
            }
        };
        let ring = settings.buffer.unwrap_or(RING_DEFAULT);
        ensure!(ring >= ByteSize::mib(1), "a sink's buffer is {ring}: it needs 1 MiB or more");
        Ok(Self { content, destination, ring_bytes: ring.bytes() })
    }

    pub fn bytes(&self) -> u64 {
        self.ring_bytes.saturating_add(RECORD_BYTES_MAX as u64)
    }
}

/// The receiver's end of a sink.
pub(super) struct Sink {
    pub plan: SinkPlan,
    ring: Producer<u8>,
    bell: Arc<Bell>,
    pub stats: Arc<SinkStats>,
    writer: JoinHandle<()>,
}

impl Sink {
    /// Opens the destination. Only a full disk or a FIFO without a reader is waited for.
    pub fn start(plan: &SinkPlan) -> Result<Self> {
        let stats = Arc::new(SinkStats::new(plan.destination.to_string()));
        let (ring, records) = touched(plan.ring_bytes as usize);
        let bell = Arc::new(Bell::default());
        let mut writer = Writer {
            plan: plan.clone(),
            records,
            batch: resident::zeros(RECORD_BYTES_MAX),
            target: None,
            retry_at: Instant::now(),
            bell: Arc::clone(&bell),
            stats: Arc::clone(&stats),
        };
        match writer.open() {
            Err(error)
                if error.kind() == ErrorKind::StorageFull
                    || error.raw_os_error() == Some(libc::ENXIO) =>
            {
                writer.fail(&error);
            }
            opened => {
                opened.map_err(|error| invalid!("cannot write {}: {error}", plan.destination))?
            }
        }
        Ok(Self {
            plan: plan.clone(),
            ring,
            bell,
            stats,
            writer: threads::spawn("sink", move || writer.run())?,
        })
    }

    /// Queues the record that `parts` make up, or drops it whole. It never waits.
    pub fn send(&mut self, parts: &[&[u8]]) {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        if len > RECORD_BYTES_MAX || LENGTH_BYTES + len > self.ring.slots() {
            return self.stats.dropped.add(1);
        }
        for part in [&(len as u32).to_ne_bytes()[..]].iter().chain(parts) {
            io::Write::write_all(&mut self.ring, part).expect("the room was counted");
        }
        self.bell.ring();
    }

    /// Lets the writer finish until `deadline`, and says whether it did. One that is stuck is left.
    pub fn close(self, deadline: Instant) -> bool {
        drop(self.ring);
        self.bell.ring();
        while !self.writer.is_finished() {
            if Instant::now() > deadline {
                log::warn!("sink {} is stuck: what it still held is lost", self.stats.name);
                return false;
            }
            std::thread::sleep(TICK / 10);
        }
        threads::join(self.writer);
        true
    }
}

struct Writer {
    plan: SinkPlan,
    records: Consumer<u8>,
    batch: Vec<u8>,
    target: Option<Target>,
    retry_at: Instant,
    bell: Arc<Bell>,
    stats: Arc<SinkStats>,
}

impl Writer {
    fn run(mut self) {
        loop {
            let closed = self.records.is_abandoned();
            std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
            let due = self.target.is_none() && Instant::now() >= self.retry_at;
            if (self.stats.reopen.take() || due)
                && let Err(error) = self.open()
            {
                self.fail(&error);
            }
            match watched(|| self.write_batch()) {
                Ok(0) if closed => return,
                Ok(0) => self.bell.wait(TICK),
                Ok(_) => {}
                Err(error) => self.fail(&error),
            }
        }
    }

    fn open(&mut self) -> io::Result<()> {
        let fresh = !self.stats.opened.get();
        self.target = Some(Target::open(&self.plan.destination, self.plan.content, fresh)?);
        self.stats.opened.set(true);
        Ok(())
    }

    fn fail(&mut self, error: &io::Error) {
        (self.target, self.retry_at) = (None, Instant::now() + RETRY);
        self.stats.fail(error);
    }

    /// The length of the next record, once all of it is in the ring.
    fn next_len(&mut self) -> Option<usize> {
        let chunk = self.records.read_chunk(LENGTH_BYTES).ok()?;
        let (mut length, (head, tail)) = ([0; LENGTH_BYTES], chunk.as_slices());
        head.chain(tail).read_exact(&mut length).ok()?;
        let len = u32::from_ne_bytes(length) as usize;
        (self.records.slots() >= LENGTH_BYTES + len).then_some(len)
    }

    /// Writes or drops the records that are waiting, and returns how many.
    fn write_batch(&mut self) -> io::Result<u64> {
        let many = self.target.as_ref().is_none_or(Target::takes_batches);
        let (mut count, mut bytes) = (0, 0);
        while let Some(len) =
            self.next_len().filter(|len| bytes + len <= self.batch.len() && (many || count == 0))
        {
            self.records.read_exact(&mut [0; LENGTH_BYTES])?;
            self.records.read_exact(&mut self.batch[bytes..][..len])?;
            (count, bytes) = (count + 1, bytes + len);
        }
        let Some(target) = self.target.as_mut().filter(|_| count > 0) else {
            self.stats.dropped.add(count);
            return Ok(count);
        };
        target.write(&self.batch[..bytes]).inspect_err(|_| self.stats.dropped.add(count))?;
        self.stats.written.add(count);
        self.stats.failing.set(false);
        Ok(count)
    }
}
