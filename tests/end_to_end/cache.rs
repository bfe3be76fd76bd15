//! The compile cache, as processes of the `mgpu` command share it.

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use crate::examples::EVERY_OTHER;
use crate::harness::ok;

tests![
    a_hit_says_the_same_and_runs_no_pass,
    each_input_has_its_own_entry,
    the_default_is_the_users_folder_unless_switched_off,
    damage_costs_one_compilation,
    a_folder_that_cannot_be_made_is_no_error,
    what_others_can_write_is_not_used,
    a_writer_that_is_killed_leaves_only_a_draft,
    eviction_spares_recent_entries_and_foreign_files,
    processes_share_a_full_cache,
    bad_settings_are_refused,
];

const COMPILE: &str = "compile k.mlir --emit ptx --target sm_90a";
const BLOCK: u64 = 4096;

/// It earns a warning.
const SUSPECT: &str = r#"
func.func @suspect(%x: memref<?xf32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %extent = arith.constant 1024 : index
  %start = arith.muli %n, %extent : index
  %tile = "mgpu.index"(%x, %start) {dims = #mgpu.dims<tile>} : (memref<?xf32>, index) -> !tile
  return
}"#;

/// A working directory with a kernel in `k.mlir`, and the cache in `cache/`.
struct Folder(TempDir);

fn binary() -> PathBuf {
    std::env::var_os("MGPU_TEST_COMMAND").map_or(env!("CARGO_BIN_EXE_mgpu").into(), PathBuf::from)
}

/// Its outline and its variant take a block each.
fn empty_kernel(name: &str) -> String {
    format!("func.func @{name}() attributes {{mgpu.semantics = \"lane\"}} {{\n  return\n}}\n")
}

/// The output and the log of a command that ends well.
#[track_caller]
fn texts(output: std::io::Result<Output>) -> [String; 2] {
    let Output { status, stdout, stderr } = ok(output);
    let texts = [stdout, stderr].map(|bytes| ok(String::from_utf8(bytes)));
    assert!(status.success(), "{status}: {}", texts[1]);
    texts
}

#[track_caller]
fn misses(command: &mut Command) -> usize {
    texts(command.env("MGPU_LOG", "mgpu::cache=debug").output())[1].matches("cache miss").count()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = ok(fs::read_dir(folder)).map(|entry| ok(entry).path());
    let mut files: Vec<_> = paths.filter(|path| path.is_file() && !path.ends_with("ledger.mgpu-cache")).collect();
    files.sort();
    files
}

fn make_old(path: &Path) {
    ok(ok(File::open(path)).set_modified(SystemTime::now() - Duration::from_secs(3600)));
}

impl Folder {
    fn new(source: &str) -> Self {
        let folder = Self(ok(tempfile::tempdir()));
        folder.write("k.mlir", source);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        ok(fs::write(self.path(name), text));
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.0).env("MGPU_CACHE_DIR", "cache");
        command.env_remove("MGPU_CACHE").env_remove("MGPU_CACHE_SIZE").env_remove("MGPU_LOG");
        command
    }

    fn mgpu(&self, line: &str) -> Command {
        let mut command = self.command(binary());
        command.args(line.split_whitespace());
        command
    }

    fn entries(&self) -> Vec<PathBuf> {
        files(&self.path("cache"))
    }

    /// Compiles a kernel of this name, in a cache of this many blocks.
    fn compile(&self, name: &str, blocks: u64) -> Command {
        let file = format!("{name}.mlir");
        self.write(&file, &empty_kernel(name));
        let mut command = self.mgpu(&COMPILE.replace("k.mlir", &file));
        command.env("MGPU_CACHE_SIZE", (blocks * BLOCK).to_string());
        command
    }
}

fn a_hit_says_the_same_and_runs_no_pass() {
    let folder = Folder::new(&format!("{EVERY_OTHER}{SUSPECT}"));
    let line = format!("{COMPILE} --kernel every_other --remarks");
    let uncached = texts(folder.mgpu(&line).env("MGPU_CACHE", "off").output());
    assert!(uncached[1].contains("warning:") && uncached[1].contains("remark:"), "{}", uncached[1]);
    for _ in ["miss", "hit"] {
        assert_eq!(texts(folder.mgpu(&line).output()), uncached);
    }
    let log = |switch| texts(folder.mgpu(&line).env("MGPU_CACHE", switch).env("MGPU_LOG", "debug").output());
    assert!(log("off")[1].contains("mgpu_dialect::ir"));
    assert!(!log("on")[1].contains("mgpu_dialect::ir"));
}

fn each_input_has_its_own_entry() {
    let copy = |name: &str| empty_kernel(name).replace("()", "(%x: memref<?xf32>)");
    let source = copy("a") + &copy("b");
    let folder = Folder::new(&source);
    folder.write("renamed.mlir", &source);
    let first = format!("{COMPILE} --kernel a");
    assert_eq!(misses(&mut folder.mgpu(&first)), 2);
    for (line, expected) in [
        (first.clone(), 0),
        (format!("{COMPILE} --kernel b"), 1),
        (format!("{first} --general"), 1),
        (format!("{first} --no-bounds-checks"), 1),
        (first.replace("sm_90a", "sm_80"), 1),
        (first.replace("k.mlir", "renamed.mlir"), 2),
    ] {
        assert_eq!(misses(&mut folder.mgpu(&line)), expected, "{line}");
    }
    folder.write("k.mlir", &source.replace("f32", "f64"));
    assert_eq!(misses(&mut folder.mgpu(&first)), 2);
}

fn the_default_is_the_users_folder_unless_switched_off() {
    let folder = Folder::new(&empty_kernel("k"));
    let mut command = folder.mgpu(COMPILE);
    command.env_remove("MGPU_CACHE_DIR").env_remove("XDG_CACHE_HOME").env("HOME", folder.0.path());
    texts(command.env("MGPU_CACHE", "off").output());
    assert!(!folder.path(".cache").exists());
    texts(command.env_remove("MGPU_CACHE").output());
    assert_eq!(files(&folder.path(".cache/mgpu")).len(), 2);
}

fn damage_costs_one_compilation() {
    let folder = Folder::new(&empty_kernel("k"));
    let expected = texts(folder.mgpu(COMPILE).output());
    let entries = folder.entries();
    let intact: Vec<_> = entries.iter().map(|path| ok(fs::read(path))).collect();
    let damages: [&dyn Fn(usize) -> Vec<u8>; 4] = [
        &|_| Vec::new(),
        &|entry| intact[entry][..intact[entry].len() / 2].to_vec(),
        &|entry| intact[1 - entry].clone(),
        // It is still JSON of the right form.
        &|entry| {
            let (checksum, body) = intact[entry].split_at(32);
            [checksum, String::from_utf8_lossy(body).replace("128", "256").as_bytes()].concat()
        },
    ];
    for damage in damages {
        for (entry, path) in entries.iter().enumerate() {
            assert_ne!(damage(entry), intact[entry]);
            ok(fs::write(path, damage(entry)));
        }
        assert_eq!(texts(folder.mgpu(COMPILE).output()), expected);
        assert!(entries.iter().zip(&intact).all(|(path, bytes)| ok(fs::read(path)) == *bytes));
    }
}

fn a_folder_that_cannot_be_made_is_no_error() {
    let folder = Folder::new(&empty_kernel("k"));
    let expected = texts(folder.mgpu(COMPILE).env("MGPU_CACHE", "off").output());
    folder.write("cache", "a file");
    assert_eq!(texts(folder.mgpu(COMPILE).output()), expected);
    assert_eq!(ok(fs::read_to_string(folder.path("cache"))), "a file");
}

fn what_others_can_write_is_not_used() {
    const NOBODY: u32 = 65534;
    let folder = Folder::new(&empty_kernel("k"));
    let chmod = |path: &Path, mode| ok(fs::set_permissions(path, fs::Permissions::from_mode(mode)));
    let compile = || misses(&mut folder.mgpu(COMPILE));
    assert_eq!([compile(), compile()], [2, 0]);
    let (cache, parent) = (folder.path("cache"), folder.path(""));
    for (path, mode, expected) in [
        (&cache, 0o777, 2),
        (&cache, 0o770, 2),
        (&cache, 0o1777, 2),
        (&cache, 0o755, 0),
        (&parent, 0o777, 2),
        (&parent, 0o1777, 0),
    ] {
        chmod(path, mode);
        assert_eq!([compile(), compile()], [expected; 2], "{mode:o}");
        chmod(path, 0o700);
    }
    // Such an entry is replaced.
    chmod(&folder.entries()[0], 0o666);
    assert_eq!([compile(), compile()], [1, 0]);
    // Only root can give a file away.
    if chown(&folder.entries()[0], Some(NOBODY), None).is_ok() {
        assert_eq!([compile(), compile()], [1, 0]);
        ok(chown(&cache, Some(NOBODY), None));
        assert_eq!([compile(), compile()], [2, 2]);
    }
}

fn a_writer_that_is_killed_leaves_only_a_draft() {
    let folder = Folder::new(EVERY_OTHER);
    let drafts = || files(&folder.path("cache/drafts.mgpu-cache"));
    // A limit on the size of files kills it in the middle of the variant, which is larger than the outline.
    let mut doomed = folder.command("sh");
    doomed.args(["-c", &format!("ulimit -c 0; ulimit -f 4; exec \"$0\" {COMPILE}")]).arg(binary());
    assert!(ok(doomed.output()).status.signal().is_some());
    assert_eq!((folder.entries().len(), drafts().len()), (1, 1));

    assert_eq!(misses(&mut folder.mgpu(COMPILE)), 1);
    assert_eq!(drafts().len(), 1, "its writer might still be at work");
    make_old(&drafts()[0]);
    texts(folder.compile("next", 100).output());
    assert_eq!(drafts().len(), 0);
}

fn eviction_spares_recent_entries_and_foreign_files() {
    let folder = Folder::new("");
    ok(fs::DirBuilder::new().recursive(true).mode(0o700).create(folder.path("cache/drafts.mgpu-cache")));
    let foreign = ["notes.txt", "mine.mgpu-cache", &"a".repeat(64), "drafts.mgpu-cache/notes.txt"]
        .map(|name| folder.path(&format!("cache/{name}")));
    for path in &foreign {
        ok(fs::write(path, "mine"));
        make_old(path);
    }
    for (name, expected) in [("a", 2), ("b", 2), ("a", 0), ("c", 2), ("a", 0), ("c", 0), ("b", 2)] {
        assert_eq!(misses(&mut folder.compile(name, 4)), expected, "{name}");
    }
    // Without its ledger, the cache is counted anew.
    ok(fs::remove_file(folder.path("cache/ledger.mgpu-cache")));
    texts(folder.compile("d", 4).output());
    assert_eq!(folder.entries().iter().filter(|path| !foreign.contains(path)).count(), 4);
    assert!(foreign.iter().all(|path| path.exists()));
}

fn processes_share_a_full_cache() {
    let folder = Folder::new("");
    let mut commands = ["a", "b", "c", "d"].map(|name| folder.compile(name, 5));
    let expected = commands.each_mut().map(|command| texts(command.env("MGPU_CACHE", "off").output()));
    let start = |rank: usize| {
        let command = commands[rank % 4].env("MGPU_CACHE", "on");
        ok(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn())
    };
    let ranks: Vec<_> = (0..16).map(start).collect();
    for (rank, child) in ranks.into_iter().enumerate() {
        assert_eq!(texts(child.wait_with_output()), expected[rank % 4]);
    }
    assert!((1..=5).contains(&folder.entries().len()), "{:?}", folder.entries());
    assert!(files(&folder.path("cache/drafts.mgpu-cache")).is_empty());
}

fn bad_settings_are_refused() {
    let folder = Folder::new(&empty_kernel("k"));
    for (variable, value) in [("MGPU_CACHE", "maybe"), ("MGPU_CACHE_SIZE", "-1"), ("MGPU_CACHE_SIZE", "large")] {
        let output = ok(folder.mgpu(COMPILE).env(variable, value).output());
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1));
        assert!(said.contains(&format!("{variable} is {value:?}; expected")), "{said}");
    }
}
