//! What the receiver reports for each grant.

/// One transport block, and how it was received.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Block<'a> {
    /// Counted from the first sample.
    pub slot: u64,
    /// The frame, modulo 1024, taking the first sample to lie in frame 0.
    pub frame: u16,
    /// The slot's number in that frame.
    pub slot_in_frame: u16,
    /// When the slot began, in seconds from the first sample.
    pub seconds: f64,
    /// As in the grant.
    pub rnti: u16,
    /// As in the grant.
    pub harq_process: Option<u8>,
    /// Whether every CRC of the block passed.
    pub crc_ok: bool,
    /// The size of the transport block.
    pub bits: usize,
    /// The block without its CRC, most significant bit first. Not to be trusted unless `crc_ok`.
    pub payload: &'a [u8],
    /// The received power of one layer at one antenna, over noise and interference.
    pub snr_db: f32,
    /// The channel's mean delay from the start of the slot; positive is late.
    pub timing_offset_us: f32,
    /// How far above its nominal frequency the user's signal lies.
    pub cfo_hz: f32,
    /// LDPC iterations of the code block that needed the most.
    pub iterations: usize,
    /// The code blocks that the transport block is cut into.
    pub code_blocks: usize,
    /// How many of them were decoded.
    pub code_blocks_ok: usize,
}
