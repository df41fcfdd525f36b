//! 5G grants from a scheduler, as JSON lines in UDP datagrams.

use std::net::{SocketAddr, UdpSocket};

use super::source::set_receive_buffer;
use super::stats::Stats;
use crate::Receiver;
use crate::error::{Result, invalid};
use crate::nr::ScheduledGrant;
use crate::resident;

const DATAGRAM_BYTES_MAX: usize = 64 << 10;
const SOCKET_BUFFER_BYTES: usize = 256 << 10;
pub(super) const GRANTS_BYTES: usize = DATAGRAM_BYTES_MAX + SOCKET_BUFFER_BYTES;
/// Keeps a flood of datagrams from starving the samples, but is more than the socket can hold:
/// the kernel counts over 256 bytes for each.
const DATAGRAMS_A_TURN: usize = SOCKET_BUFFER_BYTES / 256;

pub(super) struct GrantPort {
    pub address: SocketAddr,
    socket: UdpSocket,
    datagram: Vec<u8>,
}

impl GrantPort {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let unusable = |error| invalid!("cannot take grants on UDP {address}: {error}");
        let socket = UdpSocket::bind(address).map_err(unusable)?;
        socket.set_nonblocking(true).map_err(unusable)?;
        set_receive_buffer(&socket, SOCKET_BUFFER_BYTES as u64);
        log::info!("grants on udp://{}", socket.local_addr().map_err(unusable)?);
        Ok(Self { address, socket, datagram: resident::zeros(DATAGRAM_BYTES_MAX) })
    }

    /// Schedules the grants that have arrived.
    pub fn serve(&mut self, receiver: &mut Receiver, stats: &Stats) {
        for _ in 0..DATAGRAMS_A_TURN {
            let Ok(len) = self.socket.recv(&mut self.datagram) else { return };
            let lines = self.datagram[..len].split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
            for line in lines.filter(|line| !line.is_empty()) {
                let parsed = ScheduledGrant::from_json(line);
                match parsed.map(|line| receiver.schedule(line.slot, &line.grant)) {
                    Ok(Ok(())) => stats.grants.add(1),
                    Ok(Err(refusal)) => stats.grants_refused.add(refusal),
                    Err(malformed) => stats.grants_refused.add(malformed),
                }
            }
        }
    }
}
