//! Tests both sources through the crate's public API.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod conda_forge;
mod containerd;
mod environment;
mod files;
mod images;
mod mirror;
mod support;
