//! Images, bundles, and other people's tasks.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/model_server.rs"]
mod model_server;

mod bad_bundles;
mod bundles;
mod harbor;
mod history;
mod images;
mod layers;
mod registry;
mod sets;
mod support;
mod swebench;
