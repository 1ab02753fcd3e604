//! The size of a network's input.

use std::fmt;
use std::str::FromStr;

use crate::error::require;
use crate::{Error, Result};

/// Written `640` or `384x640`, height first. Each side is a multiple of 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageSize {
    height: usize,
    width: usize,
}

impl ImageSize {
    pub const MAX_SIDE: usize = 4096;

    pub fn new(height: usize, width: usize) -> Result<Self> {
        for side in [height, width] {
            let fits = side.is_multiple_of(32) && (32..=Self::MAX_SIDE).contains(&side);
            require!(fits, "an image side is a multiple of 32 up to {}, not {side}", Self::MAX_SIDE);
        }
        Ok(Self { height, width })
    }

    pub fn height(self) -> usize {
        self.height
    }

    pub fn width(self) -> usize {
        self.width
    }
}

impl Default for ImageSize {
    fn default() -> Self {
        Self { height: 640, width: 640 }
    }
}

impl FromStr for ImageSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (height, width) = text.split_once('x').unwrap_or((text, text));
        match (height.parse(), width.parse()) {
            (Ok(height), Ok(width)) => Self::new(height, width),
            _ => Err(Error::Invalid(format!("an image size is written 640 or 384x640, not {text:?}"))),
        }
    }
}

impl fmt::Display for ImageSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.height == self.width {
            write!(f, "{}", self.width)
        } else {
            write!(f, "{}x{}", self.height, self.width)
        }
    }
}
