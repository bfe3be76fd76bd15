// All trips of a loop get the same shared memory for a buffer that each makes anew. A kernel that could tell is refused.
// RUN: mgpu-opt %s --mgpu-separate-trips --split-input-file --verify-diagnostics

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @carried(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  %first = memref.alloca() : !b
  scf.for %i = %c0 to %n step %c1 iter_args(%old = %first) -> !b {
    // expected-error @+1 {{that of an earlier trip is still in use}}
    %new = memref.alloca() : !b
    "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
    // expected-note @+1 {{it is used here}}
    %w = "mgpu.load"(%old) : (!b) -> vector<8xi32>
    scf.yield %new : !b
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @best_so_far(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  %first = "mgpu.alloc"() : () -> !b
  %last:2 = scf.while (%i = %c0, %best = %first) : (index, !b) -> (index, !b) {
    %more = arith.cmpi slt, %i, %n : index
    scf.condition(%more) %i, %best : index, !b
  } do {
  ^bb0(%i: index, %best: !b):
    // expected-error @+1 {{that of an earlier trip is still in use}}
    %new = "mgpu.alloc"() : () -> !b
    "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
    %better = arith.cmpi eq, %i, %c1 : index
    // expected-note @+1 {{it is used here}}
    %kept = arith.select %better, %new, %best : !b
    %next = arith.addi %i, %c1 : index
    scf.yield %next, %kept : index, !b
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @in_flight(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{an access may still be in flight in the next trip}}
    %new = "mgpu.alloc"() : () -> !b
    "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
    // expected-note @+1 {{wait for this within the loop}}
    "mgpu.async_store"(%new, %y) : (!b, memref<8xi32>) -> ()
    "mgpu.wait_stores"() {pending = 1} : () -> ()
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @waits_first(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  scf.for %i = %c0 to %n step %c1 {
    %new = "mgpu.alloc"() : () -> !b
    "mgpu.wait_stores"() {pending = 0, sources} : () -> ()
    "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
    "mgpu.async_store"(%new, %y) : (!b, memref<8xi32>) -> ()
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @runs_ahead(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  %id = "mgpu.warpgroup_id"() : () -> index
  %produces = arith.cmpi eq, %id, %c0 : index
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{the next trip may begin while others still use it}}
    %new = "mgpu.alloc"() : () -> !b
    scf.if %produces {
      "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
      "mgpu.arrive"(%full, %c0) : (!mgpu.barriers<1>, index) -> ()
    } else {
      "mgpu.wait"(%full, %c0) : (!mgpu.barriers<1>, index) -> ()
      // expected-note @+1 {{no barrier follows this use}}
      %w = "mgpu.load"(%new) : (!b) -> vector<8xi32>
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @primed_once(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    %even = "mgpu.barriers"() {arrivals = 1, primed} : () -> !mgpu.barriers<1>
    "mgpu.wait"(%even, %c0) : (!mgpu.barriers<1>, index) -> ()
    "mgpu.arrive"(%even, %c0) : (!mgpu.barriers<1>, index) -> ()
    // expected-error @+1 {{a trip does not leave these as it found them}}
    %free = "mgpu.barriers"() {arrivals = 1, primed} : () -> !mgpu.barriers<1>
    "mgpu.wait"(%free, %c0) : (!mgpu.barriers<1>, index) -> ()
  }
  return
}
