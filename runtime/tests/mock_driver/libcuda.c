// A stand-in for NVIDIA's driver, with two GPUs whose memory is the host's. It holds callers to the rules on current
// contexts, shared memory and graph capture. Its one kernel takes an array of 64-bit counters: it adds the blocks of
// the launch to the first, and records a fault if the second is not zero. It adds what a cluster, an early launch
// or a tensor map tells it too, and any context but the primary one. Macros select its defects.
//
// Contexts 1 and 2 are the GPUs' primary ones, 3 and 4 are green, and the rest are separate. Odd ones are on GPU 0.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef VERSION
#define VERSION 13000
#endif
#ifndef INIT
#define INIT 0
#endif
#ifndef MAJOR
#define MAJOR 9
#endif
#ifndef LOAD
#define LOAD 0
#endif

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, INVALID_PTX = 218, PTX_VERSION = 222, INVALID_HANDLE = 400 };
enum { CAPTURE = 900, RELAXED = 2 };

typedef struct { intptr_t context; unsigned shared, has_map, large_clusters; } Module;
typedef struct { intptr_t context; float time; } Event;
typedef struct { int id, pad; unsigned value[16]; } Attribute;
typedef struct { unsigned grid[3], block[3], shared; void *stream; Attribute *attributes; unsigned count; } Config;
typedef struct { uint32_t claimed, site, block[3], thread; int64_t index, extent, detail; } Record;

static __thread intptr_t contexts[8];
static __thread int depth, mode;
static float clock_ms;
static int capture_is_spoilt;
int modules_loaded, occupancy_queries;
// The blocks of the stream-ordered pool that are in use, and the launches that were made while one was.
int pooled_blocks, launches_with_pool;
static void *pool_stream;

// The fault of a kernel that is still running, and the contexts whose wait would see it end, as bits.
static struct { Record *record, fault; uint64_t awaited_by; } running;

static int is_green(intptr_t context) { return context == 3 || context == 4; }
// The context whose modules and events the current one uses.
static intptr_t home(void) { return contexts[depth] - 2 * is_green(contexts[depth]); }

static void finish(void) {
  if (running.record) *running.record = running.fault;
  running.record = NULL;
}

#define NEEDS_CONTEXT if (!contexts[depth]) return INVALID_CONTEXT
#ifdef CAPTURING
#define IS_CAPTURING 1
#else
#define IS_CAPTURING 0
#endif
#define UNSAFE_IN_CAPTURE if (IS_CAPTURING && mode != RELAXED) return CAPTURE

int cuInit(unsigned flags) { return INIT; }
int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
int cuGetErrorName(int code, const char **text) { *text = code == 100 ? "CUDA_ERROR_NO_DEVICE" : NULL; return 0; }
int cuGetErrorString(int code, const char **text) { *text = code == 100 ? "no device" : NULL; return 0; }

int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Mock %d", device); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
  *value = which == 75 ? MAJOR : which == 97 ? 232448 : which == 16 ? 132 : 0;
  return 0;
}

int cuDevicePrimaryCtxRetain(intptr_t *context, int device) { *context = device + 1; return 0; }
int cuCtxGetDevice(int *device) { NEEDS_CONTEXT; *device = (contexts[depth] - 1) % 2; return 0; }
int cuCtxGetId(intptr_t context, uint64_t *id) { *id = context; return 0; }
int cuCtxGetDevResource(intptr_t context, unsigned *resource, int type) {
  resource[0] = type, resource[24] = is_green(context) ? 16 : 132;
  return 0;
}
int cuCtxGetCurrent(intptr_t *context) { *context = contexts[depth]; return 0; }
int cuCtxSetCurrent(intptr_t context) { contexts[depth] = context; return 0; }
int cuCtxPushCurrent_v2(intptr_t context) {
  if (depth == 7) return INVALID_VALUE;
  contexts[++depth] = context;
  return 0;
}
int cuCtxPopCurrent_v2(intptr_t *context) { *context = contexts[depth--]; return 0; }

int cuThreadExchangeStreamCaptureMode(int *other) { int old = mode; mode = *other; *other = old; return 0; }
int cuStreamIsCapturing(void *stream, int *status) { *status = IS_CAPTURING; return 0; }
int cuStreamGetGreenCtx(void *stream, intptr_t *green) { NEEDS_CONTEXT; *green = is_green(contexts[depth]); return 0; }
int cuStreamCreate(intptr_t *stream, unsigned flags) { NEEDS_CONTEXT; *stream = home(); return 0; }
int cuStreamWaitEvent(intptr_t stream, Event *event, unsigned flags) {
  if (running.awaited_by >> event->context & 1) running.awaited_by |= 1 << stream;
  return 0;
}
int cuCtxSynchronize(void) {
  NEEDS_CONTEXT;
  if (IS_CAPTURING) return capture_is_spoilt = CAPTURE;
#ifdef HANG
  for (;;) pause();
#endif
  if (running.awaited_by >> contexts[depth] & 1) finish();
  return 0;
}
int cuStreamSynchronize(void *stream) { NEEDS_CONTEXT; if (IS_CAPTURING) abort(); return cuCtxSynchronize(); }

int cuMemAlloc_v2(void **memory, size_t size) {
  NEEDS_CONTEXT;
  return size ? posix_memalign(memory, 256, size) : INVALID_VALUE;
}
int cuMemFree_v2(void *memory) { NEEDS_CONTEXT; free(memory); return 0; }
int cuMemAllocAsync(void **memory, size_t size, void *stream) {
  int status = cuMemAlloc_v2(memory, size);
  if (!status) pooled_blocks++, pool_stream = stream;
  return status;
}
int cuMemFreeAsync(void *memory, void *stream) {
  NEEDS_CONTEXT;
  if (stream != pool_stream) abort();
  pooled_blocks--;
  return cuMemFree_v2(memory);
}
int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) { NEEDS_CONTEXT; memcpy(to, from, size); return 0; }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { NEEDS_CONTEXT; memcpy(to, from, size); return 0; }
int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t size, void *stream) { return cuMemcpyDtoH_v2(to, from, size); }
int cuMemHostAlloc(void **memory, size_t size, unsigned flags) {
  NEEDS_CONTEXT;
  // It would be freed with its context.
  if (contexts[depth] > 2) abort();
  UNSAFE_IN_CAPTURE;
  *memory = memset(aligned_alloc(4096, size), 0xff, size);
  return 0;
}
int cuMemHostGetDevicePointer_v2(void **device, void *host, unsigned flags) { *device = host; return 0; }

int cuModuleLoadDataEx(Module **module, const char *ptx, unsigned count, int *options, void **values) {
  NEEDS_CONTEXT;
  UNSAFE_IN_CAPTURE;
  static char last[256];
  char *log = NULL, *report = NULL;
  size_t size = 0, report_size = 0, verbose = 0;
  for (unsigned i = 0; i < count; i++) {
    if (options[i] == 3) report = values[i];
    if (options[i] == 4) report_size = (size_t)values[i];
    if (options[i] == 12) verbose = (size_t)values[i];
    if (options[i] == 5) log = values[i];
    if (options[i] == 6) size = (size_t)values[i];
  }
  if (strstr(ptx, ".version 99")) return PTX_VERSION;
  if (LOAD) {
    if (LOAD == INVALID_PTX) snprintf(log, size, "ptxas fatal   : Memory allocation failure");
    return LOAD;
  }
  const char *mistake = strstr(ptx, "nonsense");
  if (mistake) {
    int line = 1;
    while (ptx < mistake) line += *ptx++ == '\n';
    snprintf(log, size, "ptxas application ptx input, line %d; error   : Not a name of any known instruction\n"
                        "ptxas fatal   : Ptx assembly aborted due to errors", line);
    return INVALID_PTX;
  }
  modules_loaded++;
  // Like the real one, it says nothing of a text that it has just compiled.
  if (verbose && strcmp(last, ptx)) snprintf(report, report_size, "Used 8 registers");
  if (verbose) snprintf(last, sizeof last, "%s", ptx);
  *module = malloc(sizeof(Module));
  **module = (Module){home(), 48 << 10, strstr(ptx, "[128]") != NULL};
  return 0;
}
int cuModuleUnload(Module *module) { free(module); return 0; }
int cuModuleGetFunction(Module **function, Module *module, const char *name) { *function = module; return 0; }
int cuFuncSetAttribute(Module *function, int which, int value) {
  if (which == 8) function->shared = value;
  if (which == 14) function->large_clusters = value;
  return 0;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count, Module *function, int threads, size_t shared) {
  NEEDS_CONTEXT;
  occupancy_queries++;
  *count = 232448 / shared;
  return 0;
}
int cuOccupancyMaxActiveClusters(int *count, Module *function, Config *config) {
  NEEDS_CONTEXT;
  if (config->count != 1 || config->attributes->id != 4) return INVALID_VALUE;
  occupancy_queries++;
  *count = (is_green(contexts[depth]) ? 16 : 132) * (232448 / config->shared) / config->attributes->value[0];
  return 0;
}

// A map holds how many have been encoded, and its innermost extent, in the digits of one number. Each has
// the bit of a large tensor.
int cuTensorMapEncodeTiled(uint64_t *map, int type, unsigned rank, uint64_t address, uint64_t *extents,
                           uint64_t *strides, unsigned *box, unsigned *steps, int interleave, int swizzle,
                           int promotion, int fill) {
  static int encodings;
  NEEDS_CONTEXT;
  if ((uintptr_t)map % 64 || address % 16 || !extents[0] || rank != 2 || strides[0] % 16) return INVALID_VALUE;
  *map = 1000 * ++encodings + 10 * extents[0];
  map[1] = 1 << 21;
  return 0;
}

#ifndef NO_LAUNCH
int cuLaunchKernelEx(Config *config, Module *function, uint64_t **params, void **extra) {
  unsigned x = config->grid[0], y = config->grid[1], z = config->grid[2];
  if (home() != function->context) return INVALID_HANDLE;
  if (capture_is_spoilt) return CAPTURE;
  if (!x || !y || !z || y > 65535 || z > 65535) return INVALID_VALUE;
  launches_with_pool += pooled_blocks && config->stream == pool_stream;
#ifdef ANY_KERNEL
  // It runs nothing, and takes a millisecond for each 100,000 bytes of shared memory.
  clock_ms += config->shared / 1e5;
  return 0;
#endif
  if (config->shared > function->shared || config->block[0] != 128) return INVALID_VALUE;
  int64_t *counters = (int64_t *)*params[0];
  Record *record = (Record *)*params[1];
  counters[0] += (int64_t)x * y * z + (function->has_map ? *params[7] : 0);
  if (function->has_map && !params[7][1]) counters[0] += 500;
  for (Attribute *next = config->attributes; next < config->attributes + config->count; next++) {
    if (next->id == 4 && next->value[0] > 8 && !function->large_clusters) return INVALID_VALUE;
    counters[0] += next->value[0] * (next->id == 4 ? 100 : next->id == 6 ? 1000 : 0);
  }
  if (contexts[depth] > 2) counters[0] += 10000 * contexts[depth];
  if (counters[1] && !record->claimed) {
    running.record = record;
    running.fault = (Record){1, 1, {0, *params[5], *params[6]}, 0, counters[1], 2, 0};
    running.awaited_by = 1 << contexts[depth] | 1 << home();
#ifndef SLOW
    finish();
#endif
  }
  clock_ms += 0.5;
  return 0;
}
#endif

int cuEventCreate(Event **event, unsigned flags) {
  NEEDS_CONTEXT;
  *event = malloc(sizeof(Event));
  (*event)->context = home();
  return 0;
}
int cuEventDestroy_v2(Event *event) { free(event); return 0; }
int cuEventQuery(Event *event) { return 0; }
int cuEventRecord(Event *event, intptr_t stream) {
  event->time = clock_ms;
  return event->context == home() ? 0 : INVALID_HANDLE;
}
int cuEventSynchronize(Event *event) { return 0; }
int cuEventElapsedTime(float *elapsed, Event *start, Event *end) { *elapsed = end->time - start->time; return 0; }
