// The channel of each tile. src/nr/cpu/channel.rs is the same algorithm, and explains it.
#include "nr/nr.cuh"

enum { THREADS = 256, TEAMS = THREADS / MODES, ROUNDS = TILE_PILOTS / MODES };

// A block for each tile, and a team of 16 threads for each layer and antenna in turn.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    nr_analyse(const Slot* __restrict__ slot, const Basis* __restrict__ bases,
               const Offsets* offsets, const GridSymbol* grid,
               TilePilots* __restrict__ all_pilots, TileModes* all_modes,
               TilePowers* __restrict__ powers) {
    __shared__ TilePilots factors;
    __shared__ float2 courses[TEAMS][TERMS][TILE_PILOTS];
    __shared__ float analysis[TILE_PILOTS][MODES];
    admit_next_kernel();
    const int segment_index = own_segment(slot);
    if (segment_index < 0) return await_earlier_kernels();
    const Tile tile(slot, segment_index);
    const Segment& segment = tile.segment;
    stage(analysis, bases[segment.basis].analysis, sizeof analysis);
    await_earlier_kernels();
    TileModes& modes = all_modes[blockIdx.x];
    const int pilots = pilots_of(segment), layers = segment.layer_count, terms = segment.terms;
    for (int item = threadIdx.x; item < layers * TILE_PILOTS; item += THREADS) {
        const int pilot = item % TILE_PILOTS, layer = item / TILE_PILOTS;
        const Offsets own = offsets[segment.layers[layer].user];
        float2 stored[DMRS_SYMBOLS];
        EACH(d, DMRS_SYMBOLS) stored[d] = all_pilots[blockIdx.x][layer][d][pilot];
        EACH(d, DMRS_SYMBOLS) {
            const float2 undo =
                undo_offsets(own, subcarrier_of(segment, pilot), segment.dmrs_symbols[d]);
            const float2 factor =
                pilot < pilots && d < segment.dmrs_count ? stored[d] * undo : ZERO;
            factors[layer][d][pilot] = all_pilots[blockIdx.x][layer][d][pilot] = factor;
        }
    }
    __syncthreads();

    const int team = threadIdx.x / MODES, mode = threadIdx.x % MODES;
    for (int first = team / 2 * 2; first < layers * ANTENNAS; first += TEAMS) {
        const int link = min(first + team % 2, layers * ANTENNAS - 1), layer = link / ANTENNAS,
                  antenna = link % ANTENNAS;
        // Loads with no branch between them travel together. Spare ones meet factors of zero.
        float2 received[ROUNDS][DMRS_SYMBOLS];
        EACH(round, ROUNDS)
            EACH(d, DMRS_SYMBOLS) {
                const int subcarrier = subcarrier_of(segment, min(round * MODES + mode, pilots - 1));
                const int symbol = segment.dmrs_symbols[min(d, segment.dmrs_count - 1)];
                received[round][d] =
                    grid[symbol][antenna][tile.start + segment.layers[layer].offset + subcarrier];
            }
        EACH(round, ROUNDS) {
            const int pilot = round * MODES + mode;
            float2 course[TERMS] = {};
            EACH(d, DMRS_SYMBOLS) {
                const float2 value = received[round][d] * factors[layer][d][pilot];
                EACH(term, TERMS) course[term] += value * segment.time_analysis[term][d];
            }
            EACH(term, TERMS) courses[team][term][pilot] = course[term];
        }
        __syncwarp();
        float2 sums[TERMS] = {};
#pragma unroll 16
        for (int pilot = 0; pilot < pilots; pilot++) {
            const float share = analysis[pilot][mode];
            EACH(term, TERMS)
                if (term < terms) sums[term] += courses[team][term][pilot] * share;
        }
        if (link == first + team % 2)
            EACH(term, TERMS) modes[layer][term][antenna][mode] = sums[term];
        __syncwarp();
    }
    __syncthreads();
    for (int row = team; row < layers * TERMS; row += TEAMS) {
        float power = 0.0f;
        EACH(antenna, ANTENNAS) power += norm_sqr(modes[row / TERMS][row % TERMS][antenna][mode]);
        powers[blockIdx.x][row / TERMS][row % TERMS][mode] = power;
    }
}

enum { WEIGH_SLICES = 4, WEIGH_LAYERS = (LAYERS + 1) / 2 * 2 };

// A block for each segment, and 16 threads for each layer and slice of the tiles.
extern "C" __global__ void __launch_bounds__(WEIGH_SLICES * WEIGH_LAYERS * MODES, 1)
    nr_weigh(const Slot* __restrict__ slot, const Basis* __restrict__ bases,
             const TilePowers* powers, Gains (*__restrict__ all_gains)[LAYERS]) {
    __shared__ float totals[WEIGH_SLICES][WEIGH_LAYERS][TERMS][MODES];
    admit_next_kernel();
    if ((int)blockIdx.x >= slot->segment_count) return await_earlier_kernels();
    const Segment& segment = staged(slot->segments[blockIdx.x]);
    const Basis& basis = bases[segment.basis];
    const int signal_modes = basis.signal_modes, noise_modes = basis.noise_modes;
    const float unit_noise = basis.noise[threadIdx.x % MODES];
    const int mode = threadIdx.x % MODES, slice = threadIdx.y, terms = segment.terms;
    const int position = threadIdx.x / MODES, layer = min(position, segment.layer_count - 1);
    await_earlier_kernels();
    float power[TERMS] = {};
    for (int first = slice; first < segment.tiles; first += 9 * WEIGH_SLICES) {
        EACH(step, 9)
            EACH(term, TERMS) {
                const int tile = first + step * WEIGH_SLICES;
                const float part =
                    powers[segment.first_tile + min(tile, segment.tiles - 1)][layer][term][mode];
                power[term] += tile < segment.tiles ? part : 0.0f;
            }
    }
    EACH(term, TERMS) totals[slice][position][term][mode] = power[term], power[term] = 0.0f;
    __syncthreads();
    if (slice > 0) return;

    float samples = 0.0f;
    EACH(other, LAYERS) {
        if (other >= segment.layer_count ||
            segment.layers[other].user != segment.layers[layer].user)
            continue;
        samples += segment.tiles * ANTENNAS;
        EACH(part, WEIGH_SLICES)
            EACH(term, TERMS) power[term] += totals[part][other][term][mode];
    }
    EACH(term, TERMS) power[term] = ratio(power[term], samples);
    const bool is_signal = mode < signal_modes;
    const float noise_samples = noise_modes * terms;
    const float in_noise_mode =
        is_signal ? 0.0f : ratio(power[0] + power[1] + power[2], unit_noise);
    const float measured = ratio(warp_sum<MODES>(in_noise_mode), noise_samples);
    const float excess = warp_sum<MODES>(mode == 1   ? power[0]
                                         : mode == 0 ? -0.01f * power[0]
                                                     : 0.0f);
    const float noise =
        (noise_samples > 0.0f ? measured : ratio(fmaxf(excess, 0.0f), basis.noise[1])) * unit_noise;
    const float spread = rsqrtf(samples);
    const float margin =
        noise_samples > 0.0f ? 1.0f + (1.0f + rsqrtf(noise_samples)) * spread : 1.0f;
    float signal = mode == 0 ? fmaxf(power[0] - noise, 0.1f * power[0])
                             : fmaxf(power[0] - margin * noise, 0.0f);
    if (!is_signal) signal = 0.0f;
    const float total = warp_sum<MODES>(signal), share = ratio(signal, total);
    const float typical = warp_sum<MODES>(share * signal);

    Gains& gains = all_gains[blockIdx.x][layer];
    float drift = 0.0f, fitted = 0.0f, used_modes = 0.0f;
    EACH(term, TERMS) {
        const float varying = warp_sum<MODES>(share * (power[term] - (margin + spread) * noise));
        const float relative = term == 0      ? 1.0f
                               : term < terms ? ratio(fmaxf(varying, 0.0f), typical)
                                              : 0.0f;
        const float gain = ratio(relative * signal, relative * signal + noise);
        const float slope = (segment.time_synthesis[term][1] - segment.time_synthesis[term][0]);
        drift += gain * relative * signal * slope * slope;
        fitted += gain * (2.0f - gain);
        if (gain > 0.0f) used_modes = mode + 1;
        if (position == layer) gains.modes[term][mode] = gain;
    }
    drift = warp_sum<MODES>(drift);
    fitted = warp_sum<MODES>(fitted);
    used_modes = warp_max(used_modes);
    if (position == layer && mode == 0) {
        gains.signal = total, gains.drift = drift, gains.fitted = fitted,
        gains.used_modes = used_modes;
    }
}
