//! Options of sockets that the standard library does not set.

use std::os::fd::{AsFd, AsRawFd};

pub(super) fn set_option(socket: &impl AsFd, level: i32, name: i32, value: i32) {
    let (socket, size) = (socket.as_fd().as_raw_fd(), size_of::<i32>() as _);
    // SAFETY: the pointer and the size describe `value`.
    unsafe { libc::setsockopt(socket, level, name, (&raw const value).cast(), size) };
}

/// Limits what the kernel buffers for `socket` to `bytes`, and returns what it granted.
pub(in crate::daemon) fn set_receive_buffer(socket: &impl AsFd, bytes: u64) -> u64 {
    // Linux doubles the request, for its own bookkeeping.
    set_option(
        socket,
        libc::SOL_SOCKET,
        libc::SO_RCVBUF,
        (bytes / 2).try_into().unwrap_or(i32::MAX),
    );
    let (socket, mut granted, mut size) = (socket.as_fd().as_raw_fd(), 0i32, size_of::<i32>() as _);
    // SAFETY: the pointer and the size describe `granted`.
    unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_RCVBUF,
            (&raw mut granted).cast(),
            &mut size,
        )
    };
    granted as u64
}
