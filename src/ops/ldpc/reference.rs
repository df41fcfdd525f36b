//! The parity checks written out, and textbook belief propagation over them in double precision.

use super::tables::{GRAPH_1, GRAPH_2};
use super::{BaseGraph, Code};

/// The bits of each check.
pub(super) fn checks(code: Code) -> Vec<Vec<usize>> {
    let z = code.lifting();
    let entries: &[_] = if code.graph() == BaseGraph::One { &GRAPH_1 } else { &GRAPH_2 };
    let mut checks = vec![Vec::new(); code.graph().rows() * z];
    for &(row, column, shifts) in entries {
        for check in 0..z {
            let bit = (check + usize::from(shifts[code.set()])) % z;
            checks[usize::from(row) * z + check].push(usize::from(column) * z + bit);
        }
    }
    checks
}

/// Flooding sum-product. `llrs` are in nats, from the first sendable bit; the result is the message.
pub(super) fn decode(code: Code, llrs: &[f64], iterations: usize) -> Vec<u8> {
    let mut channel = vec![0.0; 2 * code.lifting()];
    channel.extend(llrs);
    let mut checks = checks(code);
    checks.retain(|bits| bits.iter().all(|&bit| bit < channel.len()));
    let mut messages: Vec<Vec<f64>> = checks.iter().map(|bits| vec![0.0; bits.len()]).collect();
    let mut posteriors = channel.clone();
    for _ in 0..iterations {
        let mut next = channel.clone();
        for (bits, messages) in checks.iter().zip(&mut messages) {
            for (&bit, message) in bits.iter().zip(messages.iter_mut()) {
                let mean = ((posteriors[bit] - *message) / 2.0).tanh();
                *message = mean.abs().clamp(1e-12, 1.0 - 1e-12).copysign(mean);
            }
            let product: f64 = messages.iter().product();
            for (&bit, message) in bits.iter().zip(messages) {
                *message = 2.0 * (product / *message).atanh();
                next[bit] += *message;
            }
        }
        posteriors = next;
    }
    posteriors[..code.message_bits()].iter().map(|&llr| u8::from(llr < 0.0)).collect()
}
