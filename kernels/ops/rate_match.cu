// Rate matching and its recovery (TS 38.212 5.4.2), with a thread for each value of the output.
//
// src/ops/rate_match/mod.rs explains positions and places.
#include "records.cuh"

extern "C" __global__ void rate_match(Ring ring, unsigned batch, unsigned pitch, unsigned sent_bits,
                                      unsigned width, const unsigned char* __restrict__ sendable,
                                      unsigned char* __restrict__ sent) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x, bit = at % sent_bits;
    if (at >= batch * sent_bits) return;
    const unsigned selected = bit % width * (sent_bits / width) + bit / width;
    const unsigned place = (ring.start + selected) % ring.places;
    sent[at] = sendable[at / sent_bits * pitch + place + (place < ring.filler_start ? 0 : ring.filler_bits)];
}

extern "C" __global__ void rate_recover(Ring ring, unsigned batch, unsigned sent_bits, unsigned len,
                                        unsigned width, const signed char* __restrict__ received,
                                        signed char* __restrict__ llrs) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x, position = at % len;
    if (at >= batch * len) return;
    if (position - ring.filler_start < ring.filler_bits) {
        llrs[at] = 127;
        return;
    }
    const unsigned place = position - (position < ring.filler_start ? 0 : ring.filler_bits);
    const unsigned symbols = sent_bits / width;
    int sum = 0;
    unsigned selected = (place + ring.places - ring.start) % ring.places;
    for (; selected < sent_bits; selected += ring.places) {
        sum += received[at / len * sent_bits + selected % symbols * width + selected / symbols];
        sum = max(min(sum, 127), -128);
    }
    llrs[at] = sum;
}
