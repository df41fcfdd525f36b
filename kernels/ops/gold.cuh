// The Gold sequence of TS 38.211 5.2.1, a word at a time and in any order.
#ifndef ARENAPHY_GOLD_CUH
#define ARENAPHY_GOLD_CUH

// The second register's first 64 outputs: 28 more are right after one round, all after two.
__device__ __forceinline__ unsigned long long gold_window(unsigned c_init) {
    unsigned long long window = c_init;
#pragma unroll
    for (int round = 0; round < 2; ++round) {
        window = c_init | (window ^ window >> 1 ^ window >> 2 ^ window >> 3) << 31;
    }
    return window;
}

// c(n), from entry n / 32 of the host's jump table.
__device__ __forceinline__ unsigned gold_bit(unsigned long long window, uint2 jump, unsigned n) {
    const unsigned outputs = __funnelshift_r((unsigned)window, (unsigned)(window >> 32), n);
    return (__popc(outputs & jump.y) ^ jump.x >> n % 32) & 1;
}

// Word w of the sequence, c(32 w) in bit 0, from entry w of the host's jump table.
__device__ __forceinline__ unsigned gold_word(unsigned c_init, uint2 jump) {
    const unsigned long long window = gold_window(c_init);
    unsigned word = jump.x;
#pragma unroll
    for (int term = 0; term < 31; ++term) {
        if (jump.y >> term & 1) word ^= (unsigned)(window >> term);
    }
    return word;
}

#endif
