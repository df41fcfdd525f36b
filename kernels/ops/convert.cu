// Interleaved stored samples to one row of floats for each antenna.
#include "ops/convert.cuh"

// One thread for each stored sample, so that the reads are coalesced: they may cross the bus.
extern "C" __global__ void convert(const void* __restrict__ raw, float2* __restrict__ rows,
                                   unsigned samples, unsigned antennas) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < samples * antennas) {
        rows[index % antennas * samples + index / antennas] = load_sample<FORMAT>(raw, index);
    }
}
