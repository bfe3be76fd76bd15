use mgpu_artifact::{Artifact, ArtifactError, CompiledKernel, Facts, FaultKind, FaultSite, Geometry, Variant};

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
fn the_variants_of_version_1_get_the_threads_and_cluster_of_their_signature() {
    let mut kernels = serde_json::to_value([kernel()]).unwrap();
    kernels[0]["signature"]["threads"] = 256.into();
    kernels[0]["signature"]["cluster"] = [2, 1, 2].into();
    for variant in kernels[0]["variants"].as_array_mut().unwrap() {
        variant.as_object_mut().unwrap().remove("geometry").unwrap();
    }
    let body = kernels.to_string().into_bytes();
    let open = |version: u32| {
        let (length, checksum) = (body.len() as u64, crc32fast::hash(&body));
        let header = [&b"\x89MGPU\r\n\x1a"[..], &version.to_le_bytes(), &length.to_le_bytes(), &checksum.to_le_bytes()];
        Artifact::from_bytes(&[&header.concat()[..], &body].concat())
    };
    let migrated = open(1).unwrap();
    let found: Vec<_> = migrated.kernels()[0].variants.iter().map(|variant| variant.geometry).collect();
    assert_eq!(found, [Some(Geometry::new(256, [2, 1, 2], false)); 2]);
    assert_eq!(migrated.to_bytes()[8], 2);
    assert_eq!(Artifact::from_bytes(&migrated.to_bytes()), Ok(migrated));
    assert!(open(2).unwrap_err().to_string().contains("lacks its threads"));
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
    assert!(problem(|kernels| kernels[0].variants[0].geometry = None).contains("lacks its threads"));
    assert!(problem(|it| it[0].variants[1].geometry = Some(Geometry::new(0, [1; 3], false))).contains("no threads"));
    assert!(problem(|it| it[0].variants[0].geometry = Some(Geometry::new(128, [1, 2, 1], true))).contains("along x"));
}

#[test]
fn a_misaligned_call_takes_the_general_variant() {
    let kernel = kernel();
    let select = |address| kernel.select(&kernel.signature.bind(&[floats(address, &[64], &[1])]).unwrap());
    assert_eq!([select(256), select(260)], [Some(0), Some(1)]);
}
