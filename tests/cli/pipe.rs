//! `gdfc predict -`: raw frames on standard input.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use gdfc::{Detector, DetectorOptions, Device, Frame, Model, PixelFormat, Thresholds};
use image::RgbImage;
use image::imageops::{FilterType, resize, rotate180};
use serde_json::{Value, json};

use crate::predict::as_json;
use crate::support::{Run, Scratch, leaf_pixels};

/// Odd, as NV12 makes that the harder case.
const SIZE: (usize, usize) = (161, 121);
const COMMAND: &str = "predict - --device cpu --imgsz 160 --conf 0.001 --max-det 5 --width 161 --height 121";

fn leaf() -> RgbImage {
    resize(&leaf_pixels(), SIZE.0 as u32, SIZE.1 as u32, FilterType::Triangle)
}

fn raw(picture: &RgbImage, format: PixelFormat) -> Vec<u8> {
    let channels: &[usize] = match format {
        PixelFormat::Rgb => &[0, 1, 2],
        PixelFormat::Bgr => &[2, 1, 0],
        PixelFormat::Rgba => &[0, 1, 2, 0],
        PixelFormat::Bgra => &[2, 1, 0, 0],
        _ => &[1],
    };
    let mut bytes: Vec<_> = picture.pixels().flat_map(|pixel| channels.iter().map(|&channel| pixel[channel])).collect();
    // NV12's second plane: all green.
    bytes.resize(format.frame_bytes(SIZE.0, SIZE.1).unwrap(), 100);
    bytes
}

fn feed(bytes: &[u8], options: &str) -> Run {
    let scratch = Scratch::with(&[("frames", bytes)]);
    let frames = std::fs::File::open(scratch.path("frames")).unwrap();
    Run::of(scratch.command(&format!("{COMMAND} {options}")).stdin(frames))
}

fn start(scratch: &Scratch, options: &str) -> Child {
    let mut command = scratch.command(&format!("{COMMAND} --pixel-format rgb {options}"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn frame_numbers(lines: &[Value]) -> Vec<u64> {
    lines.iter().map(|line| line["frame"].as_u64().unwrap()).collect()
}

#[test]
fn every_format_gives_a_line_a_frame_with_the_librarys_boxes() {
    use PixelFormat::{Bgr, Bgra, Grey, Nv12, Rgb, Rgba};
    let model = Model::shipped().unwrap();
    let thresholds = Thresholds { confidence: 0.001, max_detections: 5, ..Thresholds::default() };
    let options =
        DetectorOptions { device: Device::Cpu, image_size: "160".parse().ok(), thresholds, ..Default::default() };
    let mut detector = Detector::new(&model, &options).unwrap();
    for (name, format) in [("rgb", Rgb), ("bgr24", Bgr), ("rgba", Rgba), ("bgra", Bgra), ("grey", Grey), ("nv12", Nv12)]
    {
        let frames = [leaf(), rotate180(&leaf())].map(|picture| raw(&picture, format));
        let expected = frames.iter().enumerate().map(|(number, bytes)| {
            let found = detector.detect(Frame::new(bytes, SIZE.0, SIZE.1, format).unwrap()).unwrap();
            assert!(!found.boxes.is_empty(), "{name}");
            let (detections, truncated) = (as_json(&found, &model), found.truncated);
            json!({
                "image": "-", "frame": number, "width": 161, "height": 121,
                "detections": detections, "truncated": truncated,
            })
        });
        let run = feed(&frames.concat(), &format!("--pixel-format {name}")).exits(0).says("frames: 2, skipped: 0");
        assert_eq!(run.json_lines(), Vec::from_iter(expected), "{name}");
    }
}

#[test]
fn a_cut_off_frame_is_an_error_after_the_rest_whatever_the_batch() {
    let frames = [leaf().to_vec(), rotate180(&leaf()).to_vec()].concat().repeat(3);
    let [single, batched] = ["", "--batch 4"].map(|batch| {
        let run = feed(&frames[..frames.len() - 10], &format!("--pixel-format rgb {batch}")).exits(1);
        run.says("frame 5 is cut off after 58433 of its 58443 bytes").json_lines()
    });
    assert_eq!(frame_numbers(&single), [0, 1, 2, 3, 4]);
    assert_eq!(single, batched);
    feed(b"", "--pixel-format rgb").exits(1).says("ended before the first frame");
}

#[test]
fn each_line_comes_before_the_next_frame_and_a_reader_that_leaves_ends_the_run() {
    let scratch = Scratch::with(&[]);
    for options in ["--batch 3", "--keep newest", "--tile --tile-size 128"] {
        let mut child = start(&scratch, options);
        let (mut frames, mut lines) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        for number in 0..3 {
            frames.write_all(&leaf()).unwrap();
            assert_eq!(serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap()["frame"], number);
        }
        drop(lines);
        // The camera stays open, and goes on until the command has gone.
        let frame = leaf();
        while frames.write_all(&frame).is_ok() {}
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn only_the_newest_frames_are_kept_if_asked_and_the_writer_never_waits() {
    let scratch = Scratch::with(&[]);
    let mut child = start(&scratch, "--keep newest");
    // Nobody reads yet, and a pipe cannot hold this many lines: the command must skip frames, or this would never end.
    let (mut frames, frame) = (child.stdin.take().unwrap(), leaf());
    (0..3000).for_each(|_| frames.write_all(&frame).unwrap());
    drop(frames);
    let output = child.wait_with_output().unwrap();
    let lines: Vec<_> = output.stdout.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    let numbers = frame_numbers(&lines);
    assert!(output.status.success() && numbers.len() < 3000 && numbers.is_sorted_by(|a, b| a < b));
    assert_eq!(numbers.last(), Some(&2999));
    assert!(String::from_utf8(output.stderr).unwrap().contains(&format!("skipped: {},", 3000 - numbers.len())));
}

#[test]
fn options_that_cannot_hold_are_wrong_usage() {
    for (options, why) in [
        ("", "give --width, --height and --pixel-format"),
        ("--pixel-format yuv", "use rgb, bgr, rgba, bgra, grey or nv12"),
        ("--pixel-format rgb a.jpg", "takes no other SOURCE"),
        ("--pixel-format rgb --csv", "JSON lines alone"),
        ("--pixel-format rgb --out o", "JSON lines alone"),
        ("--pixel-format rgb --keep newest --batch 2", "fills no --batch"),
    ] {
        assert_eq!(feed(&leaf(), options).exits(2).says(why).stdout, "", "{options}");
    }
    let scratch = Scratch::with(&[]);
    scratch.predict("a.jpg --keep newest").exits(2).says("describe raw frames");
    scratch.predict("- --width 20000 --height 20000 --pixel-format rgb").exits(2).says("250 million pixels");
}
