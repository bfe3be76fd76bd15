// Tests the C API. The argument is `sim`; `gpu`; or `mock` or `pool`, with the runtime's mock of the driver as libcuda.

#include <dlfcn.h>
#include <mgpu.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static MgpuReport *report;
static MgpuDevice device;
static const MgpuGrid ONE = {1, 1, 1};
static const int64_t FOUR[] = {4};

static void require(bool holds, const char *what, int line) {
  if (holds) return;
  fprintf(stderr, "api.c:%d: failed: %s\n%s\n", line, what, report ? mgpu_report_text(report) : "");
  exit(1);
}

#define CHECK(condition) require(condition, #condition, __LINE__)
#define OK(call) (mgpu_report_free(report), CHECK((call) == MGPU_OK))
#define FAILS(call, status, text) \
  (mgpu_report_free(report), CHECK((call) == (status)), CHECK(strstr(mgpu_report_text(report), text) != NULL))

static const char SOURCE[] =
    "!four = memref<4xi32, strided<[1], offset: ?>>\n"
    "func.func @take(%x: memref<?xi32>, %y: memref<4xi32>, %tile: index) attributes {mgpu.semantics = \"warpgroup\"} {\n"
    "  %part = \"mgpu.index\"(%x, %tile) {dims = #mgpu.dims<tile>} : (memref<?xi32>, index) -> !four\n"
    "  %v = \"mgpu.load\"(%part) : (!four) -> vector<4xi32>\n"
    "  \"mgpu.store\"(%v, %y) : (vector<4xi32>, memref<4xi32>) -> ()\n"
    "  return\n"
    "}\n"
    "func.func @pun(%x: memref<4xi32>, %y: memref<4xf32>, %z: memref<4xi32>) attributes {mgpu.semantics = \"warpgroup\"} {\n"
    "  %ones = arith.constant dense<1.0> : vector<4xf32>\n"
    "  \"mgpu.store\"(%ones, %y) : (vector<4xf32>, memref<4xf32>) -> ()\n"
    "  %v = \"mgpu.load\"(%x) : (memref<4xi32>) -> vector<4xi32>\n"
    "  \"mgpu.store\"(%v, %z) : (vector<4xi32>, memref<4xi32>) -> ()\n"
    "  return\n"
    "}\n";

static MgpuModule *load(const char *source, const MgpuOptions *options) {
  MgpuModule *module;
  OK(mgpu_module_load("k.mlir", source, strlen(source), options, &module, &report));
  return module;
}

static MgpuArg array(MgpuElement element, const void *data, const int64_t *extent) {
  return (MgpuArg){sizeof(MgpuArg), MGPU_ARRAY, element, (void *)data, 1, extent, NULL};
}

static MgpuArg scalar(MgpuElement element, void *value) {
  return (MgpuArg){.size = sizeof(MgpuArg), .kind = MGPU_SCALAR, .element = element, .data = value};
}

static void kernels_describe_themselves(MgpuModule *module) {
  const MgpuKernel *take = mgpu_module_kernel(module, 0), *found;
  CHECK(!strcmp(mgpu_kernel_name(take), "take") && !mgpu_module_kernel(module, 2));
  OK(mgpu_module_find(module, "pun", &found, &report));
  CHECK(found == mgpu_module_kernel(module, 1) && !report);
  FAILS(mgpu_module_find(module, "pin", &found, &report), MGPU_REFUSED, "the kernels are `take`, `pun`");
  CHECK(!found);

  const MgpuParam *x = mgpu_kernel_param(take, 0), *y = mgpu_kernel_param(take, 1), *tile = mgpu_kernel_param(take, 2);
  CHECK(x->kind == MGPU_ARRAY && x->element == MGPU_I32 && x->rank == 1 && x->row_major && x->read && !x->written);
  CHECK(x->extents[0] == MGPU_DYNAMIC && x->strides[0] == 1 && !strcmp(x->spelling, "memref<?xi32>"));
  CHECK(y->extents[0] == 4 && y->written && !y->read);
  CHECK(tile->kind == MGPU_SCALAR && tile->element == MGPU_INDEX && !mgpu_kernel_param(take, 3));
}

static void diagnostics_are_text_and_data(void) {
  const char wrong[] = "func.func @k() attributes {mgpu.semantics = \"warpgroup\"} {\n  %t = gpu.thread_id x\n  return\n}";
  MgpuModule *module = (MgpuModule *)wrong;
  FAILS(mgpu_module_load("w.mlir", wrong, strlen(wrong), NULL, &module, &report), MGPU_REFUSED, "w.mlir:2:8: error");
  const MgpuDiagnostic *first = mgpu_report_diagnostic(report, 0);
  CHECK(!module && first->severity == MGPU_ERROR && first->line == 2 && first->column == 8);
  CHECK(!strcmp(first->file, "w.mlir") && strstr(first->message, "gpu.thread_id") && strstr(first->help, "mgpu.inline"));
  CHECK(!mgpu_report_diagnostic(report, 1));
  CHECK(mgpu_module_load("w.mlir", wrong, strlen(wrong), NULL, &module, NULL) == MGPU_REFUSED);
}

static size_t ptx_size(MgpuOptions options, const char *expected) {
  MgpuModule *module = load(SOURCE, &options);
  MgpuBytes *ptx;
  OK(mgpu_kernel_ptx(mgpu_module_kernel(module, 0), &ptx, &report));
  CHECK(mgpu_report_diagnostic(report, 0)->severity == MGPU_REMARK);
  size_t size = mgpu_bytes_size(ptx);
  CHECK(strstr(mgpu_bytes_data(ptx), expected) && strlen(mgpu_bytes_data(ptx)) == size);
  mgpu_bytes_free(ptx);
  mgpu_module_free(module);
  return size;
}

static void options_count(void) {
  size_t checked = ptx_size((MgpuOptions){sizeof(MgpuOptions), "sm_80", 0, NULL, NULL}, ".target sm_80");
  CHECK(ptx_size((MgpuOptions){sizeof(MgpuOptions), "sm_80", MGPU_NO_BOUNDS_CHECKS, NULL, NULL}, ".entry") < checked);
  const uint32_t block[3] = {8, 3, 2};
  MgpuModule *outlined = load("gpu.module @m { gpu.func @k() kernel { gpu.return } }",
                              &(MgpuOptions){sizeof(MgpuOptions), "sm_80", 0, NULL, block});
  MgpuBytes *ptx;
  OK(mgpu_kernel_ptx(mgpu_module_kernel(outlined, 0), &ptx, &report));
  CHECK(strstr(mgpu_bytes_data(ptx), ".reqntid 48") != NULL);
  mgpu_bytes_free(ptx);
  mgpu_module_free(outlined);
}

static void require_plan(MgpuOptions options, const char *expected) {
  MgpuModule *module = load(
      "func.func @k(%x: memref<512xi32>) attributes {mgpu.semantics = \"block\"} {\n"
      "  %v = \"mgpu.load\"(%x) : (memref<512xi32>) -> vector<512xi32>\n"
      "  %w = arith.addi %v, %v : vector<512xi32>\n"
      "  \"mgpu.store\"(%w, %x) : (vector<512xi32>, memref<512xi32>) -> ()\n"
      "  return\n"
      "}", &options);
  MgpuBytes *plan;
  OK(mgpu_kernel_plan(mgpu_module_kernel(module, 0), ONE, &plan, &report));
  CHECK(strstr(mgpu_bytes_data(plan), expected) != NULL);
  mgpu_bytes_free(plan);
  mgpu_module_free(module);
}

static void plans_are_pinned_and_read(void) {
  MgpuModule *module;
  MgpuOptions options = {.size = sizeof options, .target = "sm_90a", .plan = "warpgroups=2"};
  require_plan(options, "warpgroups=2");
  // The struct of the first header ended before `plan`.
  options.size = offsetof(MgpuOptions, plan);
  require_plan(options, "warpgroups=1");
  options = (MgpuOptions){.size = sizeof options, .plan = "warps=2"};
  FAILS(mgpu_module_load("k", "", 0, &options, &module, &report), MGPU_MISUSE, "no choice \"warps\"");
}

static void a_damaged_or_newer_artefact_is_refused(MgpuModule *module) {
  MgpuBytes *saved;
  MgpuModule *loaded;
  OK(mgpu_module_save(module, &saved, &report));
  size_t size = mgpu_bytes_size(saved);
  char *bytes = memcpy(malloc(size), mgpu_bytes_data(saved), size);
  FAILS(mgpu_module_load("cut.mgpu", bytes, size - 1, NULL, &loaded, &report), MGPU_REFUSED, "damaged");
  CHECK(!strcmp(mgpu_report_diagnostic(report, 0)->file, "cut.mgpu"));
  bytes[8] = 99;
  FAILS(mgpu_module_load("new.mgpu", bytes, size, NULL, &loaded, &report), MGPU_REFUSED, "version 99");
  free(bytes);
  mgpu_bytes_free(saved);
}

static int forks;

static void count_fork(void) { forks++; }

// Its reader is a child process, for which no handler of `fork` may run: some libraries hang in theirs.
static void damaged_bytecode_is_refused(void) {
  static const char CUT[] = "ML\xefR\rMLIR\0\x01\xff\xff";
  MgpuModule *loaded;
  CHECK(pthread_atfork(count_fork, NULL, NULL) == 0);
  FAILS(mgpu_module_load("cut.mlirbc", CUT, sizeof CUT - 1, NULL, &loaded, &report), MGPU_REFUSED, "cut.mlirbc:1:1");
  CHECK(forks == 0);
}

static void runs_fault_and_alias(MgpuModule *module) {
  static const int32_t x[] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
  int32_t y[4] = {0}, both[4] = {0};
  int64_t eight = 8, tile = 1;
  const MgpuKernel *take = mgpu_module_kernel(module, 0);
  MgpuArg args[] = {array(MGPU_I32, x + 1, &eight), array(MGPU_I32, y, FOUR), scalar(MGPU_INDEX, &tile)};
  OK(mgpu_kernel_run(take, device, ONE, args, 3, &report));
  CHECK(!memcmp(y, x + 5, sizeof y));
  tile = 2;
  FAILS(mgpu_kernel_run(take, device, ONE, args, 3, &report), MGPU_FAULT, "k.mlir:");
  const MgpuDiagnostic *fault = mgpu_report_diagnostic(report, 0);
  CHECK((fault->line == 3 || fault->line == 4) && !strncmp(fault->message, "out of bounds", 13));

  MgpuArg punned[] = {array(MGPU_I32, both, FOUR), array(MGPU_F32, both, FOUR), array(MGPU_I32, y, FOUR)};
  OK(mgpu_kernel_run(mgpu_module_kernel(module, 1), device, ONE, punned, 3, &report));
  CHECK(y[0] == 0x3f800000 && !memcmp(y, both, sizeof y));
}

static void misuse_is_refused(MgpuModule *module) {
  MgpuModule *other;
  MgpuBytes *bytes;
  const MgpuKernel *take = mgpu_module_kernel(module, 0), *found;
  FAILS(mgpu_module_load(NULL, "", 0, NULL, &other, &report), MGPU_MISUSE, "`name` is NULL");
  FAILS(mgpu_module_load("k", NULL, 1, NULL, &other, &report), MGPU_MISUSE, "`data` is NULL");
  FAILS(mgpu_module_load("k", "", -1, NULL, &other, &report), MGPU_MISUSE, "`data` cannot have");
  FAILS(mgpu_module_load("k", "", 0, NULL, NULL, &report), MGPU_MISUSE, "`module` is NULL");
  FAILS(mgpu_module_save(NULL, &bytes, &report), MGPU_MISUSE, "`module` is NULL");
  FAILS(mgpu_module_find(module, NULL, &found, &report), MGPU_MISUSE, "`name` is NULL");
  FAILS(mgpu_kernel_ptx(NULL, &bytes, &report), MGPU_MISUSE, "`kernel` is NULL");
  FAILS(mgpu_kernel_run(NULL, device, ONE, NULL, 0, &report), MGPU_MISUSE, "`kernel` is NULL");
  FAILS(mgpu_kernel_launch(NULL, 0, NULL, ONE, NULL, 0, &report), MGPU_MISUSE, "`kernel` is NULL");
  CHECK(!mgpu_module_kernel(NULL, 0) && !mgpu_kernel_name(NULL) && !mgpu_kernel_param(NULL, 0));
  CHECK(!mgpu_bytes_data(NULL) && !mgpu_bytes_size(NULL) && !mgpu_report_text(NULL) && !mgpu_report_diagnostic(NULL, 0));
  mgpu_module_free(NULL);
  mgpu_bytes_free(NULL);

  MgpuOptions unsized = {0}, flagged = {sizeof flagged, NULL, 1 << 20, NULL, NULL};
  MgpuOptions old = {sizeof old, "sm_20", 0, NULL, NULL};
  FAILS(mgpu_module_load("k", "", 0, &unsized, &other, &report), MGPU_MISUSE, "has the size 0");
  FAILS(mgpu_module_load("k", "", 0, &flagged, &other, &report), MGPU_MISUSE, "flags 0x100000");
  FAILS(mgpu_module_load("k", "", 0, &old, &other, &report), MGPU_MISUSE, "sm_90a");

  int32_t x[4] = {0}, y[4];
  int64_t tile = 0, negative = -1;
  MgpuArg args[] = {array(MGPU_I32, x, FOUR), array(MGPU_I32, y, FOUR), scalar(MGPU_INDEX, &tile)};
  FAILS(mgpu_kernel_run(take, 9, ONE, args, 3, &report), MGPU_MISUSE, "9 is no MgpuDevice");
  FAILS(mgpu_kernel_run(take, device, ONE, NULL, 3, &report), MGPU_MISUSE, "`args` is NULL");
  FAILS(mgpu_kernel_run(take, device, ONE, args, 2, &report), MGPU_BAD_ARGUMENTS, "3 arguments");
  FAILS(mgpu_kernel_run(take, device, (MgpuGrid){-1, 1, 1}, args, 3, &report), MGPU_BAD_ARGUMENTS, "the limit is");
  const struct {
    MgpuArg arg;
    MgpuStatus status;
    const char *text;
  } cases[] = {
      {array(MGPU_I32, NULL, FOUR), MGPU_MISUSE, "argument 0: `data` is NULL"},
      {array(MGPU_I32, x, NULL), MGPU_MISUSE, "`extents` is NULL"},
      {array(0, x, FOUR), MGPU_MISUSE, "0 is no MgpuElement"},
      {scalar(MGPU_I32, NULL), MGPU_MISUSE, "`data` is NULL"},
      {{sizeof(MgpuArg), 0, MGPU_I32, x, 1, FOUR, NULL}, MGPU_MISUSE, "`kind` is 0"},
      {{sizeof(MgpuArg), MGPU_ARRAY, MGPU_I32, x, 9, FOUR, NULL}, MGPU_MISUSE, "`rank` is 9"},
      {array(MGPU_F32, x, FOUR), MGPU_BAD_ARGUMENTS, "f32"},
      {array(MGPU_I32, x, &negative), MGPU_BAD_ARGUMENTS, "argument 0"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    args[0] = cases[i].arg;
    FAILS(mgpu_kernel_run(take, device, ONE, args, 3, &report), cases[i].status, cases[i].text);
  }
}

static void structs_of_a_later_header_are_taken(MgpuModule *module) {
  int32_t x[] = {1, 2, 3, 4}, y[4] = {0};
  int64_t tile = 0;
  struct {
    MgpuArg known;
    uint64_t added;
  } args[] = {{array(MGPU_I32, x, FOUR), 0}, {array(MGPU_I32, y, FOUR), 0}, {scalar(MGPU_INDEX, &tile), 0}};
  for (int i = 0; i < 3; i++) args[i].known.size = sizeof *args;
  OK(mgpu_kernel_run(mgpu_module_kernel(module, 0), device, ONE, &args[0].known, 3, &report));
  CHECK(!memcmp(x, y, sizeof y));
  args[1].added = 1;
  FAILS(mgpu_kernel_run(mgpu_module_kernel(module, 0), device, ONE, &args[0].known, 3, &report), MGPU_MISUSE, "newer");
}

enum { LONG = 1 << 17 };
static const int64_t LONG_EXTENT[] = {LONG};
static float long_row[LONG];

static MgpuArg cell(float *data) { return (MgpuArg){sizeof(MgpuArg), MGPU_ARRAY, MGPU_F32, data, 0, NULL, NULL}; }

static void entries_run(MgpuModule *module) {
  float x[] = {3, -3, 3, -3}, y[4], half = 0.5f, total = 0;
  MgpuArg absent = {.size = sizeof absent, .kind = MGPU_ABSENT};
  MgpuArg args[] = {array(MGPU_F32, x, FOUR), absent, array(MGPU_F32, y, FOUR)};
  OK(mgpu_entry_run("rms_norm", device, args, 3, "eps = 27.0", &report));
  CHECK(y[0] > 0.499f && y[0] < 0.501f && y[1] == -y[0]);
  FAILS(mgpu_entry_run("binary", device, args, 3, "op=mul", &report), MGPU_BAD_ARGUMENTS, "without `y`");
  FAILS(mgpu_kernel_run(mgpu_module_kernel(module, 0), device, ONE, args, 3, &report), MGPU_MISUSE, "only an entry");
  args[1] = scalar(MGPU_F32, &half);
  OK(mgpu_entry_run("binary", device, args, 3, "op=mul", &report));
  CHECK(y[0] == 1.5f && y[3] == -1.5f);
  FAILS(mgpu_entry_run("binary", device, args, 3, NULL, &report), MGPU_BAD_ARGUMENTS, "`op` is missing");
  FAILS(mgpu_entry_run("binary", device, args, 3, "mul", &report), MGPU_MISUSE, "expected NAME=VALUE");
  FAILS(mgpu_entry_run("ternary", device, args, 3, NULL, &report), MGPU_BAD_ARGUMENTS, "the kernels are copy");
  FAILS(mgpu_entry_launch(NULL, 0, NULL, args, 3, NULL, &report), MGPU_MISUSE, "`name` is NULL");

  for (int i = 0; i < LONG; i++) long_row[i] = i % 4;
  MgpuArg sum[] = {array(MGPU_F32, long_row, LONG_EXTENT), cell(&total)};
  OK(mgpu_entry_run("reduce", device, sum, 2, "op=sum, axis=0", &report));
  CHECK(total == 1.5f * LONG);
}

// The mock runs no PTX: it adds the count of blocks to element 0, and faults unless element 1 is zero.
static void calls_reach_the_driver(void) {
  MgpuModule *module = load(
      "func.func @k(%x: memref<2xi64>) attributes {mgpu.semantics = \"warpgroup\"} {\n"
      "  %v = arith.constant dense<0> : vector<2xi64>\n"
      "  \"mgpu.store\"(%v, %x) : (vector<2xi64>, memref<2xi64>) -> ()\n"
      "  %block = gpu.block_id x\n"
      "  %cell = \"mgpu.index\"(%x, %block) {dims = #mgpu.dims<at>} : (memref<2xi64>, index) -> memref<i64, strided<[], offset: ?>>\n"
      "  %n = arith.index_cast %block : index to i64\n"
      "  \"mgpu.store\"(%n, %cell) : (i64, memref<i64, strided<[], offset: ?>>) -> ()\n"
      "  return\n"
      "}", NULL);
  const MgpuKernel *kernel = mgpu_module_kernel(module, 0);
  int64_t memory[] = {-1, 100, 0, -1}, two = 2;
  MgpuArg counters = array(MGPU_I64, memory + 1, &two);
  FAILS(mgpu_kernel_load(kernel, 0, NULL, 0, &report), MGPU_BAD_ARGUMENTS, "but got 0");
  FAILS(mgpu_kernel_load(kernel, 99, &counters, 1, &report), MGPU_DEVICE_FAILED, "GPU");
  OK(mgpu_kernel_load(kernel, 0, &counters, 1, &report));
  OK(mgpu_kernel_load_for_grid(kernel, 0, ONE, &counters, 1, &report));
  MgpuBytes *plan;
  OK(mgpu_kernel_tune(kernel, 0, NULL, ONE, &counters, 1, &plan, &report));
  CHECK(memory[1] == 100 && mgpu_bytes_size(plan) == 0);
  mgpu_bytes_free(plan);
  OK(mgpu_kernel_launch(kernel, 0, NULL, (MgpuGrid){2, 3, 4}, &counters, 1, &report));
  OK(mgpu_wait(0, NULL, &report));
  CHECK(memory[1] == 124);
  memory[2] = 7;
  OK(mgpu_kernel_launch(kernel, 0, NULL, ONE, &counters, 1, &report));
  FAILS(mgpu_wait(0, NULL, &report), MGPU_FAULT, "index 7");
  FAILS(mgpu_kernel_run(kernel, MGPU_DEVICE_AUTO, (MgpuGrid){5, 1, 1}, &counters, 1, &report), MGPU_FAULT, "index 7");
  CHECK(memory[0] == -1 && memory[1] == 130 && memory[3] == -1);
  FAILS(mgpu_wait(99, NULL, &report), MGPU_DEVICE_FAILED, "GPU");
  mgpu_module_free(module);
}

// The driver is found at run time, so that this builds without it.
#define DRIVER(name, params, args) CHECK(((int(*) params)dlsym(driver, name)) args == 0)

static void launches_follow_their_stream(MgpuModule *module) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *stream;
  int32_t *memory, host[12] = {0, 1, 2, 3, 4, 5, 6, 7};
  int64_t eight = 8, tile = 1;
  CHECK(driver != NULL);
  DRIVER("cuDevicePrimaryCtxRetain", (void **, int), (&context, 0));
  DRIVER("cuCtxSetCurrent", (void *), (context));
  DRIVER("cuStreamCreate", (void **, unsigned), (&stream, 1));
  DRIVER("cuMemAlloc_v2", (int32_t **, size_t), (&memory, sizeof host));
  DRIVER("cuMemcpyHtoDAsync_v2", (void *, void *, size_t, void *), (memory, host, sizeof host, stream));
  MgpuArg args[] = {array(MGPU_I32, memory, &eight), array(MGPU_I32, memory + 8, FOUR), scalar(MGPU_INDEX, &tile)};
  OK(mgpu_kernel_launch(mgpu_module_kernel(module, 0), 0, stream, ONE, args, 3, &report));
  DRIVER("cuMemcpyDtoHAsync_v2", (void *, void *, size_t, void *), (host, memory, sizeof host, stream));
  OK(mgpu_wait(0, stream, &report));
  CHECK(host[8] == 4 && host[11] == 7);
  tile = 2;
  OK(mgpu_kernel_launch(mgpu_module_kernel(module, 0), 0, stream, ONE, args, 3, &report));
  FAILS(mgpu_wait(0, stream, &report), MGPU_FAULT, "out of bounds");
}

// Here the mock takes any kernel, and every stream is being captured, so that a wait would abort.
static void scratch_is_held_for_both_launches(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *stream = &driver;
  int *blocks = dlsym(driver, "pooled_blocks"), *launches = dlsym(driver, "launches_with_pool");
  float total, workspace[4];
  MgpuArg args[] = {array(MGPU_F32, long_row, LONG_EXTENT), cell(&total), array(MGPU_F32, workspace, FOUR)};
  OK(mgpu_entry_launch("reduce", 0, stream, args, 3, "op=sum", &report));
  CHECK(*launches == 0);
  OK(mgpu_entry_launch("reduce", 0, stream, args, 2, "op=sum", &report));
  CHECK(*launches == 2 && *blocks == 0);
}

static void a_graph_holds_its_scratch(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *stream, *graph, *executable;
  float *memory, total;
  size_t nodes;
  DRIVER("cuStreamCreate", (void **, unsigned), (&stream, 1));
  DRIVER("cuMemAlloc_v2", (float **, size_t), (&memory, sizeof long_row + sizeof total));
  MgpuArg args[] = {array(MGPU_F32, memory, LONG_EXTENT), cell(memory + LONG)};
  DRIVER("cuStreamBeginCapture_v2", (void *, int), (stream, 0));
  OK(mgpu_entry_launch("reduce", 0, stream, args, 2, "op=max", &report));
  DRIVER("cuStreamEndCapture", (void *, void **), (stream, &graph));
  DRIVER("cuGraphGetNodes", (void *, void *, size_t *), (graph, NULL, &nodes));
  // The allocation, two kernels and the release.
  CHECK(nodes == 4);
  DRIVER("cuGraphInstantiateWithFlags", (void **, void *, unsigned long long), (&executable, graph, 0));
  for (int run = 1; run <= 3; run++) {
    long_row[run * LONG / 4] = 10.0f * run;
    DRIVER("cuMemcpyHtoDAsync_v2", (void *, void *, size_t, void *), (memory, long_row, sizeof long_row, stream));
    DRIVER("cuGraphLaunch", (void *, void *), (executable, stream));
    DRIVER("cuMemcpyDtoHAsync_v2", (void *, void *, size_t, void *), (&total, memory + LONG, sizeof total, stream));
    OK(mgpu_wait(0, stream, &report));
    CHECK(total == 10.0f * run);
  }
}

int main(int count, char **words) {
  CHECK(count == 2);
  if (!strcmp(words[1], "mock")) {
    calls_reach_the_driver();
  } else if (!strcmp(words[1], "pool")) {
    scratch_is_held_for_both_launches();
  } else {
    device = strcmp(words[1], "gpu") ? MGPU_DEVICE_SIM : MGPU_DEVICE_GPU;
    MgpuModule *module = load(SOURCE, NULL);
    kernels_describe_themselves(module);
    diagnostics_are_text_and_data();
    options_count();
    plans_are_pinned_and_read();
    a_damaged_or_newer_artefact_is_refused(module);
    damaged_bytecode_is_refused();
    runs_fault_and_alias(module);
    misuse_is_refused(module);
    structs_of_a_later_header_are_taken(module);
    entries_run(module);
    if (device == MGPU_DEVICE_GPU) {
      launches_follow_their_stream(module);
      a_graph_holds_its_scratch();
    }
    mgpu_module_free(module);
  }
  mgpu_report_free(report);
  printf("the C API of mgpu %s passes with `%s`\n", mgpu_version(), words[1]);
}
