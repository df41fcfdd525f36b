//! The encoder, and a plain maximum-likelihood decoder that judges the fast ones.

use super::branch_label;

/// Two coded bits for each of `bits`, starting from the zero state.
pub(crate) fn encode(bits: impl IntoIterator<Item = u8>) -> impl Iterator<Item = u8> {
    let mut register = 0;
    bits.into_iter().flat_map(move |bit| {
        register = register >> 1 | bit << 6;
        let label = branch_label(register);
        [label & 1, label >> 1]
    })
}

/// The likeliest bits, over the whole frame at once and with no limit on the soft bits.
#[cfg(test)]
pub(crate) fn decode(soft: &[f64], terminated: bool) -> Vec<u8> {
    let mut scores = [f64::NEG_INFINITY; 64];
    scores[0] = 0.0;
    let mut survivors = Vec::new();
    for pair in soft.chunks_exact(2) {
        let mut next = [f64::NEG_INFINITY; 64];
        let mut from = [0u8; 64];
        for register in 0..128u8 {
            let sign = |bit: u8| if branch_label(register) & bit == 0 { 1.0 } else { -1.0 };
            let score = scores[usize::from(register & 63)] + sign(1) * pair[0] + sign(2) * pair[1];
            let state = usize::from(register >> 1);
            if score >= next[state] {
                (next[state], from[state]) = (score, register & 63);
            }
        }
        scores = next;
        survivors.push(from);
    }
    let best = (0..64).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap_or(0);
    let mut state = if terminated { 0 } else { best as u8 };
    let mut bits = vec![0; survivors.len()];
    for (bit, from) in bits.iter_mut().zip(&survivors).rev() {
        *bit = state >> 5;
        state = from[usize::from(state)];
    }
    bits
}
