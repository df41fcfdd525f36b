// Each user's timing and frequency offset, and the interference that the latter causes between
// subcarriers. src/nr/cpu/offsets.rs is the same algorithm, and explains it.
#include "gold.cuh"
#include "nr.cuh"

#ifndef WINDOW_LEAD
#define WINDOW_LEAD 0.0177f
#endif

enum { LEAK_TAPS = 8 };

struct Sounding {
    float2 across_pairs, across_prbs, across_occasions[DMRS_SYMBOLS - 1];
};

INLINE float2 from_lane_above(float2 value, int lanes) {
    const float re = __shfl_down_sync(~0u, value.x, lanes);
    return make_float2(re, __shfl_down_sync(~0u, value.y, lanes));
}

// A pilot of a user's sequence. words holds its Gold bits from the word of the tile's first pilot.
INLINE float2 pilot_value(const Sequence& sequence, unsigned first, unsigned pilot, const unsigned* words) {
    const unsigned index = sequence.start + first + pilot;
    if (sequence.kind == ZADOFF_CHU) {
        const unsigned length = sequence.extra, m = index % length;
        return quick_phasor(__fdividef(-(float)(m * (m + 1) / 2 % length * sequence.seed % length), length));
    }
    const unsigned listed = index < 16 ? sequence.seed : sequence.extra;
    const unsigned word = sequence.kind == GOLD ? words[index / 16 - (index - pilot) / 16] : listed;
    const unsigned bits = word >> 2 * (index % 16);
    return make_float2(bits & 1 ? -0.70710678f : 0.70710678f, bits & 2 ? -0.70710678f : 0.70710678f);
}

// A block for each tile, and a warp for each layer. Makes the factors that turn received pilots
// into channel values, and correlates those values across frequency and time.
extern "C" __global__ void __launch_bounds__(32 * LAYERS)
nr_sound(const Slot* __restrict__ slot, const uint2* __restrict__ jumps, const GridSymbol* __restrict__ grid,
         TilePilots* __restrict__ all_pilots, Sounding (*__restrict__ soundings)[LAYERS]) {
    __shared__ unsigned words[LAYERS][DMRS_SYMBOLS][4];
    if ((int)blockIdx.x >= slot->tile_count) return;
    const Tile tile(slot);
    const Segment& segment = tile.segment;
    const int index = threadIdx.x / 32, pair = threadIdx.x % 32;
    if (index >= segment.layer_count) return;
    const Layer layer = segment.layers[index];
    const User& user = slot->users[layer.user];
    const int pairs_per_prb = segment.pitch == 4 ? 3 : 2, pairs = segment.pilots() / 2;
    const int first = (tile.start - user.first_subcarrier) / 6 * pairs_per_prb;
    if (pair < 4 * segment.dmrs_count && user.sequences[pair / 4].kind == GOLD) {
        const Sequence& sequence = user.sequences[pair / 4];
        words[index][pair / 4][pair % 4] = gold_word(sequence.seed, jumps[(sequence.start + first) / 16 + pair % 4]);
    }
    __syncwarp();

    float2 factors[DMRS_SYMBOLS][2];
    const float scale = rsqrtf(segment.groups_without_data);
    EACH(d, DMRS_SYMBOLS) EACH(side, 2) {
        if (d >= segment.dmrs_count || pair >= pairs) continue;
        const float sign = (side ? layer.frequency_sign : 1.0f) * (d % 2 ? layer.time_sign : 1.0f);
        factors[d][side] = conj(pilot_value(user.sequences[d], first, 2 * pair + side, words[index][d])) * (sign * scale);
        all_pilots[blockIdx.x][index][d][2 * pair + side] = factors[d][side];
    }

    Sounding sums = {};
    const int subcarrier = tile.start + layer.offset + pair * segment.pitch;
    const bool is_double = segment.dmrs_length == 2, opens_prb = pair % pairs_per_prb == 0;
#pragma unroll 4
    for (int antenna = 0; antenna < ANTENNAS; antenna++) {
        float2 values[DMRS_SYMBOLS], earlier = ZERO;
        EACH(d, DMRS_SYMBOLS) {
            values[d] = ZERO;
            if (d >= segment.dmrs_count || pair >= pairs) continue;
            const float2* received = &grid[segment.dmrs_symbols[d]][antenna][subcarrier];
            values[d] = mul_add(received[segment.gap], factors[d][1], received[0] * factors[d][0]);
        }
        if (is_double) values[0] += values[1], values[1] = values[2] + values[3];
        EACH(occasion, DMRS_SYMBOLS) {
            if (occasion * segment.dmrs_length >= segment.dmrs_count) continue;
            const float2 value = values[occasion], next = from_lane_above(value, 1), third = from_lane_above(value, 2);
            const float2 prb = opens_prb && pair < pairs ? value + next + (pairs_per_prb == 3 ? third : ZERO) : ZERO;
            sums.across_pairs = mul_conj_add(next, value, sums.across_pairs);
            sums.across_prbs = mul_conj_add(from_lane_above(prb, pairs_per_prb), prb, sums.across_prbs);
            if (occasion > 0) sums.across_occasions[occasion - 1] += mul_conj(prb, earlier);
            earlier = prb;
        }
    }
    sums.across_pairs = warp_sum(sums.across_pairs);
    sums.across_prbs = warp_sum(sums.across_prbs);
    EACH(step, DMRS_SYMBOLS - 1) sums.across_occasions[step] = warp_sum(sums.across_occasions[step]);
    if (pair == 0) soundings[blockIdx.x][index] = sums;
}

// A warp for each user.
extern "C" __global__ void __launch_bounds__(32)
nr_offsets(const Slot* __restrict__ slot, const Sounding (*__restrict__ soundings)[LAYERS], Offsets* __restrict__ offsets) {
    const int user = blockIdx.x;
    if (user >= slot->user_count) return;
    Sounding sums = {};
    const Segment* own = slot->segments;
    for (int s = 0; s < slot->segment_count; s++) {
        const Segment& segment = slot->segments[s];
        EACH(index, LAYERS) {
            if (index >= segment.layer_count || segment.layers[index].user != user) continue;
            own = &segment;
            for (int tile = threadIdx.x; tile < segment.tiles; tile += 32) {
                const Sounding& part = soundings[segment.first_tile + tile][index];
                sums.across_pairs += part.across_pairs;
                sums.across_prbs += part.across_prbs;
                EACH(step, DMRS_SYMBOLS - 1) sums.across_occasions[step] += part.across_occasions[step];
            }
        }
    }
    const float2 pairs = warp_sum(sums.across_pairs), prbs = warp_sum(sums.across_prbs);
    const float centre = 0.2f * PREFIX;
    float delay = centre - turns_of(prbs * quick_phasor(12.0f * centre)) * (1.0f / 12.0f);
    if (prbs.x == 0.0f && prbs.y == 0.0f) {
        delay = fminf(fmaxf(__fdividef(-turns_of(pairs), own->pitch), -0.4f * PREFIX), 0.8f * PREFIX);
    }
    float turns = 0.0f, weight = 1e-30f;
    EACH(step, DMRS_SYMBOLS - 1) {
        const float2 sum = warp_sum(sums.across_occasions[step]);
        const int later = (step + 1) * own->dmrs_length;
        if (later >= own->dmrs_count) continue;
        const float symbols = own->dmrs_symbols[later] - own->dmrs_symbols[later - own->dmrs_length];
        const float strength = fmaxf(fabsf(sum.x), fabsf(sum.y));
        turns += strength * symbols * turns_of(sum);
        weight += strength * symbols * symbols;
    }
    if (threadIdx.x == 0) offsets[user] = Offsets{delay, __fdividef(turns, weight)};
}

// A block for each antenna and symbol.
extern "C" __global__ void __launch_bounds__(256)
nr_cancel_leakage(const Slot* __restrict__ slot, const Offsets* __restrict__ offsets, GridSymbol* __restrict__ grid) {
    __shared__ float2 padded[SUBCARRIERS + 2 * LEAK_TAPS];
    for (int s = 0; s < slot->segment_count; s++) {
        const Segment& segment = slot->segments[s];
        if (!(segment.symbols >> blockIdx.y & 1)) continue;
        float spin = 0.0f;
        int bits = 0;
        EACH(index, LAYERS) {
            if (index >= segment.layer_count) continue;
            spin += offsets[segment.layers[index].user].spin;
            bits = max(bits, slot->users[segment.layers[index].user].bits_per_symbol);
        }
        const float offset = __fdividef(spin, segment.layer_count * (1.0f + PREFIX));
        if (!(fabsf(offset) * (1 << bits / 2) > 0.05f)) continue;
        float2* row = &grid[blockIdx.y][blockIdx.x][segment.first_subcarrier];
        const int count = segment.subcarriers;
        for (int k = (int)threadIdx.x - LEAK_TAPS; k < count + LEAK_TAPS; k += blockDim.x) {
            padded[k + LEAK_TAPS] = k >= 0 && k < count ? row[k] : ZERO;
        }
        __syncthreads();
        float2 taps[LEAK_TAPS];
        EACH(tap, LEAK_TAPS) taps[tap] = quick_phasor(-(tap + 1) * WINDOW_LEAD) * (-offset * (1.0f / (tap + 1)));
        for (int k = threadIdx.x; k < count; k += blockDim.x) {
            float2 sum = padded[k + LEAK_TAPS];
            EACH(tap, LEAK_TAPS) {
                sum = mul_add(padded[k + LEAK_TAPS + tap + 1], taps[tap], sum);
                sum = mul_conj_add(padded[k + LEAK_TAPS - tap - 1], -taps[tap], sum);
            }
            row[k] = sum;
        }
        __syncthreads();
    }
}
