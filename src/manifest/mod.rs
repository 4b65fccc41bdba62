//! YAML to a validated plan. The only user of serde_yaml.

mod plan;

pub use plan::*;
