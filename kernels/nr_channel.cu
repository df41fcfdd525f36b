// The channel and the noise of each tile. src/nr/cpu/channel.rs and noise.rs are the same
// algorithms, and explain them.
#include "nr.cuh"

#ifndef REJECT_INTERFERENCE
#define REJECT_INTERFERENCE 1
#endif

enum { THREADS = 256, TEAMS = THREADS / MODES };

INLINE float ratio(float value, float divisor) { return divisor > 1e-37f ? __fdividef(value, divisor) : 0.0f; }

// A block for each tile, and a team of 16 threads for each layer and antenna in turn.
extern "C" __global__ void __launch_bounds__(THREADS)
nr_analyse(const Slot* __restrict__ slot, const Basis* __restrict__ bases, const Offsets* __restrict__ offsets,
           const GridSymbol* __restrict__ grid, TilePilots* __restrict__ all_pilots, TileModes* all_modes,
           TilePowers* __restrict__ powers) {
    __shared__ TilePilots factors;
    __shared__ float2 courses[TEAMS][TERMS][TILE_PILOTS];
    if ((int)blockIdx.x >= slot->tile_count) return;
    const Tile tile(slot);
    const Segment& segment = tile.segment;
    const Basis& basis = bases[segment.basis];
    TileModes& modes = all_modes[blockIdx.x];
    const int pilots = segment.pilots(), layers = segment.layer_count, terms = segment.terms;
    for (int item = threadIdx.x; item < layers * DMRS_SYMBOLS * TILE_PILOTS; item += THREADS) {
        const int pilot = item % TILE_PILOTS, d = item / TILE_PILOTS % DMRS_SYMBOLS, layer = item / TILE_PILOTS / DMRS_SYMBOLS;
        if (pilot >= pilots || d >= segment.dmrs_count) continue;
        float2& stored = all_pilots[blockIdx.x][layer][d][pilot];
        const Offsets own = offsets[segment.layers[layer].user];
        factors[layer][d][pilot] = stored = stored * undo_offsets(own, segment.subcarrier(pilot), segment.dmrs_symbols[d]);
    }
    __syncthreads();

    const int team = threadIdx.x / MODES, mode = threadIdx.x % MODES;
    for (int first = team / 2 * 2; first < layers * ANTENNAS; first += TEAMS) {
        const int link = min(first + team % 2, layers * ANTENNAS - 1), layer = link / ANTENNAS, antenna = link % ANTENNAS;
        EACH(round, TILE_PILOTS / MODES) {
            const int pilot = round * MODES + mode, subcarrier = tile.start + segment.layers[layer].offset + segment.subcarrier(pilot);
            float2 course[TERMS] = {};
            EACH(d, DMRS_SYMBOLS) {
                if (pilot >= pilots || d >= segment.dmrs_count) continue;
                const float2 value = grid[segment.dmrs_symbols[d]][antenna][subcarrier] * factors[layer][d][pilot];
                EACH(term, TERMS) course[term] += value * segment.time_analysis[term][d];
            }
            EACH(term, TERMS) courses[team][term][pilot] = course[term];
        }
        __syncwarp();
        float2 sums[TERMS] = {};
#pragma unroll 16
        for (int pilot = 0; pilot < pilots; pilot++) {
            const float share = basis.analysis[pilot][mode];
            EACH(term, TERMS) if (term < terms) sums[term] += courses[team][term][pilot] * share;
        }
        if (link == first + team % 2) EACH(term, TERMS) modes[layer][term][antenna][mode] = sums[term];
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
extern "C" __global__ void __launch_bounds__(WEIGH_SLICES * WEIGH_LAYERS * MODES)
nr_weigh(const Slot* __restrict__ slot, const Basis* __restrict__ bases, const TilePowers* __restrict__ powers,
         Gains (*__restrict__ all_gains)[LAYERS]) {
    __shared__ float totals[WEIGH_SLICES][WEIGH_LAYERS][TERMS][MODES];
    if ((int)blockIdx.x >= slot->segment_count) return;
    const Segment& segment = slot->segments[blockIdx.x];
    const Basis& basis = bases[segment.basis];
    const int mode = threadIdx.x % MODES, slice = threadIdx.y, terms = segment.terms;
    const int position = threadIdx.x / MODES, layer = min(position, segment.layer_count - 1);
    float power[TERMS] = {};
#pragma unroll 3
    for (int tile = slice; tile < segment.tiles; tile += WEIGH_SLICES) {
        EACH(term, TERMS) power[term] += powers[segment.first_tile + tile][layer][term][mode];
    }
    EACH(term, TERMS) totals[slice][position][term][mode] = power[term], power[term] = 0.0f;
    __syncthreads();
    if (slice > 0) return;

    float samples = 0.0f;
    EACH(other, LAYERS) {
        if (other >= segment.layer_count || segment.layers[other].user != segment.layers[layer].user) continue;
        samples += segment.tiles * ANTENNAS;
        EACH(part, WEIGH_SLICES) EACH(term, TERMS) power[term] += totals[part][other][term][mode];
    }
    EACH(term, TERMS) power[term] = ratio(power[term], samples);
    const bool is_signal = mode < basis.signal_modes;
    const float noise_samples = basis.noise_modes * terms;
    const float in_noise_mode = is_signal ? 0.0f : ratio(power[0] + power[1] + power[2], basis.noise[mode]);
    const float measured = ratio(warp_sum<MODES>(in_noise_mode), noise_samples);
    const float excess = warp_sum<MODES>(mode == 1 ? power[0] : mode == 0 ? -0.01f * power[0] : 0.0f);
    const float noise = (noise_samples > 0.0f ? measured : ratio(fmaxf(excess, 0.0f), basis.noise[1])) * basis.noise[mode];
    const float spread = rsqrtf(samples);
    const float margin = noise_samples > 0.0f ? 1.0f + (1.0f + rsqrtf(noise_samples)) * spread : 1.0f;
    float signal = mode == 0 ? fmaxf(power[0] - noise, 0.1f * power[0]) : fmaxf(power[0] - margin * noise, 0.0f);
    if (!is_signal) signal = 0.0f;
    const float total = warp_sum<MODES>(signal), share = ratio(signal, total);
    const float typical = warp_sum<MODES>(share * signal);

    Gains& gains = all_gains[blockIdx.x][layer];
    float drift = 0.0f, fitted = 0.0f, used_modes = 0.0f;
    EACH(term, TERMS) {
        const float varying = warp_sum<MODES>(share * (power[term] - (margin + spread) * noise));
        const float relative = term == 0 ? 1.0f : term < terms ? ratio(fmaxf(varying, 0.0f), typical) : 0.0f;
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
        gains.signal = total, gains.drift = drift, gains.fitted = fitted, gains.used_modes = used_modes;
    }
}

enum { ENTRIES = ANTENNAS * ANTENNAS, SLICES = THREADS / ENTRIES < 16 ? THREADS / ENTRIES : 16 };

// The sum over the tile's pilots of residual[row] conj(residual[column]), for this thread's entry
// and slice.
INLINE float2 residual_products(const Tile& tile, const Basis& basis, const GridSymbol* grid, const TilePilots& factors,
                                const TileModes& modes, int used_modes) {
    __shared__ float2 residuals[ANTENNAS][TILE_SUBCARRIERS + 1];
    const Segment& segment = tile.segment;
    const int pilots = segment.pilots(), count = pilots * segment.groups_without_data;
    const int row = threadIdx.x % ENTRIES / ANTENNAS, column = threadIdx.x % ANTENNAS, slice = threadIdx.x / ENTRIES;
    enum { GROUP = ANTENNAS % 2 == 0 ? 2 : 1 };
    float2 sum = ZERO;
    for (int d = 0; d < segment.dmrs_count; d++) {
        const int symbol = segment.dmrs_symbols[d];
        for (int item = threadIdx.x; item < ANTENNAS / GROUP * TILE_SUBCARRIERS; item += THREADS) {
            const int element = item % TILE_SUBCARRIERS, antenna = item / TILE_SUBCARRIERS * GROUP;
            if (element >= count) continue;
            const int group = (element >= pilots) + (element >= 2 * pilots), pilot = element - group * pilots;
            const int offset = group * (3 - segment.gap);
            float2 rest[GROUP];
            EACH(a, GROUP) rest[a] = grid[symbol][antenna + a][tile.start + offset + segment.subcarrier(pilot)];
            for (int layer = 0; layer < segment.layer_count; layer++) {
                if (segment.layers[layer].offset != offset) continue;
                float2 channel[GROUP] = {};
                for (int term = 0; term < segment.terms; term++) {
#pragma unroll 4
                    for (int mode = 0; mode < used_modes; mode++) {
                        const float value = basis.at_pilots[mode][pilot] * segment.time_synthesis[term][symbol];
                        EACH(a, GROUP) channel[a] += modes[layer][term][antenna + a][mode] * value;
                    }
                }
                const float2 minus_factor = factors[layer][d][pilot] * (float)-segment.groups_without_data;
                EACH(a, GROUP) rest[a] = mul_conj_add(channel[a], minus_factor, rest[a]);
            }
            EACH(a, GROUP) residuals[antenna + a][element] = rest[a];
        }
        __syncthreads();
        for (int element = slice; slice < SLICES && element < count; element += SLICES) {
            sum = mul_conj_add(residuals[row][element], residuals[column][element], sum);
        }
        __syncthreads();
    }
    return sum;
}

// Eliminates down the covariance, one entry a thread, which leaves its inverse square root.
INLINE void invert_root(Whitener& covariance, Whitener& whitener) {
    const int row = threadIdx.x / ANTENNAS, column = threadIdx.x % ANTENNAS;
    const bool has_entry = row < ANTENNAS;
    if (has_entry) whitener[row][column] = make_float2(row == column, 0.0f);
    for (int k = 0; k < ANTENNAS; k++) {
        __syncthreads();
        if (!has_entry || row <= k) continue;
        const float2 multiple = covariance[row][k] * -ratio(1.0f, covariance[k][k].x);
        if (column > k) covariance[row][column] += multiple * covariance[k][column];
        else whitener[row][column] += multiple * whitener[k][column];
    }
    __syncthreads();
}

// A block for each tile. Leaves its modes weighted and, where the noise is not white, whitened.
extern "C" __global__ void __launch_bounds__(THREADS)
nr_noise(const Slot* __restrict__ slot, const Basis* __restrict__ bases, const GridSymbol* __restrict__ grid,
         const TilePilots* __restrict__ all_pilots, const Gains (*__restrict__ all_gains)[LAYERS], TileModes* all_modes,
         Noise* __restrict__ noises, Whitener* __restrict__ whiteners, Quality* __restrict__ qualities) {
    __shared__ float2 parts[SLICES][ENTRIES];
    __shared__ Whitener covariance, whitener;
    if ((int)blockIdx.x >= slot->tile_count) return;
    const Tile tile(slot);
    const Segment& segment = tile.segment;
    const Gains* gains = all_gains[tile.segment_index];
    TileModes& modes = all_modes[blockIdx.x];
    float signal = 0.0f, drift = 0.0f, fitted = 0.0f;
    int used_modes = 0;
    EACH(layer, LAYERS) {
        if (layer >= segment.layer_count) continue;
        signal += gains[layer].signal, drift += gains[layer].drift, fitted += gains[layer].fitted;
        used_modes = max(used_modes, gains[layer].used_modes);
    }
    for (int item = threadIdx.x; item < segment.layer_count * TERMS * ANTENNAS * MODES; item += THREADS) {
        const int mode = item % MODES, row = item / MODES / ANTENNAS;
        float2& value = modes[row / TERMS][row % TERMS][item / MODES % ANTENNAS][mode];
        value = value * gains[row / TERMS].modes[row % TERMS][mode];
    }
    __syncthreads();
    const float2 part = residual_products(tile, bases[segment.basis], grid, all_pilots[blockIdx.x], modes, used_modes);
    if (threadIdx.x < SLICES * ENTRIES) parts[threadIdx.x / ENTRIES][threadIdx.x % ENTRIES] = part;
    __syncthreads();
    const int row = threadIdx.x / ANTENNAS, column = threadIdx.x % ANTENNAS;
    float2 entry = ZERO;
    if (row < ANTENNAS) {
        EACH(slice, SLICES) entry += parts[slice][threadIdx.x];
        covariance[row][column] = entry;
    }
    __syncthreads();

    float trace = 0.0f, colour = 0.0f;
    EACH(antenna, ANTENNAS) trace += covariance[antenna][antenna].x;
    const float to_unit = ratio(ANTENNAS, trace);
    for (int index = threadIdx.x % 32; index < ENTRIES; index += 32) {
        const int i = index / ANTENNAS, j = index % ANTENNAS;
        colour += norm_sqr(covariance[i][j] * to_unit - make_float2(i == j, 0.0f));
    }
    colour = warp_sum(colour) * (1.0f / ENTRIES);
    const float count = segment.pilots() * segment.groups_without_data * segment.dmrs_count;
    const float freedom = fmaxf(count - fitted, 0.25f * count);
    const float measured = ratio(trace, freedom * ANTENNAS), floor = fmaxf(1e-5f * signal, 1e-30f);
    const float variance = fmaxf(measured * (2.0f - ratio(freedom, count)), floor);
    const float doubt = ratio(1.0f + 4.0f / ANTENNAS, freedom * colour);
    const bool is_whitened = REJECT_INTERFERENCE && ANTENNAS > 1 && measured > floor && doubt > 0.0f && doubt < 1.0f;
    if (threadIdx.x < segment.layer_count) qualities[blockIdx.x].signals[threadIdx.x] = gains[threadIdx.x].signal;
    if (threadIdx.x == 0) {
        // Whitening may leave the channel's drift far above the noise that remains.
        const float calm = is_whitened ? variance * doubt : variance;
        const int hold = drift * 49.0f < 0.6f * calm ? 7 : drift * 16.0f < 0.6f * calm ? 4 : drift * 4.0f < 0.6f * calm ? 2 : 1;
        noises[blockIdx.x] = Noise{is_whitened ? 1.0f : variance, is_whitened, hold, used_modes};
        qualities[blockIdx.x].noise = fmaxf(measured, floor);
    }
    if (!is_whitened) return;

    __syncthreads();
    const float shrinkage = fmaxf(doubt * fmaxf(doubt, fminf(ratio(ANTENNAS, freedom), 1.0f)), 1e-5f);
    if (row < ANTENNAS) {
        covariance[row][column] = entry * (to_unit * (1.0f - shrinkage)) + make_float2(row == column ? shrinkage : 0.0f, 0.0f);
    }
    invert_root(covariance, whitener);
    if (row < ANTENNAS) {
        const float scale = rsqrtf(fmaxf(covariance[row][row].x, 1e-6f) * variance);
        whiteners[blockIdx.x][row][column] = whitener[row][column] = whitener[row][column] * scale;
    }
    __syncthreads();
    for (int item = threadIdx.x; item < segment.layer_count * TERMS * MODES; item += THREADS) {
        auto& values = modes[item / MODES / TERMS][item / MODES % TERMS];
        for (int i = ANTENNAS - 1; i >= 0; i--) {
            float2 sum = ZERO;
            for (int j = 0; j <= i; j++) sum = mul_add(whitener[i][j], values[j][item % MODES], sum);
            values[i][item % MODES] = sum;
        }
    }
}
