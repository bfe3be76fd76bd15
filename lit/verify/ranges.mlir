// RUN: mgpu-opt %s --verify-diagnostics

// A range that began in one block and ended in another would be left open on some path.
func.func private @across(%c: i1) {
  // expected-error @+1 {{this range has no `mgpu.end_range` in its block}}
  "mgpu.begin_range"() {name = "outer"} : () -> ()
  scf.if %c {
    // expected-error @+1 {{no range is open in this block}}
    "mgpu.end_range"() : () -> ()
  }
  return
}

func.func private @unnamed() {
  // expected-error @+1 {{`mgpu.begin_range` needs the attribute `name`}}
  "mgpu.begin_range"() : () -> ()
  "mgpu.end_range"() : () -> ()
  return
}

// The compiler copies a combiner as often as it likes.
func.func private @combiner(%v: vector<4xf32>) {
  %sum = "mgpu.reduce"(%v) ({
  ^bb0(%a: f32, %b: f32):
    // expected-error @+1 {{cannot hold this `mgpu.begin_range`}}
    "mgpu.begin_range"() {name = "add"} : () -> ()
    "mgpu.end_range"() : () -> ()
    "mgpu.yield"(%a) : (f32) -> ()
  }) {axis = 0} : (vector<4xf32>) -> f32
  return
}
