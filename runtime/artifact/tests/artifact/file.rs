use mgpu_artifact::{Artifact, ArtifactError, CompiledKernel, Facts, FaultKind, FaultSite, Variant};

use crate::{floats, location, open, signature};

fn kernel() -> CompiledKernel {
    let signature = signature([open(1)]);
    let variant = |facts| {
        let mut variant = Variant::new(facts, "sm_90a".into(), "k".into(), "// größe\n".into());
        variant.shared_bytes = 16;
        variant.fault_sites = vec![FaultSite::new(location(), FaultKind::Assertion("\"x\"".into()))];
        variant
    };
    let variants = vec![variant(Facts::typical(&signature)), variant(Facts::default())];
    CompiledKernel::new(signature, variants)
}

#[test]
fn an_artifact_survives_its_file() {
    let artifact = Artifact::new(vec![kernel()]).unwrap();
    assert_eq!(Artifact::from_bytes(&artifact.to_bytes()), Ok(artifact));
}

#[test]
fn any_cut_or_changed_byte_is_refused() {
    let whole = Artifact::new(vec![kernel()]).unwrap().to_bytes();
    for position in 0..whole.len() {
        let mut changed = whole.clone();
        changed[position] ^= 2;
        for bytes in [&changed, &whole[..position]] {
            match (position, Artifact::from_bytes(bytes)) {
                (0..5, Err(ArtifactError::NotAnArtifact)) | (8..12, Err(ArtifactError::Newer(_))) => {}
                (5.., Err(ArtifactError::Damaged(_))) => {}
                (_, other) => panic!("at byte {position}: {other:?}"),
            }
        }
    }
}

#[test]
fn a_newer_file_is_refused_by_its_version() {
    let mut bytes = Artifact::new(vec![kernel()]).unwrap().to_bytes();
    bytes[8] = 200;
    assert_eq!(Artifact::from_bytes(&bytes), Err(ArtifactError::Newer(200)));
}

#[test]
fn inconsistent_kernels_make_no_artifact() {
    let problem = |change: fn(&mut Vec<CompiledKernel>)| {
        let mut kernels = vec![kernel()];
        change(&mut kernels);
        Artifact::new(kernels).unwrap_err().to_string()
    };
    assert!(problem(|kernels| kernels[0].variants.truncate(1)).contains("no general variant"));
    assert!(problem(|kernels| kernels[0].signature.params.clear()).contains("do not describe"));
    assert!(problem(|kernels| kernels.push(kernel())).contains("twice"));
}

#[test]
fn a_misaligned_call_takes_the_general_variant() {
    let kernel = kernel();
    let select = |address| kernel.select(&kernel.signature.bind(&[floats(address, &[64], &[1])]).unwrap());
    assert_eq!([select(256), select(260)], [Some(0), Some(1)]);
}
