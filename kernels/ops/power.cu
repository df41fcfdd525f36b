// The mean of |x|^2 over some axes.
//
// GROUP neighbouring threads share a mean where the fastest axis is summed, so that reads are always
// of neighbours. Where there are too few means to fill the GPU, each is summed in several parts.
#include "ops/axes.cuh"

#define THREADS 256

// Writes [means, parts].
extern "C" __global__ void __launch_bounds__(THREADS)
power_parts(const float2* __restrict__ values, float* __restrict__ out,
            const Axis* __restrict__ axes, unsigned means, unsigned terms, unsigned parts,
            float scale) {
    const unsigned group = blockIdx.x * (THREADS / GROUP) + threadIdx.x / GROUP;
    const unsigned mean = group % means, part = group / means, member = threadIdx.x % GROUP;
    values += locate<KEPT_AXES>(mean, axes).x;
    float sum = 0.0f;
#pragma unroll 4
    for (unsigned term = part * GROUP + member; term < terms; term += parts * GROUP) {
        sum += norm_sqr(values[locate<SUMMED_AXES>(term, axes + KEPT_AXES).x]);
    }
    sum = warp_sum<GROUP>(sum);
    if (part < parts && member == 0) out[mean * parts + part] = sum * scale;
}

// One warp a mean.
extern "C" __global__ void __launch_bounds__(32)
power_total(const float* __restrict__ shares, float* __restrict__ out, unsigned parts) {
    float sum = 0.0f;
#pragma unroll 8
    for (unsigned part = threadIdx.x; part < parts; part += 32) sum += shares[blockIdx.x * parts + part];
    sum = warp_sum(sum);
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
}
