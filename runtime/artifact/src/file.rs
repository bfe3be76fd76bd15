//! The artefact file: a header of 24 bytes, then the kernels as JSON.
//!
//! The header holds the magic, the format's version (u32), the body's length (u64) and its CRC-32 (u32), little-endian.
//! The body names its fields, and one that is added has a default. The version rises where an earlier release would run a
//! file wrongly by passing over what it does not know.
//!
//! | version | change |
//! |---|---|
//! | 2 | Each variant has its own threads, cluster and kind of grid, and may assume facts of the grid. |

use serde::{Deserialize, Serialize};

use crate::{Call, MAX_RANK, Param, Signature, Variant};

/// No text begins so, and a transfer that rewrites line ends damages it.
const MAGIC: [u8; 8] = *b"\x89MGPU\r\n\x1a";
const VERSION: u32 = 2;

/// Compiled kernels that can be saved, and run later without the compiler.
#[derive(Clone, Debug, PartialEq)]
pub struct Artifact {
    kernels: Vec<CompiledKernel>,
}

/// A kernel with its variants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CompiledKernel {
    /// Its name and parameters.
    pub signature: Signature,
    /// In order of preference. One assumes no more than [`Signature::required`].
    pub variants: Vec<Variant>,
}

/// Why bytes or kernels make no [`Artifact`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ArtifactError {
    /// The bytes do not begin as an artefact does.
    #[error("this is not an mgpu artefact; make one with `mgpu compile`")]
    NotAnArtifact,
    /// The file has this version of the format, which a later release wrote.
    #[error("the artefact has format version {0}, newer than this mgpu's {VERSION}; update mgpu, or compile it again")]
    Newer(u32),
    /// The file is cut short, or has been changed.
    #[error("the artefact is damaged: {0}; compile it again")]
    Damaged(String),
    /// A kernel breaks a rule of the format.
    #[error("the artefact's kernel `{}` {problem}", kernel.escape_debug())]
    Invalid {
        /// Its name.
        kernel: String,
        /// The rule.
        problem: &'static str,
    },
}

impl Artifact {
    /// Checks that the kernels have distinct names, and that every valid call of each finds a variant.
    pub fn new(kernels: Vec<CompiledKernel>) -> Result<Self, ArtifactError> {
        let mut names = std::collections::HashSet::new();
        for kernel in &kernels {
            let name = &kernel.signature.name;
            if let Some(problem) = if names.insert(name) { kernel.problem() } else { Some("appears twice") } {
                return Err(ArtifactError::Invalid { kernel: name.clone(), problem });
            }
        }
        Ok(Self { kernels })
    }

    /// In the order of their source.
    pub fn kernels(&self) -> &[CompiledKernel] {
        &self.kernels
    }

    /// Takes its kernels.
    pub fn into_kernels(self) -> Vec<CompiledKernel> {
        self.kernels
    }

    /// Whether `bytes` begin as an artefact does.
    pub fn has_magic(bytes: &[u8]) -> bool {
        bytes.starts_with(&MAGIC[..5])
    }

    /// The contents of its file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let body = serde_json::to_vec(&self.kernels).expect("kernels hold only strings, integers and lists");
        let (length, checksum) = (body.len() as u64, crc32fast::hash(&body));
        [&MAGIC[..], &VERSION.to_le_bytes(), &length.to_le_bytes(), &checksum.to_le_bytes(), &body].concat()
    }

    /// Reads and checks the contents of a file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ArtifactError> {
        if !Self::has_magic(bytes) {
            return Err(ArtifactError::NotAnArtifact);
        }
        let damaged = |problem: &str| Err(ArtifactError::Damaged(problem.to_owned()));
        let mut body = bytes;
        if take(&mut body)? != MAGIC {
            return damaged("its first bytes were changed, as by a transfer in text mode");
        }
        let version = match u32::from_le_bytes(take(&mut body)?) {
            0 => return damaged("it has format version 0"),
            version @ 1..=VERSION => version,
            version => return Err(ArtifactError::Newer(version)),
        };
        let length = u64::from_le_bytes(take(&mut body)?);
        let checksum = u32::from_le_bytes(take(&mut body)?);
        if body.len() as u64 != length {
            return damaged(&format!("its body has {} bytes, where the header says {length}", body.len()));
        }
        if crc32fast::hash(body) != checksum {
            return damaged("its checksum is wrong");
        }
        let mut kernels: Vec<CompiledKernel> =
            serde_json::from_slice(body).map_err(|error| ArtifactError::Damaged(error.to_string()))?;
        if version == 1 {
            kernels.iter_mut().for_each(CompiledKernel::give_variants_geometry);
        }
        Self::new(kernels)
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], ArtifactError> {
    let (field, rest) = bytes.split_first_chunk().ok_or_else(|| ArtifactError::Damaged("it is cut short".into()))?;
    *bytes = rest;
    Ok(*field)
}

impl CompiledKernel {
    /// [`Artifact::new`] checks that the variants fit the signature.
    pub fn new(signature: Signature, variants: Vec<Variant>) -> Self {
        let mut kernel = Self { signature, variants };
        kernel.give_variants_geometry();
        kernel
    }

    /// The variants that have none get the signature's threads and cluster, which is where version 1 kept them.
    fn give_variants_geometry(&mut self) {
        self.variants.iter_mut().for_each(|variant| variant.geometry = Some(variant.geometry(&self.signature)));
    }

    /// The position of the first variant that is right for `call`. In an [`Artifact`] there always is one.
    #[inline]
    pub fn select(&self, call: &Call<'_>) -> Option<usize> {
        self.variants.iter().position(|variant| call.satisfies(&variant.facts))
    }

    fn problem(&self) -> Option<&'static str> {
        let Self { signature, variants } = self;
        let is_well_formed = |param: &Param| match param {
            Param::Scalar(_) => true,
            Param::Array(array) => {
                array.extents.len() <= MAX_RANK
                    && array.extents.len() == array.strides.len()
                    && array.extents.iter().flatten().all(|&extent| extent >= 0)
            }
        };
        let launch_problem = |variant: &Variant| match variant.geometry {
            None => Some("has a variant that lacks its threads and cluster"),
            Some(geometry) => geometry.problem(),
        };
        if !signature.params.iter().all(is_well_formed) {
            Some("has a malformed parameter")
        } else if let Some(problem) = variants.iter().find_map(launch_problem) {
            Some(problem)
        } else if !variants.iter().flat_map(|variant| &variant.tensor_maps).all(|map| map.describes(signature)) {
            Some("has a malformed tensor map")
        } else if variants.iter().any(|variant| variant.ranges.is_some()) {
            // Earlier releases would launch it without the parameters of its buffer.
            Some("is compiled for profiling; an artefact cannot be profiled, so profile its source")
        } else if !signature.required.describes(signature) || !variants.iter().all(|v| v.facts.describes(signature)) {
            Some("has facts that do not describe its parameters")
        } else if !variants.iter().any(|variant| variant.facts == signature.required) {
            Some("has no general variant")
        } else {
            None
        }
    }
}
