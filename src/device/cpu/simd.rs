//! Choosing an instruction set at run time.
//!
//! Every loop is compiled once for each set. `--cfg disable_dispatch_avx512` and
//! `--cfg disable_dispatch_sse2`, which are `fearless_simd`'s own switches, leave a set out for a
//! quicker build.

use fearless_simd::{Level, Simd};

/// An instruction set that this processor has. Holding one is the proof.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Isa {
    #[cfg(all(target_arch = "x86_64", not(disable_dispatch_avx512)))]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(all(target_arch = "x86_64", not(disable_dispatch_sse2)))]
    Sse2(fearless_simd::Sse2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("arenaphy runs on x86-64 and aarch64");

impl Isa {
    /// The most `f32` lanes in a vector on any processor. Plans pad to it, so that they do not
    /// depend on the machine that makes them.
    pub(crate) const LANES_MAX: usize = 16;

    /// Every instruction set that this processor has, widest first.
    pub(crate) fn available() -> impl Iterator<Item = Self> {
        let level = Level::new();
        #[cfg(target_arch = "x86_64")]
        let found = [
            #[cfg(not(disable_dispatch_avx512))]
            level.as_avx512().map(Self::Avx512),
            level.as_avx2().map(Self::Avx2),
            #[cfg(not(disable_dispatch_sse2))]
            level.as_sse2().map(Self::Sse2),
        ];
        #[cfg(target_arch = "aarch64")]
        let found = [level.as_neon().map(Self::Neon)];
        found.into_iter().flatten()
    }

    pub(crate) fn widest() -> Self {
        Self::available().next().expect("SSE2 and NEON are part of their architectures")
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            #[cfg(all(target_arch = "x86_64", not(disable_dispatch_avx512)))]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(all(target_arch = "x86_64", not(disable_dispatch_sse2)))]
            Self::Sse2(_) => "sse2",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
        }
    }
}

/// Runs `body`, which must be `#[inline(always)]`, in a function with the instructions of `simd`.
#[inline(always)]
pub(crate) fn vectorize<S: Simd, T>(simd: S, body: impl FnOnce() -> T) -> T {
    simd.vectorize(
        #[inline(always)]
        || {
            // Only a frame with something aligned in it gets aligned. In any other, most vectors
            // that are spilled straddle two cache lines.
            std::hint::black_box(&std::mem::MaybeUninit::<S::u8s>::uninit());
            body()
        },
    )
}

/// Compiles `$body` once for each instruction set and runs the one for `$isa`, with `$simd` bound
/// to its [`fearless_simd::Simd`] token.
///
/// Only what is inlined into the body gets the wider instructions, so every function and closure
/// that it calls must be `#[inline(always)]`.
macro_rules! with_simd {
    ($isa:expr, $simd:ident => $body:expr) => {{
        use $crate::device::cpu::Isa;
        match $isa {
            #[cfg(all(target_arch = "x86_64", not(disable_dispatch_avx512)))]
            Isa::Avx512($simd) => $crate::device::cpu::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2($simd) => $crate::device::cpu::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(all(target_arch = "x86_64", not(disable_dispatch_sse2)))]
            Isa::Sse2($simd) => $crate::device::cpu::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon($simd) => $crate::device::cpu::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
        }
    }};
}

pub(crate) use with_simd;
