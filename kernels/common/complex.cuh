// Complex arithmetic on float2, and sums across a warp.
#ifndef ARENAPHY_COMPLEX_CUH
#define ARENAPHY_COMPLEX_CUH

#define INLINE __device__ __forceinline__

// A loop that is unrolled, so that the arrays it indexes can stay in registers.
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

INLINE float2 operator+(float2 a, float2 b) { return make_float2(a.x + b.x, a.y + b.y); }
INLINE float2 operator-(float2 a, float2 b) { return make_float2(a.x - b.x, a.y - b.y); }
INLINE float2 operator-(float2 a) { return make_float2(-a.x, -a.y); }
INLINE float2 operator*(float2 a, float b) { return make_float2(a.x * b, a.y * b); }
INLINE float2 operator*(float a, float2 b) { return b * a; }
INLINE float2 operator*(float2 a, float2 b) {
    return make_float2(fmaf(a.x, b.x, -a.y * b.y), fmaf(a.x, b.y, a.y * b.x));
}
INLINE void operator+=(float2& a, float2 b) { a = a + b; }
INLINE void operator-=(float2& a, float2 b) { a = a - b; }

INLINE float2 conj(float2 a) { return make_float2(a.x, -a.y); }
INLINE float norm_sqr(float2 a) { return fmaf(a.x, a.x, a.y * a.y); }

// a conj(b)
INLINE float2 mul_conj(float2 a, float2 b) { return a * conj(b); }

// a b + sum
INLINE float2 mul_add(float2 a, float2 b, float2 sum) {
    return make_float2(fmaf(-a.y, b.y, fmaf(a.x, b.x, sum.x)),
                       fmaf(a.y, b.x, fmaf(a.x, b.y, sum.y)));
}

// a conj(b) + sum
INLINE float2 mul_conj_add(float2 a, float2 b, float2 sum) { return mul_add(a, conj(b), sum); }

// exp(2 pi j turns). Unlike sincosf, sincospif needs no stack frame for large angles.
INLINE float2 phasor(float turns) {
    float sine, cosine;
    sincospif(2.0f * turns, &sine, &cosine);
    return make_float2(cosine, sine);
}

// The sum over each group of WIDTH neighbouring threads. All 32 threads must call it.
template <int WIDTH = 32>
INLINE float warp_sum(float value) {
#pragma unroll
    for (int step = WIDTH / 2; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

template <int WIDTH = 32>
INLINE float2 warp_sum(float2 value) {
    const float re = warp_sum<WIDTH>(value.x);
    return make_float2(re, warp_sum<WIDTH>(value.y));
}

INLINE float warp_max(float value) {
#pragma unroll
    for (int step = 16; step > 0; step /= 2) {
        value = fmaxf(value, __shfl_xor_sync(~0u, value, step));
    }
    return value;
}

#endif
