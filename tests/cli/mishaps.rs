//! A full disk, a folder that cannot be written, Ctrl-C and `kill -9` leave nothing half-written and lose nothing.

use std::process::{Command, Stdio};

use gdfc::Photo;
use safetensors::Dtype;

use crate::limits::limited;
use crate::support::{LEAF, Scratch, Tensors, blank};

/// Writing past so many blocks fails, as on a full disk.
pub const FULL_DISK: &str = "trap '' XFSZ && ulimit -f 4";
/// Writing past them kills the command in the middle of a file, with no chance to tidy up.
const KILLED: &str = "ulimit -c 0 && ulimit -f 4";

const COMMANDS: [&str; 7] = [
    "predict set/a.jpg --device cpu --imgsz 64 --out out",
    "val --data set --device cpu --imgsz 64 --out out",
    "explain set/a.jpg --device cpu --imgsz 64 --out out",
    "bench --source set/a.jpg --device cpu --threads 1 --model yolo11-n --imgsz 32 --iterations 20 \
     --duration 0 --batch 1,2,3 --warmup 0 --out out",
    "profile --device cpu --imgsz 32 --untimed --out out",
    "data check set --out out",
    "convert weights out/weights",
];

fn inputs() -> Scratch {
    Scratch::with(&[
        ("set/a.jpg", LEAF),
        ("set/a.txt", b"0 0.5 0.5 0.5 0.5"),
        ("set/classes.txt", b"Beans_Rust"),
        ("weights", &Tensors::shipped().save(Dtype::F16, &[])),
    ])
}

fn contents(scratch: &Scratch) -> Vec<(Vec<u8>, String)> {
    scratch.files().into_iter().map(|name| (scratch.read(&name), name)).collect()
}

fn without_drafts(mut contents: Vec<(Vec<u8>, String)>) -> Vec<(Vec<u8>, String)> {
    contents.retain(|(_, name)| !name.contains("/.gdfc-draft-"));
    contents
}

#[test]
fn a_full_disk_or_a_kill_leaves_every_earlier_result_as_it_was() {
    for command in COMMANDS {
        let scratch = inputs();
        scratch.run(command).exits(0);
        for name in scratch.files().iter().filter(|name| name.starts_with("out/")) {
            std::fs::write(scratch.path(name), "earlier").unwrap();
        }
        let (before, again) = (contents(&scratch), format!("{command} --overwrite"));
        limited(&scratch, FULL_DISK, &again).exits(1).says("cannot write out/");
        assert!(contents(&scratch) == before, "{command}");
        limited(&scratch, KILLED, &again);
        assert!(contents(&scratch) != before && without_drafts(contents(&scratch)) == before, "{command}");
        scratch.run(&again).exits(0);
    }
}

#[test]
fn a_split_that_stops_leaves_no_set_and_can_be_run_again() {
    let (scratch, command) = (inputs(), "data split set --out out");
    let before = contents(&scratch);
    limited(&scratch, FULL_DISK, command).exits(1).says("cannot finish out");
    assert!(contents(&scratch) == before);
    limited(&scratch, KILLED, command);
    assert!(without_drafts(contents(&scratch)) == before);
    scratch.run(command).exits(0).says("is left from an unfinished run");
    assert_eq!(scratch.run("data check out --json").exits(0).json()["images"], 1);
}

#[test]
fn a_read_only_folder_is_named() {
    let scratch = inputs();
    std::fs::create_dir(scratch.path("out")).unwrap();
    // Root has to give up its right to write anywhere.
    let script = r#"chmod 555 out && if [ -w out ]; then exec setpriv --bounding-set -dac_override "$0" "$@"; fi"#;
    for command in COMMANDS {
        limited(&scratch, script, command).exits(1).says("cannot write out/");
    }
    limited(&scratch, script, "data split set --out out").exits(1).says("cannot finish out");
}

#[test]
fn only_plain_files_are_replaced_and_a_report_is_refused_before_the_work() {
    let scratch = inputs();
    std::fs::create_dir_all(scratch.path("out/labels.json")).unwrap();
    let run = scratch.run("val --data set --device cpu --out out --overwrite").exits(1).says("is no plain file");
    assert!(!run.stderr.contains("to detect") && !scratch.path("out/pr_curve.svg").exists(), "{run:#?}");
    limited(&scratch, "mkfifo pipe", "convert weights pipe --overwrite").exits(1).says("is no plain file");
    assert!(!scratch.path("pipe").is_file());
}

#[test]
fn ctrl_c_leaves_only_whole_pictures() {
    let (blank, names) = (blank(), Vec::from_iter((0..2000).map(|number| format!("in/{number}.png"))));
    let scratch = Scratch::with(&Vec::from_iter(names.iter().map(|name| (&**name, &blank[..]))));
    // A shell starts background jobs, such as a test run, with Ctrl-C ignored.
    let mut command = Command::new("env");
    command.args(["--default-signal=INT", env!("CARGO_BIN_EXE_gdfc")]).current_dir(scratch.path(""));
    command.args("predict in --device cpu --imgsz 32 --json --out out".split(' '));
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    // It cannot finish, since nobody reads the rest of its lines.
    std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0; 1000]).unwrap();
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
    drop(child.stdout.take());
    child.wait().unwrap();

    let pictures = without_drafts(contents(&scratch)).into_iter().filter(|(_, name)| name.starts_with("out/"));
    let widths: Vec<_> = pictures.map(|(bytes, _)| Photo::decode(&bytes).unwrap().width()).collect();
    assert!((1..names.len()).contains(&widths.len()) && widths.iter().all(|&width| width == 40));
}
