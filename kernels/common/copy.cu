// Copies one strided view to another, with a thread for each value.
//
// LENS and the strides are lists such as AXIS(3)AXIS(4), because a macro's value may have no comma.
// The last axis is the destination's fastest, so that writes are coalesced.

#define AXIS(value) value##u,

struct __align__(VALUE_BYTES) Value {
    typedef unsigned char Item;
#if VALUE_BYTES == 1
    unsigned char bits;
#elif VALUE_BYTES == 2
    unsigned short bits;
#elif VALUE_BYTES == 4
    unsigned bits;
#else
    unsigned long long bits;
#endif
};

extern "C" __global__ void copy(const Value* __restrict__ from, Value* __restrict__ to,
                                unsigned count) {
    constexpr unsigned lens[] = {LENS}, from_strides[] = {FROM_STRIDES}, to_strides[] = {TO_STRIDES};
    unsigned rest = blockIdx.x * blockDim.x + threadIdx.x, from_at = 0, to_at = 0;
    if (rest >= count) return;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; axis--) {
        from_at += rest % lens[axis] * from_strides[axis];
        to_at += rest % lens[axis] * to_strides[axis];
        rest /= lens[axis];
    }
    to[to_at] = from[from_at];
}
