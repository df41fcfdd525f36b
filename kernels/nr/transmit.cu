// The 5G transmitter around the LDPC encoder, for grants that are the same in every slot.
#include "complex.cuh"

// From packed code blocks to a byte a bit, with zeros for the filler.
extern "C" __global__ void unpack(const unsigned char* __restrict__ packed, unsigned char* __restrict__ bits,
                                  unsigned message_bytes, unsigned message_bits) {
    const unsigned bit = blockIdx.x * blockDim.x + threadIdx.x, block = blockIdx.y;
    if (bit >= message_bits) return;
    const unsigned byte = bit / 8 < message_bytes ? packed[block * message_bytes + bit / 8] : 0;
    bits[block * message_bits + bit] = byte >> (7 - bit % 8) & 1;
}

// Rate matching, scrambling and mapping, by the tables of src/nr/cuda_transmitter.rs.
extern "C" __global__ void fill_grid(const unsigned char* __restrict__ codewords,
                                     const unsigned* __restrict__ sources,
                                     const unsigned* __restrict__ elements,
                                     const float2* __restrict__ factors,
                                     const float2* __restrict__ points, float2* __restrict__ grid,
                                     unsigned count) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= count) return;
    const unsigned bits = elements[at] >> 28, first = elements[at] & 0xfffffff;
    unsigned index = 1;
    EACH(bit, 8) if (bit < bits) {
        const unsigned source = sources[first + bit];
        index = index << 1 | (codewords[source >> 1] ^ source & 1);
    }
    grid[at] = factors[at] * points[index];
}
