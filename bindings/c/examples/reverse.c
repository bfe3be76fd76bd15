// Compiles a kernel to an artefact, loads that, and runs it on a reversed view: on a GPU, or else in the simulator.
//
//   cc reverse.c -I include -L lib -lmgpu_c -Wl,-rpath,"$PWD/lib" -o reverse && ./reverse

#include <mgpu.h>
#include <stdio.h>
#include <stdlib.h>

static const char SOURCE[] =
    "!view = memref<4xf32, strided<[?], offset: ?>>\n"
    "func.func @scale(%x: !view, %y: !view, %factor: f32) attributes {mgpu.semantics = \"warpgroup\"} {\n"
    "  %values = \"mgpu.load\"(%x) : (!view) -> vector<4xf32>\n"
    "  %factors = vector.broadcast %factor : f32 to vector<4xf32>\n"
    "  %scaled = arith.mulf %values, %factors : vector<4xf32>\n"
    "  \"mgpu.store\"(%scaled, %y) : (vector<4xf32>, !view) -> ()\n"
    "  return\n"
    "}\n";

static MgpuReport *report;

// Shows what the last call had to say, and stops if it failed.
static void check(MgpuStatus status) {
  if (report) fprintf(stderr, "%s\n", mgpu_report_text(report));
  mgpu_report_free(report);
  if (status != MGPU_OK) exit(1);
}

int main(void) {
  MgpuModule *source, *compiled;
  MgpuBytes *artifact;
  check(mgpu_module_load("scale.mlir", SOURCE, sizeof SOURCE - 1, NULL, &source, &report));
  check(mgpu_module_save(source, &artifact, &report));
  mgpu_module_free(source);

  const MgpuKernel *kernel;
  check(mgpu_module_load("scale.mgpu", mgpu_bytes_data(artifact), mgpu_bytes_size(artifact), NULL, &compiled, &report));
  mgpu_bytes_free(artifact);
  check(mgpu_module_find(compiled, "scale", &kernel, &report));
  const MgpuParam *param;
  for (size_t i = 0; (param = mgpu_kernel_param(kernel, i)); i++) printf("parameter %zu: %s\n", i, param->spelling);

  // y = x[::-1] * 10
  float x[] = {1, 2, 3, 4}, y[4] = {0}, factor = 10;
  const int64_t extents[] = {4}, backwards[] = {-1};
  const MgpuArg args[] = {
      {.size = sizeof(MgpuArg), .kind = MGPU_ARRAY, .element = MGPU_F32, .data = &x[3], .rank = 1, .extents = extents,
       .strides = backwards},
      {.size = sizeof(MgpuArg), .kind = MGPU_ARRAY, .element = MGPU_F32, .data = y, .rank = 1, .extents = extents},
      {.size = sizeof(MgpuArg), .kind = MGPU_SCALAR, .element = MGPU_F32, .data = &factor},
  };
  check(mgpu_kernel_run(kernel, MGPU_DEVICE_AUTO, (MgpuGrid){1, 1, 1}, args, 3, &report));
  mgpu_module_free(compiled);

  printf("y = %g %g %g %g\n", y[0], y[1], y[2], y[3]);
  return y[0] == 40 && y[1] == 30 && y[2] == 20 && y[3] == 10 ? 0 : 1;
}
