// RUN: mgpu-opt %s --verify-diagnostics

func.func private @debug(%i: index, %v: vector<2xf32>, %w: vector<3xf32>) {
  "mgpu.print"(%i, %v) {format = "{{{}}} 100% {}"} : (index, vector<2xf32>) -> ()
  // expected-error @+1 {{the format of `mgpu.print` has a lone brace}}
  "mgpu.print"(%i) {format = "{0}"} : (index) -> ()
  "mgpu.print"(%i, %v) {format = "{} at ({#}), {{#}}: {}"} : (index, vector<2xf32>) -> ()
  // expected-error @+1 {{the format of `mgpu.print` has a lone brace}}
  "mgpu.print"(%v) {format = "{#0} {}"} : (vector<2xf32>) -> ()
  // expected-error @+1 {{the format of `mgpu.print` has 0 placeholders for 1 values}}
  "mgpu.print"(%i) {format = "%d"} : (index) -> ()
  // expected-error @+1 {{the vectors of `mgpu.print` must have one shape}}
  "mgpu.print"(%v, %w) {format = "{} {}"} : (vector<2xf32>, vector<3xf32>) -> ()
  // expected-error @+1 {{`mgpu.print` takes at most 24 values and coordinates, found 25}}
  "mgpu.print"(%v, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i, %i)
      {format = "{}{}{}{}{}{}{}{}{}{}{}{}{}{}{}{}{}{}{}{}{}{}{}{}"}
      : (vector<2xf32>, index, index, index, index, index, index, index, index, index, index, index,
         index, index, index, index, index, index, index, index, index, index, index, index) -> ()
  // expected-error @+1 {{`message` belongs to the kind `assertion`, found `view`}}
  "mgpu.fault"(%i, %i, %i) {kind = #mgpu.fault<view>, message = "no"} : (index, index, index) -> ()
  return
}
