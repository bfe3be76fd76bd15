//! The warpgroups of a block, and how they wait for one another.

op! {
    /// The number of this warpgroup within its block, as an `index`.
    WarpgroupId = "mgpu.warpgroup_id" {
        operands {}
        attributes {}
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
!cell = memref<index, strided<[], offset: ?>>
func.func @who(%y: memref<2xindex>) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  %id = "mgpu.warpgroup_id"() : () -> index
  %mine = "mgpu.index"(%y, %id) {dims = #mgpu.dims<at>} : (memref<2xindex>, index) -> !cell
  "mgpu.store"(%id, %mine) : (index, !cell) -> ()
  return
}"#,
    }
}

op! {
    /// Waits for the 128 lanes of this warpgroup, and orders their memory accesses. `insert-barriers` places these in
    /// warpgroup code. The block must consist of whole warpgroups. In the body of `mgpu.each_warp` it waits only for
    /// the warp.
    WarpgroupBarrier = "mgpu.warpgroup_barrier" {
        operands {}
        attributes {}
        sync { Meets }
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @wait() attributes {mgpu.semantics = "lane", mgpu.threads = 256} {
  "mgpu.warpgroup_barrier"() : () -> ()
  return
}"#,
    }
}

op! {
    /// Waits for the first `warpgroups` of the block, which must all reach it, and orders their memory accesses.
    /// `mgpu-pipeline` puts it in the place of `gpu.barrier`, which would wait for the producer too. It does not order
    /// their reads of shared memory before the asynchronous copies of another role.
    ConsumerBarrier = "mgpu.consumer_barrier" {
        operands {}
        attributes { warpgroups: Required usize }
        sync { Meets, Releases }
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @wait() attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  "mgpu.consumer_barrier"() {warpgroups = 2} : () -> ()
  return
}"#,
    }
}

op! {
    /// An array of up to 32 barriers in shared memory, of type `!mgpu.barriers<N>`. It is set up once, when the kernel
    /// starts, wherever the op stands. A barrier completes a phase, and begins the next, after `arrivals` arrivals of
    /// warpgroups and `warp_arrivals` of single warps. With `primed`, the first wait on each barrier passes at once.
    /// `ring` marks those of an `mgpu.ring`, whose phases go on from one iteration of a loop into the next.
    ///
    /// The array may be passed to helpers, but not through `scf` ops or selects.
    Barriers = "mgpu.barriers" {
        operands {}
        attributes { arrivals: Required usize, warp_arrivals: Optional usize, primed: Flag (), ring: Flag (), offset: Optional usize }
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @meet() attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  %c0 = arith.constant 0 : index
  %both = "mgpu.barriers"() {arrivals = 2} : () -> !mgpu.barriers<1>
  "mgpu.arrive"(%both, %c0) : (!mgpu.barriers<1>, index) -> ()
  "mgpu.wait"(%both, %c0) : (!mgpu.barriers<1>, index) -> ()
  return
}"#,
    }
}

op! {
    /// One arrival on barrier `index`: of the warpgroup, or in lane code of the warp, all of whose lanes must get here.
    /// Whoever waits for this phase sees all that the warpgroup did before. With `block`, the barrier is that of the
    /// block with this rank in the cluster (x counts fastest). Such an arrival is slow after an ordinary access to global
    /// memory that the kernel writes, unless it has `shared_only`: then it orders only accesses to shared memory, which
    /// is all that the release of a pipeline's stage needs.
    ///
    /// One lane arrives for its warp after a `bar.warp.sync`, or with `converged` without one. With `each_lane`, all arrive.
    Arrive = "mgpu.arrive" {
        operands { barriers: One Barriers, index: One Index, block: Optional Index }
        attributes { shared_only: Flag () }
        placed { each_lane: Flag (), converged: Flag (), cluster_scope: Flag () }
        sync { Releases }
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @greet_both() attributes {mgpu.semantics = "warpgroup", mgpu.cluster = array<i32: 2, 1, 1>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %ready = "mgpu.barriers"() {arrivals = 2} : () -> !mgpu.barriers<1>
  "mgpu.arrive"(%ready, %c0, %c0) : (!mgpu.barriers<1>, index, index) -> ()
  "mgpu.arrive"(%ready, %c0, %c1) : (!mgpu.barriers<1>, index, index) -> ()
  "mgpu.wait"(%ready, %c0) : (!mgpu.barriers<1>, index) -> ()
  return
}"#,
    }
}

op! {
    /// Waits until barrier `index` completes the first phase that this warpgroup has not yet waited for. So whoever
    /// waits on a barrier waits for each of its phases, and the barrier must not run more than one phase ahead.
    Wait = "mgpu.wait" {
        operands { barriers: One Barriers, index: One Index }
        attributes {}
        placed { cluster_scope: Flag () }
        sync { Completes(Load) }
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @pass() attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %free = "mgpu.barriers"() {arrivals = 1, primed} : () -> !mgpu.barriers<2>
  "mgpu.wait"(%free, %c1) : (!mgpu.barriers<2>, index) -> ()
  return
}"#,
    }
}

op! {
    /// Whether the phase that the next `mgpu.wait` on barrier `index` would wait for is complete, as an `i1`. If so, this
    /// counts as that wait. The result is the same for the whole warpgroup, and takes its own earlier arrivals into
    /// account. In lane code that holds of the warp, all of whose lanes must get here.
    TestPhase = "mgpu.test_phase" {
        operands { barriers: One Barriers, index: One Index }
        attributes {}
        placed { cluster_scope: Flag () }
        results: One,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @poll(%y: memref<i1>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %ready = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
  %done = "mgpu.test_phase"(%ready, %c0) : (!mgpu.barriers<1>, index) -> i1
  "mgpu.store"(%done, %y) : (i1, memref<i1>) -> ()
  return
}"#,
    }
}

op! {
    /// Orders this lane's ordinary reads and writes before later accesses by TMA and the tensor cores: those of shared
    /// memory, or with `global` all. `insert-barriers` places these in warpgroup code.
    ProxyFence = "mgpu.proxy_fence" {
        operands {}
        attributes { global: Flag () }
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @fence() attributes {mgpu.semantics = "lane"} {
  "mgpu.proxy_fence"() : () -> ()
  return
}"#,
    }
}

op! {
    /// Lets each lane of this warpgroup use `count` registers from here on: 24 to 256, in steps of 8. Each warpgroup
    /// has one count, which it may set again, as in each iteration of a loop. Budgets that the block cannot meet, and that
    /// would therefore hang, are refused. A request can count on what other warpgroups give up within the same loops and
    /// branches, which all must then enter alike, or outside them. Branches on the warpgroup's number are no obstacle.
    SetRegisters = "mgpu.set_registers" {
        operands {}
        attributes { count: Required usize }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
func.func @share() attributes {mgpu.semantics = "warpgroup", mgpu.threads = 384} {
  %c0 = arith.constant 0 : index
  %id = "mgpu.warpgroup_id"() : () -> index
  %produces = arith.cmpi eq, %id, %c0 : index
  scf.if %produces {
    "mgpu.set_registers"() {count = 40} : () -> ()
  } else {
    "mgpu.set_registers"() {count = 232} : () -> ()
  }
  return
}"#,
    }
}
