//! A task's `services` and `user`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::field::{Field, Read, Table};
use super::keys::Shape::{Amount, Text, Texts};
use super::keys::{ENV, Key, key};
use super::paths::Base;
use super::{Command, Env, ImageSource, env, images};

const TIMEOUT: Duration = Duration::from_secs(60);

pub const KEYS: &[Key] = &[
    key(
        "run",
        Texts,
        "Starts the service, in a folder of its own. With `image`, it replaces that one's command.",
    ),
    key("image", images::SHAPE, "As a task's. It runs in a sandbox of its own, and needs `port`."),
    key("ready", Texts, "A command that exits 0 once the service can be used."),
    key("port", Amount, "The port on 127.0.0.1. The service is not ready until it answers there."),
    key("env", ENV, "Variables for the service and its `ready`."),
    key("user", Text, "The name or number that it runs as. Default: the task's, or the image's."),
    key("timeout", Amount, "How long it may take to get ready. Default: 60s."),
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub run: Option<Command>,
    pub image: Option<ImageSource>,
    pub ready: Option<Command>,
    pub port: Option<u16>,
    pub env: Env,
    pub user: Option<String>,
    pub timeout: Duration,
}

impl Service {
    /// It becomes part of the names of a folder and a log.
    pub fn is_name(name: &str) -> bool {
        let is_plain = |letter: char| letter.is_alphanumeric() || "_-.".contains(letter);
        (1..=60).contains(&name.len()) && name.chars().all(is_plain) && !name.starts_with('.')
    }
}

/// In the order in which they start.
pub(super) fn read_all(field: Field, base: Base) -> Read<Vec<Service>> {
    let mut services: Vec<Service> = Vec::new();
    for entry in field.entries()? {
        let service = read(entry, base)?;
        if let Some(other) = services.iter().find(|it| it.port.is_some() && it.port == service.port) {
            return Err(entry.wrong(format!("has the same `port` as `{}`", other.name)));
        }
        services.push(service);
    }
    Ok(services)
}

fn read(field: Field, base: Base) -> Read<Service> {
    if !Service::is_name(field.key) {
        return Err(field.wrong("cannot name a service").help("use up to 60 letters, digits, `-` and `_`"));
    }
    let table: Table = field.table(KEYS)?;
    let service = Service {
        name: field.key.into(),
        run: table.optional("run", Field::command)?,
        image: table.optional("image", |field| images::read(field, base))?,
        ready: table.optional("ready", Field::command)?,
        port: table.optional("port", |field| field.count_in(1..=65535))?.map(|port| port as u16),
        env: env::read(table, "env")?,
        user: table.optional("user", user)?,
        timeout: table.optional("timeout", Field::duration)?.unwrap_or(TIMEOUT),
    };
    let (what, help) = match service {
        Service { run: None, image: None, .. } => ("needs `run` or `image`", "say how it is started"),
        Service { image: Some(ImageSource::Host), .. } => {
            ("cannot have `image: host`", "with `run` alone, it runs in the task's image")
        }
        Service { image: Some(_), port: None, .. } => {
            ("has an `image`, and so needs `port`", "name the port that the image listens on")
        }
        Service { ready: None, port: None, .. } => {
            ("needs `ready` or `port`", "without one, the checks could start before it has")
        }
        _ => return Ok(service),
    };
    Err(field.wrong(what).help(help))
}

pub(super) fn user(field: Field) -> Read<String> {
    let user = field.word()?;
    let is_valid = |part: &str| match part.chars().all(|letter| letter.is_ascii_digit()) {
        true => part.parse::<i32>().is_ok(),
        false => Service::is_name(part) && part.is_ascii() && !part.starts_with('-'),
    };
    if user.splitn(2, ':').all(is_valid) { Ok(user) } else { Err(field.expected("a user's name or number")) }
}
