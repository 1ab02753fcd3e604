//! `gdfc tune` and its cache.

use crate::support::{LEAF, Run, Scratch, assert_near, numbers};

fn with_cache(scratch: &Scratch, arguments: &str) -> Run {
    Run::of(scratch.command(arguments).env("GDFC_CACHE_DIR", "cache")).exits(0)
}

#[test]
fn the_cpu_has_nothing_to_tune() {
    Scratch::with(&[]).run("tune --device cpu").exits(2).says("only a GPU");
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn later_runs_of_that_shape_take_the_tuned_choices_unless_the_cache_is_damaged() {
    let scratch = Scratch::with(&[("leaf.jpg", LEAF)]);
    let is_tuned =
        |size| with_cache(&scratch, &format!("profile --device cuda --json --imgsz {size}")).stdout.contains("(tuned)");
    let best_box = || {
        let found = with_cache(&scratch, "predict leaf.jpg --device cuda --imgsz 96 --conf 0.01 --json").json_lines();
        numbers(&found[0]["detections"][0]["box"])
    };
    let untuned_box = best_box();
    assert!(!is_tuned(96));

    let report = with_cache(&scratch, "tune --imgsz 96 --time 0 --json").json();
    assert!(report["tuned_microseconds"].is_null() && report["dependent_launch"] == true, "{report}");
    assert!(
        report["trials"]
            .as_array()
            .unwrap()
            .iter()
            .all(|trial| trial["agrees"] == true && trial["microseconds"].is_null())
    );
    assert!(is_tuned(96) && !is_tuned(64));
    assert_near(&best_box(), &untuned_box, 1.0);

    let cache = report["cache"].as_str().unwrap();
    let whole = String::from_utf8(scratch.read(cache)).unwrap();
    for damaged in
        [&whole[..whole.len() / 2], &whole.replace("chain", "rope"), &whole.replace("[[", "[[999,\"x\"],["), "[]"]
    {
        std::fs::write(scratch.path(cache), damaged).unwrap();
        assert!(!is_tuned(96), "{damaged}");
    }
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn the_trials_are_shown_even_if_the_cache_cannot_be_written() {
    let scratch = Scratch::with(&[("cache", b"no folder")]);
    let run = Run::of(scratch.command("tune --imgsz 32 --time 0 --json").env("GDFC_CACHE_DIR", "cache"));
    let report = run.exits(1).says("cannot write cache").json();
    assert!(report["cache"].is_null() && report["trials"][0].is_object(), "{report}");
}
