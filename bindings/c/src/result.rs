//! A result as C sees it.

use arenaphy::Event;

/// Which waveform a result is of.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum ArenaphyKind {
    /// A burst of an `[ofdm]` receiver.
    Burst = 1,
    /// A 5G transport block.
    Block = 2,
    /// A Wi-Fi MPDU, with its FCS.
    Frame = 3,
    /// A window of a `[classifier]`. Its payload is its scores, as `float`.
    Window = 4,
    /// A slot or a window that a model lost, as to an overflow. Its payload is the node's name,
    /// with no terminator, and `checksum_ok` is false.
    Fault = 5,
}

/// One result. The library owns it, and may add fields at its end.
#[repr(C)]
pub struct ArenaphyResult {
    /// Which waveform it is of.
    pub kind: ArenaphyKind,
    /// Whether its CRC or FCS passed. A burst has none, and counts as passed.
    pub checksum_ok: bool,
    /// A block's user; otherwise 0.
    pub rnti: u16,
    /// A block's slot, or the first sample of a burst or frame, from the start of the input.
    pub position: u64,
    /// The bits, packed most significant first.
    pub payload: *const u8,
    /// The length of `payload`.
    pub payload_bytes: usize,
    /// The signal-to-noise ratio.
    pub snr_db: f32,
    /// The frequency offset; NaN for a burst whose sample rate is not known.
    pub cfo_hz: f32,
}

impl ArenaphyResult {
    pub(crate) fn new(event: &Event<'_>) -> Self {
        #[cfg_attr(not(feature = "nn"), allow(unused_mut))]
        let (mut payload, mut checksum_ok) = (event.payload(), event.checksum_ok() != Some(false));
        let (kind, rnti, position, snr_db, cfo_hz) = match event {
            Event::Burst(it) => {
                (ArenaphyKind::Burst, 0, it.sample, it.snr_db, it.cfo_hz.unwrap_or(f32::NAN))
            }
            Event::Block(it) => (ArenaphyKind::Block, it.rnti, it.slot, it.snr_db, it.cfo_hz),
            Event::Frame(it) => (ArenaphyKind::Frame, 0, it.sample, it.snr_db, it.cfo_hz),
            #[cfg(feature = "nn")]
            Event::Window(it) => (ArenaphyKind::Window, 0, it.sample, f32::NAN, f32::NAN),
            #[cfg(feature = "nn")]
            Event::Fault(it) => {
                (payload, checksum_ok) = (it.node.as_bytes(), false);
                (ArenaphyKind::Fault, 0, it.slot.or(it.sample).unwrap_or(0), f32::NAN, f32::NAN)
            }
            _ => unreachable!("a kind of result that the C interface lacks"),
        };
        let (payload, payload_bytes) = (payload.as_ptr(), payload.len());
        Self { kind, checksum_ok, rnti, position, payload, payload_bytes, snr_db, cfo_hz }
    }
}
