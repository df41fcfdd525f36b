// CRCs of messages of any length, with a block of threads for each message.

#define THREADS 128

// The remainder of `bytes`, in the top bits of a word. Each thread divides its share, counted from
// the end, and moves the result on by the host's factor for the shares that follow it.
__device__ __forceinline__ unsigned block_remainder(const unsigned char* bytes, unsigned length,
                                                    const unsigned* factors, unsigned polynomial) {
    __shared__ unsigned sums[THREADS / 32];
    const auto shifted = [=](unsigned value) { return value << 1 ^ ((int)value >> 31 & polynomial); };
    const int share = (length + THREADS - 1) / THREADS, end = (int)length - share * (int)threadIdx.x;
    unsigned own = 0, term = 0;
    for (int at = max(end - share, 0); at < end; at++) {
        own ^= (unsigned)bytes[at] << 24;
#pragma unroll
        for (int bit = 0; bit < 8; bit++) own = shifted(own);
    }
    const unsigned factor = factors[threadIdx.x];
#pragma unroll
    for (int bit = 23; bit >= 0; bit--) term = shifted(term) ^ (factor >> bit & 1 ? own : 0);
    for (int distance = 16; distance > 0; distance /= 2) term ^= __shfl_xor_sync(~0u, term, distance);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = term;
    __syncthreads();
    return sums[0] ^ sums[1] ^ sums[2] ^ sums[3];
}

extern "C" __global__ void __launch_bounds__(THREADS)
append_crc(const unsigned char* __restrict__ payloads, const unsigned* __restrict__ factors,
           unsigned char* __restrict__ messages, unsigned length, unsigned polynomial, unsigned bits) {
    payloads += (size_t)blockIdx.x * length;
    messages += (size_t)blockIdx.x * (length + bits / 8);
    const unsigned parity = block_remainder(payloads, length, factors, polynomial);
    for (unsigned at = threadIdx.x; at < length; at += THREADS) messages[at] = payloads[at];
    if (threadIdx.x < bits / 8) messages[length + threadIdx.x] = parity >> (24 - 8 * threadIdx.x);
}

extern "C" __global__ void __launch_bounds__(THREADS)
check_crc(const unsigned char* __restrict__ messages, const unsigned* __restrict__ factors,
          unsigned char* __restrict__ passed, unsigned length, unsigned polynomial, unsigned) {
    const unsigned left = block_remainder(messages + (size_t)blockIdx.x * length, length, factors, polynomial);
    if (threadIdx.x == 0) passed[blockIdx.x] = left == 0;
}
