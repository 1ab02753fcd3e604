//! One seed gives one result, however the run is carried out.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use super::{FILES, arguments, checkpoint, contents, epochs, small_set, text, train};
use crate::support::Scratch;

/// The first epoch has mosaics, and ends with gradients that wait for their update.
const RUN: &str =
    "--data set --model gdfc-yolo-n --imgsz 64 --batch 4 --nbs 8 --warmup-steps 0 --epochs 2 --close-mosaic 1";

fn result(scratch: &Scratch, options: &str) -> BTreeMap<String, u64> {
    train(scratch, &format!("{RUN} {options} --out whole --overwrite")).exits(0);
    contents(scratch, "whole")
}

fn start(scratch: &Scratch, stderr: Stdio) -> Child {
    let mut command = scratch.command(&arguments(&format!("{RUN} --resume --out run")));
    command.stdout(Stdio::null()).stderr(stderr).spawn().unwrap()
}

#[test]
fn threads_and_the_cache_change_no_byte_and_the_seed_does() {
    let scratch = small_set();
    let expected = result(&scratch, "--threads 1");
    assert!(checkpoint(&scratch, "whole").history().iter().all(|epoch| epoch.losses[0] > 0.0));
    // The second has room for four photos.
    for options in ["--threads 2 --cache false", "--threads 3 --cache 0.00005"] {
        assert_eq!(result(&scratch, options), expected, "{options}");
    }
    let other = result(&scratch, "--seed 1");
    assert!(FILES.iter().all(|&file| other[file] != expected[file]));
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one() {
    let (scratch, clock) = (small_set(), Instant::now());
    let (expected, length) = (result(&scratch, ""), clock.elapsed());
    let mut random = fastrand::Rng::with_seed(6);
    let is_writing = || {
        fs::read_dir(scratch.path("run"))
            .into_iter()
            .flatten()
            .flatten()
            .any(|file| !FILES.iter().any(|&name| file.file_name() == name))
    };
    for round in 0..8 {
        let mut run = start(&scratch, Stdio::null());
        std::thread::sleep(length.mul_f64(0.6 * random.f64()));
        // Every other kill waits to land in the middle of a file.
        while round % 2 == 1 && !is_writing() && run.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(2));
        }
        run.kill().unwrap();
        assert!(matches!(run.wait().unwrap().code(), None | Some(0)), "in round {round}");
    }
    fs::create_dir_all(scratch.path("run")).unwrap();
    fs::write(scratch.path("run/.gdfc-draft-train"), "half a file").unwrap();
    train(&scratch, &format!("{RUN} --resume --out run")).exits(0);
    assert_eq!(contents(&scratch, "run"), expected);
}

#[test]
fn a_run_with_time_for_one_step_at_once_ends_as_an_unbroken_one_and_can_be_extended() {
    let scratch = small_set();
    let expected = result(&scratch, "");
    let first = train(&scratch, &format!("{RUN} --out run --time 1e-12")).exits(0);
    assert!(first.says("gdfc train --resume --out run").stdout.contains("not validated yet"));
    // Five more steps, and two validations.
    let endings =
        [(); 7].map(|()| train(&scratch, "--resume --out run --time 1e-12 --json").exits(0).json()["ended"].take());
    assert!(endings[..6].iter().all(|ending| ending == "time") && endings[6] == "complete", "{endings:?}");
    assert_eq!(contents(&scratch, "run"), expected);

    let table = text(&scratch, "run/results.csv");
    train(&scratch, "--resume --out run --epochs 1").exits(2).says("cannot end after 1");
    let report = train(&scratch, "--resume --out run --epochs 3 --json").exits(0).says("after 2 of 3 epochs").json();
    assert!(epochs(&report).len() == 3 && text(&scratch, "run/results.csv").starts_with(&table));
    assert_ne!(contents(&scratch, "run")["last.safetensors"], expected["last.safetensors"]);
}

#[test]
#[cfg(target_os = "linux")]
fn ctrl_c_stops_cleanly_and_a_second_run_is_kept_out_until_then() {
    use std::io::{BufRead, BufReader};

    let scratch = small_set();
    let expected = result(&scratch, "");
    let mut run = start(&scratch, Stdio::piped());
    let id = run.id() as i32;
    // SAFETY: it only signals our own child, which has not been waited for.
    let send = |signal| assert_eq!(unsafe { libc::kill(id, signal) }, 0);
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    lines.find(|line| line.starts_with("optimizer:")).unwrap();
    send(libc::SIGSTOP);
    let second = train(&scratch, &format!("{RUN} --resume --out run"));
    [libc::SIGINT, libc::SIGCONT].into_iter().for_each(send);
    assert_eq!(lines.last().unwrap(), "error: interrupted; go on with: gdfc train --resume --out run");
    assert_eq!(run.wait().unwrap().code(), Some(1));
    second.exits(1).says("another run is writing");

    assert!(contents(&scratch, "run").keys().eq(FILES));
    train(&scratch, "--resume --out run").exits(0);
    assert_eq!(contents(&scratch, "run"), expected);
}
