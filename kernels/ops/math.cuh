// What the formulas of src/ops/math/cuda.rs call.
//
// A formula is a list of statements that sets the float2 `value` for position `i`, perhaps from what
// `value` was. PARAMETERS declares the arrays that it reads, and the array `out`.
#ifndef ARENAPHY_MATH_CUH
#define ARENAPHY_MATH_CUH

#include "complex.cuh"

template <class T>
INLINE float2 widen(T x) { return make_float2(x, 0.0f); }
INLINE float2 widen(uchar2 x) { return make_float2(x.x, x.y); }
INLINE float2 widen(char2 x) { return make_float2(x.x, x.y); }
INLINE float2 widen(short2 x) { return make_float2(x.x, x.y); }
INLINE float2 widen(float2 x) { return x; }

// Integers are rounded with ties to even, and saturate. NaN becomes 0.
INLINE int rounded(float x, int least, int most) { return max(least, min(most, __float2int_rn(x))); }

INLINE void store(unsigned char& to, float2 x) { to = rounded(x.x, 0, 255); }
INLINE void store(signed char& to, float2 x) { to = rounded(x.x, -128, 127); }
INLINE void store(unsigned short& to, float2 x) { to = rounded(x.x, 0, 65535); }
INLINE void store(short& to, float2 x) { to = rounded(x.x, -32768, 32767); }
INLINE void store(unsigned& to, float2 x) { to = __float2uint_rn(x.x); }
INLINE void store(int& to, float2 x) { to = __float2int_rn(x.x); }
INLINE void store(unsigned long long& to, float2 x) { to = x.x == x.x ? __float2ull_rn(x.x) : 0; }
INLINE void store(long long& to, float2 x) { to = x.x == x.x ? __float2ll_rn(x.x) : 0; }
INLINE void store(float& to, float2 x) { to = x.x; }
INLINE void store(double& to, float2 x) { to = x.x; }
INLINE void store(float2& to, float2 x) { to = x; }
INLINE void store(uchar2& to, float2 x) {
    to = make_uchar2(rounded(x.x, 0, 255), rounded(x.y, 0, 255));
}
INLINE void store(char2& to, float2 x) {
    to = make_char2(rounded(x.x, -128, 127), rounded(x.y, -128, 127));
}
INLINE void store(short2& to, float2 x) {
    to = make_short2(rounded(x.x, -32768, 32767), rounded(x.y, -32768, 32767));
}

// An angle without its whole turns. sinf and cosf would need a stack frame for this.
INLINE float half_turns(float radians) {
    const float high = 0.15915494f, low = 6.4206382e-9f;
    return 2.0f * fmaf(radians, low, fmaf(radians, high, -rintf(radians * high)));
}

// Unlike fminf and fmaxf, these pass a NaN on.
INLINE float least_of(float a, float b) { return a < b || a != a ? a : b; }
INLINE float most_of(float a, float b) { return a > b || a != a ? a : b; }

#endif
