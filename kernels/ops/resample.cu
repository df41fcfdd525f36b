// A mixer and a polyphase filter. blockIdx.y is the antenna. src/ops/resample has the conventions.
#include "complex.cuh"
#include "records.cuh"

// For blocks of one size, each after `taps` samples of history.
extern "C" __global__ void advance(unsigned* position, Run* run, unsigned block, unsigned taps,
                                   unsigned outputs) {
    *run = Run{0, outputs, *position - taps};
    *position += block;
}

// From interleaved antennas to planes. The angle wraps in whole numbers, so it never drifts.
extern "C" __global__ void mix(const Run* run, const float2* __restrict__ input,
                               float2* __restrict__ planes, unsigned len, unsigned step) {
    const size_t index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= len) return;
    const int angle = (run->first_input + (unsigned)index) * step;
    planes[(size_t)blockIdx.y * len + index] = input[index * gridDim.y + blockIdx.y] * phasor(angle / 4294967296.0f);
}

// One output in each thread. The table holds each tap twice, so a float4 has two.
extern "C" __global__ void filter(const Run* run, const float2* __restrict__ planes, unsigned len,
                                  const float4* __restrict__ table, unsigned taps,
                                  unsigned long long phases, unsigned long long step,
                                  unsigned long long unit, float2* __restrict__ output) {
    const size_t index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= run->outputs) return;
    const unsigned long long position = run->first + index * step, first = position / unit;
    const unsigned phase = ((position - first * unit) * phases + unit / 2) / unit;
    const float2* samples = planes + (size_t)blockIdx.y * len + first;
    const float4* row = table + phase * (taps / 2);
    float2 even = make_float2(0.0f, 0.0f), odd = even;
#pragma unroll 4
    for (unsigned pair = 0; pair < taps / 2; ++pair) {
        const float4 both = row[pair];
        even += samples[2 * pair] * both.x;
        odd += samples[2 * pair + 1] * both.z;
    }
    output[index * gridDim.y + blockIdx.y] = even + odd;
}
