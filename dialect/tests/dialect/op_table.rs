use mgpu_dialect::{
    Source,
    ir::{Context, Module},
    ops::TABLE,
    verify,
};

#[test]
fn every_example_holds_its_op_and_verifies() {
    let context = Context::new();
    for spec in TABLE {
        let source = Source::new(spec.name, spec.example.into());
        let mut module = Module::parse(&context, &source).unwrap_or_else(|errors| panic!("{errors}"));
        module.edit(|editor| {
            assert!(editor.root().descendants().iter().any(|op| op.name() == spec.name), "{} is missing", spec.name);
            verify(editor).unwrap_or_else(|errors| panic!("{errors}"));
        });
    }
}
