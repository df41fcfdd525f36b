// What the neural receiver and the neural demapper share.
#ifndef ARENAPHY_NR_NEURAL_CUH
#define ARENAPHY_NR_NEURAL_CUH

#include "nr/nr.cuh"

INLINE signed char quantised(float llr) { return max(-127, min(127, __float2int_rn(llr * LLR_SCALE))); }

#endif
