// A name that is far from every known one gets no suggestion.
// RUN: not mgpu-opt %s 2>&1 | FileCheck %s --implicit-check-not nearest

// CHECK: unknown op `mydsl.thing`
func.func @k() attributes {mgpu.semantics = "lane"} {
  "mydsl.thing"() : () -> ()
  return
}
