// Least-squares channel estimates [times, bins, antennas, streams], with a thread for each.
//
// src/ops/estimate/mod.rs makes the tables.
#include "complex.cuh"
#include "records.cuh"

extern "C" __global__ void least_squares(const float2* __restrict__ grid, const Share* __restrict__ shares,
                                         const float* __restrict__ weights, float2* __restrict__ channels,
                                         unsigned count, unsigned bins, unsigned antennas, unsigned streams,
                                         unsigned depth, unsigned antenna_stride) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x, stream = at % streams;
    if (at >= count) return;
    const unsigned matrix = at / streams / antennas;
    grid += at / streams % antennas * antenna_stride;
    shares += 2 * ((size_t)(matrix % bins) * streams + stream) * depth;
    weights += ((size_t)(matrix / bins) * streams + stream) * depth;
    float2 sum = make_float2(0.0f, 0.0f);
    for (unsigned occasion = 0; occasion < depth; occasion++) {
        if (weights[occasion] == 0.0f) continue;
        const Share low = shares[2 * occasion], high = shares[2 * occasion + 1];
        sum += mul_add(grid[low.offset], low.factor, grid[high.offset] * high.factor) * weights[occasion];
    }
    channels[at] = sum;
}
