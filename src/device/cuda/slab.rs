//! One allocation of device or pinned memory.

use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::sys;

use super::Context;
use super::driver::call;
use crate::error::Result;

static DEVICE_BYTES: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Slab {
    /// As kernels see it.
    pub device: u64,
    /// As the CPU sees it, if it is pinned.
    pub host: Option<u64>,
    device_bytes: u64,
    context: Context,
}

impl Slab {
    /// Never from a pool: those keep what they are given back, and stop early on Tegra.
    pub(crate) fn device(context: &Context, bytes: usize) -> Result<Self> {
        let mut device = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuMemAlloc_v2(&mut device, bytes)) }?;
        DEVICE_BYTES.fetch_add(bytes as u64, Ordering::Relaxed);
        Ok(Self { device, host: None, device_bytes: bytes as u64, context: context.clone() })
    }

    /// The device memory of all the slabs that are alive.
    pub(super) fn all_device_bytes() -> u64 {
        DEVICE_BYTES.load(Ordering::Relaxed)
    }

    /// Zeroed.
    pub(crate) fn pinned(context: &Context, bytes: usize) -> Result<Self> {
        let mut host = std::ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuMemHostAlloc(&mut host, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP)) }?;
        let address = host.expose_provenance() as u64;
        let mut slab =
            Self { device: 0, host: Some(address), device_bytes: 0, context: context.clone() };
        // SAFETY: `host` is a mapped allocation of `bytes`, which nothing else uses yet.
        unsafe {
            host.cast::<u8>().write_bytes(0, bytes);
            call!(cuMemHostGetDevicePointer_v2(&mut slab.device, host, 0))?;
        }
        Ok(slab)
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        DEVICE_BYTES.fetch_sub(self.device_bytes, Ordering::Relaxed);
        let _entered = self.context.enter();
        // SAFETY: this is our allocation, and its owner has waited for the work that uses it.
        unsafe {
            match self.host {
                Some(host) => sys::cuMemFreeHost(host as *mut _),
                None => sys::cuMemFree_v2(self.device),
            }
        };
    }
}
