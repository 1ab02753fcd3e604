//! `gdfc tile`.
