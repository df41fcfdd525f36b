//! The encoder, and a plain maximum-likelihood decoder that judges the fast ones.

use super::code::branch_label;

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
    let labels: [usize; 128] = std::array::from_fn(|register| branch_label(register as u8).into());
    let mut survivors = Vec::with_capacity(soft.len() / 2);
    for pair in soft.chunks_exact(2) {
        let gains = [pair[0] + pair[1], pair[1] - pair[0], pair[0] - pair[1], -pair[0] - pair[1]];
        let (mut next, mut from) = ([0.0; 64], [0u8; 64]);
        for state in 0..64 {
            let by = |register: usize| scores[register % 64] + gains[labels[register]];
            let (even, odd) = (by(2 * state), by(2 * state + 1));
            next[state] = even.max(odd);
            from[state] = (2 * state % 64) as u8 + u8::from(odd > even);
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
