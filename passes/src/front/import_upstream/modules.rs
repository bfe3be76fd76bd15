//! Brings the functions and globals of each `gpu.module` to the top, and drops the host's code.

use mgpu_dialect::{
    Diagnostic, Element, Emitter, Function, Semantics,
    ir::{Attribute, Editor, Op, RefType, Space, Value},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{helpers::called_by, integers};

/// The attributes of a `gpu.func` that a `func.func` gets in another form, or has no use for.
const CONSUMED: &[&str] = &["function_type", "kernel", "gpu.kernel", "arg_attrs", "res_attrs", "sym_visibility"];
const CONSUMED_PREFIXES: &[&str] = &["known_", "workgroup_attrib", "private_attrib"];

/// The groups of operands of a `gpu.launch_func`.
const CLUSTER_X: usize = 7;
const SHARED_BYTES: usize = 10;

pub(super) fn name_of(symbol: Op<'_>) -> String {
    Function(symbol).name()
}

fn is_kernel(op: Op<'_>) -> bool {
    matches!(op.name(), "gpu.func" | "func.func") && (op.has("gpu.kernel") || op.has("kernel"))
}

/// Gives the names of what was in the modules.
pub(super) fn flatten<'m>(editor: &Editor<'m>) -> Result<FxHashSet<String>, Diagnostic> {
    let mut outlined = FxHashSet::default();
    let modules: Vec<_> = editor.root().body().ops().into_iter().filter(|op| op.name() == "gpu.module").collect();
    if modules.is_empty() {
        return Ok(outlined);
    }
    let mut launches = FxHashMap::<_, Vec<_>>::default();
    for launch in editor.root().descendants().into_iter().filter(|op| op.name() == "gpu.launch_func") {
        let kernel = launch.attribute("kernel").and_then(Attribute::as_nested_symbol);
        launches.entry(kernel).or_default().push(Launch::of(launch));
    }
    keep_only_kernels(editor);
    let symbols = editor.root().body().ops().into_iter().filter(|op| op.name() != "gpu.module");
    let mut taken: FxHashSet<_> = symbols.map(name_of).collect();
    for module in modules {
        let (ops, own) = (module.body().ops(), name_of(module));
        let has_one_kernel = ops.iter().filter(|&&op| is_kernel(op)).count() == 1;
        let mut names = FxHashMap::default();
        for &op in &ops {
            // Outlining gives all kernels of a function one name, and numbers their modules.
            let (name, alias) = (name_of(op), (has_one_kernel && is_kernel(op)).then(|| own.clone()));
            let qualified = std::iter::successors(Some(format!("{own}.{name}")), |name| Some(format!("{name}_")));
            let free = [name.clone()].into_iter().chain(alias).chain(qualified).find(|name| taken.insert(name.clone()));
            names.insert(name, free.expect("there is no last name"));
        }
        rename_uses(module, &names);
        for op in ops {
            let name = name_of(op);
            op.move_before(module);
            op.set_attribute("sym_name", editor.cx().string(&names[&name]));
            if matches!(op.name(), "gpu.func" | "func.func") {
                let launches = launches.remove(&Some((own.clone(), name))).unwrap_or_default();
                adopt(editor, op, &launches)?;
            }
        }
        editor.erase(module);
        outlined.extend(names.into_values());
    }
    keep_only_kernels(editor);
    Ok(outlined)
}

/// Erases the functions that are no kernel, and that none calls.
fn keep_only_kernels(editor: &Editor<'_>) {
    let mut kernels = Function::kernels(editor);
    kernels.retain(|kernel| kernel.0.has(Function::SEMANTICS));
    let kept = called_by(kernels, &Function::by_name(editor));
    Function::all(editor).into_iter().filter(|it| !kept.contains(&it.0)).for_each(|it| editor.erase(it.0));
}

fn rename_uses(module: Op<'_>, names: &FxHashMap<String, String>) {
    for op in module.descendants() {
        let attribute = match op.name() {
            "func.call" => "callee",
            "memref.get_global" => "name",
            _ => continue,
        };
        if let Some(name) = op.attribute(attribute).and_then(|old| names.get(&*old.as_symbol()?)) {
            op.set_attribute(attribute, op.cx().symbol(name));
        }
    }
}

/// What a `gpu.launch_func` says of its kernel. A number that is not constant is `None`.
struct Launch {
    cluster: Vec<Option<i64>>,
    shared_bytes: Option<i64>,
}

impl Launch {
    fn of(op: Op<'_>) -> Self {
        let sizes = integers(op, "operandSegmentSizes");
        let group = |n: usize| (sizes[n] == 1).then(|| op.operand(sizes[..n].iter().sum::<i64>() as usize));
        let constant = |value: Value<'_>| {
            let maker = value.defining_op().filter(|maker| maker.name().ends_with(".constant"))?;
            maker.attribute("value")?.as_integer()
        };
        let cluster = (CLUSTER_X..CLUSTER_X + 3).filter_map(group).map(constant).collect();
        Self { cluster, shared_bytes: group(SHARED_BYTES).map_or(Some(0), constant) }
    }
}

/// Replaces a function of a `gpu.module` by a kernel or a helper.
fn adopt<'m>(editor: &Editor<'m>, old: Op<'m>, launches: &[Launch]) -> Result<(), Diagnostic> {
    let (cx, e) = (editor.cx(), Emitter::before(old));
    let signature = old.attribute("function_type").expect("MLIR has checked the function");
    let (inputs, _) = signature.as_type().and_then(|ty| ty.as_function()).unwrap_or_default();
    let is_consumed = |name: &str| CONSUMED.contains(&name) || CONSUMED_PREFIXES.iter().any(|it| name.starts_with(it));
    let attributes = old.attributes().into_iter().filter(|(name, _)| !is_consumed(name));
    let new = attributes.fold(e.op("func.func"), |new, (name, value)| new.attribute(name, value));
    let new = new.attribute("function_type", signature).regions(1).build();
    match is_kernel(old) {
        true => describe_kernel(old, Function(new), launches)?,
        false => new.set_attribute("sym_visibility", cx.string("private")),
    }
    if let Some((first, others)) = old.blocks().split_first() {
        let entry = new.regions()[0].append_block(&inputs, old.location());
        let e = Emitter::at_end(entry, old.location());
        let shared = old.attribute("workgroup_attributions").and_then(Attribute::as_integer).unwrap_or(0) as usize;
        let mut values = entry.arguments();
        for (position, buffer) in first.arguments().into_iter().skip(inputs.len()).enumerate() {
            e.set_location(buffer.location());
            values.push(attribution(&e, old, buffer, position < shared)?);
        }
        first.arguments().into_iter().zip(values).for_each(|(old, new)| old.replace_uses_with(new));
        e.set_location(old.location());
        share_dynamic_memory(editor, &e, old, launches);
        first.ops().into_iter().for_each(|op| op.move_to_end(entry));
        others.iter().rev().for_each(|block| block.move_after(entry));
    }
    for end in new.blocks().into_iter().filter_map(|block| block.last_op()).filter(|end| end.name() == "gpu.return") {
        Emitter::before(end).op("func.return").operands(end.operands()).build();
        editor.erase(end);
    }
    editor.erase(old);
    Ok(())
}

fn describe_kernel<'m>(old: Op<'m>, kernel: Function<'m>, launches: &[Launch]) -> Result<(), Diagnostic> {
    let (op, cx) = (kernel.0, old.cx());
    let known = |name: &str| old.attribute(name).or_else(|| old.attribute(&format!("gpu.{name}")));
    if !op.has(Function::SEMANTICS) {
        op.set_attribute(Function::SEMANTICS, cx.string(Semantics::Lane.name()));
    }
    if kernel.semantics() == Semantics::Lane && !op.has(Function::BLOCK) && !op.has(Function::THREADS) {
        op.set_attribute(Function::BLOCK, known("known_block_size").unwrap_or(cx.unit()));
    }
    if let Some(cluster) = known("known_cluster_size") {
        op.set_attribute(Function::CLUSTER, cluster);
    } else if let Some(launch) = launches.iter().find(|it| !it.cluster.is_empty() && !op.has(Function::CLUSTER)) {
        let shape: Option<Vec<_>> = launch.cluster.iter().map(|&blocks| i32::try_from(blocks?).ok()).collect();
        let shape =
            shape.filter(|_| launches.iter().all(|other| other.cluster == launch.cluster)).ok_or_else(|| {
                let error = old.error(format!("the launches of `@{}` have no single, constant cluster", kernel.name()));
                error.help("state it in the kernel, as `known_cluster_size`")
            })?;
        op.set_attribute(Function::CLUSTER, cx.i32_array(&shape));
    }
    Ok(())
}

fn attribution<'m>(
    e: &Emitter<'m>,
    function: Op<'m>,
    old: Value<'m>,
    is_shared: bool,
) -> Result<Value<'m>, Diagnostic> {
    let Some(ty) = old.ty().as_ref().filter(|ty| ty.row_major && ty.static_shape().is_some()) else {
        let error = function.error(format!("unsupported type `{}` among the buffers of this function", old.ty()));
        return Err(error.help("give it scalar elements, a static shape and no layout"));
    };
    let space = if is_shared { Space::Shared } else { Space::Local };
    let buffer = allocate(e, &RefType { space, ..ty });
    Ok(e.op("memref.memory_space_cast").operand(buffer).value(old.ty()))
}

fn allocate<'m>(e: &Emitter<'m>, ty: &RefType) -> Value<'m> {
    e.op("memref.alloca").attribute("operandSegmentSizes", e.cx().i32_array(&[0, 0])).value(e.cx().memref(ty))
}

/// All of a kernel's `gpu.dynamic_shared_memory` is one buffer, as large as its launches ask.
fn share_dynamic_memory<'m>(editor: &Editor<'m>, e: &Emitter<'m>, function: Op<'m>, launches: &[Launch]) {
    let users: Vec<_> =
        function.descendants().into_iter().filter(|op| op.name() == "gpu.dynamic_shared_memory").collect();
    let sizes: Option<Vec<_>> = launches.iter().map(|launch| launch.shared_bytes).collect();
    if let (Some(first), Some(bytes @ 1..)) = (users.first(), sizes.and_then(|sizes| sizes.into_iter().max())) {
        e.set_location(first.location());
        let buffer = allocate(e, &RefType::dense(Element::I8, Space::Shared, vec![Some(bytes)]));
        let buffer = e.op("memref.cast").operand(buffer).value(first.result(0).ty());
        users.into_iter().for_each(|user| editor.replace(user, &[buffer]));
    }
}
