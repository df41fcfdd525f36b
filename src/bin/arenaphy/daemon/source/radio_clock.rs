//! A radio's reference clock and time, and the moment at which its stream starts.

use std::ffi::{CStr, c_char, c_int, c_longlong};
use std::time::{Duration, Instant};

use super::soapy_api::{Api, Handle, Text, c_string};
use crate::daemon::threads::{Flag, TICK};
use crate::error::{Error, Result, ensure};

/// A pulse comes every second, and a reference locks sooner.
const WAIT_MAX: Duration = Duration::from_secs(2);
const NOW: &CStr = c"";
const PULSE: &CStr = c"PPS";

/// The clock of an open device.
pub(super) struct Clock<'a> {
    api: &'a Api,
    device: Handle,
}

impl<'a> Clock<'a> {
    /// # Safety
    /// The device must stay open for as long as the clock is used.
    pub unsafe fn of(api: &'a Api, device: Handle) -> Self {
        Self { api, device }
    }

    /// Selects the frequency reference, and waits for it to lock if the radio can tell.
    pub fn select_reference(&self, name: &str, stop: &Flag) -> Result<()> {
        self.select("Clock", name)?;
        // SAFETY: this is the function's type, and it returns a string for the caller to free.
        let is_locked = || unsafe {
            let read: unsafe extern "C" fn(Handle, Text) -> *mut c_char =
                self.api.find("SoapySDRDevice_readSensor")?;
            Ok(take_string(read(self.device, c"ref_locked".as_ptr())) != "false")
        };
        let problem = format!("the radio does not lock to the clock source `{name}`");
        wait_until(is_locked, stop, &problem)
    }

    pub fn select_time_source(&self, name: &str) -> Result<()> {
        self.select("Time", name)
    }

    /// The radio's time, if it keeps one.
    pub fn now_ns(&self) -> Result<Option<i64>> {
        self.time_ns(NOW)
    }

    /// Sets the time of every board to 0 at one pulse, and gives the time of the pulse after it.
    pub fn next_pulse_ns(&self, stop: &Flag) -> Result<i64> {
        ensure!(self.time_ns(PULSE)?.is_some(), "this radio has no PPS time: change `start`");
        let await_pulse = || {
            let last = self.time_ns(PULSE)?;
            let problem = "no PPS pulse arrives: check `time_source` and its cable";
            wait_until(|| Ok(self.time_ns(PULSE)? != last), stop, problem)
        };
        // Just after a pulse, all boards have a whole second to get the command for the next.
        await_pulse()?;
        // SAFETY: this is the function's type, and the device is open.
        let status = unsafe {
            let set: unsafe extern "C" fn(Handle, c_longlong, Text) -> c_int =
                self.api.find("SoapySDRDevice_setHardwareTime")?;
            set(self.device, 0, PULSE.as_ptr())
        };
        self.api.check(status == 0, "set the radio's time")?;
        await_pulse()?;
        Ok(self.time_ns(PULSE)?.unwrap_or(0).saturating_add(1_000_000_000))
    }

    fn time_ns(&self, what: &CStr) -> Result<Option<i64>> {
        // SAFETY: these are the functions' types, and the device is open.
        unsafe {
            let has: unsafe extern "C" fn(Handle, Text) -> bool =
                self.api.find("SoapySDRDevice_hasHardwareTime")?;
            let get: unsafe extern "C" fn(Handle, Text) -> c_longlong =
                self.api.find("SoapySDRDevice_getHardwareTime")?;
            let time_ns = has(self.device, what.as_ptr()).then(|| get(self.device, what.as_ptr()));
            // The library turns a driver's exception into -1.
            Ok(time_ns.filter(|&time_ns| time_ns != -1))
        }
    }

    /// `kind` is `Clock` or `Time`, as in the functions' names.
    fn select(&self, kind: &str, name: &str) -> Result<()> {
        let key = format!("{}_source", kind.to_lowercase());
        // SAFETY: these are the functions' types, and `get` returns a string for us to free.
        let selected = unsafe {
            let set: unsafe extern "C" fn(Handle, Text) -> c_int =
                self.api.find(&format!("SoapySDRDevice_set{kind}Source"))?;
            let get: unsafe extern "C" fn(Handle) -> *mut c_char =
                self.api.find(&format!("SoapySDRDevice_get{kind}Source"))?;
            let status = set(self.device, c_string(name)?.as_ptr());
            self.api.check(status == 0, &format!("set `{key}` to `{name}`"))?;
            take_string(get(self.device))
        };
        // A driver that has no such setting accepts any name, and does nothing.
        ensure!(
            selected.eq_ignore_ascii_case(name),
            "the radio did not take `{name}` as its `{key}`: `SoapySDRUtil --probe` lists its sources"
        );
        Ok(())
    }
}

fn wait_until(is_done: impl Fn() -> Result<bool>, stop: &Flag, problem: &str) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        if stop.get() || start.elapsed() > WAIT_MAX {
            return Err(Error::Device(problem.into()));
        }
        std::thread::sleep(TICK);
    }
    Ok(())
}

/// # Safety
/// `text` must be null, or a string from `malloc` that nothing else uses.
unsafe fn take_string(text: *mut c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe {
        let copy = CStr::from_ptr(text).to_string_lossy().into_owned();
        libc::free(text.cast());
        copy
    }
}
