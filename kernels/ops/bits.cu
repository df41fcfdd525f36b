// Operators on bits, with a thread for each value of the output.

#define FOR_THIS_THREAD(at, count)                             \
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x; \
    if (at >= (count)) return

extern "C" __global__ void unpack(const unsigned char* __restrict__ bytes, unsigned char* __restrict__ bits,
                                  unsigned count, unsigned row_bits) {
    FOR_THIS_THREAD(at, count);
    const unsigned bit = at % row_bits;
    bits[at] = bytes[at / row_bits * ((row_bits + 7) / 8) + bit / 8] >> (7 - bit % 8) & 1;
}

extern "C" __global__ void pack(const unsigned char* __restrict__ bits, unsigned char* __restrict__ bytes,
                                unsigned count, unsigned row_bits) {
    FOR_THIS_THREAD(at, count);
    const unsigned row_bytes = (row_bits + 7) / 8, first = at % row_bytes * 8;
    unsigned byte = 0;
    for (unsigned bit = first; bit < first + 8; bit++) {
        byte = 2 * byte + (bit < row_bits ? bits[at / row_bytes * row_bits + bit] & 1 : 0);
    }
    bytes[at] = byte;
}

extern "C" __global__ void map(const unsigned char* __restrict__ bits, const float2* __restrict__ points,
                               float2* __restrict__ symbols, unsigned count, unsigned width) {
    FOR_THIS_THREAD(at, count);
    unsigned label = 0;
    for (unsigned bit = 0; bit < width; bit++) label = 2 * label + (bits[at * width + bit] & 1);
    symbols[at] = points[label];
}

// In place. A bit is flipped, and an LLR is negated.
extern "C" __global__ void scramble(const unsigned* __restrict__ sequence, signed char* values,
                                    unsigned count, unsigned row_len, unsigned are_llrs) {
    FOR_THIS_THREAD(at, count);
    const unsigned bit = at % row_len;
    if (sequence[bit / 32] >> bit % 32 & 1) values[at] = are_llrs ? min(-values[at], 127) : values[at] ^ 1;
}
