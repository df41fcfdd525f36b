//! Rate matching and its recovery, as operators.

use super::{Planes, Ring, recover};
use crate::error::{Result, ensure};
use crate::ops::check_size;
use crate::ops::ldpc::{Code, PUNCTURED_COLUMNS};
use crate::ops::scramble::Gold;
use crate::pipeline::{DType, Launch, Operand, Operator, Planner, Stage, Tensor, kernel_source};

/// From the encoder's `codewords`, `u8` `[batch, codeword bits]`, to `sent`, `u8` `[batch, sent]`.
///
/// ```
/// use arenaphy::Target;
/// use arenaphy::ops::ldpc::{BaseGraph, Code, Decoder};
/// use arenaphy::ops::rate_match::RateMatch;
/// use arenaphy::pipeline::Planner;
///
/// let code = Code::new(BaseGraph::Two, 72)?;
/// let recovery = RateMatch::new(code, 1200).with_message_bits(700).with_interleaving(4).recovery();
/// let mut planner = Planner::new(&Target::cpu(1));
/// let received = planner.input("received", &[1200])?;
/// let llrs = planner.add(recovery, received)?;
/// let (message, outcome) = planner.add(Decoder::new(code, llrs.shape()[1]), llrs)?;
/// # Ok::<(), arenaphy::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateMatch {
    code: Code,
    sent_bits: usize,
    message_bits: usize,
    bits_per_symbol: usize,
    redundancy_version: u8,
    buffer_bits: Option<usize>,
    batch: usize,
}

/// From `received`, `i8` `[batch, sent]`, to the decoder's `llrs`, `i8` `[batch, n]`, where `n`
/// reaches the last bit that was sent. Repeats are added, filler is 127, and the rest is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateRecover(RateMatch);

impl RateMatch {
    /// Sends this many bits of one codeword that has no filler, from its start and in their order.
    pub fn new(code: Code, sent_bits: usize) -> Self {
        let message_bits = code.message_bits();
        Self {
            code,
            sent_bits,
            message_bits,
            bits_per_symbol: 1,
            redundancy_version: 0,
            buffer_bits: None,
            batch: 1,
        }
    }

    /// K′: the message's bits before its filler, which is not sent.
    #[must_use]
    pub const fn with_message_bits(self, message_bits: usize) -> Self {
        Self { message_bits, ..self }
    }

    /// Interleaves for a constellation of 1, 2, 4, 6 or 8 bits.
    #[must_use]
    pub const fn with_interleaving(self, bits_per_symbol: usize) -> Self {
        Self { bits_per_symbol, ..self }
    }

    /// Starts where redundancy version 0 to 3 does.
    #[must_use]
    pub const fn with_redundancy_version(self, redundancy_version: u8) -> Self {
        Self { redundancy_version, ..self }
    }

    /// N_ref: the length of a limited circular buffer.
    #[must_use]
    pub const fn with_buffer_bits(self, bits: usize) -> Self {
        Self { buffer_bits: Some(bits), ..self }
    }

    /// This many codewords.
    #[must_use]
    pub const fn with_batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// What undoes it in a receiver.
    pub const fn recovery(self) -> RateRecover {
        RateRecover(self)
    }

    fn ring(&self) -> Result<Ring> {
        let Self { code, sent_bits, message_bits, bits_per_symbol, redundancy_version, .. } = *self;
        check_size(&[self.batch, sent_bits])?;
        let (least, most) = (PUNCTURED_COLUMNS * code.lifting() + 1, code.message_bits());
        ensure!(
            (least..=most).contains(&message_bits),
            "a message of this code has {least} to {most} bits, not {message_bits}"
        );
        ensure!(
            matches!(bits_per_symbol, 1 | 2 | 4 | 6 | 8)
                && sent_bits.is_multiple_of(bits_per_symbol),
            "cannot interleave {sent_bits} bits by {bits_per_symbol}: use 1, 2, 4, 6 or 8, and whole symbols"
        );
        ensure!(
            redundancy_version < 4,
            "there is no redundancy version {redundancy_version}: use 0 to 3"
        );
        ensure!(
            self.buffer_bits.is_none_or(|bits| bits >= most),
            "a limited buffer must hold at least the message's {most} bits"
        );
        Ok(Ring::new(code, message_bits, self.buffer_bits, redundancy_version))
    }

    fn launch(&self, entry: &'static str, ring: Ring, from_len: usize, to_len: usize) -> Launch {
        let launch =
            Launch::new(kernel_source!("ops/rate_match.cu"), entry).threads(self.batch * to_len);
        let sizes = [self.batch, from_len, to_len, self.bits_per_symbol];
        sizes.into_iter().fold(launch.record(ring), |launch, size| launch.value(size as u32))
    }
}

impl Operator for RateMatch {
    type Inputs = Tensor<u8>;
    type Outputs = Tensor<u8>;

    fn operands(&self) -> Result<Vec<Operand>> {
        self.ring()?;
        Ok(vec![
            Operand::new("codewords", DType::U8, &[self.batch, self.code.codeword_bits()]),
            Operand::new("sent", DType::U8, &[self.batch, self.sent_bits]).output(),
        ])
    }

    fn build(&self, planner: &mut Planner, codewords: Tensor<u8>, sent: Tensor<u8>) -> Result<()> {
        let (Self { code, sent_bits, bits_per_symbol, .. }, ring) = (*self, self.ring()?);
        let sendable = codewords.slice(1, PUNCTURED_COLUMNS * code.lifting()..)?.storage();
        let launch = self.launch("rate_match", ring, code.codeword_bits(), sent_bits);
        let stage = Stage::new("rate match").cost(0, 2 * sent.bytes());
        let stage = stage.cuda(launch.reads(sendable).writes(sent)).reads(sendable).writes(sent);
        planner.add_stage(stage.cpu(move |scope| {
            let rows = scope.read(sendable).chunks(code.codeword_bits());
            scope.for_each(
                rows.zip(scope.write(sent).chunks_mut(sent_bits)),
                |(sendable, sent)| {
                    ring.select(sendable, bits_per_symbol, sent);
                },
            );
        }))
    }
}

impl Operator for RateRecover {
    type Inputs = Tensor<i8>;
    type Outputs = Tensor<i8>;

    fn operands(&self) -> Result<Vec<Operand>> {
        let (RateMatch { batch, sent_bits, .. }, ring) = (self.0, self.0.ring()?);
        let runs = ring.runs(0..sent_bits.min(ring.places as usize));
        let len = runs.map(|run| run.end).fold(ring.filler().end, usize::max);
        Ok(vec![
            Operand::new("received", DType::I8, &[batch, sent_bits]),
            Operand::new("llrs", DType::I8, &[batch, len]).output(),
        ])
    }

    fn build(&self, planner: &mut Planner, received: Tensor<i8>, llrs: Tensor<i8>) -> Result<()> {
        let (RateMatch { sent_bits, bits_per_symbol, .. }, ring) = (self.0, self.0.ring()?);
        let (len, planes) =
            (llrs.shape()[1], planner.scratch_buf::<Planes>("LLRs by bit", planner.threads()));
        let launch = self.0.launch("rate_recover", ring, sent_bits, len);
        let stage =
            Stage::new("rate recover").cost(received.values(), received.bytes() + llrs.bytes());
        let stage = stage.cuda(launch.reads(received).writes(llrs));
        planner.add_stage(stage.reads(received).writes(llrs).writes(planes).cpu(move |scope| {
            let rows =
                scope.read(received).chunks(sent_bits).zip(scope.write(llrs).chunks_mut(len));
            let isa = scope.isa();
            scope.for_each_with(
                scope.write(planes).iter_mut(),
                rows,
                |planes, (received, llrs)| {
                    llrs.fill(0);
                    llrs[ring.filler()].fill(i8::MAX);
                    recover(isa, ring, bits_per_symbol, Gold::SILENT, received, planes, llrs);
                },
            );
        }))
    }
}
