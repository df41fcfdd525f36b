/* Stands in for the CUDA driver, cuFFT, NVRTC and NVML, to test what arenaphy does when they fail.
 * It runs no kernel. It counts what is held, and writes the count to $FAKE_REPORT at exit.
 *
 * Built plain, it has only the functions of CUDA 10.2. -DMODERN adds later ones, and -DNO_GRAPHS
 * and -DNO_CUFFT take some away. The FAKE_ variables below set what goes wrong. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, OUT_OF_MEMORY = 2, NO_DEVICE = 100, BAD_IMAGE = 200, NO_CONTEXT = 201, LAUNCH = 719 };
typedef void *Handle;

static long steps, contexts, misuses, launches, plans, copies, device_bytes;
/* Kernels are compiled on several threads. */
static _Atomic long held, compilations;
static __thread int depth;

/* A test that loads this library itself may set this. It is then told of each copy, fill, launch and
 * wait, and device memory is real, so that it can carry out the copies. */
void (*fake_observer)(const char *call, Handle stream, uint64_t to, uint64_t from, size_t bytes);

static int tell(const char *call, Handle stream, uint64_t to, uint64_t from, size_t bytes) {
    if (fake_observer) fake_observer(call, stream, to, from, bytes);
    return OK;
}

static long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? atol(text) : otherwise;
}

static long own_bytes(void) {
    return contexts ? (setting("FAKE_CONTEXT_MIB", 0) << 20) + device_bytes : 0;
}

/* With FAKE_POOL_MIB it is a Jetson whose GPU takes pages from nvmap's pool before it takes any that
 * are available. FAKE_MEMINFO is the file that shows this, and the pool too with FAKE_SHOWS_POOL. */
static void show_memory(void) {
    const char *path = getenv("FAKE_MEMINFO");
    FILE *file = path ? fopen(path, "w") : NULL;
    if (!file) return;
    long pool_kib = (setting("FAKE_POOL_MIB", 0) << 10) - (own_bytes() >> 10);
    fprintf(file, "MemTotal: %d kB\nMemAvailable: %ld kB\n", 7607 << 10,
            (6000 << 10) + (pool_kib < 0 ? pool_kib : 0));
    if (setting("FAKE_SHOWS_POOL", 0)) fprintf(file, "NvMapMemFree: %ld kB\n", pool_kib < 0 ? 0 : pool_kib);
    fclose(file);
}

/* A call that needs memory. Number FAKE_FAIL_STEP finds none. */
static int step(void) {
    if (depth == 0) return misuses++, NO_CONTEXT;
    return ++steps == setting("FAKE_FAIL_STEP", 0) ? OUT_OF_MEMORY : OK;
}

static int make(Handle *handle) {
    int status = step();
    if (status == OK) *handle = (Handle)(intptr_t)steps, held++;
    return status;
}

static int destroy(Handle handle) {
    misuses += handle == NULL || contexts == 0;
    return held--, OK;
}

__attribute__((destructor)) static void report(void) {
    const char *path = getenv("FAKE_REPORT");
    FILE *file = path ? fopen(path, "w") : NULL;
    if (!file) return;
    fprintf(file,
            "{\"steps\":%ld,\"leaked\":%ld,\"misuses\":%ld,\"launches\":%ld,\"plans\":%ld,"
            "\"compilations\":%ld,\"copies\":%ld}",
            steps, held + contexts + depth, misuses, launches, plans, compilations, copies);
    fclose(file);
}

#ifdef MODERN
#define VERSION 12060
#else
#define VERSION 10020
#endif

int cuInit(unsigned flags) { return setting("FAKE_INIT_ERROR", OK); }
int cuDriverGetVersion(int *version) { return *version = setting("FAKE_VERSION", VERSION), OK; }

int cuGetErrorName(int status, const char **text) {
    *text = status == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
            : status == NO_DEVICE   ? "CUDA_ERROR_NO_DEVICE"
            : status == LAUNCH      ? "CUDA_ERROR_LAUNCH_FAILED"
                                    : NULL;
    return *text == NULL;
}

int cuGetErrorString(int status, const char **text) {
    *text = status == OUT_OF_MEMORY ? "out of memory" : NULL;
    return *text == NULL;
}

int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, OK; }
int cuDeviceGetCount(int *count) { return *count = 1, OK; }
int cuDeviceGetName(char *name, int room, int device) { return snprintf(name, room, "Fake"), OK; }

static size_t total_bytes(void) { return setting("FAKE_TOTAL_MIB", 8192) << 20; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = total_bytes(), OK; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum { MULTIPROCESSORS = 16, INTEGRATED = 18, MAJOR = 75, MINOR = 76 };
    long architecture = setting("FAKE_ARCHITECTURE", 87);
    *value = attribute == MULTIPROCESSORS ? 8
             : attribute == INTEGRATED    ? setting("FAKE_INTEGRATED", 0)
             : attribute == MAJOR         ? architecture / 10
             : attribute == MINOR         ? architecture % 10
                                          : 1024;
    return OK;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    return *flags = 0, *active = contexts > 0, OK;
}

int cuDevicePrimaryCtxRetain(Handle *context, int device) {
    if (contexts == 0 && ++steps == setting("FAKE_FAIL_STEP", 0)) return OUT_OF_MEMORY;
    return *context = &contexts, contexts++, show_memory(), OK;
}

int cuDevicePrimaryCtxRelease(int device) { return contexts--, show_memory(), OK; }
int cuCtxPushCurrent_v2(Handle context) { return misuses += contexts == 0, depth++, OK; }
int cuCtxPopCurrent_v2(Handle *context) { return depth--, OK; }
int cuCtxSetLimit(int limit, size_t value) { return OK; }
int cuCtxGetStreamPriorityRange(int *low, int *high) { return *low = 0, *high = -1, OK; }

int cuMemGetInfo_v2(size_t *free, size_t *total) {
    *total = total_bytes();
    return *free = (setting("FAKE_FREE_MIB", 8000) << 20) - device_bytes, OK;
}

int cuMemHostAlloc(void **host, size_t bytes, unsigned flags) {
    int status = make(host);
    return status == OK && posix_memalign(host, 4096, bytes) ? OUT_OF_MEMORY : status;
}

int cuMemFreeHost(void *host) { return free(host), destroy(&held); }

/* Unless there is an observer, device memory is never touched, so an address can carry the size. */
int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    if (fake_observer) return cuMemHostAlloc((void **)address, bytes, 0);
    if (bytes > (size_t)setting("FAKE_BLOCK_MAX", 1L << 34)) return OUT_OF_MEMORY;
    Handle handle;
    int status = make(&handle);
    if (status == OK) *address = (bytes + 255) / 256 << 36, device_bytes += *address >> 28;
    return show_memory(), status;
}

int cuMemFree_v2(uint64_t address) {
    if (fake_observer) return cuMemFreeHost((void *)address);
    return device_bytes -= address >> 28, show_memory(), destroy((Handle)address);
}

int cuMemHostGetDevicePointer_v2(uint64_t *address, void *host, unsigned flags) {
    return *address = (uintptr_t)host, step();
}

int cuMemcpyHtoDAsync_v2(uint64_t to, void *from, size_t bytes, Handle stream) {
    return copies++, tell("upload", stream, to, (uintptr_t)from, bytes);
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t bytes, Handle stream) {
    return copies++, tell("download", stream, (uintptr_t)to, from, bytes);
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, Handle stream) {
    return tell("copy", stream, to, from, bytes);
}

int cuMemsetD8Async(uint64_t to, unsigned char value, size_t bytes, Handle stream) {
    return tell("fill", stream, to, value, bytes);
}

/* A kernel's fault shows at a later wait, and then for ever. */
static int fault(void) { return launches >= setting("FAKE_FAIL_LAUNCH", INT32_MAX) ? LAUNCH : OK; }

int cuStreamCreateWithPriority(Handle *stream, unsigned flags, int rank) { return make(stream); }
int cuStreamDestroy_v2(Handle stream) { return destroy(stream); }
int cuCtxSynchronize(void) { return misuses += depth == 0, tell("wait for all", 0, 0, 0, 0), fault(); }
int cuStreamSynchronize(Handle stream) { return tell("wait", stream, 0, 0, 0), fault(); }
int cuStreamQuery(Handle stream) { return fault(); }
int cuStreamWaitEvent(Handle stream, Handle event, unsigned flags) { return OK; }
int cuEventCreate(Handle *event, unsigned flags) { return make(event); }
int cuEventRecord(Handle event, Handle stream) { return tell("record", stream, 0, 0, 0); }
int cuEventQuery(Handle event) { return fault(); }
int cuEventSynchronize(Handle event) { return fault(); }
int cuEventElapsedTime(float *ms, Handle start, Handle end) { return *ms = 1, OK; }
int cuEventDestroy_v2(Handle event) { return destroy(event); }

#ifndef NO_GRAPHS
int cuStreamBeginCapture_v2(Handle stream, int mode) { return misuses += !stream, step(); }
int cuStreamEndCapture(Handle stream, Handle *graph) { return make(graph); }
int cuGraphInstantiate(Handle *exec, Handle g, void *node, char *log, size_t n) { return make(exec); }
int cuGraphLaunch(Handle exec, Handle stream) { return launches++, tell("graph", stream, 0, 0, 0); }
int cuGraphDestroy(Handle graph) { return destroy(graph); }
int cuGraphExecDestroy(Handle exec) { return destroy(exec); }
#endif

/* The one image that NVRTC makes and the driver takes. */
#define IMAGE (setting("FAKE_IMAGE", 1) == 1 ? "one" : "two")

int cuModuleLoadData(Handle *module, const char *image) {
    return strcmp(image, IMAGE) ? BAD_IMAGE : make(module);
}

int cuModuleGetFunction(Handle *function, Handle module, const char *name) {
    return *function = module, step();
}

int cuFuncGetAttribute(int *value, int attribute, Handle function) { return *value = 0, OK; }
int cuFuncSetAttribute(Handle function, int attribute, int value) { return OK; }
int cuModuleUnload(Handle module) { return destroy(module); }
int cuLaunchHostFunc(Handle stream, void (*call)(void *), void *data) { return call(data), OK; }

int cuLaunchKernel(Handle function, int x, int y, int z, int bx, int by, int bz, int shared, Handle stream) {
    return misuses += depth == 0, launches++, tell("launch", stream, 0, 0, 0);
}

#ifndef NO_CUFFT
int cufftCreate(int *plan) {
    Handle handle;
    return *plan = ++plans, make(&handle);
}

int cufftMakePlanMany(int plan, int rank, int *n, int *in, int in_stride, int in_distance, int *out,
                      int out_stride, int out_distance, int type, int batch, size_t *work) {
    return *work = 0, step();
}

int cufftGetVersion(int *version) { return *version = 10102, OK; }
int cufftSetAutoAllocation(int plan, int on) { return misuses += on, OK; }
int cufftSetWorkArea(int plan, void *work) { return OK; }
int cufftSetStream(int plan, Handle stream) { return OK; }
int cufftExecC2C(int plan, void *in, void *out, int direction) { return OK; }
int cufftDestroy(int plan) { return destroy(&held); }
#endif

int nvrtcVersion(int *major, int *minor) {
    long version = setting("FAKE_NVRTC_VERSION", VERSION);
    return *major = version / 1000, *minor = version % 1000 / 10, OK;
}

int nvrtcCreateProgram(Handle *program) { return *program = program, held++, OK; }
int nvrtcCompileProgram(Handle program) { return compilations++, OK; }
int nvrtcDestroyProgram(Handle *program) { return held--, OK; }
int nvrtcGetPTXSize(Handle program, size_t *bytes) { return *bytes = strlen(IMAGE) + 1, OK; }
int nvrtcGetPTX(Handle program, char *image) { return strcpy(image, IMAGE), OK; }

typedef struct {
    unsigned pid;
    uint64_t bytes;
    unsigned instances[2];
} Process;

int cuDeviceGetPCIBusId(char *id, int room, int device) { return snprintf(id, room, "0:1:0.0"), OK; }
int nvmlInit_v2(void) { return setting("FAKE_NVML_ERROR", OK); }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, Handle *gpu) { return strcmp(id, "0:1:0.0"); }

/* As a container sees it: we have a number of the host's, and a stranger has the one that we know.
 * With FAKE_ONE_PID, as a sandbox does. */
int nvmlDeviceGetComputeRunningProcesses_v2(Handle gpu, unsigned *count, Process *all) {
    all[0] = (Process){getpid(), 3000L << 20};
    all[1] = (Process){getpid() + !setting("FAKE_ONE_PID", 0), own_bytes()};
    return *count = 2, OK;
}

#ifdef MODERN
int cuDevicePrimaryCtxRelease_v2(int device) { return cuDevicePrimaryCtxRelease(device); }
int cuGraphInstantiateWithFlags(Handle *exec, Handle graph, uint64_t flags) { return make(exec); }
int nvrtcGetCUBINSize(Handle program, size_t *bytes) { return nvrtcGetPTXSize(program, bytes); }
int nvrtcGetCUBIN(Handle program, char *image) { return nvrtcGetPTX(program, image); }
#endif
