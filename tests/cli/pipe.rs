//! `gdfc pipe`.
