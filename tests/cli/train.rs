//! `gdfc train`.
