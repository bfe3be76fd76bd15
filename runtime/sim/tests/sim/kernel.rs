//! Wraps a few lines of PTX in a kernel and runs it.

use mgpu_sim::{Finding, FindingKind, Launch, Memory, Options, Outcome, Program, TensorMap};

pub const BUFFER: u64 = 0x10_0000;

/// A body may use the registers `%p0`, `%h0`, `%r0` and `%d0` and on, and these: `t`, the thread; `blk`, the block;
/// `g`, a global buffer of zeros; `s`, 4 KiB of shared memory; `gt` and `sh`, word `t` of each; `bar`, an address for an
/// mbarrier; `map`, that of a tensor map if there is one.
pub struct Kernel {
    program: Program,
    threads: u32,
    blocks: u32,
    cluster: u32,
    shared_bytes: u32,
    maps: Vec<TensorMap>,
    input: Vec<u8>,
}

pub fn module(declarations: &str, body: &str) -> String {
    format!(
        ".version 8.6 .target sm_90a .address_size 64
        .extern .shared .align 1024 .b8 smem[]; {declarations}
        .visible .entry k(.param .u64 buffer) {{
            .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<8>, t, blk, s, sh, bar; .reg .b64 %d<8>, g, gt, map;
            ld.param.b64 g, [buffer]; mov.u32 t, %tid.x; mov.u32 blk, %ctaid.x; mov.u32 s, smem;
            mad.wide.u32 gt, t, 4, g; mad.lo.u32 sh, t, 4, s; add.u32 bar, s, 4080;
            {body}
            ret;
        }}
        .file 1 \"kernel.mlir\""
    )
}

impl Kernel {
    pub fn new(threads: u32, body: &str) -> Self {
        Self::with_declarations(threads, "", body)
    }

    pub fn with_declarations(threads: u32, declarations: &str, body: &str) -> Self {
        Self::from_ptx(threads, &module(declarations, body))
    }

    /// The entry has `directives`, and takes the tensor maps `map0` and on.
    pub fn with_entry(threads: u32, directives: &str, maps: Vec<TensorMap>, body: &str) -> Self {
        let params: String = (0..maps.len()).map(|n| format!(", .param .align 64 .b8 map{n}[128]")).collect();
        let prologue = if maps.is_empty() { "" } else { "cvta.param.u64 map, map0;" };
        let ptx =
            module("", &format!("{prologue} {body}")).replace("buffer)", &format!("buffer{params}) {directives}"));
        Self { maps, ..Self::from_ptx(threads, &ptx) }
    }

    fn from_ptx(threads: u32, ptx: &str) -> Self {
        let program = Program::parse(ptx).unwrap_or_else(|error| panic!("{error}\nin {ptx}"));
        Self { program, threads, blocks: 1, cluster: 1, shared_bytes: 4096, maps: Vec::new(), input: vec![0; 4096] }
    }

    pub fn cluster(self, cluster: u32) -> Self {
        Self { cluster, blocks: self.blocks.max(cluster), ..self }
    }

    pub fn shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    /// What the buffer starts with.
    pub fn input(self, input: Vec<u8>) -> Self {
        Self { input, ..self }
    }

    /// Each word of the buffer starts as its position plus one.
    pub fn counting(self) -> Self {
        self.input((1..=1024).flat_map(u32::to_le_bytes).collect())
    }

    pub fn blocks(self, blocks: u32) -> Self {
        Self { blocks, ..self }
    }

    pub fn launch(&self, memory: &mut Memory<'_>, options: &Options) -> Outcome {
        let launch = Launch {
            entry: "k",
            grid: [self.blocks, 1, 1],
            threads: self.threads,
            cluster: [self.cluster, 1, 1],
            shared_bytes: self.shared_bytes,
            params: &[BUFFER],
            tensor_maps: &self.maps,
        };
        self.program.run(&launch, memory, options).unwrap()
    }

    pub fn run(&self, buffer: &mut [u8], options: &Options) -> Outcome {
        let mut memory = Memory::new();
        memory.map(BUFFER, buffer);
        self.launch(&mut memory, options)
    }

    /// How it ends under several schedules.
    fn runs(&self) -> impl Iterator<Item = (Outcome, Vec<u32>)> {
        (0..6).map(|seed| self.run_on_input(seed, true))
    }

    /// How it ends with checks off.
    pub fn unchecked(&self, seed: u64) -> (Outcome, Vec<u32>) {
        self.run_on_input(seed, false)
    }

    fn run_on_input(&self, seed: u64, checks: bool) -> (Outcome, Vec<u32>) {
        let mut buffer = self.input.clone();
        let outcome =
            self.run(&mut buffer, &Options::default().with_checks(checks).with_seed(seed).with_step_budget(1 << 23));
        (outcome, buffer.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
    }

    /// The words of the buffer. No schedule may raise a finding or give others, with checks on or off.
    #[track_caller]
    pub fn words(&self) -> Vec<u32> {
        let runs: Vec<_> = self.runs().chain((0..3).map(|seed| self.unchecked(seed))).collect();
        for (outcome, words) in &runs {
            assert_eq!(outcome.finding.as_ref().map(Finding::to_string), None);
            assert_eq!(words, &runs[0].1);
        }
        runs[0].1.clone()
    }

    /// The finding under seed 0. Every schedule must raise one of this kind.
    #[track_caller]
    pub fn finding(&self, kind: FindingKind) -> Finding {
        let findings: Vec<_> = self.runs().map(|(outcome, _)| outcome.finding).collect();
        for finding in &findings {
            assert_eq!(finding.as_ref().map(|finding| finding.kind), Some(kind), "{finding:?}");
        }
        findings[0].clone().unwrap()
    }

    #[track_caller]
    pub fn says(&self, kind: FindingKind, text: &str) {
        let finding = self.finding(kind).to_string();
        assert!(finding.contains(text), "{finding}");
    }

    /// No schedule may let it pass. Which rule it breaks first can depend on the schedule.
    #[track_caller]
    pub fn always_fails(&self) {
        for (outcome, _) in self.runs() {
            assert!(outcome.finding.is_some_and(|finding| finding.kind != FindingKind::StepBudget));
        }
    }
}

/// Sets `%p7` in thread 0, which initialises the mbarrier at `bar`.
pub fn init(arrivals: u32) -> String {
    format!("setp.eq.u32 %p7, t, 0; @%p7 mbarrier.init.shared.b64 [bar], {arrivals}; bar.sync 0;")
}

pub fn wait(address: &str, parity: &str) -> String {
    format!(
        "{{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [{address}], {parity}; @!done bra again; }}"
    )
}

pub const CLUSTER_SYNC: &str = "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;";

/// Runs `body` on each triple, which it finds in registers 1 to 3 of every width. Its result is the first register 0
/// that it names.
pub fn evaluate(body: &str, inputs: &[[u64; 3]]) -> Vec<u64> {
    let results = [
        ("%d0", ""),
        ("%r0", "cvt.u64.u32 %d0, %r0;"),
        ("%h0", "cvt.u64.u16 %d0, %h0;"),
        ("%p0", "selp.u64 %d0, 1, 0, %p0;"),
    ];
    let (_, widen) = results.iter().filter_map(|(name, widen)| Some((body.find(name)?, widen))).min().unwrap();
    let loads: String = (1..=3)
        .map(|n| format!("ld.global.b64 %d{n}, [g+{}]; cvt.u32.u64 %r{n}, %d{n}; cvt.u16.u64 %h{n}, %d{n}; setp.ne.b64 %p{n}, %d{n}, 0;", 8 * n - 8))
        .collect();
    let threads = inputs.len().min(64);
    let body =
        format!("mad.lo.u32 t, blk, 64, t; mad.wide.u32 g, t, 24, g; {loads} {body}; {widen} st.global.b64 [g], %d0;");
    let blocks = inputs.len().div_ceil(threads);
    let mut buffer: Vec<u8> = inputs.as_flattened().iter().flat_map(|value| value.to_le_bytes()).collect();
    buffer.resize(24 * threads * blocks, 0);
    let outcome = Kernel::new(threads as u32, &body).blocks(blocks as u32).run(&mut buffer, &Options::default());
    assert_eq!(outcome.finding, None);
    buffer.as_chunks().0.iter().step_by(3).take(inputs.len()).map(|&bytes| u64::from_le_bytes(bytes)).collect()
}

/// Compares `body` with `oracle` on all `inputs`.
#[track_caller]
pub fn agrees(body: &str, inputs: &[[u64; 3]], oracle: impl Fn([u64; 3]) -> u64) {
    for (&input, found) in inputs.iter().zip(evaluate(body, inputs)) {
        let expected = oracle(input);
        assert!(found == expected, "`{body}` of {input:#x?} gives {found:#x}, not {expected:#x}");
    }
}

/// Checks lines of the form `instructions => result in hex`.
#[track_caller]
pub fn examples(lines: &str) {
    for line in lines.trim().lines() {
        let (body, expected) = line.split_once(" => ").unwrap();
        agrees(body.trim(), &[[0; 3]], |_| u64::from_str_radix(expected, 16).unwrap());
    }
}

/// All triples of `edges`, and then seeded random ones.
pub fn triples(edges: &[u64]) -> Vec<[u64; 3]> {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut random = move || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state
    };
    let pairs = edges.iter().flat_map(|&a| edges.iter().map(move |&b| [a, b]));
    let all = pairs.flat_map(|[a, b]| edges.iter().map(move |&c| [a, b, c]));
    all.chain((0..4000).map(|_| [random(), random(), random()])).collect()
}
