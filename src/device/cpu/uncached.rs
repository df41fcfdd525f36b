//! Writing memory that a card reads next.

/// Copies without leaving `to` in this core's cache. A card fetches lines from there at half the
/// speed that it has from memory. A Jetson's GPU is not behind a bus, so only x86 needs this.
pub(crate) fn copy_past_cache(from: &[u8], to: &mut [u8]) {
    assert_eq!(from.len(), to.len());
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        const LINE: usize = 64;
        let head = to.as_ptr().align_offset(LINE).min(to.len());
        let end = head + (to.len() - head) / LINE * LINE;
        to[..head].copy_from_slice(&from[..head]);
        to[end..].copy_from_slice(&from[end..]);
        // SAFETY: every x86-64 has SSE2. Each word is inside both slices and aligned in `to`, and the
        // fence comes before any other use of those bytes.
        unsafe {
            for at in (head..end).step_by(size_of::<__m128i>()) {
                let word = _mm_loadu_si128(from.as_ptr().add(at).cast());
                _mm_stream_si128(to.as_mut_ptr().add(at).cast(), word);
            }
            _mm_sfence();
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    to.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_length_is_copied_to_any_address_and_no_further() {
        let from: Vec<u8> = (1..=250).collect();
        for (start, len) in (0..64).flat_map(|start| (0..=200).map(move |len| (start, len))) {
            let (mut got, mut want) = ([0; 270], [0; 270]);
            super::copy_past_cache(&from[3..][..len], &mut got[start..][..len]);
            want[start..][..len].copy_from_slice(&from[3..][..len]);
            assert_eq!(got, want);
        }
    }
}
