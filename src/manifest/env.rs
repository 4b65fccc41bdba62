//! `env` and `setup_env`.

use super::field::{Field, Read, Table};
use super::{Env, EnvValue, Plan, keys};
use crate::error::{Problem, Result};

/// Fails on the first `from:` whose host variable is not set.
pub fn require_variables(plan: &Plan) -> Result<()> {
    let tasks = plan.tasks.iter().flat_map(|task| task.envs().map(|env| ("task", &task.id, env)));
    let agents = plan.agents.iter().map(|agent| ("agent", &agent.name, &agent.env));
    for (kind, owner, env) in tasks.chain(agents) {
        for (name, value) in env {
            if let EnvValue::From(variable) = value
                && std::env::var_os(variable).is_none()
            {
                let message = format!("{kind} `{owner}` takes {name} from ${variable}, which is not set");
                return Err(Problem::new(message).help(format!("export {variable}")));
            }
        }
    }
    Ok(())
}

pub(super) fn read(table: Table, key: &str) -> Read<Env> {
    let mut env = Env::new();
    for layer in table.layers(key) {
        if layer.is_map() {
            for entry in layer.entries()? {
                env.insert(name(entry, entry.key)?, value(entry)?);
            }
            continue;
        }
        for item in layer.items() {
            let Some((key, value)) = item.raw()?.split_once('=') else {
                return Err(item.expected("a map, or a list of NAME=value"));
            };
            env.insert(name(item, key)?, EnvValue::Value(value.into()));
        }
    }
    Ok(env)
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control())
}

fn name(field: Field, name: &str) -> Read<String> {
    if !is_variable_name(name) {
        return Err(field.wrong("is not the name of a variable").help("write `NAME: value`"));
    }
    Ok(name.into())
}

pub(super) fn value(field: Field) -> Read<EnvValue> {
    if !field.is_map() {
        return Ok(EnvValue::Value(field.raw()?.into()));
    }
    field.table(keys::FROM)?.required("from", "name a host variable")?.variable().map(EnvValue::From)
}
