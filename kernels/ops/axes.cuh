// Walking some of the dimensions of two arrays at once.
#ifndef ARENAPHY_AXES_CUH
#define ARENAPHY_AXES_CUH

#include "complex.cuh"
#include "records.cuh"

// The offsets in both arrays of an index over AXES_COUNT axes, fastest first.
template <int AXES_COUNT>
INLINE uint2 locate(unsigned index, const Axis* axes) {
    uint2 offsets = make_uint2(0, 0);
    EACH(at, AXES_COUNT) {
        const unsigned digit = at + 1 < AXES_COUNT ? index % axes[at].size : index;
        if (at + 1 < AXES_COUNT) index /= axes[at].size;
        offsets.x += digit * axes[at].first_stride;
        offsets.y += digit * axes[at].second_stride;
    }
    return offsets;
}

// Starts bringing a line into the cache, and holds no register while it waits.
INLINE void prefetch(const void* address) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

#endif
