// Arithmetic in integers and float64, as src/nn/graph/exact.rs defines it.
#ifndef ARENAPHY_NN_EXACT_CUH
#define ARENAPHY_NN_EXACT_CUH

#include "complex.cuh"

#define FAULT_INEXACT 3
#define FAULT_DIVISION 4

typedef signed char I8;
typedef short I16;
typedef int I32;
typedef long long I64;
typedef unsigned char U8;
typedef unsigned short U16;
typedef unsigned U32;
typedef unsigned long long U64;

template <class T> INLINE bool is_negative(T x) { return T(-1) < T(1) && I64(x) < 0; }

// Integers wrap, which C++ only promises of unsigned ones.
template <class T> INLINE T exact_sum(T a, T b) { return T(U64(a) + U64(b)); }
template <class T> INLINE T exact_difference(T a, T b) { return T(U64(a) - U64(b)); }
template <class T> INLINE T exact_product(T a, T b) { return T(U64(a) * U64(b)); }
template <class T> INLINE T magnitude(T x) { return is_negative(x) ? T(0 - U64(x)) : x; }

// The least integer over -1 wraps too.
template <class T> INLINE T exact_quotient(T a, T b, unsigned& found) {
    if (b == 0) found = FAULT_DIVISION;
    return b == 0 ? T(0) : is_negative(b) && b == T(-1) ? T(0 - U64(a)) : T(a / b);
}

template <class T> INLINE T exact_remainder(T a, T b, unsigned& found) {
    if (b == 0) found = FAULT_DIVISION;
    return b == 0 || (is_negative(b) && b == T(-1)) ? T(0) : T(a % b);
}

template <class T> INLINE T exact_power(T a, T b, unsigned& found) {
    U64 base = is_negative(b) ? exact_quotient(T(1), a, found) : a, result = 1;
    for (U64 exponent = is_negative(b) ? 0 - U64(b) : U64(b); exponent > 0; exponent /= 2) {
        if (exponent % 2) result *= base;
        base *= base;
    }
    return T(result);
}

template <class T> INLINE T bitwise_and(T a, T b) { return a & b; }
template <class T> INLINE T bitwise_or(T a, T b) { return a | b; }
template <class T> INLINE T bitwise_xor(T a, T b) { return a ^ b; }
template <class T> INLINE T shift_left(T a, T b) { return U64(b) < 64 ? T(U64(a) << b) : T(0); }
template <class T> INLINE T shift_right(T a, T b) {
    return U64(b) < 8 * sizeof(T) ? T(a >> b) : is_negative(a) ? T(-1) : T(0);
}

// The intrinsics are never fused, so each step is rounded as on a CPU.
INLINE double exact_sum(double a, double b) { return __dadd_rn(a, b); }
INLINE double exact_difference(double a, double b) { return __dadd_rn(a, -b); }
INLINE double exact_product(double a, double b) { return __dmul_rn(a, b); }
INLINE double exact_quotient(double a, double b, unsigned&) { return a / b; }
INLINE double exact_remainder(double a, double b, unsigned&) { return fmod(a, b); }
INLINE double exact_power(double a, double b, unsigned&) { return pow(a, b); }
INLINE double magnitude(double x) { return fabs(x); }
INLINE double sigmoid(double x) { return 1.0 / (1.0 + exp(-x)); }

// x / pi, less whole turns, with 1 / pi in two parts: sin would need a stack frame to reduce x.
INLINE double half_turns(double x) {
    const double high = 0.3183098861837907, low = -1.9678676675182486e-17;
    const double rounded = __dmul_rn(x, high);
    return (rounded - 2.0 * rint(0.5 * rounded)) + fma(x, low, fma(x, high, -rounded));
}
INLINE double sine(double x) { return sinpi(half_turns(x)); }
INLINE double cosine(double x) { return cospi(half_turns(x)); }

// The bits of the whole part of x, which must be from `least` to below `end`. A signed type takes −∞ as `least`.
INLINE U64 truncated(double x, double least, double end, bool is_signed, unsigned& found) {
    const double whole = is_signed && isinf(x) && x < 0.0 ? least : trunc(x);
    if (whole >= least && whole < end) return whole < 0.0 ? U64(I64(whole)) : U64(whole);
    found = FAULT_INEXACT;
    return 0;
}

// An integer that is about to become a float, which is exact up to `limit`.
template <class T> INLINE T within(T x, U64 limit, unsigned& found) {
    if ((is_negative(x) ? 0 - U64(x) : U64(x)) > limit) found = FAULT_INEXACT;
    return x;
}

template <class T> INLINE T exactly(double x, double limit, unsigned& found) {
    const T whole = T(fabs(x) <= limit ? I64(x) : 0);
    if (double(whole) != x) found = FAULT_INEXACT;
    return whole;
}

#endif
