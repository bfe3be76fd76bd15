//! A kernel with its input, which runs alike on a GPU and in the simulator.

use mgpu_sim::{Launch, Memory, Options, Program, TensorMap};

use super::numbers::Kind;
use crate::kernel::BUFFER;

/// The most that a launch gets without asking.
pub const SHARED_BYTES: u32 = 48 * 1024;

pub struct Probe {
    pub name: String,
    /// It may use `%p0`, `%h0`, `%r0`, `%d0` and on; `%t`, the thread; `%b`, the block; `%g`, the buffer; `%s`, shared memory.
    pub body: String,
    pub threads: u32,
    pub blocks: u32,
    pub cluster: u32,
    /// Its address is an offset in the buffer, and the body finds it at `%map`.
    pub map: Option<TensorMap>,
    pub buffer: Vec<u8>,
    /// How many bytes of the buffer, from the first, are the output.
    pub observed: usize,
    /// None if the output must match bit for bit.
    pub tolerance: Option<Tolerance>,
}

pub struct Tolerance {
    pub kind: Kind,
    /// The largest error of an element, given its position and the simulator's value.
    pub bound: Box<dyn Fn(usize, f64) -> f64>,
}

impl Probe {
    pub fn new(name: String, body: String, buffer: Vec<u8>, observed: usize) -> Self {
        Self { name, body, threads: 128, blocks: 1, cluster: 1, map: None, buffer, observed, tolerance: None }
    }

    pub fn ptx(&self) -> String {
        let (param, map) = match self.map {
            Some(_) => (", .param .align 64 .b8 map[128]", "mov.b64 %map, map; cvta.param.u64 %map, %map;"),
            None => ("", ""),
        };
        let cluster =
            if self.cluster > 1 { format!(".reqnctapercluster {}, 1, 1", self.cluster) } else { String::new() };
        format!(
            ".version 8.4\n.target sm_90a\n.address_size 64
            .extern .shared .align 1024 .b8 smem[];
            .visible .entry probe(.param .u64 buffer{param}) {cluster} {{
                .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<136>, %t, %b, %s; .reg .b64 %d<8>, %g, %map;
                ld.param.b64 %g, [buffer]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mov.u32 %s, smem; {map}
                {}
                ret;
            }}\n",
            self.body
        )
    }

    pub fn map_at(&self, buffer: u64) -> Option<TensorMap> {
        self.map.clone().map(|map| TensorMap { address: buffer + map.address, ..map })
    }

    pub fn simulate(&self) -> Result<Vec<u8>, String> {
        let program = Program::parse(&self.ptx()).map_err(|error| error.to_string())?;
        let (mut buffer, map) = (self.buffer.clone(), self.map_at(BUFFER));
        let mut memory = Memory::new();
        memory.map(BUFFER, &mut buffer);
        let launch = Launch {
            entry: "probe",
            grid: [self.blocks, 1, 1],
            threads: self.threads,
            cluster: [self.cluster, 1, 1],
            shared_bytes: SHARED_BYTES,
            params: &[BUFFER],
            tensor_maps: map.as_slice(),
        };
        // The threads of a probe of several clusters share nothing.
        let options = Options::default().with_checks(self.blocks == self.cluster);
        let outcome = program.run(&launch, &mut memory, &options).map_err(|error| error.to_string())?;
        buffer.truncate(self.observed);
        outcome.finding.map_or(Ok(buffer), |finding| Err(finding.to_string()))
    }
}

/// `a{b,c}{,d}` gives `ab`, `abd`, `ac` and `acd`.
pub fn expand(pattern: &str) -> Vec<String> {
    let Some((head, rest)) = pattern.split_once('{') else { return vec![pattern.into()] };
    let (choices, tail) = rest.split_once('}').unwrap();
    choices.split(',').flat_map(|choice| expand(&format!("{head}{choice}{tail}"))).collect()
}
