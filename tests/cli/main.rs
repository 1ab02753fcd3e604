//! The `gdfc` command as users run it, and the files that they give it.

mod bench;
mod checkpoints;
mod commands;
mod data;
#[cfg(target_os = "linux")]
mod drivers;
mod experiment;
mod explain;
mod labels;
mod layouts;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(target_os = "linux")]
mod mishaps;
#[cfg(unix)]
mod names;
mod outputs;
mod photos;
mod pipe;
mod predict;
mod profile;
mod saving;
#[cfg(target_os = "linux")]
mod scripts;
mod support;
mod tile;
mod train;
mod tune;
mod val;
mod verify;
mod weights;
