//! Statuses, their messages, and the checks at the border.

use std::cell::RefCell;
use std::ffi::{c_char, CStr, CString};
use std::panic::{catch_unwind, AssertUnwindSafe};

use arenaphy::Error;

/// How a call went.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub enum ArenaphyStatus {
    /// It worked.
    Ok = 0,
    /// A device is missing or failed, or the system refused something.
    Failed = 1,
    /// A config or an argument is wrong. Nothing has changed.
    Invalid = 2,
    /// The plan passes its budget. Nothing was reserved.
    DoesNotFit = 3,
    /// A bug in arenaphy. A receiver that returned this can only be freed.
    Internal = 4,
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// The message of this thread's last failure, valid until its next. Never null.
#[no_mangle]
pub extern "C" fn arenaphy_last_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(&0)
}

/// The library's version, such as `0.1.0`.
#[no_mangle]
pub extern "C" fn arenaphy_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

pub(crate) fn fail(status: ArenaphyStatus, message: &str) -> ArenaphyStatus {
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
    let _ = MESSAGE.try_with(|last| last.replace(message));
    status
}

/// Runs `work`, and turns its error or its panic into a status.
pub(crate) fn guard(work: impl FnOnce() -> arenaphy::Result<()>) -> ArenaphyStatus {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => ArenaphyStatus::Ok,
        Ok(Err(error)) => {
            let status = match error {
                Error::Invalid(_) => ArenaphyStatus::Invalid,
                Error::DoesNotFit(_) => ArenaphyStatus::DoesNotFit,
                _ => ArenaphyStatus::Failed,
            };
            fail(status, &error.to_string())
        }
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            fail(ArenaphyStatus::Internal, &format!("a bug in arenaphy: {text}"))
        }
    }
}

pub(crate) fn required<T>(argument: Option<T>, name: &str) -> arenaphy::Result<T> {
    argument.ok_or_else(|| Error::Invalid(format!("`{name}` is null")))
}

/// Unless it is null, `pointer` must be a string that outlives the result.
pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> arenaphy::Result<&'a str> {
    // SAFETY: the caller's promise.
    let text = required((!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }), name)?;
    text.to_str().map_err(|_| Error::Invalid(format!("`{name}` is not UTF-8")))
}

/// Unless it is null, `pointer` must lead to `len` elements that outlive the result.
pub(crate) unsafe fn slice<'a, T>(
    pointer: *const T,
    len: usize,
    name: &str,
) -> arenaphy::Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller's promise.
    required(
        (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, len) }),
        name,
    )
}

/// Sets an output argument. Unless it is null, `pointer` must be writable.
pub(crate) unsafe fn set<T>(pointer: *mut T, value: T, name: &str) -> arenaphy::Result<()> {
    // SAFETY: the caller's promise.
    required((!pointer.is_null()).then(|| unsafe { pointer.write(value) }), name)
}

/// Hands what `make` gives to the caller, or null if it fails. `out` is as for [`set`].
pub(crate) unsafe fn create<T>(
    out: *mut *mut T,
    make: impl FnOnce() -> arenaphy::Result<T>,
) -> ArenaphyStatus {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        set(out, std::ptr::null_mut(), "out")?;
        set(out, Box::into_raw(Box::new(make()?)), "out")
    })
}

/// Unless it is null, `handle` must come from [`create`], and is not used again.
pub(crate) unsafe fn destroy<T>(handle: *mut T) {
    guard(|| {
        // SAFETY: the caller's promise.
        drop((!handle.is_null()).then(|| unsafe { Box::from_raw(handle) }));
        Ok(())
    });
}
