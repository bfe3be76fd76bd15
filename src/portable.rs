//! Modules and kernels as bytes that another process can open: a line of JSON, and then the source or the artefact.

use mgpu_artifact::{Artifact, CompiledKernel, Plan};
use serde::{Deserialize, Serialize};

use crate::{Error, Kernel, Module, Options};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    name: String,
    /// The one kernel to take, or else all.
    kernel: Option<String>,
    target: Option<String>,
    bounds_checks: bool,
    allow_conversions: bool,
    allow_copy_fallback: bool,
    plan: Plan,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    block: Option<[u32; 3]>,
    profile: bool,
}

/// `kernels` are one or all of those of a module called `name`.
fn write(name: &str, kernels: &[Kernel]) -> Vec<u8> {
    let (name, options, contents) = match kernels.first().and_then(Kernel::source) {
        Some((source, options)) => (source.name(), options.clone(), source.bytes().to_vec()),
        None => {
            let artifact =
                Artifact::new(kernels.iter().filter_map(Kernel::compiled).map(CompiledKernel::clone).collect());
            (name, Options::default(), artifact.expect("they came from an artefact").to_bytes())
        }
    };
    let header = Header {
        name: name.into(),
        kernel: if let [only] = kernels { Some(only.signature().name.clone()) } else { None },
        target: options.target.map(|target| target.to_string()),
        bounds_checks: options.bounds_checks,
        allow_conversions: options.allow_conversions,
        allow_copy_fallback: options.allow_copy_fallback,
        plan: options.plan,
        block: options.block,
        profile: options.profile,
    };
    [serde_json::to_vec(&header).expect("it holds only strings, numbers and truths"), vec![b'\n'], contents].concat()
}

impl Module {
    /// Its source or artefact with its name and options, from which [`from_bytes`](Self::from_bytes) makes it again in
    /// any process. Nothing is compiled, and compiled variants travel only through the cache on disk.
    pub fn to_bytes(&self) -> Vec<u8> {
        write(self.name(), self.kernels())
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let refuse = |problem: String| Error::Module {
            file: "<bytes>".into(),
            message: format!("these are not the bytes of a module or a kernel: {problem}"),
        };
        let mut parts = bytes.splitn(2, |&byte| byte == b'\n');
        let (header, contents) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let header: Header = serde_json::from_slice(header).map_err(|error| refuse(error.to_string()))?;
        let options = Options::default()
            .with_target(header.target.map(|target| target.parse::<crate::Target>()).transpose().map_err(refuse)?)
            .with_bounds_checks(header.bounds_checks)
            .with_conversions(header.allow_conversions)
            .with_copy_fallback(header.allow_copy_fallback)
            .with_plan(header.plan)
            .with_block(header.block)
            .with_profile(header.profile);
        let module = Self::load(&header.name, contents, &options)?;
        header.kernel.iter().try_fold(module, |module, name| module.with_only(name))
    }
}

impl Kernel {
    /// As [`Module::to_bytes`], for this kernel alone.
    pub fn to_bytes(&self) -> Vec<u8> {
        write(&self.signature().location.file, std::slice::from_ref(self))
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Module::from_bytes(bytes)?.only_kernel()
    }
}
