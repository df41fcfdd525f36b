// Makes `#if NAME` an error where NAME is not defined, as any other use of it is. Left alone, the
// preprocessor would read it as 0. `kernel_source!` puts this in front of each of our kernel files.
#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diag_error 193
#else
#pragma diag_error 193
#endif
