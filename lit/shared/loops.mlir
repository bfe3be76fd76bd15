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
    // expected-error @+1 {{a trip may not leave these as it found them}}
    %free = "mgpu.barriers"() {arrivals = 1, primed} : () -> !mgpu.barriers<1>
    "mgpu.wait"(%free, %c0) : (!mgpu.barriers<1>, index) -> ()
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @waits_in_a_branch(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  scf.for %i = %c0 to %n step %c1 {
    %once = arith.cmpi eq, %i, %c1 : index
    // expected-error @+1 {{an access may still be in flight}}
    %new = "mgpu.alloc"() : () -> !b
    "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
    // expected-note @+1 {{on every path}}
    "mgpu.async_store"(%new, %y) : (!b, memref<8xi32>) -> ()
    scf.if %once {
      "mgpu.wait_stores"() {pending = 0} : () -> ()
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @waits_in_a_loop_that_may_not_run(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{an access may still be in flight}}
    %new = "mgpu.alloc"() : () -> !b
    "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
    // expected-note @+1 {{on every path}}
    "mgpu.async_store"(%new, %y) : (!b, memref<8xi32>) -> ()
    scf.for %j = %c1 to %i step %c1 {
      "mgpu.wait_stores"() {pending = 0} : () -> ()
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @waits_in_a_loop_that_runs(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  scf.for %i = %c0 to %n step %c1 {
    %new = "mgpu.alloc"() : () -> !b
    "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
    "mgpu.async_store"(%new, %y) : (!b, memref<8xi32>) -> ()
    scf.for %j = %c0 to %c1 step %c1 {
      "mgpu.wait_stores"() {pending = 0} : () -> ()
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @waits_where_it_stores(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  scf.for %i = %c0 to %n step %c1 {
    %once = arith.cmpi eq, %i, %c1 : index
    %new = "mgpu.alloc"() : () -> !b
    "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
    scf.if %once {
      "mgpu.async_store"(%new, %y) : (!b, memref<8xi32>) -> ()
    }
    scf.if %once {
      "mgpu.wait_stores"() {pending = 0} : () -> ()
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @waits_on_the_condition_of_the_next_trip(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  scf.for %i = %c0 to %n step %c1 {
    %once = arith.cmpi eq, %i, %c1 : index
    // expected-error @+1 {{an access may still be in flight}}
    %new = "mgpu.alloc"() : () -> !b
    scf.if %once {
      "mgpu.wait_stores"() {pending = 0} : () -> ()
    }
    "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
    scf.if %once {
      // expected-note @+1 {{on every path}}
      "mgpu.async_store"(%new, %y) : (!b, memref<8xi32>) -> ()
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @the_leader_stores_and_waits(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  %id = "mgpu.warpgroup_id"() : () -> index
  scf.for %i = %c0 to %n step %c1 {
    %new = "mgpu.alloc"() : () -> !b
    %leads = arith.cmpi eq, %id, %c0 : index
    scf.if %leads {
      "mgpu.wait_stores"() {pending = 0} : () -> ()
    }
    gpu.barrier
    scf.if %leads {
      "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
      "mgpu.async_store"(%new, %y) : (!b, memref<8xi32>) -> ()
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @the_wrong_warpgroup_waits(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  %id = "mgpu.warpgroup_id"() : () -> index
  %leads = arith.cmpi eq, %id, %c0 : index
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{an access may still be in flight}}
    %new = "mgpu.alloc"() : () -> !b
    scf.if %leads {
      "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
      // expected-note @+1 {{on every path}}
      "mgpu.async_store"(%new, %y) : (!b, memref<8xi32>) -> ()
    } else {
      "mgpu.wait_stores"() {pending = 0} : () -> ()
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @waits_for_a_load_in_a_branch(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  %bar = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
  scf.for %i = %c0 to %n step %c1 {
    %once = arith.cmpi eq, %i, %c1 : index
    // expected-error @+1 {{an access may still be in flight}}
    %new = "mgpu.alloc"() : () -> !b
    // expected-note @+1 {{on every path}}
    "mgpu.async_load"(%y, %new, %bar, %c0) : (memref<8xi32>, !b, !mgpu.barriers<1>, index) -> ()
    scf.if %once {
      "mgpu.wait"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @arrives_in_a_branch(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  scf.for %i = %c0 to %n step %c1 {
    %once = arith.cmpi eq, %i, %c1 : index
    // expected-error @+1 {{may not leave these as it found them}}
    %bar = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
    scf.if %once {
      "mgpu.arrive"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    } else {
      "mgpu.arrive"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
      "mgpu.wait"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @waits_for_two_trips(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  scf.for %i = %c0 to %n step %c1 {
    %once = arith.cmpi eq, %i, %c1 : index
    // expected-error @+1 {{may not leave these as it found them}}
    %bar = "mgpu.barriers"() {arrivals = 2} : () -> !mgpu.barriers<1>
    "mgpu.arrive"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    scf.if %once {
      "mgpu.wait"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @arrives_in_a_loop(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{may not leave these as it found them}}
    %bar = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
    scf.for %j = %c0 to %i step %c1 {
      "mgpu.arrive"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    }
    "mgpu.wait"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @arrives_in_either_branch(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  scf.for %i = %c0 to %n step %c1 {
    %once = arith.cmpi eq, %i, %c1 : index
    %bar = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
    scf.if %once {
      "mgpu.arrive"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    } else {
      "mgpu.arrive"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    }
    "mgpu.wait"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @waits_where_it_arrives(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  scf.for %i = %c0 to %n step %c1 {
    %once = arith.cmpi eq, %i, %c1 : index
    %bar = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
    scf.if %once {
      "mgpu.arrive"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    }
    scf.if %once {
      "mgpu.wait"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @one_arrives_for_the_other(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  %id = "mgpu.warpgroup_id"() : () -> index
  %leads = arith.cmpi eq, %id, %c0 : index
  scf.for %i = %c0 to %n step %c1 {
    %bar = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
    scf.if %leads {
      "mgpu.arrive"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    } else {
      "mgpu.wait"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @both_arrive_for_one_wait(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  %id = "mgpu.warpgroup_id"() : () -> index
  %leads = arith.cmpi eq, %id, %c0 : index
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{may not leave these as it found them}}
    %bar = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
    "mgpu.arrive"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    scf.if %leads {
      "mgpu.wait"(%bar, %c0) : (!mgpu.barriers<1>, index) -> ()
    }
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
!cell = memref<i32, strided<[], offset: ?>, #gpu.address_space<workgroup>>
func.func @carried_address(%n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  %first = "mgpu.alloc"() : () -> !b
  %start = "mgpu.address"(%first) : (!b) -> !llvm.ptr<3>
  scf.for %i = %c0 to %n step %c1 iter_args(%old = %start) -> !llvm.ptr<3> {
    // expected-error @+1 {{that of an earlier trip is still in use}}
    %new = "mgpu.alloc"() : () -> !b
    "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
    // expected-note @+1 {{it is used here}}
    %cell = "mgpu.view"(%old) {indexer = #mgpu.indexer<start<0>>} : (!llvm.ptr<3>) -> !cell
    %w = "mgpu.load"(%cell) : (!cell) -> i32
    %next = "mgpu.address"(%new) : (!b) -> !llvm.ptr<3>
    scf.yield %next : !llvm.ptr<3>
  }
  return
}

// -----

!b = memref<8xi32, #gpu.address_space<workgroup>>
func.func @stores_the_old_one(%y: memref<8xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = arith.constant dense<1> : vector<8xi32>
  %first = "mgpu.alloc"() : () -> !b
  scf.for %i = %c0 to %n step %c1 iter_args(%old = %first) -> !b {
    // expected-note @+1 {{on every path}}
    "mgpu.async_store"(%old, %y) : (!b, memref<8xi32>) -> ()
    // expected-error @+1 {{an access may still be in flight}}
    %new = "mgpu.alloc"() : () -> !b
    "mgpu.store"(%v, %new) : (vector<8xi32>, !b) -> ()
    scf.yield %new : !b
  }
  return
}

// -----

!b = memref<256xi32, #gpu.address_space<workgroup>>
func.func @tma_store_is_awaited(%y: memref<256xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %size = arith.constant 256 : index
  %map = "mgpu.tensor_map"(%y, %c0, %size, %c1) {box_extents = [256], swizzle_bytes = 0}
      : (memref<256xi32>, index, index, index) -> i64
  scf.for %i = %c0 to %n step %c1 {
    %new = "mgpu.alloc"() {tiling = 0} : () -> !b
    "mgpu.tma_store"(%new, %y, %map, %c0) {axes = [0]} : (!b, memref<256xi32>, i64, index) -> ()
    "mgpu.commit_stores"() : () -> ()
    "mgpu.commit_stores"() : () -> ()
    "mgpu.wait_stores"() {pending = 1} : () -> ()
  }
  return
}

// -----

!b = memref<256xi32, #gpu.address_space<workgroup>>
func.func @tma_store_is_pending(%y: memref<256xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %size = arith.constant 256 : index
  %map = "mgpu.tensor_map"(%y, %c0, %size, %c1) {box_extents = [256], swizzle_bytes = 0}
      : (memref<256xi32>, index, index, index) -> i64
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{an access may still be in flight}}
    %new = "mgpu.alloc"() {tiling = 0} : () -> !b
    // expected-note @+1 {{wait for this within the loop}}
    "mgpu.tma_store"(%new, %y, %map, %c0) {axes = [0]} : (!b, memref<256xi32>, i64, index) -> ()
    "mgpu.commit_stores"() : () -> ()
    "mgpu.wait_stores"() {pending = 1} : () -> ()
  }
  return
}

// -----

!b = memref<256xi32, #gpu.address_space<workgroup>>
func.func @tma_store_is_committed_late(%y: memref<256xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %size = arith.constant 256 : index
  %map = "mgpu.tensor_map"(%y, %c0, %size, %c1) {box_extents = [256], swizzle_bytes = 0}
      : (memref<256xi32>, index, index, index) -> i64
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{an access may still be in flight}}
    %new = "mgpu.alloc"() {tiling = 0} : () -> !b
    // expected-note @+1 {{wait for this within the loop}}
    "mgpu.tma_store"(%new, %y, %map, %c0) {axes = [0]} : (!b, memref<256xi32>, i64, index) -> ()
    "mgpu.wait_stores"() {pending = 0} : () -> ()
    "mgpu.commit_stores"() : () -> ()
  }
  return
}

// -----

!b = memref<256xi32, #gpu.address_space<workgroup>>
func.func @tma_load_is_awaited(%y: memref<256xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %size = arith.constant 256 : index
  %map = "mgpu.tensor_map"(%y, %c0, %size, %c1) {box_extents = [256], swizzle_bytes = 0}
      : (memref<256xi32>, index, index, index) -> i64
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<2>
  scf.for %i = %c0 to %n step %c1 {
    %new = "mgpu.alloc"() {tiling = 0} : () -> !b
    "mgpu.tma_load"(%y, %new, %full, %c0, %map, %c0) {axes = [0]}
        : (memref<256xi32>, !b, !mgpu.barriers<2>, index, i64, index) -> ()
    "mgpu.arrive"(%full, %c0) : (!mgpu.barriers<2>, index) -> ()
    "mgpu.wait"(%full, %c0) : (!mgpu.barriers<2>, index) -> ()
  }
  return
}

// -----

!b = memref<256xi32, #gpu.address_space<workgroup>>
func.func @tma_load_has_no_wait(%y: memref<256xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %size = arith.constant 256 : index
  %map = "mgpu.tensor_map"(%y, %c0, %size, %c1) {box_extents = [256], swizzle_bytes = 0}
      : (memref<256xi32>, index, index, index) -> i64
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<2>
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{an access may still be in flight}}
    %new = "mgpu.alloc"() {tiling = 0} : () -> !b
    // expected-note @+1 {{wait for this within the loop}}
    "mgpu.tma_load"(%y, %new, %full, %c0, %map, %c0) {axes = [0]}
        : (memref<256xi32>, !b, !mgpu.barriers<2>, index, i64, index) -> ()
    "mgpu.arrive"(%full, %c0) : (!mgpu.barriers<2>, index) -> ()
  }
  return
}

// -----

!b = memref<256xi32, #gpu.address_space<workgroup>>
func.func @tma_load_is_in_the_next_phase(%y: memref<256xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %size = arith.constant 256 : index
  %map = "mgpu.tensor_map"(%y, %c0, %size, %c1) {box_extents = [256], swizzle_bytes = 0}
      : (memref<256xi32>, index, index, index) -> i64
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<2>
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{an access may still be in flight}}
    %new = "mgpu.alloc"() {tiling = 0} : () -> !b
    %v = "mgpu.load"(%new) : (!b) -> vector<256xi32>
    "mgpu.arrive"(%full, %c0) : (!mgpu.barriers<2>, index) -> ()
    "mgpu.wait"(%full, %c0) : (!mgpu.barriers<2>, index) -> ()
    // expected-note @+1 {{wait for this within the loop}}
    "mgpu.tma_load"(%y, %new, %full, %c0, %map, %c0) {axes = [0]}
        : (memref<256xi32>, !b, !mgpu.barriers<2>, index, i64, index) -> ()
  }
  return
}

// -----

!b = memref<256xi32, #gpu.address_space<workgroup>>
func.func @lane_copy_is_awaited(%y: memref<256xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<2>
  scf.for %i = %c0 to %n step %c1 {
    %new = "mgpu.alloc"() {tiling = 0} : () -> !b
    "mgpu.lane_copy"(%y, %new) : (memref<256xi32>, !b) -> ()
    "mgpu.end_copies"(%full, %c0) : (!mgpu.barriers<2>, index) -> ()
    "mgpu.arrive"(%full, %c0) : (!mgpu.barriers<2>, index) -> ()
    "mgpu.wait"(%full, %c0) : (!mgpu.barriers<2>, index) -> ()
  }
  return
}

// -----

!b = memref<256xi32, #gpu.address_space<workgroup>>
func.func @lane_copy_has_no_wait(%y: memref<256xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<2>
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{an access may still be in flight}}
    %new = "mgpu.alloc"() {tiling = 0} : () -> !b
    // expected-note @+1 {{wait for this within the loop}}
    "mgpu.lane_copy"(%y, %new) : (memref<256xi32>, !b) -> ()
    "mgpu.end_copies"(%full, %c0) : (!mgpu.barriers<2>, index) -> ()
    "mgpu.arrive"(%full, %c0) : (!mgpu.barriers<2>, index) -> ()
  }
  return
}

// -----

!b = memref<256xi32, #gpu.address_space<workgroup>>
func.func @inner_loop_waits_for_each_phase(%y: memref<256xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<2>
    %new = "mgpu.alloc"() {tiling = 0} : () -> !b
    scf.for %j = %c0 to %n step %c1 {
      %slot = arith.andi %j, %c1 : index
      "mgpu.async_load"(%y, %new, %full, %slot) : (memref<256xi32>, !b, !mgpu.barriers<2>, index) -> ()
      "mgpu.wait"(%full, %slot) : (!mgpu.barriers<2>, index) -> ()
    }
  }
  return
}

// -----

!b = memref<256xi32, #gpu.address_space<workgroup>>
func.func @inner_loop_leaves_phases(%y: memref<256xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{a trip may not leave these as it found them}}
    %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<2>
    scf.for %j = %c0 to %n step %c1 {
      %slot = arith.andi %j, %c1 : index
      "mgpu.arrive"(%full, %slot) : (!mgpu.barriers<2>, index) -> ()
    }
    "mgpu.wait"(%full, %c0) : (!mgpu.barriers<2>, index) -> ()
  }
  return
}

// -----

!b = memref<256xi32, #gpu.address_space<workgroup>>
func.func @inner_loop_leaves_a_load(%y: memref<256xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<2>
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{an access may still be in flight}}
    %new = "mgpu.alloc"() {tiling = 0} : () -> !b
    scf.for %j = %c0 to %n step %c1 {
      %slot = arith.andi %j, %c1 : index
      // expected-note @+1 {{wait for this within the loop}}
      "mgpu.async_load"(%y, %new, %full, %slot) : (memref<256xi32>, !b, !mgpu.barriers<2>, index) -> ()
    }
    "mgpu.wait"(%full, %c0) : (!mgpu.barriers<2>, index) -> ()
  }
  return
}

// -----

!b = memref<256xi32, #gpu.address_space<workgroup>>
func.func @stored_address(%y: memref<256xi32>, %n: index) attributes {mgpu.semantics = "lane"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %cell = "mgpu.alloc"() : () -> memref<i32, #gpu.address_space<workgroup>>
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @+1 {{its address is stored in memory}}
    %new = "mgpu.alloc"() {tiling = 0} : () -> !b
    %at = "mgpu.address"(%new) : (!b) -> !llvm.ptr<3>
    %bits = llvm.ptrtoint %at : !llvm.ptr<3> to i32
    // expected-note @+1 {{it is stored here}}
    "mgpu.store"(%bits, %cell) : (i32, memref<i32, #gpu.address_space<workgroup>>) -> ()
  }
  return
}
