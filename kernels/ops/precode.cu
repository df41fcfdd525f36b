// Regularised zero-forcing precoders [batch, ANTENNAS, LAYERS] of channels [batch, LAYERS, ANTENNAS].
//
// The precoder is the adjoint of the MMSE filter for the channel's adjoint. GROUP threads share an
// item, one for each layer.
#include "ops/equalize_rows.cuh"

#define THREADS 128

extern "C" __global__ void __launch_bounds__(THREADS)
precode(const float2* __restrict__ channels, float2* __restrict__ precoders, unsigned batch,
        float regularization) {
    const int member = threadIdx.x % GROUP;
    const unsigned wanted = blockIdx.x * (THREADS / GROUP) + threadIdx.x / GROUP;
    const size_t start = (size_t)min(wanted, batch - 1) * ANTENNAS * LAYERS;
    const float2 zero = make_float2(0.0f, 0.0f);
    channels += start;

    GramRow<LAYERS, GROUP> row = {};
#pragma unroll 2
    for (int a = 0; a < ANTENNAS; a++) {
        float2 column[LAYERS];
        EACH(j, LAYERS) column[j] = conj(channels[j * ANTENNAS + a]);
        row.add(member < LAYERS ? conj(channels[member * ANTENNAS + a]) : zero, column, zero);
    }
    const float error = row.solve(DETECTOR_MMSE, member, regularization);
    if (wanted >= batch || member >= LAYERS) return;
    float unbias;
    const bool usable = stream_precision(DETECTOR_MMSE, true, error, unbias) > 0.0f;

    // Each weight is computed twice, which costs less than writing it twice.
    const auto weight = [&](int a) {
        float2 sum = zero;
        EACH(j, LAYERS) sum = mul_add(row.entries[j], channels[j * ANTENNAS + a], sum);
        return conj(sum) * unbias;
    };
    float energy = 0.0f;
#pragma unroll 2
    for (int a = 0; a < ANTENNAS; a++) energy += norm_sqr(weight(a));
    const float scale = rsqrtf(energy);
#pragma unroll 2
    for (int a = 0; a < ANTENNAS; a++) {
        precoders[start + a * LAYERS + member] = usable ? weight(a) * scale : zero;
    }
}
