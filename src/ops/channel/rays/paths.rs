//! Which rays make which path.

use super::{CLUSTERS_MAX, RAYS};

/// Table 7.5-5: each sub-cluster's rays, one bit each, and its delay in cluster delay spreads.
const SUBCLUSTERS: [(u32, f32); 3] = [(0xc00ff, 0.0), (0x30f00, 1.28), (0x0f000, 2.56)];

#[derive(Clone, Copy)]
pub(super) struct Path {
    pub cluster: usize,
    /// One bit each.
    pub rays: u32,
    pub delay: f32,
}

/// A link's paths, earliest first, with its `split` strongest clusters in three parts. Ties are
/// broken as in kernels/ops/rays.cu.
pub(super) fn paths(
    powers: &[f32],
    delays: &[f32],
    spread: f32,
    split: usize,
) -> impl Iterator<Item = Path> {
    let mut by_power: heapless::Vec<usize, CLUSTERS_MAX> = (0..powers.len()).collect();
    by_power.sort_unstable_by(|&a, &b| powers[b].total_cmp(&powers[a]).then(a.cmp(&b)));
    let part = |cluster: usize, (rays, spreads): (u32, f32)| Path {
        cluster,
        rays,
        delay: spreads.mul_add(spread, delays[cluster]),
    };
    let first = (0..powers.len()).map(|cluster| {
        let rays =
            if by_power[..split].contains(&cluster) { SUBCLUSTERS[0].0 } else { (1 << RAYS) - 1 };
        Path { cluster, rays, delay: delays[cluster] }
    });
    let later = by_power[..split]
        .iter()
        .flat_map(|&cluster| [1, 2].map(|at| part(cluster, SUBCLUSTERS[at])));
    let mut all: heapless::Vec<_, { CLUSTERS_MAX + 4 }> = first.chain(later).enumerate().collect();
    all.sort_unstable_by(|(i, a), (j, b)| a.delay.total_cmp(&b.delay).then(i.cmp(j)));
    all.into_iter().map(|(_, path)| path)
}
