//! Matrix products that Triton compiled, and that are right on real cards. They tie the simulator's fragment layouts,
//! swizzles and descriptors to the hardware's, and show that its checks pass correct code.

use crate::harness::{Launch, Tensor, allocate, download, driver, on, upload};
use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as DYNAMIC_SHARED;
use half::f16;
use serde_json::Value;
use std::{fs, path::Path};

const M: usize = 128;
const N: usize = 192;
const K: usize = 320;

/// A kernel with no arguments yet, and the facts that Triton gave with it.
fn load(name: &str, kernel: &str, grid: [usize; 2]) -> (Launch, Value) {
    let read =
        |extension| fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("known_good/{name}.{extension}")));
    let facts: Value = serde_json::from_slice(&read("json").unwrap()).unwrap();
    let launch = Launch {
        grid: [grid[0] as u32, grid[1] as u32, 1],
        block: [facts["threads"].as_u64().unwrap() as u32, 1, 1],
        shared: facts["dynamic_shared"].as_u64().unwrap() as u32,
        ..Launch::of(&read("ptx").unwrap(), kernel)
    };
    driver!(cuFuncSetAttribute(launch.function, DYNAMIC_SHARED, launch.shared as i32));
    (launch, facts)
}

/// Small whole numbers keep every sum exact, so that the product must match to the bit.
fn factors(counts: [usize; 2]) -> [Vec<f16>; 2] {
    let mut random = fastrand::Rng::with_seed(7);
    counts.map(|count| (0..count).map(|_| f16::from(random.i8(-3..=3))).collect())
}

/// Passes tensors, whose sides are given outermost first, and then the depth.
fn pass_tensors(launch: &mut Launch, facts: &Value, tensors: [(u64, &[usize]); 3], depth: usize) {
    for (index, (address, sides)) in tensors.into_iter().enumerate() {
        let facts = &facts["tensor_maps"][index];
        let mut box_sides: Vec<u32> = serde_json::from_value(facts["block_size"].clone()).unwrap();
        box_sides.reverse();
        let sides: Vec<_> = sides.iter().rev().map(|&side| side as u64).collect();
        let tensor = Tensor::dense(address, &sides, &box_sides, facts["swizzle"].as_u64().unwrap() as usize);
        launch.tensor_maps.push((launch.arguments.len() + index, tensor.encode()));
        launch.arguments.extend(sides.iter().rev());
        launch.arguments.extend(tensor.strides.iter().rev().map(|bytes| bytes / 2).chain([1]));
    }
    launch.arguments.extend([depth as u64, 0, 0]);
}

fn check_product(name: &str) {
    let by_maps = name.ends_with("tma");
    let (mut launch, facts) = load(name, if by_maps { "by_tensor_map" } else { "by_pointer" }, [M / 64, N / 64]);
    let ([a, b], c) = (factors([M * K, K * N]), allocate(2 * M * N));
    if by_maps {
        pass_tensors(&mut launch, &facts, [(upload(&a), &[M, K]), (upload(&b), &[N, K]), (c, &[M, N])], K);
    } else {
        launch.arguments = vec![upload(&a), upload(&b), c, N as u64, K as u64, 0, 0];
    }
    launch.passes();

    let b_by_row = by_maps || facts["tile"]["B_BY_ROW"] == 1;
    for (index, found) in download::<f16>(c, M * N).into_iter().enumerate() {
        let (row, column) = (index / N, index % N);
        let term =
            |k: usize| a[row * K + k].to_f32() * b[if b_by_row { column * K + k } else { k * N + column }].to_f32();
        assert_eq!(found.to_f32(), (0..K).map(term).sum::<f32>(), "{name}, row {row}, column {column}");
    }
}

fn check_depths(architecture: u32, forms: &[&str]) {
    for (depth, form) in [16, 32, 64].into_iter().flat_map(|depth| forms.iter().map(move |form| (depth, form))) {
        check_product(&format!("sm{architecture}_k{depth}_{form}"));
    }
}

#[test]
fn the_nine_hopper_products_are_right() {
    on("h100", || check_depths(90, &["row0", "row1", "tma"]));
}

#[test]
fn the_six_ampere_products_are_right() {
    on("rtx3060", || check_depths(80, &["row0", "row1"]));
}

#[test]
fn the_turing_products_are_right() {
    on("t4", || ["sm75_k32_row0", "sm75_k32_row1"].into_iter().for_each(check_product));
}

#[test]
fn the_product_of_two_turned_factors_is_right() {
    on("h100", || {
        let (mut launch, facts) = load("sm90_turned", "both_turned", [M / 64, N.div_ceil(128)]);
        let ([a, b], c) = (factors([K * M, K * N]), allocate(2 * M * N));
        pass_tensors(&mut launch, &facts, [(upload(&a), &[K, M]), (upload(&b), &[K, N]), (c, &[M, N])], K);
        launch.passes();

        for (index, found) in download::<f16>(c, M * N).into_iter().enumerate() {
            let (row, column) = (index / N, index % N);
            let term = |k: usize| a[k * M + row].to_f32() * b[k * N + column].to_f32();
            assert_eq!(found.to_f32(), (0..K).map(term).sum::<f32>(), "row {row}, column {column}");
        }
    });
}

#[test]
fn the_convolution_by_shifted_boxes_is_right() {
    on("h100", || {
        // Every side is ragged against the boxes of 2 x 8 x 8 x 64.
        let [images, height, width, depth, outputs] = [1, 11, 13, 88, 120];
        let (mut launch, facts) = load("sm90_conv", "by_shifted_boxes", [2, 2]);
        let pixels = images * height * width;
        let ([a, b], c) = (factors([pixels * depth, outputs * 9 * depth]), allocate(2 * pixels * outputs));
        let [input, output] = [depth, outputs].map(|channels| [images, height, width, channels]);
        pass_tensors(
            &mut launch,
            &facts,
            [(upload(&a), &input), (upload(&b), &[outputs, 9 * depth]), (c, &output)],
            depth,
        );
        launch.passes();

        for (index, found) in download::<f16>(c, pixels * outputs).into_iter().enumerate() {
            let (pixel, output) = (index / outputs, index % outputs);
            let term = |k: usize| {
                let tap = k / depth;
                let (y, x) = ((pixel / width + tap / 3).wrapping_sub(1), (pixel % width + tap % 3).wrapping_sub(1));
                let value = if y < height && x < width { a[(y * width + x) * depth + k % depth].to_f32() } else { 0.0 };
                value * b[output * 9 * depth + k].to_f32()
            };
            assert_eq!(found.to_f32(), (0..9 * depth).map(term).sum::<f32>(), "pixel {pixel}, output {output}");
        }
    });
}
