//! The metrics and health routes: a few connections, small requests, one thread.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use arenaphy::text::Printable;
use httparse::Status;
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;

use super::metrics;
use super::stats::Stats;
use super::threads::{self, Flag, readable};
use crate::error::{Result, invalid};

const CONNECTIONS_MAX: usize = 16;
const REQUEST_BYTES_MAX: usize = 4096;
const HEADERS_MAX: usize = 64;
const REQUEST_TIME_MAX: Duration = Duration::from_secs(2);
/// The requests, and a response with its copy.
pub(super) const SERVER_BYTES: usize = CONNECTIONS_MAX * REQUEST_BYTES_MAX + (128 << 10);

/// Serves until it is dropped.
pub(super) struct Server {
    stop: Arc<Flag>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(address: SocketAddr, stats: Arc<Stats>) -> Result<Self> {
        let unusable = |error| invalid!("cannot serve metrics on {address}: {error}");
        let listener = TcpListener::bind(address).map_err(unusable)?;
        listener.set_nonblocking(true).map_err(unusable)?;
        log::info!("metrics on http://{}/metrics", listener.local_addr().map_err(unusable)?);
        let stop = Arc::new(Flag::default());
        let stopped = Arc::clone(&stop);
        let thread = threads::spawn("metrics", move || serve(&listener, &stats, &stopped))?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.set(true);
        self.thread.take().map(JoinHandle::join);
    }
}

fn serve(listener: &TcpListener, stats: &Arc<Stats>, stop: &Flag) {
    let mut clients: Vec<Client> = Vec::with_capacity(CONNECTIONS_MAX);
    while !stop.get() {
        readable(clients.iter().map(|client| client.stream.as_fd()).chain([listener.as_fd()]));
        if let Ok((stream, _)) = listener.accept()
            && stream.set_nonblocking(true).is_ok()
        {
            // The oldest makes way, so idle connections cannot lock a scraper out.
            if clients.len() == CONNECTIONS_MAX {
                clients.remove(0);
            }
            clients.push(Client { stream, request: [0; _], len: 0, since: Instant::now() });
        }
        clients.retain_mut(|client| {
            client.advance(stats) && client.since.elapsed() < REQUEST_TIME_MAX
        });
    }
}

struct Client {
    stream: TcpStream,
    request: [u8; REQUEST_BYTES_MAX],
    len: usize,
    since: Instant,
}

impl Client {
    /// Reads what has come, answers a whole request, and says whether to wait for more.
    fn advance(&mut self, stats: &Arc<Stats>) -> bool {
        match self.stream.read(&mut self.request[self.len..]) {
            Ok(0) => return false,
            Ok(read) => self.len += read,
            Err(error) => return error.kind() == ErrorKind::WouldBlock,
        }
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut request = httparse::Request::new(&mut headers);
        let (status, body) = match request.parse(&self.request[..self.len]) {
            Ok(Status::Complete(_)) => answer(&request, stats),
            Ok(Status::Partial) if self.len < REQUEST_BYTES_MAX => return true,
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => (
                "431 Request Header Fields Too Large",
                format!("the limit is {REQUEST_BYTES_MAX} bytes in {HEADERS_MAX} headers\n"),
            ),
            Err(error) => ("400 Bad Request", format!("{error}\n")),
        };
        let response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {CONTENT_TYPE}\r\n\
             Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
            body.len(),
            if request.method == Some("HEAD") { "" } else { &body }
        );
        // A response fits the socket's buffer, so this does not wait for a slow reader.
        let _ = self.stream.write_all(response.as_bytes());
        let _ = self.stream.shutdown(Shutdown::Write);
        false
    }
}

/// The status and the body.
fn answer(request: &httparse::Request<'_, '_>, stats: &Arc<Stats>) -> (&'static str, String) {
    if !matches!(request.method, Some("GET" | "HEAD")) {
        return ("405 Method Not Allowed", "use GET\n".into());
    }
    match request.path.and_then(|target| target.split('?').next()) {
        Some("/metrics") => ("200 OK", metrics::render(stats)),
        Some("/health" | "/healthz") => match &stats.status().health_error {
            None => ("200 OK", "ok\n".into()),
            Some(reason) => ("503 Service Unavailable", format!("{}\n", Printable::line(reason))),
        },
        _ => ("404 Not Found", "try /metrics or /health\n".into()),
    }
}
