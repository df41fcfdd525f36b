// Pairs of half-precision numbers in one word, without the toolkit's headers.
#ifndef ARENAPHY_HALF2_CUH
#define ARENAPHY_HALF2_CUH

#if __CUDA_ARCH__ >= 530

__device__ __forceinline__ unsigned h2_add(unsigned a, unsigned b) {
    asm("add.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

__device__ __forceinline__ unsigned h2_sub(unsigned a, unsigned b) {
    asm("sub.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

__device__ __forceinline__ unsigned h2_fma(unsigned a, unsigned b, unsigned c) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// a * b + c, clamped to [0, 1].
__device__ __forceinline__ unsigned h2_fma_saturate(unsigned a, unsigned b, unsigned c) {
    asm("fma.rn.sat.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// 1 where equal and 0 elsewhere.
__device__ __forceinline__ unsigned h2_equal(unsigned a, unsigned b) {
    asm("set.eq.f16x2.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

// 1 where negative and 0 elsewhere.
__device__ __forceinline__ unsigned h2_negative(unsigned a) {
    asm("set.lt.f16x2.f16x2 %0, %0, %1;" : "+r"(a) : "r"(0));
    return a;
}

#else  // A target without half arithmetic gets the same results through single precision.

__device__ __forceinline__ float h2_part(unsigned pair, int part) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)(pair >> 16 * part)));
    return value;
}

__device__ __forceinline__ unsigned h2_pair(float low, float high) {
    unsigned short first, second;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(first) : "f"(low));
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(second) : "f"(high));
    return first | (unsigned)second << 16;
}

__device__ __forceinline__ float h2_fma_part(unsigned a, unsigned b, unsigned c, int part) {
    return fmaf(h2_part(a, part), h2_part(b, part), h2_part(c, part));
}

__device__ __forceinline__ unsigned h2_fma(unsigned a, unsigned b, unsigned c) {
    return h2_pair(h2_fma_part(a, b, c, 0), h2_fma_part(a, b, c, 1));
}

__device__ __forceinline__ unsigned h2_fma_saturate(unsigned a, unsigned b, unsigned c) {
    return h2_pair(__saturatef(h2_fma_part(a, b, c, 0)), __saturatef(h2_fma_part(a, b, c, 1)));
}

__device__ __forceinline__ unsigned h2_add(unsigned a, unsigned b) {
    return h2_fma(b, 0x3c003c00u, a);
}

__device__ __forceinline__ unsigned h2_sub(unsigned a, unsigned b) {
    return h2_fma(b, 0xbc00bc00u, a);
}

__device__ __forceinline__ unsigned h2_equal(unsigned a, unsigned b) {
    return h2_pair(h2_part(a, 0) == h2_part(b, 0), h2_part(a, 1) == h2_part(b, 1));
}

__device__ __forceinline__ unsigned h2_negative(unsigned a) {
    return h2_pair(h2_part(a, 0) < 0, h2_part(a, 1) < 0);
}

#endif

// Puts the lesser of each pair in `low` and the greater in `high`. Neither may be negative.
__device__ __forceinline__ void h2_order(unsigned& low, unsigned& high) {
    const unsigned a = low, b = high;
#if __CUDA_ARCH__ >= 800
    asm("min.f16x2 %0, %1, %2;" : "=r"(low) : "r"(a), "r"(b));
    asm("max.f16x2 %0, %1, %2;" : "=r"(high) : "r"(a), "r"(b));
#else
    // Such halves order like integers. Each top bit survives the subtraction if a >= b, and the
    // permutation spreads it over its half.
    unsigned swap;
    asm("prmt.b32 %0, %1, 0, 0xbb99;" : "=r"(swap) : "r"(a + 0x80008000u - b));
    low = (b & swap) | (a & ~swap);
    high = (a & swap) | (b & ~swap);
#endif
}

#endif
