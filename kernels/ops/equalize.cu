// MF, ZF and MMSE over a batch of channels [batch, ANTENNAS, STREAMS], each in one pass.
//
// Each item's noise is variances[item * variance_step]. GROUP threads share an item: a power of two,
// up to 32. With SINR_ONLY nothing is received, and each stream's precision takes the place of its
// noise.
#include "ops/equalize_rows.cuh"

#define THREADS 128

INLINE float2 load_received(const float2* sample) {
    return SINR_ONLY ? make_float2(0.0f, 0.0f) : *sample;
}

// A symbol that is not finite, from a sample that was not, has no confidence either.
INLINE void store_stream(float2 symbol, float precision, float2* symbol_out, float* noise_out) {
    const bool sound = precision > 0.0f && fabsf(symbol.x) + fabsf(symbol.y) < DETECT_POWER_MAX;
    if (SINR_ONLY) {
        *noise_out = precision;
        return;
    }
    *symbol_out = sound ? symbol : make_float2(0.0f, 0.0f);
    *noise_out = sound ? reciprocal(precision) : __int_as_float(0x7f800000);
}

#if STREAMS <= 4 && !COLOURED

// The threads of a group share out the antennas, so that together they read whole cache lines. Each
// then solves the small system for itself, which costs less than the memory traffic.
extern "C" __global__ void __launch_bounds__(THREADS)
equalize(const float2* __restrict__ channels, const float2* __restrict__ received,
         const float* __restrict__ variances, float2* __restrict__ symbols,
         float* __restrict__ noise, unsigned batch, unsigned variance_step) {
    const int member = threadIdx.x % GROUP;
    const unsigned wanted = blockIdx.x * (THREADS / GROUP) + threadIdx.x / GROUP;
    const size_t item = min(wanted, batch - 1);
    const float variance = variances[item * variance_step];

    Gram<STREAMS> gram;
    gram.clear();
    float2 matched[STREAMS] = {};
#pragma unroll 8
    for (int first = 0; first < ANTENNAS; first += GROUP) {
        if (ANTENNAS % GROUP && first + member >= ANTENNAS) break;
        const size_t row = item * ANTENNAS + first + member;
        float2 channel[STREAMS];
#if STREAMS % 2
        EACH(k, STREAMS) channel[k] = channels[row * STREAMS + k];
#else
        EACH(k, STREAMS / 2) {
            const float4 pair = reinterpret_cast<const float4*>(channels + row * STREAMS)[k];
            channel[2 * k] = make_float2(pair.x, pair.y);
            channel[2 * k + 1] = make_float2(pair.z, pair.w);
        }
#endif
        gram.add(channel);
        add_matched(matched, channel, load_received(received + row));
    }
    EACH(i, STREAMS) {
        matched[i] = warp_sum<GROUP>(matched[i]);
        gram.diagonal[i] = warp_sum<GROUP>(gram.diagonal[i]);
        EACH(j, STREAMS) if (j < i) gram.lower[i][j] = warp_sum<GROUP>(gram.lower[i][j]);
    }

    const Filter<STREAMS> filter = gram.filter(DETECTOR, variance);
    float2 estimates[STREAMS];
    filter.apply(matched, estimates);
    EACH(round, (STREAMS + GROUP - 1) / GROUP) {
        const int stream = round * GROUP + member;
        float2 symbol = estimates[0];
        float precision = filter.precision[0];
        EACH(k, STREAMS) if (k == stream) symbol = estimates[k], precision = filter.precision[k];
        const size_t at = item * STREAMS + stream;
        if (wanted < batch && stream < STREAMS) {
            store_stream(symbol, precision, symbols + at, noise + at);
        }
    }
}

#else

typedef GramRow<STREAMS, GROUP> Row;

INLINE void store_row(const Row& row, float error, float2* symbol_out, float* noise_out) {
    float unbias;
    const float precision = stream_precision(DETECTOR, true, error, unbias);
    store_stream(row.matched * unbias, precision, symbol_out, noise_out);
}

#if !COLOURED

#define TILE (ANTENNAS < 8 ? ANTENNAS : 8)

// A group takes TILE antennas at a time through shared memory, and fetches the next while it sums.
extern "C" __global__ void __launch_bounds__(THREADS)
equalize(const float2* __restrict__ channels, const float2* __restrict__ received,
         const float* __restrict__ variances, float2* __restrict__ symbols,
         float* __restrict__ noise, unsigned batch, unsigned variance_step) {
    // Each row holds an antenna's channel, then its sample. The padding staggers the groups' banks.
    __shared__ __align__(16) float2 tiles[THREADS / GROUP][(TILE | 1)][GROUP + 2];
    const int member = threadIdx.x % GROUP;
    const unsigned wanted = blockIdx.x * (THREADS / GROUP) + threadIdx.x / GROUP;
    const size_t item = min(wanted, batch - 1);
    float2(*tile)[GROUP + 2] = tiles[threadIdx.x / GROUP];
    const float variance = variances[item * variance_step];
    channels += item * ANTENNAS * STREAMS + member;
    received += item * ANTENNAS + member;

    const float2 zero = make_float2(0.0f, 0.0f);
    float2 next[TILE], next_sample;
    const auto fetch = [&](int first) {
        EACH(a, TILE) {
            const bool exists = member < STREAMS && first + a < ANTENNAS;
            next[a] = exists ? channels[(first + a) * STREAMS] : zero;
        }
        const bool exists = member < TILE && first + member < ANTENNAS;
        next_sample = exists ? load_received(received + first) : zero;
    };
    Row row = {};
    fetch(0);
#pragma unroll 1
    for (int first = 0; first < ANTENNAS; first += TILE) {
        EACH(a, TILE) tile[a][member] = next[a];
        if (member < TILE) tile[member][GROUP] = next_sample;
        __syncwarp();
        fetch(first + TILE);
        EACH(a, TILE) row.add(tile[a][member], tile[a], tile[a][GROUP]);
        __syncwarp();
    }
    const float error = row.solve(DETECTOR, member, variance);
    const size_t at = item * STREAMS + member;
    if (wanted < batch && member < STREAMS) store_row(row, error, symbols + at, noise + at);
}

#else

#include "ops/whiten.cuh"

// The noise that passes a stream's weights w: w S w^H.
INLINE float passed_noise(const Row& row, const float2* covariance, float2 (*system)[STREAMS + 1]) {
    __shared__ float2 weights[ANTENNAS][STREAMS];
    float power = 0.0f;
    for (int a = 0; a < ANTENNAS; a++) {
        float2 weight = make_float2(0.0f, 0.0f), below = weight;
        EACH(j, STREAMS) weight = mul_conj_add(row.entries[j], system[a][j], weight);
        weights[a][threadIdx.x] = weight;
        for (int b = 0; b < a; b++) {
            below = mul_conj_add(covariance[a * ANTENNAS + b], weights[b][threadIdx.x], below);
        }
        power += norm_sqr(weight) * covariance[a * (ANTENNAS + 1)].x + 2.0f * (weight * below).x;
    }
    return power;
}

// One warp an item, for noise with a covariance matrix [batch, ANTENNAS, ANTENNAS].
extern "C" __global__ void __launch_bounds__(GROUP)
equalize_coloured(const float2* __restrict__ channels, const float2* __restrict__ received,
                  const float2* __restrict__ covariances, float2* __restrict__ symbols,
                  float* __restrict__ noise) {
    __shared__ float2 system[ANTENNAS][STREAMS + 1];
    const int member = threadIdx.x;
    const size_t item = blockIdx.x;
    const float2* covariance = covariances + item * ANTENNAS * ANTENNAS;
    for (int at = member; at < ANTENNAS * STREAMS; at += GROUP) {
        system[at / STREAMS][at % STREAMS] = channels[item * ANTENNAS * STREAMS + at];
    }
    for (int a = member; a < ANTENNAS; a += GROUP) {
        system[a][STREAMS] = load_received(received + item * ANTENNAS + a);
    }
    __syncwarp();
#if DETECTOR == DETECTOR_MMSE
    whiten(covariance, system);
#endif
    Row row = {};
    for (int a = 0; a < ANTENNAS; a++) {
        const float2 own = member < STREAMS ? system[a][member] : make_float2(0.0f, 0.0f);
        row.add(own, system[a], system[a][STREAMS]);
    }
    float error = row.solve(DETECTOR, member, DETECTOR == DETECTOR_MMSE ? 1.0f : 0.0f);
    // The compiler widens the last row's load past `system`, into what passed_noise writes next.
    __syncwarp();
    if (member >= STREAMS) return;
#if DETECTOR != DETECTOR_MMSE
    error += passed_noise(row, covariance, system);
#endif
    store_row(row, error, symbols + item * STREAMS + member, noise + item * STREAMS + member);
}

#endif
#endif
