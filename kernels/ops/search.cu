// ML, K-best or EP over a batch of channels [batch, ANTENNAS, STREAMS].
#define SEARCH_MIXED 0
#include "ops/search.cuh"

#if COLOURED
#define GROUP 32
#include "ops/whiten.cuh"

// One warp an item: H^H S^-1 [H y], as [batch, STREAMS, STREAMS + 1].
extern "C" __global__ void __launch_bounds__(GROUP)
whitened_systems(const float2* __restrict__ channels, const float2* __restrict__ received,
                 const float2* __restrict__ covariances, float2* __restrict__ systems) {
    __shared__ float2 system[ANTENNAS][STREAMS + 1];
    const size_t item = blockIdx.x;
    for (int at = threadIdx.x; at < ANTENNAS * (STREAMS + 1); at += GROUP) {
        const int antenna = at / (STREAMS + 1), stream = at % (STREAMS + 1);
        const size_t row = item * ANTENNAS + antenna;
        system[antenna][stream] = stream < STREAMS ? channels[row * STREAMS + stream] : received[row];
    }
    whiten(covariances + item * ANTENNAS * ANTENNAS, system);
    for (int at = threadIdx.x; at < STREAMS * (STREAMS + 1); at += GROUP) {
        float2 sum = make_float2(0.0f, 0.0f);
        for (int a = 0; a < ANTENNAS; a++) {
            sum = mul_conj_add(system[a][at % (STREAMS + 1)], system[a][at / (STREAMS + 1)], sum);
        }
        systems[item * STREAMS * (STREAMS + 1) + at] = sum;
    }
}
#endif

// With COLOURED, channels are the whitened systems.
extern "C" __global__ void __launch_bounds__(SEARCH_THREADS)
detect(const float2* __restrict__ channels, const float2* __restrict__ received,
       const float* __restrict__ variances, float* __restrict__ llrs, unsigned batch,
       unsigned variance_step) {
    const size_t item = (size_t)blockIdx.x * SEARCH_THREADS + threadIdx.x;
    if (item >= batch) return;
    Gram<STREAMS> gram;
    float2 matched[STREAMS] = {};
#if COLOURED
    const float variance = 1.0f;
    EACH(i, STREAMS) {
        const float2* row = channels + (item * STREAMS + i) * (STREAMS + 1);
        EACH(j, STREAMS) if (j < i) gram.lower[i][j] = row[j];
        gram.diagonal[i] = row[i].x;
        matched[i] = row[STREAMS];
    }
#else
    const float variance = variances[item * variance_step];
    gram.clear();
#pragma unroll 4
    for (int antenna = 0; antenna < ANTENNAS; antenna++) {
        const size_t row = item * ANTENNAS + antenna;
        float2 channel[STREAMS];
        EACH(k, STREAMS) channel[k] = channels[row * STREAMS + k];
        gram.add(channel);
        add_matched(matched, channel, received[row]);
    }
#endif
    Search<STREAMS> search;
    search.run(gram, matched, variance, STREAMS, SYMBOL_BITS);
    EACH(k, STREAMS) EACH(bit, SYMBOL_BITS) llrs[(item * STREAMS + k) * SYMBOL_BITS + bit] = search.llr(k, bit);
}
