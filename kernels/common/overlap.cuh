// For a kernel that may start while the one before it still runs (`Launch::overlapping`).
//
// Until `await_earlier_kernels` it may write nothing global, and read only constants and what
// was uploaded. Pointers to anything else must not be `const __restrict__` or go through `__ldg`:
// such loads can move ahead of the wait. Some thread of the launch must wait, even if there is no
// work, because the next kernel waits for this one alone.
#ifndef ARENAPHY_OVERLAP_CUH
#define ARENAPHY_OVERLAP_CUH

__device__ __forceinline__ void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

#endif
