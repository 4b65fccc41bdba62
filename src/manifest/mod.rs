//! YAML to a validated plan. The only user of serde_yaml.

mod agents;
mod checks;
mod deliver;
mod env;
mod field;
mod images;
mod keys;
mod load;
mod models;
mod paths;
mod plan;
mod platform;
mod schema;
mod services;
mod suggest;
mod task_files;
mod task_list;
mod tasks;
mod test_names;
#[cfg(test)]
mod tests;
mod units;
mod yaml;

pub use agents::plain_agent;
pub use deliver::Deliver;
pub use env::{is_variable_name, require_variables};
pub use images::Build;
pub use load::{MAX_ATTEMPTS, MAX_MEGABYTES, from_yaml, from_yaml_text, load, load_defaults, load_with};
pub use models::{drop_unused_models, load_models, replace_models, used_models};
pub use paths::{is_git_url, read_text};
pub use plan::*;
pub use platform::Platform;
pub use schema::schema;
pub use services::Service;
pub use suggest::did_you_mean;
pub use test_names::TestNames;
pub use units::{duration as parse_duration, size as parse_size};
pub use yaml::to_yaml;

pub const DEFAULT_FILE: &str = "veridiff.yaml";
