//! `agents`.

use super::field::{Field, Read, Table};
use super::paths::Base;
use super::yaml::{Mistake, Place};
use super::{Agent, AgentKind, Model, did_you_mean, env, keys, models};

pub fn read_all(field: Field, base: Base, models: &[Model]) -> Read<Vec<Agent>> {
    let mut agents: Vec<Agent> = Vec::new();
    if field.is_map() {
        for entry in field.entries()? {
            agents.push(read(entry, base, models).map_err(|mistake| mistake.within("agent", entry.key))?);
        }
        return Ok(agents);
    }
    for item in field.items() {
        if item.is_map() {
            return Err(field.expected("a map from names to agents").help("write `NAME: { run: COMMAND }`"));
        }
        let agent = plain_agent(item.word()?, item.choice(keys::ADAPTERS)?, models);
        if agents.iter().any(|other| other.name == agent.name) {
            return Err(item.wrong(format!("lists `{}` twice", agent.name)));
        }
        agents.push(complete(agent, item.node.place)?);
    }
    Ok(agents)
}

fn read(field: Field, base: Base, models: &[Model]) -> Read<Agent> {
    let name = field.name(field.key)?;
    if !field.is_map() && !field.is_null() {
        // `NAME: nop`, or `NAME: COMMAND`.
        let agent = match field.raw().ok().and_then(adapter) {
            Some(kind) => plain_agent(name, kind, models),
            None => Agent { command: Some(field.command()?), ..plain_agent(name, AgentKind::Run, models) },
        };
        return complete(agent, field.node.place);
    }
    let table = field.table(keys::AGENT)?;
    let plain = plain_agent(name.clone(), kind(table, &name)?, models);
    let chosen = table.optional("models", |field| {
        let mut names = field.each(|item| models::known(item, models))?;
        let mut seen = std::collections::HashSet::new();
        names.retain(|name| seen.insert(name.clone()));
        Ok(names)
    })?;
    let agent = Agent {
        models: chosen.unwrap_or(plain.models),
        command: table.optional("run", Field::command)?,
        version: table.optional("version", Field::word)?,
        mode: table.or_default("mode", |field| field.choice(keys::MODES))?,
        args: table.or_default("args", arguments)?,
        files: table.optional("files", |field| base.folder(field))?,
        setup: table.optional("setup", Field::command)?,
        image: table.optional("image", |field| super::images::read(field, base))?,
        env: env::read(table, "env")?,
        predictions: table.optional("predictions", |field| base.file(field))?,
        predictions_by: table.optional("predictions_by", Field::word)?,
        ..plain
    };
    complete(agent, table.place)
}

fn kind(table: Table, name: &str) -> Read<AgentKind> {
    match (table.optional("use", |field| field.choice(keys::ADAPTERS))?, table.get("run")) {
        (Some(kind), Some(run)) if kind != AgentKind::Acp => {
            Err(run.wrong("cannot stand beside `use`").help("keep one of them; only `use: acp` takes `run`"))
        }
        (Some(kind), _) => Ok(kind),
        (None, Some(_)) => Ok(AgentKind::Run),
        (None, None) => adapter(name).ok_or_else(|| {
            let help = did_you_mean(name, keys::ADAPTERS.iter().map(|(name, _)| *name));
            Mistake::new(table.place, "it has neither `run` nor `use`")
                .help(help.unwrap_or("give it a command in `run`, or a shipped adapter in `use`".into()))
        }),
    }
}

fn adapter(name: &str) -> Option<AgentKind> {
    keys::ADAPTERS.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind)
}

fn arguments(field: Field) -> Read<Vec<String>> {
    if field.is_list() {
        return field.each(|item| item.raw().map(String::from));
    }
    shlex::split(field.raw()?).ok_or_else(|| field.wrong("has a quote that is not closed"))
}

/// The agent, if it has all that its kind needs.
fn complete(agent: Agent, place: Place) -> Read<Agent> {
    let lack = match (agent.kind, &agent.command, &agent.predictions) {
        (AgentKind::Acp, None, _) => "`use: acp` needs `run`, the command that starts the agent",
        (AgentKind::Predictions, _, None) => "`use: predictions` needs `predictions`, the file to replay",
        (kind, _, Some(_)) if kind != AgentKind::Predictions => "`predictions` needs `use: predictions`",
        _ => return Ok(agent),
    };
    Err(Mistake::new(place, lack))
}

pub fn plain_agent(name: String, kind: AgentKind, models: &[Model]) -> Agent {
    Agent {
        name,
        kind,
        models: models.iter().map(|model| model.name.clone()).collect(),
        command: None,
        version: None,
        mode: Default::default(),
        args: Vec::new(),
        files: None,
        setup: None,
        image: None,
        env: Default::default(),
        predictions: None,
        predictions_by: None,
        installed: None,
    }
}
