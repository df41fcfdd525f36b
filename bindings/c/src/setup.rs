//! What a receiver is made from: a config, a device and perhaps a shared budget.

use std::ffi::{c_char, c_void};

use arenaphy::memory::{Budget, ByteSize};
use arenaphy::{Config, Device, Receiver, SharedBudget};

use crate::status::{create, destroy, guard, required, set, text, ArenaphyStatus};

/// A receiver's description. Receivers do not keep it.
pub struct ArenaphyConfig(pub(crate) Config);

/// The CPU or one GPU. Receivers do not keep it.
pub struct ArenaphyDevice(pub(crate) Device);

/// One limit for several receivers. It may be freed before they are.
pub struct ArenaphyBudget(pub(crate) SharedBudget);

/// Reads a config from TOML text.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_config_parse(
    toml: *const c_char,
    out: *mut *mut ArenaphyConfig,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    unsafe { create(out, || text(toml, "toml")?.parse().map(ArenaphyConfig)) }
}

/// Reads a config from a TOML file.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_config_load(
    path: *const c_char,
    out: *mut *mut ArenaphyConfig,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    unsafe { create(out, || Config::load(text(path, "path")?).map(ArenaphyConfig)) }
}

/// Sets the config's `[input]`. `format` is `cf32`, `ci16`, `ci8` or `cu8`; `sample_rate` is in
/// hertz, or 0 if it is not known.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_config_set_input(
    config: Option<&mut ArenaphyConfig>,
    format: *const c_char,
    antennas: usize,
    sample_rate: f64,
) -> ArenaphyStatus {
    guard(|| {
        let input = &mut required(config, "config")?.0.input;
        // SAFETY: the header's rule for pointers.
        input.format = Some(unsafe { text(format, "format") }?.parse()?);
        input.antennas = Some(antennas);
        input.sample_rate = (sample_rate != 0.0).then_some(sample_rate);
        Ok(())
    })
}

/// Null is allowed.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_config_free(config: *mut ArenaphyConfig) {
    // SAFETY: the header's rule for pointers.
    unsafe { destroy(config) }
}

/// Opens `auto`, `cpu`, `cuda` or `cuda:N`. On the CPU, each receiver uses `threads` threads.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_device_open(
    name: *const c_char,
    threads: usize,
    out: *mut *mut ArenaphyDevice,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    unsafe {
        create(out, || {
            Ok(ArenaphyDevice(Device::open(text(name, "name")?.parse()?)?.with_threads(threads)))
        })
    }
}

/// Opens GPU `ordinal` through your own `CUcontext` and `CUstream` (null for the default stream).
/// Both must outlive the receivers that are made with this device.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_device_adopt(
    ordinal: usize,
    context: *mut c_void,
    stream: *mut c_void,
    out: *mut *mut ArenaphyDevice,
) -> ArenaphyStatus {
    // SAFETY: the caller's promise above, and the header's rule for pointers.
    unsafe { create(out, || Device::adopt(ordinal, context, stream).map(ArenaphyDevice)) }
}

/// Limits the whole process to `bytes`, for all that is made with this device from now on.
#[no_mangle]
pub extern "C" fn arenaphy_device_set_budget(
    device: Option<&mut ArenaphyDevice>,
    bytes: u64,
) -> ArenaphyStatus {
    guard(|| {
        let ArenaphyDevice(device) = required(device, "device")?;
        *device = device.clone().with_budget(Budget::new(ByteSize(bytes), "as set"));
        Ok(())
    })
}

/// Null is allowed.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_device_free(device: *mut ArenaphyDevice) {
    // SAFETY: the header's rule for pointers.
    unsafe { destroy(device) }
}

/// Makes a limit of `bytes` on the whole process, for receivers to share.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_budget_new(
    bytes: u64,
    out: *mut *mut ArenaphyBudget,
) -> ArenaphyStatus {
    // SAFETY: the header's rule for pointers.
    unsafe { create(out, || Ok(ArenaphyBudget(SharedBudget::new(ByteSize(bytes))))) }
}

/// Null is allowed.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_budget_free(budget: *mut ArenaphyBudget) {
    // SAFETY: the header's rule for pointers.
    unsafe { destroy(budget) }
}

/// Works out what the process will hold with this receiver, and reserves nothing. `planned_bytes`
/// is set also when the status is `ARENAPHY_STATUS_DOES_NOT_FIT`.
#[no_mangle]
pub unsafe extern "C" fn arenaphy_plan(
    config: Option<&ArenaphyConfig>,
    device: Option<&ArenaphyDevice>,
    planned_bytes: *mut u64,
) -> ArenaphyStatus {
    guard(|| {
        let plan = Receiver::plan(
            &required(config, "config")?.0,
            &required(device, "device")?.0.target(),
        )?;
        // SAFETY: the header's rule for pointers.
        unsafe { set(planned_bytes, plan.planned_bytes(), "planned_bytes") }?;
        plan.check()
    })
}
