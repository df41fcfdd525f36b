// Windows of stored samples as a model's input, with a block for each.
#include "complex.cuh"
#include "ops/convert.cuh"

#define THREADS 256

// The strides are those of a sample and of a part (I or Q of an antenna) in `input`.
extern "C" __global__ void __launch_bounds__(THREADS)
nn_samples(const void* __restrict__ raw, float* __restrict__ input, int samples, int antennas,
           int sample_stride, int part_stride, int normalizes) {
    __shared__ float energies[THREADS / 32];
    const int first = blockIdx.x * samples * antennas;
    float gain = 1.0f;
    if (normalizes) {
        float energy = 0.0f;
        for (int at = threadIdx.x; at < samples * antennas; at += THREADS)
            energy += norm_sqr(load_sample<FORMAT>(raw, first + at));
        energy = warp_sum(energy);
        if (threadIdx.x % 32 == 0) energies[threadIdx.x / 32] = energy;
        __syncthreads();
        energy = 0.0f;
        EACH(warp, THREADS / 32) energy += energies[warp];
        gain = energy > 1e-30f ? sqrtf(samples * antennas / energy) : 0.0f;
    }
    for (int at = threadIdx.x; at < samples * antennas; at += THREADS) {
        const float2 value = load_sample<FORMAT>(raw, first + at) * gain;
        float* to = input + 2 * first + at / antennas * sample_stride + 2 * (at % antennas) * part_stride;
        to[0] = value.x;
        to[part_stride] = value.y;
    }
}
