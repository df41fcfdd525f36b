//! A small receiver daemon: samples arrive as UDP datagrams, and results leave as JSON lines.
//!
//! Each datagram is the timestamp of its first sample (a little-endian `u64`), then interleaved
//! samples in the config's `[input]` format. An empty one ends the run.
//!
//!     cargo run --release --example daemon -- receiver.toml 2000

use std::error::Error;
use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use arenaphy::{Config, Device, DeviceChoice, Receiver};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [config, port] = &arguments[..] else { return Err("usage: daemon CONFIG PORT".into()) };

    // Everything is reserved here, or refused.
    let mut receiver = Receiver::new(&Config::load(config)?, &Device::open(DeviceChoice::Auto)?)?;
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, port.parse()?))?;
    socket.set_read_timeout(Some(Duration::from_millis(10)))?;
    eprintln!("{}\nlistening on {}", receiver.sheet(), socket.local_addr()?);
    let mut datagram = vec![0; 1 << 16];
    let mut out = io::stdout().lock();

    loop {
        let len = match socket.recv(&mut datagram) {
            Ok(0) => break,
            Ok(len) => len,
            Err(quiet) if quiet.kind() == ErrorKind::WouldBlock => {
                print_all(&mut receiver, &mut out)?;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        let Some((timestamp, mut samples)) = datagram[..len].split_first_chunk() else { continue };
        // A jump ahead is a gap. A datagram from the past is refused, and changes nothing.
        if receiver.seek(u64::from_le_bytes(*timestamp)).is_err() {
            continue;
        }
        loop {
            samples = &samples[receiver.push(samples)?..];
            if samples.is_empty() {
                break;
            }
            print_all(&mut receiver, &mut out)?;
        }
        while let Some(event) = receiver.poll()? {
            event.write_json(&mut out)?;
        }
    }
    receiver.finish()?;
    print_all(&mut receiver, &mut out)
}

/// Waits for the work in flight, and prints its results.
fn print_all(receiver: &mut Receiver, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    while let Some(event) = receiver.wait()? {
        event.write_json(&mut *out)?;
    }
    Ok(())
}
